"""Finds the op that a user would say has made a buffer.

A loop's state belongs to no op of the user's, and a `scan` fills its stacked outputs with updates
that all have the line of the `scan`. So we follow the data back to the op that computed it.
"""

from __future__ import annotations

from functools import cached_property

from hlo import ops
from hlo.analysis.memory.placement import moves_to_host
from hlo.analysis.provenance import op_name
from hlo.dataflow.liveness import Liveness
from hlo.dataflow.overwriting import fused_result
from hlo.dataflow.values import Buffer, Value
from hlo.ir import HloInstruction
from hlo.ir.traits import Trait


class Blame:
    def __init__(self, liveness: Liveness) -> None:
        self._liveness = liveness
        self._sources = {
            destination: source
            for source, destination, _ in liveness.moves
            if not isinstance(destination.instruction, ops.Parameter)
        }
        self._stackers: dict[Buffer, Value | None] = {}

    def of(self, value: Value) -> tuple[HloInstruction, str]:
        """The instruction, and its whole op_name."""
        instruction, time = value.instruction, value.first
        if value is not value.buffer.values[0] or value.buffer.role != "argument":
            instruction, time = self._maker(value)
        if not instruction.metadata:
            instruction, time = value.instruction, value.first
        return instruction, op_name(instruction, self._calls[time])

    def _maker(self, value: Value) -> tuple[HloInstruction, int]:
        found, is_stacked, seen = (value.instruction, value.first), False, set()
        step: Value | None = value
        while step and step not in seen:
            seen.add(step)
            if stacker := self._stacker(step.buffer):
                step, is_stacked = stacker, True
            elif not step.operands:
                step = self._next_arrival(step)
                continue
            instruction, source = _traced(step, through_moves=is_stacked)
            if instruction.metadata:
                found = instruction, step.first
            step = source
        return found

    def _stacker(self, buffer: Buffer) -> Value | None:
        """The update with which a loop fills the buffer."""
        if len(buffer.values) == 1:
            return None
        if buffer not in self._stackers:
            loops = any(isinstance(value.instruction, ops.While) for value in buffer.values)
            updates = (v for v in buffer.values if isinstance(_core(v), ops.DynamicUpdateSlice))
            self._stackers[buffer] = next(updates, None) if loops else None
        return self._stackers[buffer]

    def _next_arrival(self, phi: Value) -> Value | None:
        """What a trip hands to the next, a branch to its conditional, or a root to the caller."""
        if isinstance(phi.instruction, ops.Constant) or phi.buffer.is_read_only:
            return None
        later = (value for value in phi.buffer.values if value.first >= phi.first)
        return next(filter(None, map(self._sources.get, later)), None)

    @cached_property
    def _calls(self) -> list[str]:
        """At each time, the op_name of the call that is under way."""
        schedule = self._liveness.schedule
        starting: dict[int, list[int]] = {}
        for first, end in reversed(self._liveness.runs):
            if end < len(schedule) and isinstance(schedule[end], ops.Call):
                starting.setdefault(first, []).append(end)
        names, stack = [], [(len(schedule) + 1, "")]
        for time in range(len(schedule) + 1):
            while stack[-1][0] == time:
                stack.pop()
            for end in starting.get(time, ()):
                stack.append((end, op_name(schedule[end], stack[-1][1])))
            names.append(stack[-1][1])
        return names


def _core(value: Value) -> HloInstruction:
    instruction = value.instruction
    if isinstance(instruction, ops.Fusion):
        return fused_result(instruction, value.index)[0]
    return instruction


def _traced(value: Value, *, through_moves: bool) -> tuple[HloInstruction, Value | None]:
    """The op that computes a value or, if it only passes one on, the value that it passes."""
    maker = outer = value.instruction
    if not isinstance(outer, ops.Fusion):
        number = _passed_operand(outer, through_moves)
    else:
        inner = _core(value)
        while (number := _passed_operand(inner, through_moves)) is not None:
            maker = inner if isinstance(inner, ops.Transpose) and inner.metadata else maker
            inner = inner.operands[number]
        if not isinstance(inner, ops.Parameter):
            return inner if (through_moves or value.index) and inner.metadata else outer, None
        number = inner.number
    source = value.operands[number] if number is not None and number < len(value.operands) else None
    return maker, source if isinstance(source, Value) else None


def _passed_operand(instruction: HloInstruction, through_moves: bool) -> int | None:
    if isinstance(instruction, ops.Copy):
        return 0
    if not through_moves:
        return None
    if isinstance(instruction, ops.DynamicUpdateSlice):
        return 1
    is_move = Trait.REARRANGES in instruction.traits or isinstance(instruction, ops.Bitcast)
    return 0 if (is_move or moves_to_host(instruction)) and instruction.operands else None
