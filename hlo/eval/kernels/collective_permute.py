"""Ops in which each device sends to one other."""

from __future__ import annotations

import functools
from operator import itemgetter

from hlo import ops
from hlo.eval.devices.device import current_device
from hlo.eval.devices.exchange import parcel
from hlo.eval.devices.groups import device_pairs
from hlo.eval.errors import failure
from hlo.eval.extending import checked_result
from hlo.eval.registry import Function, Planner, evaluates
from hlo.eval.values import Array, Value, one_or_tuple, zeros
from hlo.ops.collective_permute import CollectivePermuteBase


@evaluates(ops.CollectivePermute, ops.CollectivePermuteStart)
def collective_permute(inst: CollectivePermuteBase, _: Planner) -> Function:
    if inst.slice_sizes:
        raise failure(inst, "cannot run: the in-place form, with `slice_sizes=`, is not supported")
    pairs = functools.cache(functools.partial(device_pairs, inst))
    is_start = isinstance(inst, ops.CollectivePermuteStart)
    shape = inst.shape.elements[1] if is_start else inst.shape

    def run(*operands: Array) -> Value:
        device = current_device()
        me, network, result = device.number, device.network, None
        network.send(inst, me, [t for s, t in pairs(device.grid) if s == me], parcel(operands))
        for source in [s for s, t in pairs(device.grid) if t == me]:
            result = one_or_tuple(list(network.receive(inst, source, me, inst)))
        result = zeros(shape) if result is None else result
        if is_start:
            result = one_or_tuple(list(operands)), result, *map(zeros, inst.shape.elements[2:])
        return checked_result(inst, result)

    return run


@evaluates(ops.CollectivePermuteDone)
def collective_permute_done(inst: ops.CollectivePermuteDone, _: Planner) -> Function:
    return itemgetter(1)
