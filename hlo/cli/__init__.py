"""The `hlo` command. Its subcommands parse flags, call the library and show the result."""

from __future__ import annotations

import atexit
import gc
import importlib
import os
import pkgutil
import sys
import warnings
from typing import Any

import click

import hlo
from hlo.cli import commands
from hlo.cli.streams import report
from hlo.diagnostics import HloError, HloWarning, warning


class _Commands(click.Group):
    """Imports only the subcommand that runs, and turns errors into messages."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(module.name for module in pkgutil.iter_modules(commands.__path__))

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in self.list_commands(ctx):
            return None
        command: click.Command = importlib.import_module(f"{commands.__name__}.{cmd_name}").command
        return command

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        name, command, rest = super().resolve_command(ctx, args)
        if command and not ctx.resilient_parsing:
            _refuse_repeats(command, rest, click.Context(command, ctx, name))
        return name, command, rest

    def invoke(self, ctx: click.Context) -> Any:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("always", HloWarning)
                warnings.showwarning = _show_warning
                return super().invoke(ctx)
        except HloError as error:
            report(*error.diagnostics)
        except MemoryError:
            report(hlo.Diagnostic("out of memory"))
        except BrokenPipeError:
            # The reader has what it wanted. This keeps Python's own last flush quiet too.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(0)
        raise click.exceptions.Exit(ctx.meta.get(ERROR_STATUS, 1))


ERROR_STATUS = "hlo.error_status"
"""A command whose status 1 is an answer, as with grep, sets this key of `ctx.meta` to 2."""


def _refuse_repeats(command: click.Command, args: list[str], context: click.Context) -> None:
    """Click would keep the last value of a flag, and drop the others in silence."""
    try:
        _, _, given = command.make_parser(context).parse_args(list(args))
    except click.UsageError:
        return  # The command itself will say what is wrong.
    for flag in given:
        takes_one = isinstance(flag, click.Option) and not (flag.is_flag or flag.multiple)
        if takes_one and (count := given.count(flag)) > 1:
            raise click.UsageError(f"{flag.opts[-1]} is given {count} times", context)


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    if isinstance(message, HloWarning):
        report(message.diagnostic)
    else:
        report(warning(str(message)))


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(hlo.__version__, prog_name="hlo")
def main() -> None:
    """Tools for XLA's HLO. Results go to standard output, and messages to standard error."""
    # Python would end by looking for cycles in all that we have built, which takes a seventh of
    # a short run and frees nothing that the end of the process does not.
    atexit.register(gc.freeze)
