"""Ops that give a value, bundle values, or pass one on unchanged."""

from __future__ import annotations

from operator import itemgetter

from hlo import ops
from hlo.eval.errors import failure
from hlo.eval.registry import Function, Planner, evaluates
from hlo.eval.values import TOKEN, map_leaves
from hlo.ir import HloInstruction


@evaluates(ops.Constant)
def constant(inst: ops.Constant, _: Planner) -> Function:
    if inst.literal.is_elided:
        advice = "dump the module again with XLA_FLAGS=--xla_dump_large_constants=true"
        raise failure(inst, "cannot run: the dump left out its values, as `{...}`", advice)
    if inst.shape.is_token:
        return lambda: TOKEN
    value = map_leaves(itemgetter(()), inst.literal.value)  # Rank 0 is faster as a numpy scalar.
    return lambda: value


@evaluates(ops.Tuple)
def make_tuple(inst: ops.Tuple, _: Planner) -> Function:
    return lambda *elements: elements


@evaluates(ops.GetTupleElement)
def get_tuple_element(inst: ops.GetTupleElement, _: Planner) -> Function:
    return itemgetter(inst.index)


@evaluates(ops.OptimizationBarrier, ops.Domain)
def pass_on(inst: HloInstruction, _: Planner) -> Function:
    return lambda value: value
