"""Buffer assignment: where in memory each value lies, decided as XLA decides it.

1. Arguments, constants and outputs get an allocation each.
2. Largest first, any other buffer moves into an output's allocation while that stands empty.
3. The rest are the temporaries. They are packed into one heap for each memory space.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from operator import attrgetter

from hlo import ops
from hlo.dataflow.allocations import Allocation, BufferAssignment, Slice
from hlo.dataflow.coalescing import each_bit, moments
from hlo.dataflow.heap import Block, aligned, pack
from hlo.dataflow.liveness import Liveness
from hlo.dataflow.targets import Target, predates_stack_frames
from hlo.dataflow.values import Buffer, Value
from hlo.ir import HloComputation, HloInstruction, HloModule
from hlo.ir.collector import collector_paused
from hlo.ir.module import require_module
from hlo.ir.traits import Trait


@collector_paused()
def assign_buffers(module: HloModule, *, target: str | None = None) -> BufferAssignment:
    """An allocation and an offset for every value, if the instructions run in their stored order.

    `target` is "cpu", "gpu" or "tpu". By default it is read from the module.
    """
    require_module(module)
    return assign(Liveness(module, Target.named(target) if target else None))


def assign(liveness: Liveness) -> BufferAssignment:
    return _Assigner(liveness).assignment()


class _Assigner:
    def __init__(self, liveness: Liveness) -> None:
        self._liveness, self._target = liveness, liveness.target
        self._alignment = self._target.alignment(liveness.module)
        # Ties go by post-order: of callers first among buffers, of callees first among values.
        computations = [c for c in liveness.module.post_order() if _is_program(c.callers)]
        orders = [computation.post_order() for computation in computations]
        self._callees_first = _positions(orders)
        self._callers_first = _positions(reversed(orders))

    def assignment(self) -> BufferAssignment:
        reusable = Rooms(self._liveness)
        rooms: list[Room] = []
        tables: list[Buffer] = []
        temporaries: dict[int, list[Buffer]] = {}
        for buffer in sorted(self._liveness.buffers, key=self._priority):
            is_table = buffer.values[0].shape.is_tuple
            if buffer.is_read_only or (is_table and buffer.role != "temporary"):
                rooms.append(Room(buffer))
            elif is_table:
                tables.append(buffer)
            elif buffer.is_donated or not reusable.move_in(buffer, self._operands(buffer)):
                if buffer.is_output:
                    rooms.append(reusable.open(buffer))
                else:
                    temporaries.setdefault(buffer.memory_space, []).append(buffer)

        slices: dict[Value, Slice] = {}
        allocations: list[Allocation] = []
        for room in rooms:
            owner = room.owner
            is_output = any(value.buffer.is_output for value in room.values)
            allocation = Allocation(
                len(allocations), owner.size, owner.role, owner.memory_space, is_output
            )
            allocations.append(allocation)
            slices |= {value: Slice(allocation, 0, value.size) for value in room.values}
        for space in sorted({*temporaries, *([0] if tables else [])}):
            size, offsets = self._lay_out(temporaries.get(space, []), [] if space else tables)
            allocation = Allocation(len(allocations), size, "temporary", space)
            allocations.append(allocation)
            slices |= {value: Slice(allocation, at, value.size) for value, at in offsets.items()}
        return BufferAssignment(tuple(allocations), slices, self._liveness)

    def _priority(self, buffer: Buffer) -> tuple[int, bool, int, tuple[int, tuple[int, ...]]]:
        position = min([self._callers_first[value.instruction] for value in buffer.values])
        return -buffer.size, not buffer.is_output, position, min(map(self._number, buffer.values))

    def _number(self, value: Value) -> tuple[int, tuple[int, ...]]:
        """XLA numbers the values that instructions compute before the phis."""
        is_phi = isinstance(value.instruction, ops.Parameter | ops.While | ops.Conditional)
        is_phi = is_phi and value.first > 0
        return self._callees_first[value.instruction] + is_phi * self._liveness.end, value.index

    def _operands(self, buffer: Buffer) -> list[Value]:
        values = sorted(buffer.values, key=self._number) if buffer.values[1:] else buffer.values
        return [o for v in values if not v.index for o in v.operands if isinstance(o, Value)]

    def _lay_out(
        self, buffers: Sequence[Buffer], tables: Sequence[Buffer]
    ) -> tuple[int, dict[Value, int]]:
        """The heap, and beside it the tables of tuples, which XLA never lets share."""
        blocks = self._blocks(buffers)
        size, packed = pack(list(dict.fromkeys(blocks.values())), self._alignment)
        heap = {v: packed[blocks[v]] if b.size else 0 for b in buffers for v in b.values}
        parts = [(table.size, dict.fromkeys(table.values, 0)) for table in tables]
        parts += [(size, heap)] if buffers else []
        # The order decides only which part goes unpadded. XLA's turns on whether a reducer exists.
        if any(map(_is_applied, self._liveness.module.computations)):
            parts.reverse()
        end = 0
        offsets: dict[Value, int] = {}
        for size, part in parts:
            start = aligned(end, self._alignment)
            offsets |= {value: start + offset for value, offset in part.items()}
            end = start + size
        return end, offsets

    def _blocks(self, buffers: Sequence[Buffer]) -> dict[Value, Block]:
        """Replays the run. Its clock ticks whenever a value begins or ends."""
        values = sorted((v for b in buffers if b.size for v in b.values), key=self._number)
        events: list[tuple[int, bool, Value]] = []
        for value in sorted(values, key=attrgetter("first", "last")):
            events += (value.first, False, value), (value.last, True, value)
        events.sort(key=lambda event: event[:2])
        blocks: dict[Buffer, Block] = {}
        began: dict[Value, int] = {}
        owners: set[Value] = set()
        clock = itertools.count()

        def end(value: Value) -> None:
            blocks[value.buffer].spans.append((began.pop(value), next(clock)))

        for _, is_end, value in events:
            if is_end:
                if value in began:
                    end(value)
                continue
            if old := self._overwritten_by(value, began):
                end(old)
                blocks[value.buffer] = blocks[old.buffer]
            elif value.buffer not in blocks:
                blocks[value.buffer] = Block(value.buffer.size, [])
                owners.add(value)
            began[value] = next(clock)
        for block in blocks.values():
            block.spans.sort()
        return {v: blocks[v.buffer] for v in sorted(values, key=lambda v: v not in owners)}

    def _overwritten_by(self, value: Value, live: dict[Value, int]) -> Value | None:
        """An operand that dies as the value is made.

        Here XLA looks through no bitcast or tuple, and leaves buffers of several values alone.
        """
        for old in value.operands if len(value.buffer.values) == 1 else ():
            if (
                isinstance(old, Value)
                and old.last == value.first
                and old in live
                and old.instruction in value.instruction.operands
                and len(old.buffer.values) == 1
                and value.can_overwrite(old, self._target)
            ):
                return old
        return None


def _positions(orders: Iterable[Sequence[HloInstruction]]) -> dict[HloInstruction, int]:
    return dict(zip(itertools.chain.from_iterable(orders), itertools.count()))


def _is_program(callers: Sequence[HloInstruction]) -> bool:
    return not callers or any(Trait.RUNS_CALLEES in caller.traits for caller in callers)


def _is_applied(computation: HloComputation) -> bool:
    """Whether it is applied to scalars, as a reducer or a comparator is."""
    return any(not isinstance(c, ops.ControlFlow | ops.AsyncOp) for c in computation.callers)


_PERIOD = 32


class Room:
    """An allocation that is being filled. Its buffers all begin at offset 0, and take turns."""

    def __init__(self, owner: Buffer, number: int = 0) -> None:
        self.owner, self.number, self.values = owner, number, list(owner.values)
        self.busy = 0
        """The times of its values, as the bits of an integer."""


class Rooms:
    """The allocations that may be reused. They are opened largest first."""

    def __init__(self, liveness: Liveness) -> None:
        self._target = liveness.target
        # Up to jaxlib 0.10, XLA asks only the last bitcast or tuple of a value whether it can be
        # overwritten. A dump has no version, and we could check the newer rule on a CPU alone.
        is_old = self._target is not Target.CPU or predates_stack_frames(liveness.module)
        self._asks_last_holder = is_old
        self._rooms: list[Room] = []
        self._room_of: dict[Buffer, Room] = {}
        self._full = [0] * (liveness.end // _PERIOD + 1)
        """For each period of time, a bit for each room that is busy throughout it."""

    def open(self, owner: Buffer) -> Room:
        self._rooms.append(room := Room(owner, len(self._rooms)))
        self._book(room, owner)
        return room

    def move_in(self, buffer: Buffer, operands: Iterable[Value]) -> bool:
        """Tries the rooms of its operands, and then all, from the smallest up."""
        open_rooms = (1 << len(self._rooms)) - 1
        for value in buffer.values:
            open_rooms &= ~(self._full[value.first // _PERIOD] | self._full[value.last // _PERIOD])
        preferred = [self._room_of[v.buffer] for v in operands if v.buffer in self._room_of]
        if not (preferred or open_rooms):
            return False
        ends = 0
        for value in buffer.values:
            ends |= 1 << value.first | 1 << value.last
        inner = _times(buffer) & ~ends
        for room in itertools.chain(preferred, map(self._rooms.__getitem__, each_bit(open_rooms))):
            if not room.busy & inner and self._fits(buffer, room, touches=bool(room.busy & ends)):
                room.values += buffer.values
                self._book(room, buffer)
                return True
        return False

    def _book(self, room: Room, buffer: Buffer) -> None:
        self._room_of[buffer] = room
        room.busy |= _times(buffer)
        bit = 1 << room.number
        for value in buffer.values:
            for period in range(value.first // _PERIOD + 1, value.last // _PERIOD):
                self._full[period] |= bit

    def _fits(self, buffer: Buffer, room: Room, *, touches: bool) -> bool:
        owner = room.owner
        if owner.size < buffer.size or owner.memory_space != buffer.memory_space:
            return False
        if buffer.is_output and owner.size != buffer.size:
            return False
        pairs = itertools.product(buffer.values, room.values)
        return not touches or not any(self._interfere(a, b) for a, b in pairs)

    def _interfere(self, a: Value, b: Value) -> bool:
        if a.last < b.first or b.last < a.first:
            return False
        old, new = (a, b) if a.last == b.first else (b, a)
        return not (
            old.last == new.first
            and (new.instruction in old.holder.user_set or not self._asks_last_holder)
            and new.can_overwrite(old, self._target)
        )


def _times(buffer: Buffer) -> int:
    times = 0
    for value in buffer.values:
        times |= moments(value.first, value.last)
    return times
