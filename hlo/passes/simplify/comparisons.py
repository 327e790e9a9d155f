"""The algebra of comparisons. `Comparison` knows which of its laws survive NaN."""

from __future__ import annotations

from hlo.builder import Builder
from hlo.ir import HloInstruction
from hlo.ops import Compare, Not
from hlo.passes.framework.rules import rule
from hlo.passes.simplify.constants import filled, is_constant


@rule(Not)
def invert_compare(inst: Not, b: Builder) -> HloInstruction | None:
    """`~(x < y)` is `x >= y` in a total order. With NaN, both comparisons can be false."""
    match inst:
        case Not(Compare(lhs, rhs) as compare) if inverse := compare.comparison.inverse():
            return b.compare(lhs, rhs, inverse)
    return None


@rule(Compare)
def compare_with_self(inst: Compare, b: Builder) -> HloInstruction | None:
    """`x < x` is false. `x == x` is true only in a total order: NaN is not equal to itself."""
    if inst.lhs is not inst.rhs:
        return None
    comparison = inst.comparison
    if comparison.is_reflexive or comparison.is_antireflexive:
        return filled(b, comparison.is_reflexive, inst)
    return None


@rule(Compare)
def compare_constant_to_right(inst: Compare, b: Builder) -> HloInstruction | None:
    """`2 < x` becomes its converse, `x > 2`."""
    if is_constant(inst.lhs) and not is_constant(inst.rhs):
        return b.compare(inst.rhs, inst.lhs, inst.comparison.converse())
    return None
