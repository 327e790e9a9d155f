"""Merges values into buffers, wherever that spares a copy and overwrites nothing that is needed.

XLA decides this in a pass that inserts copies, so in a compiled module every merge succeeds. In any
other, two values that cannot share are left apart, and that stands for the copy.

A move happens between two instructions, so each time has two moments: one `before` its instruction,
at which control may pass to another computation, and one `during` it. A set of moments is the bits
of an integer.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from hlo.dataflow.targets import Target
from hlo.dataflow.values import Buffer, Value


class Move(NamedTuple):
    """At this moment `source` becomes `destination`: for free if they share a buffer."""

    source: Value
    destination: Value
    moment: int


class _Use(NamedTuple):
    written: dict[int, Value]
    """The value that a buffer gets at each moment."""
    busy: int
    """The moments at which it is written, or holds something that is still needed."""


def during(time: int) -> int:
    return 2 * time


def before(time: int) -> int:
    return 2 * time - 1


def time_of(moment: int) -> int:
    return (moment + 1) // 2


def moments(first: int, last: int) -> int:
    return (1 << last + 1) - (1 << first)


def each_bit(bits: int) -> Iterator[int]:
    """The highest first."""
    while bits:
        highest = bits.bit_length() - 1
        yield highest
        bits ^= 1 << highest


class Coalescer:
    """`skipped` has, for each time, the moments before it that belong to other branches."""

    def __init__(
        self, moves: Sequence[Move], skipped: Sequence[int], target: Target, has_copies: bool
    ) -> None:
        self._skipped, self._target, self._has_copies = skipped, target, has_copies
        self._arrivals: dict[Value, dict[int, Value]] = {}
        for source, destination, moment in moves:
            self._arrivals.setdefault(destination, {})[moment] = source
        self._uses: dict[Buffer, _Use] = {}

    def merge(self, old: Value, new: Value) -> bool:
        """Puts the two in one buffer, unless that would change what the module computes."""
        a, b = old.buffer, new.buffer
        if a is b:
            return True
        if len(a.values) < len(b.values):
            a, b = b, a
        if not self._has_copies and not old.shape.is_tuple:
            if a.is_read_only or b.is_read_only or a.role == b.role == "argument":
                return False
            ours, theirs = self._use_of(a), self._use_of(b)
            if any(moment in ours.written for moment in theirs.written):
                return False
            for moment in each_bit(ours.busy & theirs.busy):
                arrival = ours.written.get(moment) or theirs.written.get(moment)
                if not (
                    arrival and self._takes_over(arrival, b if arrival.buffer is a else a, moment)
                ):
                    return False
            ours.written.update(self._uses.pop(b).written)
            self._uses[a] = _Use(ours.written, ours.busy | theirs.busy)
        a.absorb(b)
        return True

    def _use_of(self, buffer: Buffer) -> _Use:
        if buffer not in self._uses:
            written, busy = {}, 0
            for value in buffer.values:
                births = list(self._arrivals.get(value) or [during(value.first)])
                for moment in births:
                    written[moment] = value
                    busy |= 1 << moment
                for skipped, read in self._last_reads(value).items():
                    busy |= moments(births[-1], max(births[-1], read)) & ~skipped
            self._uses[buffer] = _Use(written, busy)
        return self._uses[buffer]

    def _last_reads(self, value: Value) -> dict[int, int]:
        """One for each path through the branches."""
        return {self._skipped[read // 2]: read for read in sorted(value.reads)}

    def _takes_over(self, new: Value, buffer: Buffer, moment: int) -> bool:
        """Whether it is made from a value of the buffer, which is not needed after that."""
        if new in self._arrivals:
            olds = [self._arrivals[new][moment]]
        else:
            olds = [old for old in (*new.operands, new.updated()) if isinstance(old, Value)]
            olds = [o for o in olds if o.buffer is buffer and new.can_overwrite(o, self._target)]
        return any(o.buffer is buffer and not self._is_needed_after(o, moment) for o in olds)

    def _is_needed_after(self, value: Value, moment: int) -> bool:
        reads = self._last_reads(value).items()
        return any(read > moment and not skipped >> moment & 1 for skipped, read in reads)
