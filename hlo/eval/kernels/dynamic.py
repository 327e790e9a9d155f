"""Dimensions whose size is known only at run time. An array holds just the elements that count."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from hlo import ops
from hlo.eval.arrays.shaping import padder
from hlo.eval.errors import failure
from hlo.eval.registry import Function, Planner, evaluates, evaluates_target
from hlo.eval.values import Array
from hlo.ir import HloInstruction
from hlo.types import PaddingDimension, PrimitiveType, Shape


@evaluates(ops.GetDimensionSize)
def get_dimension_size(inst: ops.GetDimensionSize, _: Planner) -> Function:
    return lambda array: np.int32(array.shape[inst.dimension])


@evaluates(ops.SetDimensionSize)
def set_dimension_size(inst: ops.SetDimensionSize, _: Planner) -> Function:
    axis = inst.dimension

    def run(array: Array, size: Array) -> Array:
        sizes = list(array.shape)
        sizes[axis] = _checked_size(inst, axis, size)
        return resized(array, sizes)

    return run


@evaluates(ops.DynamicReshape)
def dynamic_reshape(inst: ops.DynamicReshape, _: Planner) -> Function:
    def run(array: Array, *given: Array) -> Array:
        sizes = [_checked_size(inst, axis, size) for axis, size in enumerate(given)]
        return resized(np.ravel(array), [math.prod(sizes)]).reshape(sizes)

    return run


@evaluates_target("PadToStatic")
def pad_to_static(inst: ops.CustomCall, _: Planner) -> Function:
    """In a compiled module, this gives a dynamic array at its bounds, and then its sizes."""
    shapes = [operand.shape for operand in inst.operands]
    sizes = [Shape(PrimitiveType.S32)] * (shapes[0].rank if shapes else 0)
    if len(shapes) != 1 or not inst.shape.is_compatible(Shape.tuple_of(shapes + sizes)):
        raise failure(inst, "cannot run: PadToStatic takes an array, and gives it with its sizes")
    bounds = inst.shape.elements[0].dimensions
    return lambda array: (resized(array, bounds), *map(np.int32, array.shape))


@evaluates_target("SliceToDynamic")
def slice_to_dynamic(inst: ops.CustomCall, _: Planner) -> Function:
    """The inverse of PadToStatic."""
    wanted = Shape.tuple_of([inst.shape, *[Shape(PrimitiveType.S32)] * inst.shape.rank])
    if not wanted.is_compatible(Shape.tuple_of(operand.shape for operand in inst.operands)):
        raise failure(inst, "cannot run: SliceToDynamic takes an array, and then its sizes")
    return lambda array, *sizes: resized(
        array, [_checked_size(inst, axis, size) for axis, size in enumerate(sizes)]
    )


def _checked_size(inst: HloInstruction, axis: int, size: Array) -> int:
    bound = inst.shape.dimensions[axis]
    if size < 0 or (bound != Shape.UNBOUNDED and size > bound):
        raise failure(inst, f"cannot give dimension {axis} of {inst.shape} the size {size}")
    return int(size) if axis in inst.shape.dynamic_dimensions else bound


def resized(array: Array, sizes: Sequence[int]) -> Array:
    """Cuts elements off the end, or adds zeros there, where XLA leaves the values open."""
    if array.shape == tuple(sizes):
        return array
    padding = [PaddingDimension(high=new - old) for old, new in zip(array.shape, sizes)]
    return padder(array.shape, padding)(array, 0)
