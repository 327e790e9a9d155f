"""The few of XLA's algebraic rules that make an array go away."""

from __future__ import annotations

import math

from hlo import ops
from hlo.analysis.foresight.graph import Op, Pattern
from hlo.dataflow.targets import Target
from hlo.semantics.routines import MARKERS, calls
from hlo.types import PaddingConfig, Shape

_NEUTRAL = {ops.Add: ("0", "-0"), ops.Multiply: ("1",), ops.Maximum: ("-inf",)}
_KEEPS_A_FILLING = (ops.Reshape, ops.Broadcast, ops.Transpose, ops.Slice, ops.Gather)
_LARGE_MATRIX = 10_000_000
"""From this many elements on, a GPU multiplies a matrix by a vector as it does two matrices."""


def simpler(op: Op, target: Target) -> Op | None:
    if not op.operands:
        return None
    inst, first = op.inst, op.operands[0]
    if isinstance(inst, _KEEPS_A_FILLING) and first.is_filled:
        return first.on(first.operands, op.shape)
    match inst:
        case ops.GetTupleElement() if isinstance(first.inst, ops.Tuple) or (
            first.inst and calls(first.inst, *MARKERS)
        ):
            return first.operands[inst.index] if inst.index < len(first.operands) else None
        case ops.Reshape() | ops.Convert() | ops.Copy() | ops.Slice() if _is_alike(
            first.shape, op.shape
        ):
            return first
        case ops.Pad() if inst.padding_config == PaddingConfig.none(op.shape.rank):
            return first
        case ops.CustomCall([_]) if calls(inst, *MARKERS) and _is_alike(first.shape, op.shape):
            return first
        case ops.Broadcast() if first.count == op.count > 0 and _ascend(inst.dimensions):
            op.inst = ops.Reshape(inst.operand, shape=op.shape)
            return simpler(op, target)
        case ops.Reshape() if isinstance(first.inst, ops.Reshape):
            op.operands = first.operands.copy()
            return simpler(op, target)
        case ops.Scatter() if len(inst.inputs) == 1:
            _, indices, update = op.operands
            if indices.count == len(inst.dimension_numbers.scatter_dims_to_operand_dims):
                return op.adds(Pattern.UPDATE, [first, update, indices])
        case ops.Dot() if target is Target.GPU:
            return _without_matrices(op, inst)
        case ops.Add() | ops.Multiply() | ops.Maximum():
            for kept, other in (op.operands, op.operands[::-1]):
                if _filling(other) in _NEUTRAL[type(inst)] and _is_alike(kept.shape, op.shape):
                    return kept
                if isinstance(inst, ops.Add) and kept is not other and _adds_to_zeros(other):
                    return other.on([kept, *other.operands[1:]])
    return None


def _is_alike(a: Shape, b: Shape) -> bool:
    """The order of the dimensions is still to be chosen."""
    return a == b or (a.is_compatible(b) and a.layout.memory_space == b.layout.memory_space)


def _ascend(dimensions: tuple[int, ...]) -> bool:
    return list(dimensions) == sorted(dimensions)


def _without_matrices(product: Op, inst: ops.Dot) -> Op | None:
    """With nothing to sum it is elementwise, and with a vector it is a reduction."""
    numbers, (lhs, rhs) = inst.dimension_numbers, product.operands[:2]
    if not (product.count and lhs.count and rhs.count):
        return None
    summed = math.prod(lhs.shape.dimensions[d] for d in numbers.lhs_contracting)
    batch = math.prod(lhs.shape.dimensions[d] for d in numbers.lhs_batch)
    terms = max(lhs, rhs, product, key=lambda op: op.count)
    is_large = product.count > batch and lhs.count + rhs.count >= _LARGE_MATRIX * batch
    if summed > 1 and (product.count * summed > terms.count or (is_large and product.suits_triton)):
        return None
    factors = [
        factor
        if factor.count == terms.count
        else product.adds(Pattern.LOOP, [factor], terms.shape, reuse=terms.count / factor.count)
        for factor in (lhs, rhs)
    ]
    if summed == 1:
        return product.adds(Pattern.ELEMENTWISE, factors, product.shape)
    each = product.adds(Pattern.ELEMENTWISE, factors, terms.shape)
    return product.adds(Pattern.REDUCTION, [each], product.shape)


def _adds_to_zeros(op: Op) -> bool:
    """Such a scatter can as well add to the array that its one user would add it to."""
    if not isinstance(op.inst, ops.Scatter) or len(op.users) != 1:
        return False
    return isinstance(op.inst.to_apply.root, ops.Add) and _filling(op.operands[0]) == "0"


def _filling(op: Op) -> str:
    """The number that it is filled with, as text: a narrow float's array would import ml_dtypes."""
    fill = op.operands[0].inst if op.is_filled else None
    return str(fill.literal) if isinstance(fill, ops.Constant) and fill.shape.is_scalar else ""
