"""`hlo stats`."""

from __future__ import annotations

import math
from collections import Counter
from typing import Any

import attrs
import click

from hlo import ops
from hlo.analysis import Cost, Stats, stats
from hlo.analysis.costing.statistics import GROUPINGS, Grouping
from hlo.analysis.units import human_bytes, human_count
from hlo.cli import reports
from hlo.cli.inputs import input_options, read_module
from hlo.cli.reports import table
from hlo.cli.streams import json_option, output_option, write_json
from hlo.diagnostics import counted, shortened
from hlo.ir import HloInstruction

_MEASURES = {"flops": "flops", "transcendentals": "transcendentals", "bytes": "bytes_accessed"}
_LONGEST_SHAPE = 48
_COST_HEADER = ("FLOPs", "transcendentals", "bytes")


@click.command("stats")
@click.argument("file")
@click.option(
    "--by",
    type=click.Choice(GROUPINGS),
    default="opcode",
    show_default=True,
    help="Group by opcode, by op_name scope or by Python source line.",
)
@click.option(
    "--scope-depth", type=click.IntRange(min=1), metavar="N", help="Keep N levels of a scope."
)
@click.option(
    "--sort",
    type=click.Choice(list(_MEASURES)),
    default="flops",
    show_default=True,
    help="What makes a row come first.",
)
@reports.top_option
@click.option(
    "--seconds", type=click.FloatRange(min=1e-12), help="The measured time of one run. Adds rates."
)
@reports.trip_counts_option
@json_option
@output_option
@input_options
def command(
    file: str,
    by: Grouping,
    scope_depth: int | None,
    sort: str,
    top: int | None,
    seconds: float | None,
    trip_counts: bool,
    as_json: bool,
    output: str | None,
) -> None:
    """Count instructions, FLOPs, bytes and collectives.

    The counts are those of XLA's cost analysis, for one device and one run.
    """
    if seconds is not None and not math.isfinite(seconds):
        raise click.BadParameter("it must be a finite number", param_hint="--seconds")
    if scope_depth is not None and by != "scope":
        raise click.UsageError("--scope-depth goes only with --by scope")
    module = read_module(file)
    if by != "opcode":
        reports.warn_without_metadata(module)
    found = stats(module, by=by, scope_depth=scope_depth, trip_counts=trip_counts)

    def rank(cost: Cost) -> tuple[int, int]:
        return -getattr(cost, _MEASURES[sort]), -cost.bytes_accessed

    found = attrs.evolve(found, groups=tuple(sorted(found.groups, key=lambda g: rank(g.cost))))
    limit = reports.row_limit(top, as_json)
    dearest = sorted(found.costs, key=lambda i: rank(found.costs[i]))[:limit]
    # There are few opcodes, and how often each occurs is of interest even if it costs nothing.
    group_limit = None if by == "opcode" and top is None else limit
    if as_json:
        write_json(_json(found, by, group_limit, dearest, seconds, trip_counts), output)
        return
    sections = [
        _totals(found, seconds),
        _groups(found, by, group_limit),
        _instructions(found, dearest),
        _collectives(found),
        _uncounted(found),
        _loops(found, trip_counts),
    ]
    reports.write_sections(sections, output)


def _totals(found: Stats, seconds: float | None) -> list[str]:
    cost = found.cost
    rates = ["", "", ""]
    if seconds:
        rates = [
            human_count(cost.flops / seconds, "FLOP/s"),
            human_count(cost.transcendentals / seconds, "TROP/s"),
            human_bytes(cost.bytes_accessed / seconds) + "/s",
        ]
    rows = [
        ("instructions", f"{found.instructions:,}", ""),
        ("computations", f"{found.computations:,}", ""),
        *zip(("FLOPs", "transcendentals", "bytes accessed"), _cells(cost), rates),
    ]
    return table((), rows, "<>>")


def _groups(found: Stats, by: Grouping, limit: int | None) -> list[str]:
    groups = found.groups[:limit]
    rows = [(f"{g.instructions:,}", *_cells(g.cost), g.key or "(unknown)") for g in groups]
    lines = table(("count", *_COST_HEADER, by), rows, ">>>><")
    if hidden := len(found.groups) - len(groups):
        lines.append(f"and {hidden:,} more; --top 0 lists all")
    return lines


def _instructions(found: Stats, dearest: list[HloInstruction]) -> list[str]:
    rows = [
        (
            *_cells(found.costs[i]),
            f"%{i.name}",
            shortened(i.shape.text_without_layout, _LONGEST_SHAPE),
            reports.origin(i),
        )
        for i in dearest
    ]
    return table((*_COST_HEADER, "instruction", "shape", "from"), rows, ">>><<<") if rows else []


def _collectives(found: Stats) -> list[str]:
    rows = [
        (
            row.opcode,
            row.group_size or "?",
            f"{row.runs:,}",
            human_bytes(row.input_bytes),
            human_bytes(row.output_bytes),
        )
        for row in found.collectives
    ]
    header = ("collective", "group size", "runs", "bytes in", "bytes out")
    return table(header, rows, "<>>>>") if rows else []


def _uncounted(found: Stats) -> list[str]:
    counts = Counter((_what(i), why) for i, why in found.uncounted.items())
    rows = [(what, count, why) for (what, why), count in counts.most_common()]
    return table(("not counted", "count", "why"), rows, "<><") if rows else []


def _what(instruction: HloInstruction) -> str:
    return instruction.target if isinstance(instruction, ops.CustomCall) else instruction.opcode


def _loops(found: Stats, trip_counts: bool) -> list[str]:
    if not found.loops:
        return []
    known = sum(trips is not None for trips in found.loops.values())
    of_all = f"{known} of {counted(len(found.loops), 'loop')}"
    if trip_counts:
        return [f"The trip count of {of_all} is known and counted. Any other counts as one trip."]
    return [f"Each loop counts as one trip. --trip-counts knows the count of {of_all}."]


def _cells(cost: Cost) -> tuple[str, str, str]:
    return (
        human_count(cost.flops),
        human_count(cost.transcendentals),
        human_bytes(cost.bytes_accessed),
    )


def _json(
    found: Stats,
    by: Grouping,
    limit: int | None,
    top: list[HloInstruction],
    seconds: float | None,
    trip_counts: bool,
) -> dict[str, Any]:
    totals = attrs.asdict(found.cost)
    return {
        "instructions": found.instructions,
        "computations": found.computations,
        **totals,
        **{
            f"{measure}_per_second": total / seconds for measure, total in totals.items() if seconds
        },
        "by": by,
        "groups": [
            {
                "key": group.key or None,
                "instructions": group.instructions,
                **attrs.asdict(group.cost),
            }
            for group in found.groups[:limit]
        ],
        "top": [reports.instruction_json(i) | attrs.asdict(found.costs[i]) for i in top],
        "collectives": [attrs.asdict(row) for row in found.collectives],
        "uncounted": [
            reports.instruction_json(i) | {"what": _what(i), "why": why}
            for i, why in found.uncounted.items()
        ],
        "trip_counts": trip_counts,
        "loops": [
            reports.instruction_json(loop) | {"trip_count": trips}
            for loop, trips in found.loops.items()
        ],
    }
