"""Which buffers a computation needs, and for how long: the model that the scheduler works with.

An array lives from the instruction that makes it to the last one that reads it. Parameters and
constants are there throughout, so no order can save them, and they are left out.

This holds for any order of one computation, so that many can be tried quickly. The estimate in
`hlo/analysis/memory` follows one order, but through calls, donations and updates in place.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from hlo.ir import HloComputation, HloInstruction
from hlo.ops import (
    AddDependency,
    Bitcast,
    Constant,
    Domain,
    GetTupleElement,
    OptimizationBarrier,
    Parameter,
    Tuple,
    While,
)
from hlo.types import Shape

_VIEWS = frozenset([AddDependency, Bitcast, Domain, OptimizationBarrier])
_GIVEN = frozenset([Constant, Parameter])
_MAKES_NOTHING = _VIEWS | _GIVEN | {GetTupleElement, Tuple, While}

_Value = int | tuple[Any, ...] | None
"""The number of a buffer, a tuple of values, or None for memory that is there throughout."""


class BufferUses:
    """The buffers of one computation. Buffers and instructions go by number, for speed."""

    def __init__(self, computation: HloComputation) -> None:
        self.instructions = computation.instructions
        self.sizes: list[int] = []
        """The bytes of each buffer."""
        self.readers: list[list[int]] = []
        """For each buffer, the instructions that read it. A result has one more, after the last."""
        self.reads: list[Iterable[int]] = []
        """For each instruction, the buffers that it reads."""
        self.made_bytes: list[int] = []
        """For each instruction, the size of the buffers that it makes."""
        self._made: list[range] = []
        self._values: dict[HloInstruction, _Value] = {}
        self._trace()
        for buffer in set(_buffers(self._values[computation.root])):
            self.readers[buffer].append(len(self.instructions))
        self.unread_bytes = [0] * len(self.instructions)
        """For each instruction, how much of what it makes is free again at once."""
        if not all(self.readers):
            for number, made in enumerate(self._made):
                self.unread_bytes[number] = sum(self.sizes[b] for b in made if not self.readers[b])

    def peak_bytes(self, order: Iterable[int]) -> int:
        """The most memory in use at once, if the instructions run in this order."""
        sizes, reads, made, unread = self.sizes, self.reads, self.made_bytes, self.unread_bytes
        readers_left = list(map(len, self.readers))
        live = peak = 0
        for number in order:
            live += made[number]
            if live > peak:
                peak = live
            live -= unread[number]
            for buffer in reads[number]:
                readers_left[buffer] -= 1
                if not readers_left[buffer]:
                    live -= sizes[buffer]
        return peak

    def _trace(self) -> None:
        values, sizes, readers = self._values, self.sizes, self.readers
        for number, instruction in enumerate(self.instructions):
            kind, first = type(instruction), len(sizes)
            read: list[int] = []
            if kind not in _MAKES_NOTHING or kind is While:
                for operand in instruction.operands:
                    value = values[operand]
                    for buffer in (value,) if type(value) is int else _buffers(value):
                        if not readers[buffer] or readers[buffer][-1] != number:
                            readers[buffer].append(number)
                            read.append(buffer)
            if kind in _MAKES_NOTHING:
                values[instruction] = self._passed_on(instruction)
            else:
                values[instruction] = self._allocate(instruction.shape)
            self.reads.append(read)
            self._made.append(range(first, len(sizes)))
            self.made_bytes.append(sum(sizes[first:]))

    def _passed_on(self, instruction: HloInstruction) -> _Value:
        """The value of an op that makes no buffer. A loop updates its state in place."""
        if type(instruction) in _GIVEN:
            return None
        if isinstance(instruction, Tuple):
            return tuple([self._values[element] for element in instruction.elements])
        value = self._values[instruction.operands[0]]
        if isinstance(instruction, GetTupleElement):
            is_known = isinstance(value, tuple) and 0 <= instruction.index < len(value)
            return value[instruction.index] if isinstance(value, tuple) and is_known else None
        return value

    def _allocate(self, shape: Shape) -> _Value:
        if shape.elements:
            return tuple(map(self._allocate, shape.elements))
        self.sizes.append(0 if Shape.UNBOUNDED in shape.dimensions else shape.padded_byte_size)
        self.readers.append([])
        return len(self.sizes) - 1


def _buffers(value: _Value) -> list[int]:
    if isinstance(value, tuple):
        return [buffer for element in value for buffer in _buffers(element)]
    return [] if value is None else [value]
