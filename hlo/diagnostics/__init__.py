"""Errors as data: what went wrong, where in the user's text, and how to show it."""

from hlo.diagnostics.errors import (
    Diagnostic,
    HloError,
    HloWarning,
    ParseError,
    VerifyError,
    expected,
    note,
    warn,
    warning,
)
from hlo.diagnostics.spans import Edit, Source, Span
from hlo.diagnostics.wording import choice_hint, counted, did_you_mean, printable, quoted, shortened

__all__ = [
    "Diagnostic",
    "Edit",
    "HloError",
    "HloWarning",
    "ParseError",
    "Source",
    "Span",
    "VerifyError",
    "choice_hint",
    "counted",
    "did_you_mean",
    "expected",
    "note",
    "printable",
    "quoted",
    "shortened",
    "warn",
    "warning",
]
