"""Converters, with which the constructor of a value takes lists and numpy integers."""

import operator
from collections.abc import Iterable
from typing import Any

from hlo.diagnostics import expected


def as_tuple(items: Iterable[Any]) -> tuple[Any, ...]:
    """The builtin would do as a converter, but mypy cannot type that one."""
    return tuple(items)


def as_int(value: Any) -> int:
    try:
        return operator.index(value)
    except TypeError:
        raise expected("an integer", value) from None
