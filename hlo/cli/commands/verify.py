"""`hlo verify`."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any

import click

from hlo.cli.inputs import input_options, read_module
from hlo.cli.streams import json_option, output_option, report, write_json, write_text
from hlo.diagnostics import Diagnostic, HloError, HloWarning, counted, printable
from hlo.verifier import diagnose


@click.command("verify")
@click.argument("files", metavar="FILE...", nargs=-1, required=True)
@click.option(
    "--mixed-precision/--no-mixed-precision",
    default=None,
    help="Allow floats of different widths to meet in any op, or make that an error. By default "
    "it gets a warning, unless the module has a schedule or tiled layouts.",
)
@json_option
@output_option
@input_options
def command(
    files: Sequence[str], mixed_precision: bool | None, as_json: bool, output: str | None
) -> None:
    """Check shapes and structure, and explain every fault.

    The status is 1 if any file has an error. A FILE may be compressed, and - is standard input.
    """
    found = [(file, _diagnose_file(file, mixed_precision)) for file in files]
    is_valid = not any(_count(ds, "error") for _, ds in found)
    if as_json:
        records = [
            {
                "file": file,
                "is_valid": not _count(ds, "error"),
                "diagnostics": list(map(_record, ds)),
            }
            for file, ds in found
        ]
        write_json({"is_valid": is_valid, "files": records}, output)
    else:
        if diagnostics := [diagnostic for _, ds in found for diagnostic in ds]:
            report(*diagnostics)
        write_text("".join(f"{printable(file)}: {_verdict(ds)}\n" for file, ds in found), output)
    click.get_current_context().exit(0 if is_valid else 1)


def _diagnose_file(file: str, mixed_precision: bool | None) -> list[Diagnostic]:
    """What reading has to say counts too, and does not keep the next file from its turn."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", HloWarning)
        try:
            diagnostics = diagnose(read_module(file), mixed_precision=mixed_precision)
        except HloError as error:
            diagnostics = list(error.diagnostics)
    return [w.message.diagnostic for w in caught if isinstance(w.message, HloWarning)] + diagnostics


def _count(diagnostics: Sequence[Diagnostic], severity: str) -> int:
    return sum(diagnostic.severity == severity for diagnostic in diagnostics)


def _verdict(diagnostics: Sequence[Diagnostic]) -> str:
    errors, doubts = _count(diagnostics, "error"), _count(diagnostics, "warning")
    verdict = counted(errors, "error") if errors else "ok"
    return f"{verdict}, {counted(doubts, 'warning')}" if doubts else verdict


def _record(diagnostic: Diagnostic) -> dict[str, Any]:
    span = diagnostic.span
    return {
        "severity": diagnostic.severity,
        "message": diagnostic.message,
        "file": diagnostic.file,
        "line": diagnostic.line,
        "column": diagnostic.column,
        "length": span.end - span.start if span else None,
        "help": diagnostic.help,
        "notes": list(map(_record, diagnostic.notes)),
    }
