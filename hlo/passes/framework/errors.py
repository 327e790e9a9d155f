"""The error that says where in a pipeline something went wrong."""

from __future__ import annotations

import traceback
from pathlib import Path

from hlo.diagnostics import Diagnostic, HloError, Span, note, quoted

_PACKAGE = Path(__file__).parents[2]


class PassError(HloError):
    """A pass failed or went wrong. `pass_name`, `rule` and `instruction` name the place."""

    pass_name: str | None = None
    rule: str | None = None
    instruction: str | None = None


def pass_error(
    problem: str,
    pass_name: str,
    rule: str | None = None,
    instruction: str | None = None,
    *,
    span: Span | None = None,
    notes: tuple[Diagnostic, ...] = (),
    help: str | None = None,
) -> PassError:
    place = f"rule {quoted(rule)}" if rule == pass_name else f"pass {quoted(pass_name)}"
    place += f", rule {quoted(rule)}" if rule and rule != pass_name else ""
    place += f", at {quoted(instruction)}" if instruction else ""
    error = PassError(Diagnostic(f"{place}: {problem}", span, notes=notes, help=help))
    error.pass_name, error.rule, error.instruction = pass_name, rule, instruction
    return error


def failure(
    cause: Exception,
    pass_name: str,
    rule: str | None = None,
    instruction: str | None = None,
    span: Span | None = None,
) -> PassError:
    """What to raise in place of an exception from inside a pass."""
    first = cause.diagnostics[0] if isinstance(cause, HloError) and cause.diagnostics else None
    instruction = instruction or getattr(getattr(cause, "instruction", None), "name", None)
    return pass_error(
        first.message if first else f"{type(cause).__name__}: {cause}",
        pass_name,
        rule,
        instruction,
        span=span or (first.span if first else None),
        notes=raised_at(cause),
        help=first.help if first else None,
    )


def raised_at(cause: BaseException) -> tuple[Diagnostic, ...]:
    """The last line of the user's own code on the way to an exception, as a note."""
    frames = traceback.extract_tb(cause.__traceback__)
    own = [
        frame
        for frame in frames
        if not Path(frame.filename).is_relative_to(_PACKAGE)
        and "site-packages" not in frame.filename
        and not frame.filename.startswith(("<attrs", "<frozen"))
    ]
    return tuple(note(f"raised at {frame.filename}:{frame.lineno}") for frame in own[-1:])
