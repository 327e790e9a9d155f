"""`hlo memory`."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from typing import Any

import click

from hlo.analysis import Buffer, MemoryEstimate, MemoryUse, estimate_memory
from hlo.analysis.explaining.shapes import memory_space_words
from hlo.analysis.units import human_bytes
from hlo.cli import reports
from hlo.cli.inputs import input_options, read_module
from hlo.cli.reports import table
from hlo.cli.streams import json_option, output_option, write_json
from hlo.diagnostics import HloError, counted
from hlo.types import ceil_ratio
from hlo.types.spelling import braced

_CHART_WIDTH, _CHART_HEIGHT = 64, 6
_BLOCKS = " ▁▂▃▄▅▆▇█"


@click.command("memory")
@click.argument("file")
@click.option(
    "--memory-space",
    "space",
    type=int,
    metavar="N",
    help="Look only at memory space N, as in S(N).",
)
@reports.top_option
@json_option
@output_option
@input_options
def command(
    file: str, space: int | None, top: int | None, as_json: bool, output: str | None
) -> None:
    """Estimate peak memory, and show what fills it.

    Give it the dump after optimisation: before, values that XLA will fuse away count too.
    """
    estimate = estimate_memory(read_module(file))
    if space is not None and space not in estimate.spaces:
        spaces = ", ".join(map(str, estimate.spaces)) or "none"
        raise HloError(f"nothing lies in memory space {space}; the module uses: {spaces}")
    use = estimate if space is None else estimate.spaces[space]
    limit = reports.row_limit(top, as_json)
    if as_json:
        write_json(_json(estimate, use, limit), output)
        return
    padded = sorted((b for b in use.buffers if b.padding_bytes), key=lambda b: -b.padding_bytes)
    sections = [
        _summary(estimate, use),
        _chart(use),
        _buffers("alive at the peak", use.buffers, limit),
        _buffers("most padded", padded, limit) if limit and len(use.buffers) > limit else [],
        _spaces(estimate) if set(estimate.spaces) - {0} or estimate.padding_bytes else [],
    ]
    reports.write_sections(sections, output)


def _summary(estimate: MemoryEstimate, use: MemoryUse) -> list[str]:
    where = f"step {use.peak_step:,} of 0 to {len(estimate.steps) - 1:,}"
    roles = ", ".join(f"{role} {human_bytes(size)}" for role, size in _by_role(use).items())
    lines = [
        f"Estimated peak: {human_bytes(use.peak_bytes)}, at {where}, "
        f"%{estimate.steps[use.peak_step].name}",
        f"Of that: {roles or 'nothing'}",
    ]
    if not estimate.is_scheduled:
        lines.append(
            "The dump has no schedule, so the order is ours. What XLA will fuse counts too."
        )
    if estimate.unsized:
        count, first = counted(len(estimate.unsized), "instruction"), estimate.unsized[0].name
        lines.append(f"Left out for want of a size: {count}, such as %{first}")
    return lines


def _by_role(use: MemoryUse) -> dict[str, int]:
    sizes: Counter[str] = Counter()
    for buffer in use.buffers:
        sizes[buffer.role] += buffer.bytes
    return dict(sizes.most_common())


def _chart(use: MemoryUse) -> list[str]:
    """Each column shows the most that is alive in its share of the steps."""
    steps, peak, levels = len(use.timeline), use.peak_bytes, len(_BLOCKS) - 1
    if not peak:
        return []
    heights = []
    for column in range(_CHART_WIDTH):
        start, end = column * steps // _CHART_WIDTH, (column + 1) * steps // _CHART_WIDTH
        most = max(use.timeline[start : max(end, start + 1)])
        heights.append(ceil_ratio(most * levels * _CHART_HEIGHT, peak))
    top = human_bytes(peak)
    lines = [
        f"{top if row == _CHART_HEIGHT - 1 else '':>{len(top)}} |"
        + "".join(
            _BLOCKS[min(max(height - row * levels, 0), levels)] for height in heights
        ).rstrip()
        for row in reversed(range(_CHART_HEIGHT))
    ]
    return [*lines, f"{0:>{len(top)}} +" + "-" * _CHART_WIDTH]


def _buffers(title: str, buffers: Sequence[Buffer], limit: int | None) -> list[str]:
    shown, rest = (buffers[:limit], buffers[limit:]) if limit else (buffers, ())
    rows = [
        (
            human_bytes(b.bytes),
            human_bytes(b.padding_bytes) if b.padding_bytes else "",
            b.role,
            f"%{b.instruction.name}{braced(b.index) if b.index else ''}",
            b.shape.text,
            reports.origin(b.instruction),
        )
        for b in shown
    ]
    lines = table(("size", "padding", "role", title, "shape", "from"), rows, ">><<<<")
    if rest:
        lines.append(f"and {len(rest):,} more, {human_bytes(sum(b.bytes for b in rest))} in all")
    return lines if rows else []


def _spaces(estimate: MemoryEstimate) -> list[str]:
    rows = [
        (
            space,
            human_bytes(use.peak_bytes),
            human_bytes(use.padding_bytes),
            memory_space_words(space),
        )
        for space, use in estimate.spaces.items()
    ]
    return table(("space", "its peak", "tile padding", ""), rows, ">>><")


def _json(estimate: MemoryEstimate, use: MemoryUse, limit: int | None) -> dict[str, Any]:
    def peak(use: MemoryUse) -> dict[str, Any]:
        return {
            "peak_bytes": use.peak_bytes,
            "peak_step": use.peak_step,
            "peak_instruction": reports.instruction_json(estimate.steps[use.peak_step]),
            "padding_bytes": use.padding_bytes,
            "bytes_by_role": _by_role(use),
        }

    return {
        **peak(use),
        "is_estimate": True,
        "is_scheduled": estimate.is_scheduled,
        "spaces": [{"memory_space": space, **peak(use)} for space, use in estimate.spaces.items()],
        "buffers": [
            reports.instruction_json(buffer.instruction)
            | {
                "index": buffer.index,
                "shape": buffer.shape.text,
                "role": buffer.role,
                "bytes": buffer.bytes,
                "padding_bytes": buffer.padding_bytes,
                "memory_space": buffer.shape.layout.memory_space,
            }
            for buffer in use.buffers[:limit]
        ],
        "unsized": list(map(reports.instruction_json, estimate.unsized)),
        "timeline": use.timeline,
    }
