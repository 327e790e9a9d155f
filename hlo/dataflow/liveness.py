"""From when to when each value of a module is live, and which values share a buffer."""

from __future__ import annotations

from operator import attrgetter

from hlo.dataflow.coalescing import Coalescer, Move, time_of
from hlo.dataflow.targets import Target, target_of
from hlo.dataflow.unfolding import require_unfoldable
from hlo.dataflow.values import Value
from hlo.dataflow.walk import Order, Walk
from hlo.ir import HloModule


class Liveness:
    """The values and buffers of a module, with their live ranges along `schedule`."""

    def __init__(
        self,
        module: HloModule,
        target: Target | None = None,
        order: Order = attrgetter("instructions"),
    ) -> None:
        require_unfoldable(module)
        self.module, self.target = module, target or target_of(module)
        walk = Walk(order)
        walk.through(module)
        self.schedule, self.end = walk.schedule, len(walk.schedule)
        self.results = walk.results
        """At each time, the values in the instruction's result."""
        self.runs = walk.runs
        """For each run of a computation, its first time and the time after its last."""
        self.outputs, self.unsized, self.resolved = walk.outputs, walk.unsized, walk.resolved
        self.moves = [move._replace(source=walk.resolved(move.source)) for move in walk.moves]
        """Into loops, round them, out of branches, and into the outputs."""
        # Only XLA schedules for a GPU or a TPU, and by then the copies are in place.
        has_copies = module.is_scheduled and self.target is not Target.CPU
        coalescer = Coalescer(self.moves, walk.skipped, self.target, has_copies)
        self.copies = _coalesce(walk, self.moves, coalescer)
        """The moves between values that could not share a buffer."""
        made = [*walk.values, *_early_copies(self.copies)]
        needless = {*walk.passed_on, *self._settle_outputs()}
        self.values = [value for value in made if value not in needless]
        self.buffers = list(dict.fromkeys([value.buffer for value in self.values]))
        for buffer in self.buffers:
            if len(buffer.values) > 1:
                buffer.take_turns()

    def _settle_outputs(self) -> list[Value]:
        """A result that needs no copy is the output itself. Gives the homes that this spares."""
        copied, spared = {move.destination for move in self.copies}, []
        for source, home, _ in self.moves:
            if self.outputs.get(home.index) is home and home not in copied:
                self.outputs[home.index] = source
                home.buffer.values.remove(home)
                spared.append(home)
        for value in self.outputs.values():
            if value.buffer.role == "temporary":
                value.buffer.role = "output"
        return spared


def _coalesce(walk: Walk, moves: list[Move], coalescer: Coalescer) -> list[Move]:
    """Updates in place come first, as their copies cost most. Gives the moves that fail."""
    if walk.passed_on:
        for value in walk.values:
            value.operands = list(map(walk.resolved_tree, value.operands))
    for value in walk.values:
        if old := value.updated():
            coalescer.merge(old, value)
    for old, new in walk.aliased:
        coalescer.merge(walk.resolved(old), new)
    return [move for move in moves if not coalescer.merge(move.source, move.destination)]


def _early_copies(copies: list[Move]) -> list[Value]:
    """A copy at the end of a branch fills its buffer before the conditional's own time."""
    made = []
    for _, to, moment in copies:
        if time_of(moment) < to.first:
            made.append(Value(to.instruction, to.index, to.shape, to.size, time_of(moment)))
            to.buffer.absorb(made[-1].buffer)
    return made
