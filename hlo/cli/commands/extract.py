"""`hlo extract`."""

from __future__ import annotations

import click

from hlo.analysis import extract
from hlo.cli.inputs import input_options, read_module
from hlo.cli.streams import output_option, report, write_hlo
from hlo.diagnostics import HloError, did_you_mean, quoted, warning
from hlo.ir import HloComputation, HloInstruction, HloModule
from hlo.verifier import diagnose


@click.command("extract")
@click.argument("file")
@click.argument("name")
@click.option(
    "--depth", type=click.IntRange(min=0), metavar="N", help="Take N levels of operands along."
)
@click.option("--all", "everything", is_flag=True, help="Take all that it is computed from.")
@click.option(
    "--as-computation",
    is_flag=True,
    help="Take the computation of that name, or the body of that fusion, call or loop.",
)
@output_option
@input_options
def command(
    file: str,
    name: str,
    depth: int | None,
    everything: bool,
    as_computation: bool,
    output: str | None,
) -> None:
    """Cut out an instruction or a computation, as a module of its own.

    The values at the cut become parameters.
    """
    if everything and depth is not None:
        raise click.UsageError("give --depth or --all, not both")
    part = _named(read_module(file), name.removeprefix("%"), as_computation)
    if isinstance(part, HloComputation) and (everything or depth):
        raise click.UsageError("a computation is taken whole: --depth and --all do not apply")
    module = extract(part, depth=None if everything else depth or 0)
    if faults := [d for d in diagnose(module) if d.severity == "error"]:
        message = f"what was cut out is not valid: {faults[0].message}"
        report(warning(message))
    write_hlo(module.to_text(), output)


def _named(module: HloModule, name: str, as_computation: bool) -> HloInstruction | HloComputation:
    computations = {computation.name: computation for computation in module.computations}
    if name in computations and (as_computation or name not in module):
        return computations[name]
    if name not in module:
        hint = did_you_mean(name, [*computations, *(i.name for i in module.instructions())])
        raise HloError(f"the module has no instruction or computation {quoted(name)}{hint}")
    instruction = module[name]
    if not as_computation:
        return instruction
    if not instruction.called_computations:
        raise HloError(f"{instruction.describe()} calls no computation")
    return instruction.called_computations[0]
