"""Where the order in which XLA runs the kernels is not the one that saves most memory."""

from __future__ import annotations

from collections.abc import Sequence

from hlo import ops
from hlo.dataflow.coalescing import time_of
from hlo.dataflow.liveness import Liveness
from hlo.ir import HloComputation, HloInstruction
from hlo.sharding.partitioning import is_all_reduce, is_reduce_scatter

_LONG = (ops.Dot, ops.Convolution, ops.While)


def breadth_first(computation: HloComputation) -> list[HloInstruction]:
    """The order on a CPU, which starts each op as soon as it can, to keep its threads busy."""
    waiting = {inst: len(set(inst.operands)) for inst in computation.instructions}
    order = [inst for inst, count in waiting.items() if not count]
    for inst in order:
        for user in inst.users:
            waiting[user] -= 1
            if not waiting[user]:
                order.append(user)
    return order


def overlapped(order: Sequence[HloInstruction]) -> Sequence[HloInstruction]:
    """A GPU puts off the gradients that it sums over devices, to compute one and send another."""
    sums = [i for i in order if (is_all_reduce(i) or is_reduce_scatter(i)) and i.shape.rank]
    if not sums:
        return order
    closing: set[HloInstruction] = set()
    for inst in reversed(order):
        if closing.issuperset(inst.users) and not _is_long(inst):
            closing.add(inst)
    late = closing.intersection(sums)
    for inst in list(late):
        while len(inst.operands) == 1 and len(inst.operands[0].users) == 1 and not _is_long(inst):
            late.add(inst := inst.operands[0])
    for inst in order:
        if not late.isdisjoint(inst.operands):
            late.add(inst)
    return sorted(order, key=late.__contains__)


def copy_early(liveness: Liveness) -> None:
    """A result that cannot be computed in its donated argument moves there once that is free."""
    for source, home, at_end in liveness.copies:
        if home.buffer.is_donated and source.buffer.role == "temporary":
            others = [value.last for value in home.buffer.values if value is not home]
            reads = [time_of(moment) for moment in source.reads if moment != at_end]
            time = max(source.first, *others, *reads)
            if source.reads.count(at_end) == 1 and time < home.first:
                source.last = home.first = time


def _is_long(inst: HloInstruction) -> bool:
    inside = inst.computation.instructions if isinstance(inst, ops.Fusion) else (inst,)
    return any(isinstance(each, _LONG) for each in inside)
