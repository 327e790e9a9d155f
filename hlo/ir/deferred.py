"""Slotted attrs classes that attrs only works on when they are first used.

Generating the methods of all ops takes a third of a second, and most runs meet a dozen ops. You
can read `@op` as `attrs.define(eq=False)` and skip this file.
"""

from __future__ import annotations

import inspect
import types
from collections.abc import Callable
from typing import Any

import attrs

_MADE_BY_ATTRS = ("__init__", "__attrs_attrs__", "__match_args__")


class _OnFirstUse:
    """Stands in a class for something that `complete` will put there."""

    def __init__(self, name: str, complete: Callable[[], None]) -> None:
        self.name, self.complete = name, complete

    def __get__(self, instance: object, owner: type) -> Any:
        self.complete()
        return getattr(owner if instance is None else instance, self.name)


def define_lazily(cls: type, derived: dict[str, Callable[[Any], Any]]) -> Any:
    """`derived` names further class attributes, each with how to get it from the finished class."""
    body = {k: v for k, v in vars(cls).items() if k not in ("__dict__", "__weakref__")}
    name, bases = cls.__name__, cls.__bases__
    body["__annotations__"] = hints = inspect.get_annotations(cls)
    fields = [key for key, hint in hints.items() if "ClassVar" not in str(hint)]

    def complete() -> None:
        # Assigning to a field runs no hook: one would make parsing three times slower.
        model = attrs.define(
            type(name, bases, body),
            slots=False,
            eq=False,
            repr=False,
            on_setattr=attrs.setters.NO_OP,
        )
        for key in _MADE_BY_ATTRS:
            setattr(slotted, key, getattr(model, key))
        for key, derive in derived.items():
            setattr(slotted, key, derive(slotted))

    # Slots can only be given when a class is created, so it is created again.
    namespace = {key: value for key, value in body.items() if key not in fields}
    namespace |= {key: _OnFirstUse(key, complete) for key in (*_MADE_BY_ATTRS, *derived)}
    weak = () if any(hasattr(base, "__weakref__") for base in bases) else ("__weakref__",)
    namespace |= {"__slots__": (*fields, *weak), "__qualname__": cls.__qualname__}
    slotted = type(name, bases, namespace)
    _redirect_super(body, cls, slotted)
    return slotted


def _redirect_super(body: dict[str, Any], old: type, new: type) -> None:
    """A method that calls `super()` remembers the class in which it was written."""
    for member in body.values():
        function = getattr(member, "fget", None) or getattr(member, "__func__", member)
        if isinstance(function, types.FunctionType):
            for variable, cell in zip(function.__code__.co_freevars, function.__closure__ or ()):
                if variable == "__class__" and cell.cell_contents is old:
                    cell.cell_contents = new
