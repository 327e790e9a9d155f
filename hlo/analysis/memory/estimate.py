"""The memory that a module needs on one device, and what fills it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable, Sequence
from typing import Literal

import attrs

from hlo import ops
from hlo.analysis.costing.forms import matrix_factors
from hlo.analysis.memory.blame import Blame
from hlo.analysis.memory.lifetimes import Lifetime, Steps
from hlo.analysis.memory.placement import add_tpu_tiles, offloads, place_on_host
from hlo.analysis.memory.use import Buffer, Donation, MemoryUse, possible_donations
from hlo.analysis.performance.chips import Chip, as_chip
from hlo.dataflow.allocations import Allocation, BufferAssignment, Slice
from hlo.dataflow.effects import Effects
from hlo.dataflow.liveness import Liveness
from hlo.dataflow.overwriting import fused_result
from hlo.dataflow.targets import Target, target_of
from hlo.dataflow.unfolding import require_unfoldable
from hlo.dataflow.values import Value
from hlo.diagnostics import HloError, expected
from hlo.formats.memory_reports.report import MemoryReport
from hlo.ir import HloComputation, HloInstruction, HloModule
from hlo.ir.collector import collector_paused
from hlo.ir.module import require_module
from hlo.semantics.routines import GPU_TARGETS, PALLAS_TPU, calls
from hlo.sharding.one_device import OneDevice
from hlo.types import Shape

__all__ = ["Buffer", "MemoryEstimate", "MemoryModel", "MemoryUse", "estimate_memory"]

_FEWER, _FEWEST = 0.75, 0.6
"""XLA may need this share of our temporaries, or save the largest buffer, down to that share."""
_MORE, _MORE_IF_UNMEASURED = 1.45, 1.8
"""It may need this multiple of them. The second is a guess, for a TPU or another target's dump."""
_SPARE = 1.5
"""However few ours are, it may need this many more of the largest buffer."""
_IF_RECOMPUTED = 0.5
"""To get down to a chip's capacity, XLA recomputes values. That leaves this share at the least."""
_MORE_IF_COMPILED = 0.1
"""A guess at what a TPU loses between its buffers."""


@attrs.frozen(kw_only=True)
class MemoryEstimate(MemoryUse):
    """What `estimate_memory` found, for the device's main memory and for each of the `spaces`."""

    steps: tuple[HloInstruction, ...] = attrs.field(repr=False)
    """What runs at each step. The instructions of calls, loops and branches stand in line."""
    spaces: dict[int, MemoryUse]
    is_scheduled: bool
    """Whether the order is the dump's own."""
    unsized: tuple[HloInstruction, ...]
    """Those with an unbounded dimension, whose buffers are left out."""
    device: MemoryUse = attrs.field(
        repr=False, default=attrs.Factory(lambda self: self, takes_self=True), eq=False
    )
    """The device's main memory alone, without the host's or what a TPU has on its chip."""
    allocated_bytes: int = 0
    """What a run needs of that memory: arguments, outputs and temporaries, less aliases."""
    allocated_by: Literal["xla", "hlo"] = "hlo"
    """Whether that figure is read from XLA's buffer assignment, or is ours."""
    argument_bytes: int = 0
    output_bytes: int = 0
    alias_bytes: int = 0
    """The donated arguments, which count as arguments and as outputs."""
    temporary_bytes: int = 0
    target: str = "cpu"
    """Whose rules for sharing memory were followed: "cpu", "gpu" or "tpu"."""
    sharded_over: int = 1
    """If the module is not partitioned yet, the number of devices of which we foresee one."""
    donations: tuple[Donation, ...] = attrs.field(default=(), repr=False)
    """The arguments that could be donated and are not, the largest first."""
    allocated_range: tuple[int, int] = (0, 0)
    """What XLA allocates nine times in ten. If the figure is exact, both ends are that."""
    chip: Chip | None = attrs.field(default=None, repr=False)

    @property
    def fits(self) -> bool | None:
        """On the `chip`. None if its capacity lies within the range, or is not known."""
        fits = verdict(self.allocated_range, self.chip)
        return None if fits and self.unsized else fits


def verdict(allocated_range: tuple[int, int], chip: Chip | None) -> bool | None:
    (low, high), capacity = allocated_range, chip.capacity_bytes if chip else None
    return None if capacity is None or low <= capacity < high else high <= capacity


@collector_paused()
def estimate_memory(
    module: HloModule,
    *,
    tiles: str | None = None,
    xla: MemoryReport | None = None,
    chip: Chip | str | None = None,
) -> MemoryEstimate:
    """What one device allocates for the module, and the live bytes at each step of its schedule.

    `tiles="tpu"` pads the arrays that have no tiles yet. `xla` is XLA's own buffer assignment,
    which then gives the allocated bytes. Scratch space inside a kernel is left out. A module that
    is not compiled yet is taken as XLA would fuse it for `chip`.
    """
    return MemoryModel(module, tiles=tiles, xla=xla, chip=chip).estimate()


class MemoryModel:
    """The values of a module as one device holds them, with their lifetimes and their addresses."""

    def __init__(
        self,
        module: HloModule,
        *,
        tiles: str | None = None,
        xla: MemoryReport | None = None,
        chip: Chip | str | None = None,
    ) -> None:
        require_module(module)
        if tiles not in (None, "tpu"):
            raise expected('the tiles "tpu"', tiles)
        if xla is not None and not isinstance(xla, MemoryReport):
            raise expected("a MemoryReport", xla)
        self.module, self.tiles, self.chip = module, tiles, None if chip is None else as_chip(chip)
        self.is_foreseen = not (module.is_scheduled or xla)
        self.target = target_of(module)
        if self.is_foreseen:
            self.target = self.chip.target if self.chip else _likely_target(module, tiles)
        has_host_part = offloads(module)
        editable = has_host_part or bool(tiles)
        self._device = OneDevice(module, with_collectives=True, editable=editable)
        local, self._sources = self._device.module, dict[HloInstruction, HloInstruction]()
        if has_host_part:
            place_on_host(local)
        if self.is_foreseen:
            # Imported late, to start quickly.
            from hlo.analysis.foresight.pipeline import Foresight

            require_unfoldable(local)
            foresight = Foresight(local, self.target, self._device.original)
            local, self._sources = foresight.module, foresight.sources
        if tiles:
            add_tpu_tiles(local)
        self._local = local
        self._liveness = self._live()
        self._reported = reported_assignment(xla, self._liveness) if xla else None
        steps = Steps(self._liveness)
        self.steps = self._originals(steps.instructions)
        self.lifetimes = steps.lifetimes()
        self._blame = Blame(self._liveness)

    def _live(self) -> Liveness:
        """In the module's own order if it has one. Only a CPU's order does not save memory."""
        if self.module.is_scheduled:
            return Liveness(self._local, self.target)
        from hlo.analysis.foresight.ordering import breadth_first, copy_early, overlapped
        from hlo.passes.scheduling import order_of

        has_effect, is_frugal = Effects(), self.target is not Target.CPU

        def frugal(computation: HloComputation) -> Sequence[HloInstruction]:
            order = order_of(computation, has_effect)
            return overlapped(order) if self.target is Target.GPU else order

        order = frugal if is_frugal else breadth_first
        liveness = Liveness(self._local, self.target, functools.cache(order))
        if self.is_foreseen and is_frugal:
            copy_early(liveness)
        return liveness

    def _originals(self, instructions: Iterable[HloInstruction]) -> tuple[HloInstruction, ...]:
        sources = self._sources
        return self._device.originals(
            map(sources.__getitem__, instructions) if sources else instructions
        )

    @functools.cached_property
    def assignment(self) -> BufferAssignment:
        from hlo.dataflow.buffers import assign  # Imported late, since it needs numpy.

        return self._reported or assign(self._liveness)

    def buffer(self, lifetime: Lifetime) -> Buffer:
        value = lifetime.value
        maker, op_name = self._blame.of(value)
        instruction, index = value.instruction, value.index
        if self.is_foreseen and index and isinstance(instruction, ops.Fusion):
            instruction, index = fused_result(instruction, index)  # The user knows no such kernel.
        instruction, made_by = self._originals([instruction, maker])
        place = index, value.shape, value.buffer.role, lifetime.first, lifetime.last
        return Buffer(instruction, *place, made_by=made_by, op_name=op_name)

    def estimate(self) -> MemoryEstimate:
        by_space: dict[int, list[Lifetime]] = {}
        for lifetime in self.lifetimes:
            by_space.setdefault(lifetime.value.shape.layout.memory_space, []).append(lifetime)

        @functools.cache
        def use_of(*spaces: int) -> MemoryUse:
            return self._use([lifetime for space in spaces for lifetime in by_space[space]])

        spaces = sorted(by_space)
        device = use_of(*filter(self.target.is_device_memory, spaces))
        found = self.assignment
        donations = [
            attrs.evolve(donation, parameter=self._device.original(donation.parameter))
            for donation in possible_donations(self._device.module)
            if self.target.is_device_memory(donation.shape.layout.memory_space)
        ]
        return MemoryEstimate(
            timeline=device.timeline,
            peak_step=device.peak_step,
            buffers=device.buffers,
            steps=self.steps,
            spaces={space: use_of(space) for space in spaces},
            is_scheduled=self.module.is_scheduled,
            unsized=tuple(dict.fromkeys(self._originals(self._liveness.unsized))),
            device=device,
            allocated_bytes=found.allocated_bytes,
            allocated_by="xla" if self._reported else "hlo",
            argument_bytes=found.argument_bytes,
            output_bytes=found.output_bytes,
            alias_bytes=found.alias_bytes,
            temporary_bytes=found.temporary_bytes,
            target=str(self.target),
            sharded_over=self._device.devices,
            donations=tuple(donations),
            allocated_range=self._range(),
            chip=self.chip,
        )

    def _range(self) -> tuple[int, int]:
        """Arguments and outputs are all but certain, so the doubt is in the rest."""
        found = self.assignment
        size, is_elsewhere = found.allocated_bytes, self.chip and self.chip.target != self.target
        if not (self.is_foreseen or is_elsewhere):
            is_exact = self._reported or not (self.tiles or self.target is Target.TPU)
            return size, size + (0 if is_exact else int(found.temporary_bytes * _MORE_IF_COMPILED))
        ends, ours = size - found.temporary_bytes, found.temporary_bytes
        more = _MORE_IF_UNMEASURED if is_elsewhere or self.target is Target.TPU else _MORE
        largest = max((b.size for b in self._liveness.buffers if not b.is_read_only), default=0)
        low = ends + int(min(ours * _FEWER, max(ours - largest, ours * _FEWEST)))
        high = ends + int(max(ours * more, ours + largest * _SPARE))
        if self.chip and (capacity := self.chip.capacity_bytes) and self.target is not Target.CPU:
            low = min(low, max(capacity, ends + int(ours * _IF_RECOMPUTED)))
        return low, high

    def _use(self, lifetimes: Sequence[Lifetime]) -> MemoryUse:
        changes = [0] * (len(self.steps) + 1)
        for lifetime in lifetimes:
            changes[lifetime.first] += lifetime.size
            changes[lifetime.last + 1] -= lifetime.size
        timeline = tuple(itertools.accumulate(changes[:-1]))
        peak = timeline.index(max(timeline))
        alive = sorted((b for b in lifetimes if b.first <= peak <= b.last), key=lambda b: -b.size)
        return MemoryUse(timeline=timeline, peak_step=peak, buffers=tuple(map(self.buffer, alive)))


def _likely_target(module: HloModule, tiles: str | None) -> Target:
    """Without a chip, it is the CPU unless the module has what only an accelerator is given."""
    found = Target.TPU if tiles else Target.CPU
    for inst in module.instructions() if not tiles else ():
        if any(_is_narrow(factor.shape) for factor in matrix_factors(inst)):
            found = Target.GPU
        if calls(inst, PALLAS_TPU):
            return Target.TPU
        if isinstance(inst, ops.CustomCall) and GPU_TARGETS.match(inst.target):
            return Target.GPU
    return found


def _is_narrow(shape: Shape) -> bool:
    return shape.is_array and shape.element_type.is_floating and shape.element_type.bit_width < 32


class Mismatch(HloError):
    """A report is cut short, or is about another module."""


def reported_assignment(report: MemoryReport, liveness: Liveness) -> BufferAssignment:
    if not report.allocations:
        raise Mismatch(f"XLA's {report.kind} does not say where each value lies")
    allocations = {
        a.number: Allocation(a.number, a.size, a.role, a.memory_space, a.is_output)
        for a in report.allocations
    }
    places = {
        (b.name, b.index): Slice(allocations[b.allocation], b.offset, b.bytes)
        for b in report.buffers
        if b.allocation is not None
    }
    slices: dict[Value, Slice] = {}
    for buffer in liveness.buffers:
        own = {value: places.get((value.instruction.name, value.index)) for value in buffer.values}
        shared = next(filter(None, own.values()), None)
        first = buffer.values[0]
        if shared:
            slices |= {value: place or shared for value, place in own.items()}
        if first.shape.is_array and first.size and buffer.role != "constant":
            # A backend may add to a size, as a TPU does to align it, but never takes from it.
            if (first.operands or buffer.role == "argument") and not shared:
                fault = f"it lacks %{first.instruction.name}"
            elif shared and not first.shape.byte_size <= shared.size < 2 * first.size + 4096:
                fault = f"it has {shared.size:,} bytes for %{first.instruction.name}"
            else:
                continue
            raise Mismatch(f"XLA's buffer assignment does not fit the module: {fault}")
    return BufferAssignment(tuple(allocations.values()), slices, liveness)
