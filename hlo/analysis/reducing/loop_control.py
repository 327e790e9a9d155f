"""Finds what decides when loops end, which a mutator must leave alone."""

from __future__ import annotations

from hlo import ops
from hlo.ir import HloInstruction, HloModule
from hlo.ir.ordering import post_order


def loop_control(module: HloModule) -> set[HloInstruction]:
    """What decides when loops end. To change it could make the test run for ever."""
    deciding: list[HloInstruction] = []
    for loop in module.instructions():
        if isinstance(loop, ops.While):
            deciding.append(loop.condition.root)
            state = loop.body.root
            if isinstance(state, ops.Tuple):
                tested = {i for given in loop.condition.parameters for i in indices_read(given)}
                deciding += [e for i, e in enumerate(state.elements) if i in tested]
            else:
                deciding.append(state)
    return set(
        post_order(deciding, lambda i: [*i.operands, *(c.root for c in i.called_computations)])
    )


def indices_read(value: HloInstruction) -> set[int]:
    return {user.index for user in value.users if isinstance(user, ops.GetTupleElement)}
