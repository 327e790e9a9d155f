"""A kernel that is being formed, and how long it would take.

Time is in the bytes that an H100 would move in it. Other chips have much the same proportions.
"""

from __future__ import annotations

import itertools
import math

from hlo import ops
from hlo.analysis.foresight.graph import Op, Pattern

LAUNCH = 3_350_000
MOST_OPERANDS = 96
WARP, _LONG_REDUCTION = 32, 16
_CYCLES_PER_BYTE = 20
_OVERLAP = 0.95
"""Of the shorter of computing and moving, the longer hides this share."""
_UNCOALESCED = 16
"""Where threads read far apart, each uses one of this many elements in a line of the cache."""
_CACHES = ((2**18, 20.0), (50 * 2**20, 2.5))
"""The size of each cache, and how much faster it gives what was read before."""
_SIMPLE, _ADD, _INTEGER_DIVISION, _DIVERGENT_BRANCH = 3, 7, 300, 400
_CYCLES: dict[type, tuple[int, int]] = {
    **dict.fromkeys([ops.Add, ops.Subtract], (_ADD, _ADD)),
    **dict.fromkeys([ops.Sqrt, ops.Rsqrt], (75, 3700)),
    **dict.fromkeys([ops.Log, ops.Log1p, ops.Expm1, ops.Cbrt, ops.Tanh, ops.Logistic], (190, 750)),
    **dict.fromkeys([ops.Atan2, ops.Power], (470, 5000)),
    **dict.fromkeys([ops.Sin, ops.Cos], (970, 2400)),
    ops.Multiply: (_SIMPLE, 80),
    ops.Divide: (19, 500),
    ops.Exp: (79, 640),
}
"""For a real and for a complex element, rounded from what XLA has measured."""

Reads = dict[Op | None, float]
"""How often a kernel reads each element of an array, by the op that asks for it. None stands for
reading each element in its turn, which is done once however many ops need it."""


class FusedKernel:
    """A stored op, with all that has joined it. One `is_held` by a tile reads its rows once."""

    def __init__(self, op: Op, sources: list[FusedKernel], *, is_held: bool) -> None:
        self.op, self.length, self.cycles = op, 1, _cycles(op)
        self.reads: dict[FusedKernel, Reads] = {}
        self.readers: dict[FusedKernel, None] = {}
        is_in_turn = is_held or op.pattern in (Pattern.ELEMENTWISE, Pattern.VIEW)
        for operand, source in zip(op.operands, sources):
            self.reads[source] = {None: 1} if is_in_turn else {op: _reuse(op, operand)}
            source.readers[self] = None
        self._traffic = sum(itertools.starmap(_traffic, self.reads.items()))
        row = _row_length(op)
        # One thread does all of a short column, and of a row that does not fill a warp evenly.
        self.is_reduction = row >= WARP or (row > 1 and not WARP % row and op.is_along_minor)
        self.has_long_reduction = row >= _LONG_REDUCTION
        self.has_product = op.pattern is Pattern.PRODUCT
        self.transposes = op.pattern is Pattern.TRANSPOSE and op.is_along_minor
        self.is_tiled = is_held

    @property
    def time(self) -> float:
        waste = _waste(self.reads) if self._reads_far_apart(self) else 0
        return _time(self._traffic + waste + self.op.size, self.cycles)

    def time_with(self, producer: FusedKernel) -> float:
        """If the producer were to join it."""
        outer = self.reads[producer]
        traffic = self._traffic - _traffic(producer, outer)
        changed = {s: self._reads_through(producer, s) for s in producer.reads if s.op.count > 1}
        for source, reads in changed.items():
            traffic += _traffic(source, reads) - _traffic(source, self.reads.get(source))
        if self._reads_far_apart(producer):
            traffic += _waste(self.reads | changed | {producer: {}})
        return _time(traffic + self.op.size, self.cycles + producer.cycles * sum(outer.values()))

    def _reads_far_apart(self, part: FusedKernel) -> bool:
        """A reduction or a scatter cannot be tiled for a transpose."""
        has_own_loop = self.is_reduction or self.op.pattern is Pattern.SCATTER
        return has_own_loop and (self.transposes or part.transposes)

    def take_in(self, producer: FusedKernel) -> None:
        for source in producer.reads:
            reads = self._reads_through(producer, source)
            self._traffic += _traffic(source, reads) - _traffic(source, self.reads.get(source))
            self.reads[source], source.readers[self] = reads, None
        outer = self.reads.pop(producer)
        self._traffic -= _traffic(producer, outer)
        self.cycles += producer.cycles * sum(outer.values())
        self.length += producer.length * len(outer)
        self.has_long_reduction |= producer.has_long_reduction
        self.has_product |= producer.has_product
        self.transposes |= producer.transposes and None in outer
        self.is_tiled |= producer.is_tiled

    def _reads_through(self, producer: FusedKernel, source: FusedKernel) -> Reads:
        reads, outer = dict(self.reads.get(source, ())), self.reads[producer]
        for asker, often in producer.reads[source].items():
            if asker is None:
                reads |= outer
            else:
                reads[asker] = reads.get(asker, 0) + often * sum(outer.values())
        return reads


def _time(moved: float, cycles: float) -> float:
    compute = cycles / _CYCLES_PER_BYTE
    return moved + compute - _OVERLAP * min(moved, compute)


def _traffic(source: FusedKernel, reads: Reads | None) -> float:
    size = source.op.size
    if not reads or source.op.count <= 1:
        return 0
    if (total := size * sum(reads.values())) <= size:
        return total
    return size + (total - size) / next((speed for most, speed in _CACHES if size < most), 1)


def _waste(reads: dict[FusedKernel, Reads]) -> float:
    """What is moved in vain by reading far apart. An array that fits a cache pays that once."""
    moved = 0.0
    for source, each in reads.items():
        often, is_cached = sum(each.values()), source.op.size < _CACHES[-1][0]
        moved += source.op.size * (min(often, 1) if is_cached else often)
    return (_UNCOALESCED - 1) * moved


def _row_length(op: Op) -> int:
    """How many elements it reduces to each one of its result."""
    if op.pattern is not Pattern.REDUCTION or not op.count:
        return 0
    return sum(operand.count for operand in op.operands if operand.count > 1) // op.count


def _reuse(op: Op, operand: Op) -> float:
    share = op.count / (operand.count or 1)
    match op.inst:
        case ops.Broadcast() | ops.Slice() | ops.DynamicSlice() | ops.Gather():
            return share
        case ops.ReduceWindow(inputs=inputs, window=window):
            return share / len(inputs) * math.prod(side.size for side in window.dimensions)
    return op.reuse


def _cycles(op: Op) -> float:
    kind = op.shape.element_type
    match inst := op.inst:
        case ops.Divide() if not (kind.is_floating or kind.is_complex):
            return op.count * _INTEGER_DIVISION
        case ops.Concatenate(dimension=along):
            diverges = along and op.operands[0].shape.dimensions[along] % WARP
            return op.count * (_DIVERGENT_BRANCH if diverges else 2 * _SIMPLE)
    if op.pattern is Pattern.ELEMENTWISE:
        return op.count * _CYCLES.get(type(inst), (_SIMPLE, _SIMPLE))[kind.is_complex]
    sums = op.pattern is Pattern.REDUCTION or isinstance(op.source, ops.ReduceWindow | ops.Scan)
    if sums and op.operands and op.count <= (array := op.operands[0]).count:
        return _ADD * array.count * _reuse(op, array)
    return 0
