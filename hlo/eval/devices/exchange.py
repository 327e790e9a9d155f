"""The step that all collectives share: each device sends its operands to its whole group."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from hlo.eval.devices.device import current_device
from hlo.eval.devices.groups import device_groups
from hlo.eval.errors import failure
from hlo.eval.values import Array, Value, map_leaves, own_copy
from hlo.ops import GroupCollective
from hlo.types import Shape

Exchange = Callable[[Sequence[Array]], tuple[int, list[Sequence[Array]]]]
"""Takes this device's operands. Gives its place in its group, and the operands of each member."""


def exchanger(inst: GroupCollective) -> Exchange:
    groups = functools.cache(functools.partial(device_groups, inst))

    def exchange(operands: Sequence[Array]) -> tuple[int, list[Sequence[Array]]]:
        device = current_device()
        me, network = device.number, device.network
        group = next((group for group in groups(device.grid) if me in group), [])
        network.send(inst, me, group, parcel(operands))
        received = [network.receive(inst, member, me, inst) for member in group]
        return group.index(me) if group else 0, received

    return exchange


def parcel(operands: Sequence[Value]) -> Value:
    """A copy, because the sender may write over its operands before others have read them."""
    return map_leaves(own_copy, tuple(operands))


def as_result(inst: GroupCollective, arrays: list[Array], shape: Shape | None = None) -> Value:
    """The shape of a collective presumes a size of its group, which only the run can check."""
    shape = shape or inst.shape
    for array, (_, leaf) in zip(arrays, shape.leaves()):
        if leaf.is_static and leaf.is_array and array.shape != leaf.dimensions:
            problem = f"makes sizes {list(array.shape)} on these devices, and not {leaf}"
            raise failure(inst, problem, "run it with hlo.evaluate_spmd, on as many as it is for")
    return tuple(arrays) if shape.is_tuple else arrays[0]


def block_of(array: Array, axis: int, place: int, count: int) -> Array:
    return np.array_split(array, count, axis)[place]
