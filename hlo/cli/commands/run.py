"""`hlo run`."""

from __future__ import annotations

import contextlib
import json
import sys
import time
from collections.abc import Iterator

import click

from hlo.cli.array_files import check_output, read_arguments, write_results
from hlo.cli.array_summary import describe_value, number_text, result_lines, result_records
from hlo.cli.inputs import input_options, read_module
from hlo.cli.streams import report, write_text
from hlo.diagnostics import Diagnostic, HloError, note, printable, quoted
from hlo.eval import Interpreter, evaluate, random_arguments
from hlo.eval.devices.device import Progress
from hlo.eval.non_finite import NonFinite, is_finite, new_non_finite
from hlo.eval.planning.plan import Plan
from hlo.eval.values import Value
from hlo.ir import HloInstruction, HloModule
from hlo.ops import Elementwise, While

_SECONDS_BEFORE_PROGRESS = 0.5
_SECONDS_BETWEEN_PROGRESS = 0.1
_MOST_OPERANDS = 8
_MOST_FRAMES = 5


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
@click.option(
    "--max-steps",
    type=click.IntRange(min=0),
    metavar="N",
    help="Give up after this many loop iterations in all.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the summary as JSON.")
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
    max_steps: int | None,
    as_json: bool,
    output: str | None,
) -> None:
    """Run a module on numpy, and summarise its results.

    The arrays in the ARGS files fill the parameters in order.
    """
    if is_random and argument_files:
        raise click.UsageError("give either files of arguments or --random, not both")
    if (output == "-") + trace + as_json > 1:
        raise click.UsageError("only one of --trace, --json and `-o -` can have standard output")
    module = read_module(file)
    Plan.of(module)  # What cannot run is refused before gigabytes of arguments are made.
    shape = module.entry.root.shape
    check_output(shape, output or "")
    if is_random:
        arguments = random_arguments(module, seed)
    else:
        arguments = read_arguments(argument_files, module.entry.parameters)
    with _progress_line(enabled=not trace) as progress:
        if trace or find_nan:
            watcher = _Watcher(module, trace, find_nan, progress)
            value = watcher.run(*arguments, max_steps=max_steps, seed=seed)
        else:
            value = evaluate(module, *arguments, max_steps=max_steps, seed=seed, progress=progress)
    if find_nan:
        report(note("no instruction made a NaN or an infinity"))
        for parameter, argument in zip(module.entry.parameters, arguments):
            if not is_finite(argument):
                report(note(f"but the argument for {parameter.describe()} holds one"))
    if output is not None:
        write_results(value, output)
    if as_json:
        write_text(json.dumps({"results": result_records(value, shape)}, indent=2) + "\n")
    elif output != "-":
        write_text("".join(f"{line}\n" for line in result_lines(value, shape)))


class _Watcher(Interpreter):
    def __init__(
        self, module: HloModule, trace: bool, find_nan: bool, progress: Progress | None
    ) -> None:
        super().__init__(module)
        self._trace, self._find_nan, self._progress = trace, find_nan, progress
        self._entry_done = self._iterations = 0
        self._iterations_of: dict[HloInstruction, int] = {}

    def run_instruction(self, inst: HloInstruction, operands: tuple[Value, ...]) -> Value:
        if isinstance(inst, While):
            self._iterations_of[inst] = 0
        value = super().run_instruction(inst, operands)
        if self._trace:
            line = f"%{inst.name} = {inst.opcode}({', '.join(f'%{o.name}' for o in inst.operands)})"
            indent = "  " * len(self.callers)
            write_text(f"{indent}{printable(line)} -> {describe_value(value, inst.shape)}\n")
        if self._find_nan and (found := new_non_finite(inst, operands, value)):
            raise HloError(self._report(inst, operands, found))
        self._count(inst)
        return value

    def _count(self, inst: HloInstruction) -> None:
        if not self.callers:
            self._entry_done += 1
        elif isinstance(loop := self.callers[-1], While) and inst is loop.body.instructions[-1]:
            self._iterations_of[loop] += 1
            self._iterations += 1
        if self._progress:
            self._progress(self._entry_done / len(self.module.entry.instructions), self._iterations)

    def _report(
        self, inst: HloInstruction, operands: tuple[Value, ...], found: NonFinite
    ) -> Diagnostic:
        notes = []
        for operand, value in zip(inst.operands[:_MOST_OPERANDS], operands):
            text = f"operand {quoted(operand.name)} is {describe_value(value, operand.shape)}"
            if isinstance(inst, Elementwise) and found.index and value.ndim:
                text += f", and {number_text(value[found.index])} at {list(found.index)}"
            notes.append(text)
        for caller in reversed(self.callers):
            iteration = self._iterations_of.get(caller)
            which = "" if iteration is None else f", in iteration {iteration} (counted from 0)"
            notes.append(f"inside {caller.describe()}{which}")
        # An instruction that the compiler made has no source of its own, but its fusion may.
        stack = next(filter(None, (i.call_stack for i in (inst, *self.callers[::-1]))), ())
        for depth, frame in enumerate(stack[:_MOST_FRAMES]):
            notes.append(f"{'called from' if depth else 'made at'} {frame}")
        if inst.metadata and inst.metadata.op_name:
            notes.append(f"its op_name is {inst.metadata.op_name}")
        place = f" at {list(found.index)}" if found.index else ""
        made = number_text(found.element).replace("nan", "NaN")
        message = f"{inst.describe()} makes {made}{place}"
        return Diagnostic(message, inst.span, notes=tuple(map(note, notes)))


@contextlib.contextmanager
def _progress_line(enabled: bool) -> Iterator[Progress | None]:
    """One line on a terminal, which appears once the run is slow and is wiped at its end."""
    if not enabled or not sys.stderr.isatty():
        yield None
        return
    start = time.monotonic()
    due, width = start + _SECONDS_BEFORE_PROGRESS, 0

    def show(share_done: float, iterations: int) -> None:
        nonlocal due, width
        if (now := time.monotonic()) >= due:
            loops = f", {iterations:,} loop iterations" if iterations else ""
            line = f"running: {share_done:.0%} of the instructions{loops}, {now - start:.0f} s"
            due, width = now + _SECONDS_BETWEEN_PROGRESS, max(width, len(line))
            click.echo(f"\r{line:{width}}", err=True, nl=False)

    try:
        yield show
    finally:
        if width:
            click.echo(f"\r{'':{width}}\r", err=True, nl=False)
