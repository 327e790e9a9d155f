"""The mutator that narrows the tuples which pass through loops, calls and fusions."""

from __future__ import annotations

from collections.abc import Sequence

from hlo import ops
from hlo.analysis.reducing.loop_control import indices_read, loop_control
from hlo.analysis.reducing.tidying import (
    make_zero,
)
from hlo.ir import HloInstruction, HloModule
from hlo.types import Shape, TupleSharding


def _tuples_of(caller: HloInstruction) -> list[HloInstruction]:
    """The tuples that must all have one shape with the result of a loop, a call or a fusion."""
    callees = caller.called_computations
    if isinstance(caller, ops.While):
        made = [caller.init, caller.body.root]
        taken = [caller, *caller.body.parameters, *caller.condition.parameters]
    elif isinstance(caller, ops.Call | ops.Fusion | ops.Conditional):
        made, taken = [callee.root for callee in callees], [caller]
    else:
        return []
    is_private = (
        all(len(callee.callers) == 1 for callee in callees)
        and all(isinstance(i, ops.Tuple) and set(i.users) <= {caller} for i in made)
        and all(isinstance(user, ops.GetTupleElement) for i in taken for user in i.users)
    )
    return taken + made if is_private else []


def unread_members(module: HloModule) -> list[tuple[str, int]]:
    sites = []
    steering = [i for i in loop_control(module) if isinstance(i, ops.GetTupleElement)]
    for caller in module.instructions():
        if not (tuples := _tuples_of(caller)):
            continue
        needed = indices_read(caller) | {i.index for i in steering if i.operand in tuples}
        sites += [(caller.name, i) for i in range(len(caller.shape.elements)) if i not in needed]
    return sites


def drop_unread_members(module: HloModule, sites: Sequence[tuple[str, int]]) -> None:
    gone: dict[str, set[int]] = {}
    for name, index in sites:
        gone.setdefault(name, set()).add(index)
    for name, indices in gone.items():
        for value in _tuples_of(module[name]):
            # Inside a loop, zeros stand in for the state that is gone.
            for user in value.users:
                if isinstance(user, ops.GetTupleElement) and user.index in indices:
                    make_zero(user)
            _drop_members(value, indices)


def _drop_members(value: HloInstruction, gone: set[int]) -> None:
    """Narrows a tuple's shape, and renumbers those who take members from it."""
    kept = [index for index in range(len(value.shape.elements)) if index not in gone]
    value.shape = Shape.tuple_of(value.shape.elements[index] for index in kept)
    value.origin = None
    if isinstance(value.sharding, TupleSharding):
        value.sharding = None
    if isinstance(value, ops.Tuple):
        value.set_operands([value.elements[index] for index in kept])
    for user in value.users:
        if isinstance(user, ops.GetTupleElement) and user.index not in gone:
            user.index -= sum(index < user.index for index in gone)
