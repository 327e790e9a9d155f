"""The report on a module's memory, and the tables of buffers."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Sequence

import attrs

from hlo.analysis.explaining.shapes import memory_space_words
from hlo.analysis.memory.estimate import MemoryEstimate, MemoryModel, Mismatch, verdict
from hlo.analysis.memory.use import Buffer, BufferGroup, Donation, Listed, MemoryUse, grouped
from hlo.analysis.performance.chips import FRACTION_VARIABLES, Chip
from hlo.analysis.report import (
    USUAL_ROWS,
    Column,
    Facts,
    Listing,
    Paragraph,
    Report,
    Section,
    facts_of,
    figure,
    without_metadata,
    words,
)
from hlo.analysis.units import human_bytes
from hlo.diagnostics import HloError, counted, warn, warning
from hlo.formats.dump import Stage
from hlo.formats.memory_reports.report import MemoryReport
from hlo.ir.collector import collector_paused
from hlo.types import ceil_ratio
from hlo.types.spelling import braced

_CHART_WIDTH, _CHART_HEIGHT = 64, 6
_MOST_USABLE_SHARE = 0.95
"""CUDA's context and the buffers of NCCL lie outside of what JAX takes."""
_BLOCKS = " ▁▂▃▄▅▆▇█"
_PLAIN_LAYOUT = re.compile(r"\{[\d,]*\}")
"""Without tiles, the order of dimensions does not change a size."""
_OUTERMOST_JIT = re.compile(r"^(?:p?jit\([^()/]*\)/)+")
_SHAPE = Column(
    "shape", lambda record: _PLAIN_LAYOUT.sub("", record["shape"] or ""), is_elastic=True
)


@collector_paused()
def model_of(stage: Stage, tiles: str | None, chip: Chip | None = None) -> MemoryModel:
    """With XLA's own buffer assignment, if there is one that fits."""
    try:
        xla = None if tiles else stage.assignment
        return MemoryModel(stage.module, tiles=tiles, xla=xla, chip=chip)
    except Mismatch as error:
        warn(warning(f"{error}; the figures are our own"))
        return MemoryModel(stage.module, chip=chip)


def answer_lines(model: MemoryModel, estimate: MemoryEstimate) -> list[str]:
    """The answer and its caveats, as the report opens with them."""
    fit = _fit(estimate.allocated_range, estimate.fits, estimate.chip)
    return [*fit.text, *_headline(estimate, model.tiles)]


def use_of(estimate: MemoryEstimate, space: int | None) -> MemoryUse:
    """That of one memory space or, with None, of the device's main memory."""
    if space is not None and space not in estimate.spaces:
        spaces = ", ".join(map(str, estimate.spaces)) or "none"
        raise HloError(f"nothing lies in memory space {space}; the module uses: {spaces}")
    return estimate.device if space is None else estimate.spaces[space]


@collector_paused()
def estimate_report(
    model: MemoryModel, *, by: str | None = None, space: int | None = None
) -> Report:
    estimate, tiles = model.estimate(), model.tiles
    use = use_of(estimate, space)

    def peak_facts(use: MemoryUse) -> Facts:
        return {
            "peak_bytes": use.peak_bytes,
            "peak_step": use.peak_step,
            "peak_instruction": facts_of(estimate.steps[use.peak_step]),
            "padding_bytes": use.padding_bytes,
            "bytes_by_role": use.bytes_by_role,
        }

    parts = ("allocated_bytes", "allocated_by", "argument_bytes", "output_bytes", "alias_bytes")
    parts_of_origin = ("temporary_bytes", "target", "sharded_over", "is_scheduled")
    stated = {
        **{field: getattr(estimate, field) for field in (*parts, *parts_of_origin)},
        "device_peak_bytes": estimate.device.peak_bytes,
        **peak_facts(use),
        "is_estimate": True,
        "unsized": list(map(facts_of, estimate.unsized)),
    }
    space_columns = [
        figure("space", "memory_space"),
        figure("its peak", "peak_bytes", human_bytes),
        figure("tile padding", "padding_bytes", human_bytes),
        Column("", lambda record: memory_space_words(record["memory_space"]), is_elastic=True),
    ]
    sections: list[Section] = [
        _fit(estimate.allocated_range, estimate.fits, estimate.chip),
        Paragraph([*_headline(estimate, tiles), *_peak(estimate, use, space)], stated, wraps=True),
        _Chart(use),
        *buffer_sections("alive at the peak", use.buffers, by),
        _donations(estimate.donations),
        Listing(
            "spaces",
            list(estimate.spaces),
            lambda number: {"memory_space": number, **peak_facts(estimate.spaces[number])},
            space_columns if set(estimate.spaces) - {0} or use.padding_bytes else (),
            is_ranked=False,
        ),
    ]
    return Report(
        sections, remarks=without_metadata(model.module) if by in ("scope", "source") else ()
    )


def with_verdict(report: Report, found: MemoryReport, chip: Chip | None) -> Report:
    """For XLA's own reports. Only a buffer assignment is sure to have all that a step needs."""
    size = found.allocated_bytes or 0
    fits = verdict((size, size), chip)
    if fits and not found.allocations:
        fits = None
    section = _fit(None if found.allocated_bytes is None else (size, size), fits, chip)
    return attrs.evolve(report, sections=[section, *report.sections])


def _fit(allocated: tuple[int, int] | None, fits: bool | None, chip: Chip | None) -> Paragraph:
    capacity = chip.capacity_bytes if chip else None
    stated = {
        "fits": fits,
        "capacity_bytes": capacity,
        "allocated_range": allocated and list(allocated),
    }
    if chip is None:
        return Paragraph((), stated)
    if capacity is None or chip.memory_bytes is None:
        return Paragraph([f"No verdict: the file of {chip.name} has no `memory_bytes`."], stated)
    low, high = allocated or (0, 0)
    if fits:
        spare = human_range(capacity - high, capacity - low)
        first = f"The step fits on {chip.name}, with {spare} to spare"
    elif fits is False:
        excess = human_range(low - capacity, high - capacity)
        first = f"The step does not fit on {chip.name}, by {excess}"
    elif high > capacity:
        first = (
            f"Too close to tell for {chip.name}: from {human_bytes(capacity - low)} to spare to "
            f"{human_bytes(high - capacity)} too much"
        )
    else:
        first = f"No verdict for {chip.name}, since the figure leaves out a part of the step"
    lines = [
        first,
        f"  A step can have {human_bytes(capacity)} of its {human_bytes(chip.memory_bytes)}",
    ]
    if chip.memory_fraction is None:
        lines[1] += ". The runtime keeps the rest." if chip.reserved_bytes else "."
    else:
        lines[1] += f", as JAX takes {chip.usable_share:.0%}."
        share = math.ceil(100 * high / (chip.memory_bytes - chip.reserved_bytes)) / 100
        if high > capacity and share <= _MOST_USABLE_SHARE:
            lines[1] += f" {FRACTION_VARIABLES[0]}={share} would make room."
    return Paragraph(lines, stated, wraps=True)


def human_range(low: int, high: int) -> str:
    return " to ".join(dict.fromkeys(map(human_bytes, (low, high))))


def _headline(estimate: MemoryEstimate, tiles: str | None) -> Iterator[str]:
    size, (low, high) = human_bytes(estimate.allocated_bytes), estimate.allocated_range
    target = estimate.target.upper()
    if low < high or not estimate.is_scheduled:
        devices = f" of {estimate.sharded_over:,}" * (estimate.sharded_over > 1)
        likely = f"an estimate for a {target} is {size}"
        yield f"Allocated: {human_range(low, high)} on one device{devices}; {likely}"
    elif estimate.allocated_by == "xla":
        yield f"Allocated: {size} on one device, from XLA's own buffer assignment"
    else:
        yield f"Allocated: {size} on one device, worked out by XLA's rules for a {target}"
    shared = f", less {human_bytes(estimate.alias_bytes)} donated" * bool(estimate.alias_bytes)
    yield (
        f"  arguments {human_bytes(estimate.argument_bytes)}, "
        f"outputs {human_bytes(estimate.output_bytes)}, "
        f"temporaries {human_bytes(estimate.temporary_bytes)}{shared}"
    )
    if estimate.sharded_over > 1:
        yield "  The dump is not partitioned yet, so we have propagated its shardings."
    if not estimate.is_scheduled:
        yield "  The dump is not compiled yet, so what is fused, and the order, are our guess."
        if not estimate.chip and estimate.target == "cpu":
            yield "  A GPU or a TPU fuses otherwise: for one of those, give `--chip`."
    elif estimate.chip and estimate.chip.target != estimate.target:
        yield f"  The dump was compiled for a {target}, and not for {estimate.chip.name}."
    if estimate.target == "tpu" and estimate.allocated_by != "xla":
        yield "  A TPU's rules for sharing memory are not public, so these are XLA's general ones."
    if tiles:
        yield "  The tiles are our guess. XLA may reorder dimensions to need less padding."
    if estimate.unsized:
        count, first = counted(len(estimate.unsized), "instruction"), estimate.unsized[0].name
        yield f"  Left out for want of a size: {count}, such as %{first}"


def _peak(estimate: MemoryEstimate, use: MemoryUse, space: int | None) -> Iterator[str]:
    where = "" if space is None else f" in memory space {space}"
    step = f"step {use.peak_step:,} of 0 to {len(estimate.steps) - 1:,}"
    name = estimate.steps[use.peak_step].name
    yield f"Estimated peak: {human_bytes(use.peak_bytes)} alive{where} at {step}, %{name}"
    yield f"  {role_sizes(use.bytes_by_role) or 'nothing'}"


def role_sizes(sizes: dict[str, int]) -> str:
    return ", ".join(f"{role} {human_bytes(size)}" for role, size in sizes.items())


def buffer_sections(title: str, listed: Sequence[Listed], by: str | None) -> Iterator[Section]:
    def columns(title: str) -> list[Column]:
        return [
            figure("size", "bytes", human_bytes),
            figure("padding", "padding_bytes", lambda size: human_bytes(size) if size else ""),
            words("role", "role"),
            Column(title, _indexed_name, is_elastic=True),
            _SHAPE,
            Column("source", lambda r: (r["source"] or "").replace("\\", "/").rpartition("/")[2]),
            Column(
                "made by", lambda r: _OUTERMOST_JIT.sub("", r["op_name"] or ""), is_elastic=True
            ),
        ]

    yield Listing("buffers", listed, _buffer_record, () if by else columns(title), rest=_in_all)
    if by:
        whole = sum(buffer.bytes for buffer in listed) or 1
        group_columns = [
            figure("size", "bytes", human_bytes),
            figure("share", "bytes", lambda size: f"{size / whole:.0%}"),
            figure("buffers", "count"),
            words(by, "key")._replace(is_elastic=True),
        ]
        yield Listing("groups", grouped(listed, by), attrs.asdict, group_columns, rest=_in_all)
    if len(listed) > USUAL_ROWS:  # Or else the table of buffers has shown them all.
        padded = sorted((b for b in listed if b.padding_bytes), key=lambda b: -b.padding_bytes)
        yield Listing(None, padded, _buffer_record, columns("most padded"), rest=_in_all)


def _buffer_record(buffer: Listed) -> Facts:
    own = (
        facts_of(buffer.instruction, made_by=buffer.made_by.name)
        if isinstance(buffer, Buffer)
        else {}
    )
    return own | {
        "name": buffer.name or None,
        "index": list(buffer.index),
        "shape": buffer.shape_text or None,
        "role": buffer.role,
        "bytes": buffer.bytes,
        "padding_bytes": buffer.padding_bytes,
        "memory_space": buffer.memory_space,
        "op_name": buffer.op_name or None,
        "source": buffer.source or None,
    }


def _donations(found: Sequence[Donation]) -> Listing[Donation]:
    saved = human_bytes(sum(donation.bytes for donation in found))
    return Listing(
        "donations",
        found,
        lambda d: facts_of(d.parameter, index=list(d.index), shape=d.shape.text, bytes=d.bytes),
        [
            figure("saves", "bytes", human_bytes),
            Column("argument", _indexed_name, is_elastic=True),
            _SHAPE,
            words("in Python", "op_name")._replace(is_elastic=True),
        ],
        heading=f"Donating {counted(len(found), 'argument')} would save up to {saved}:",
        rest=_in_all,
    )


def _in_all(rest: Sequence[Listed | BufferGroup | Donation]) -> str:
    return f", {human_bytes(sum(each.bytes for each in rest))} in all"


def _indexed_name(record: Facts) -> str:
    name, index = record["name"], record["index"]
    return f"%{name}{braced(index) if index else ''}" if name else ""


@attrs.frozen
class _Chart:
    """Each column shows the most that is alive in its share of the steps."""

    use: MemoryUse

    def facts(self, top: int | None) -> Facts:
        return {"timeline": list(self.use.timeline)}

    def lines(self, top: int | None, width: int | None) -> list[str]:
        timeline, peak, levels = self.use.timeline, self.use.peak_bytes, len(_BLOCKS) - 1
        if not peak:
            return []
        label = human_bytes(peak)
        columns = max(min(_CHART_WIDTH, width - len(label) - 2), 1) if width else _CHART_WIDTH
        heights = []
        for column in range(columns):
            start, end = (c * len(timeline) // columns for c in (column, column + 1))
            most = max(timeline[start : max(end, start + 1)])
            heights.append(ceil_ratio(most * levels * _CHART_HEIGHT, peak))
        lines: list[str] = []
        for row in reversed(range(_CHART_HEIGHT)):
            blocks = "".join(_BLOCKS[min(max(h - row * levels, 0), levels)] for h in heights)
            lines.append(f"{'' if lines else label:>{len(label)}} |{blocks.rstrip()}")
        return [*lines, f"{0:>{len(label)}} +" + "-" * columns]
