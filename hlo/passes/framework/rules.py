"""How a rewrite is written: a function from an instruction to its replacement, or to None."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Iterable
from typing import Any, TypeVar, overload

import attrs

from hlo.builder import Builder
from hlo.diagnostics import HloError, quoted
from hlo.ir import HloComputation, HloInstruction

Op = TypeVar("Op", bound=HloInstruction)
Rewrite = Callable[[Op, Builder], HloInstruction | None]


@attrs.frozen(repr=False)
class Rule:
    """What `@rule` makes of a function. It can still be called like one."""

    function: Rewrite[Any]
    ops: tuple[type[HloInstruction], ...]
    fast_math: bool = False

    @property
    def name(self) -> str:
        """The name of its function."""
        return name_of(self.function)

    @functools.cached_property
    def description(self) -> str:
        """The docstring of its function."""
        return description_of(self.function)

    def __call__(self, instruction: HloInstruction, builder: Builder) -> HloInstruction | None:
        return self.function(instruction, builder)

    def __repr__(self) -> str:
        return f"<Rule {self.name}>"


@overload
def rule(op: type[Op], /, *, fast_math: bool = False) -> Callable[[Rewrite[Op]], Rule]: ...
@overload
def rule(*ops: type[HloInstruction], fast_math: bool = False) -> Callable[[Rewrite[Any]], Rule]: ...
@overload
def rule(function: Rewrite[HloInstruction], /) -> Any: ...
def rule(*ops: Any, fast_math: bool = False) -> Any:
    """Declares a rewrite of the given op classes, or of every instruction if none is given.

    The function takes an instruction and a builder that inserts before it. It gives a value of the
    same shape to put in its place, or None. One that may change a value says `fast_math=True`.
    """
    if len(ops) == 1 and inspect.isfunction(ops[0]):
        return Rule(ops[0], (HloInstruction,), fast_math)
    for op in ops:
        if not (isinstance(op, type) and issubclass(op, HloInstruction)):
            raise HloError(f"a rule is for op classes, such as `hlo.ops.Add`, not for {quoted(op)}")
    return lambda function: Rule(function, ops or (HloInstruction,), fast_math)


def _as_rules(rules: Iterable[Rule]) -> tuple[Rule, ...]:
    members = tuple(rules)
    for member in members:
        if not isinstance(member, Rule):
            raise HloError(f"{quoted(name_of(member))} is not a rule: it lacks `@rule`")
    return members


@attrs.frozen
class RuleSet:
    """A pass that applies rules until none fires. Of two that could, the earlier one does."""

    name: str
    rules: tuple[Rule, ...] = attrs.field(converter=_as_rules, repr=False)
    description: str = attrs.field(default="", kw_only=True, repr=False)
    where: Callable[[HloComputation], bool] | None = attrs.field(
        default=None, kw_only=True, repr=False
    )
    """If given, it says which computations to rewrite."""


def name_of(function: object) -> str:
    return getattr(function, "__name__", None) or type(function).__name__


def description_of(function: object) -> str:
    return inspect.getdoc(function) or "" if inspect.isroutine(function) else ""


def rules_in(namespace: dict[str, Any]) -> list[Rule]:
    """The rules that a Python module defines, in their order. Those that it imports are not its."""
    return [
        value
        for value in dict.fromkeys(v for v in namespace.values() if isinstance(v, Rule))
        if getattr(value.function, "__module__", None) == namespace["__name__"]
    ]
