"""`hlo run`."""

from __future__ import annotations

from typing import Any

import attrs
import click

from hlo.cli import ERROR_STATUS
from hlo.cli.array_files import check_output, read_arguments, write_results
from hlo.cli.inputs import input_options, read_module
from hlo.cli.progress import progress_line
from hlo.cli.reports import instruction_json
from hlo.cli.streams import json_option, report, write_json, write_text
from hlo.diagnostics import Diagnostic, note, printable
from hlo.eval import Interpreter, evaluate, random_arguments
from hlo.eval.non_finite import NanFinder, NonFinite, is_finite
from hlo.eval.planning.plan import Plan
from hlo.eval.summary import describe_value, number_text, result_lines, result_records
from hlo.eval.values import Value
from hlo.ir import HloInstruction, HloModule


@click.command("run")
@click.argument("file")
@click.argument("argument_files", nargs=-1, metavar="[ARGS.npy|.npz]...")
@click.option("--random", "is_random", is_flag=True, help="Make up the arguments.")
@click.option(
    "--seed",
    type=click.IntRange(min=0),
    metavar="N",
    default=0,
    show_default=True,
    help="Seed --random, and the rng op.",
)
@click.option("--trace", is_flag=True, help="Show the value of each instruction.")
@click.option(
    "--find-nan", is_flag=True, help="Stop at the first instruction that makes a NaN or infinity."
)
@click.option("--keep-going", is_flag=True, help="With --find-nan, go on and show them all.")
@click.option(
    "--max-steps",
    type=click.IntRange(min=0),
    metavar="N",
    help="Give up after this many loop iterations in all.",
)
@json_option
@click.option(
    "-o", "--output", metavar="OUT.npz", help="Save the results, as out0, out1 and so on."
)
@input_options
def command(
    file: str,
    argument_files: tuple[str, ...],
    is_random: bool,
    seed: int,
    trace: bool,
    find_nan: bool,
    keep_going: bool,
    max_steps: int | None,
    as_json: bool,
    output: str | None,
) -> None:
    """Run a module on numpy, and summarise its results.

    The arrays in the ARGS files go to the parameters that they are named for, or else in order.
    With --find-nan it exits with 0 if it finds none, with 1 if it finds one, and with 2 on trouble.
    """
    context = click.get_current_context()
    if find_nan:
        context.meta[ERROR_STATUS] = 2
    elif keep_going:
        raise click.UsageError("--keep-going needs --find-nan")
    if is_random and argument_files:
        raise click.UsageError("give either files of arguments or --random, not both")
    if (output == "-") + trace + as_json > 1:
        raise click.UsageError("only one of --trace, --json and `-o -` can have standard output")
    module = read_module(file)
    Plan.of(module)  # What cannot run is refused before gigabytes of arguments are made.
    shape = module.entry.root.shape
    if output is not None:
        check_output(shape, output)
    if is_random:
        arguments = random_arguments(module, seed)
    else:
        arguments = read_arguments(argument_files, module.entry.parameters)

    found: list[NonFinite] = []
    with progress_line(enabled=not trace) as progress:
        options: dict[str, Any] = {"max_steps": max_steps, "seed": seed, "progress": progress}
        if find_nan:
            value, found = _search(module, arguments, options, trace, keep_going)
        elif trace:
            interpreter = Interpreter(module, lambda i, _, value: _trace(interpreter, i, value))
            value = interpreter.run(*arguments, **options)
        else:
            value = evaluate(module, *arguments, **options)

    if find_nan:
        report(*[culprit.diagnostic for culprit in found] or _all_clear(module, arguments))
    if value is not None and output is not None:
        write_results(value, output)
    if as_json:
        results = None if value is None else result_records(value, shape)
        search = {"non_finite": list(map(_culprit_json, found))} if find_nan else {}
        write_json({"results": results, **search}, None)
    elif value is not None and output != "-":
        write_text("".join(f"{line}\n" for line in result_lines(value, shape)))
    context.exit(1 if found else 0)


class _Found(BaseException):
    """Ends a run at its first NaN."""


def _search(
    module: HloModule,
    arguments: list[Value],
    options: dict[str, Any],
    trace: bool,
    keep_going: bool,
) -> tuple[Value | None, list[NonFinite]]:
    """The result, if the run came to its end, and the instructions to blame."""
    finder = NanFinder(module)

    def watch(instruction: HloInstruction, _: object, value: Value) -> None:
        if trace:
            _trace(finder, instruction, value)
        if finder.makers and not keep_going:
            raise _Found

    finder.callback = watch
    try:
        value = finder.run(*arguments, **options)
    except _Found:
        (first,) = finder.makers.values()
        help = "if a later op masks this one, --keep-going shows the others and the result"
        return None, [attrs.evolve(first, diagnostic=attrs.evolve(first.diagnostic, help=help))]
    return value, finder.culprits(value)


def _trace(interpreter: Interpreter, instruction: HloInstruction, value: Value) -> None:
    operands = ", ".join(f"%{operand.name}" for operand in instruction.operands)
    line = printable(f"%{instruction.name} = {instruction.opcode}({operands})")
    indent = "  " * len(interpreter.callers)
    write_text(f"{indent}{line} -> {describe_value(value, instruction.shape)}\n")


def _all_clear(module: HloModule, arguments: list[Value]) -> list[Diagnostic]:
    return [note("no instruction made a NaN or an infinity")] + [
        note(f"but the argument for {parameter.describe()} holds one")
        for parameter, argument in zip(module.entry.parameters, arguments)
        if not is_finite(argument)
    ]


def _culprit_json(culprit: NonFinite) -> dict[str, Any]:
    place = {"index": culprit.index, "element": number_text(culprit.element)}
    return instruction_json(culprit.instruction) | place
