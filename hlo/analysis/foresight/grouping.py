"""Multi-output fusion: kernels that loop over the same elements and share an array become one.

That stores nothing less. It ties lifetimes together, and lets a state be updated in place.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from hlo.analysis.foresight.graph import Op, Pattern
from hlo.analysis.foresight.kernels import MOST_OPERANDS, FusedKernel
from hlo.ir.ordering import post_order

_MOST_SIBLINGS = 16
_PLAIN = (Pattern.ELEMENTWISE, Pattern.LOOP, Pattern.TRANSPOSE, Pattern.REDUCTION)


class _Group:
    """Kernels that run as one. By `position`, it comes after its sources."""

    def __init__(self, kernel: FusedKernel, position: int) -> None:
        op = kernel.op
        self.kernels = [kernel]
        self.position: tuple[int, ...] = (position,)
        self.sources: dict[_Group, None] = {}
        self.readers: dict[_Group, None] = {}
        self.elements = op.operands[0].count if kernel.is_reduction else op.count
        self.tiling = op.count if kernel.is_reduction else -1 if kernel.transposes else 0
        """A reduction or a transpose needs the loop cut its way. 0 is for no such need."""
        is_special = kernel.has_product or kernel.is_tiled or op.shape.is_tuple
        self.can_merge = op.pattern in _PLAIN and self.elements > 1 and not is_special


def grouped(kernels: Sequence[FusedKernel]) -> list[list[Op]]:
    """The results of each kernel that is left. Both lists have operands first."""
    groups = {kernel: _Group(kernel, number) for number, kernel in enumerate(kernels)}
    for kernel, group in groups.items():
        for source in kernel.reads:
            group.sources[groups[source]] = groups[source].readers[group] = None
    clock = itertools.count(0, -1)

    def merge(a: _Group, b: _Group) -> bool:
        early, late = (a, b) if a.position < b.position else (b, a)
        if is_merged := a is not b and _are_alike(a, b) and _move(early, late, next(clock)):
            groups.update(dict.fromkeys(early.kernels, late))
        return is_merged

    for kernel in reversed(kernels):
        if kernel.op.count <= 1:
            continue
        readers = [reader for reader in kernel.readers if groups[reader].can_merge][:_MOST_SIBLINGS]
        for first, second in itertools.combinations(readers, 2):
            a, b = groups[first], groups[second]
            if a not in b.sources and b not in a.sources:
                merge(a, b)
        for reader in readers if groups[kernel].can_merge and not kernel.is_reduction else ():
            in_turn = {None, reader.op} if reader.is_reduction else {None}
            if reader.reads[kernel].keys() <= in_turn and merge(groups[kernel], groups[reader]):
                break
    order = sorted(dict.fromkeys(groups.values()), key=lambda group: group.position)
    return [[kernel.op for kernel in group.kernels] for group in order]


def _are_alike(a: _Group, b: _Group) -> bool:
    arrays = len(a.sources) + len(b.sources) + len(a.kernels) + len(b.kernels)
    is_one_tiling = a.tiling == b.tiling or not (a.tiling and b.tiling)
    return a.elements == b.elements and is_one_tiling and arrays <= MOST_OPERANDS


def _move(early: _Group, late: _Group, time: int) -> bool:
    """The earlier joins the later, unless a third has to run between them."""

    is_blocked = False

    def readers_before(group: _Group) -> list[_Group]:
        nonlocal is_blocked
        is_blocked |= group is not early and late in group.readers
        return [] if is_blocked else [r for r in group.readers if r.position < late.position]

    between = post_order(readers_before(early), readers_before)
    if is_blocked:
        return False
    for number, group in enumerate(reversed(between)):  # These now have to come straight after.
        group.position = (*late.position, time, number)
    late.sources.pop(early, None)
    early.readers.pop(late, None)
    for source in early.sources:
        del source.readers[early]
        source.readers[late] = late.sources[source] = None
    for reader in early.readers:
        del reader.sources[early]
        reader.sources[late] = late.readers[reader] = None
    late.kernels, late.tiling = early.kernels + late.kernels, late.tiling or early.tiling
    return True
