"""Ops that read or write one box of an array."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter

from hlo import ops
from hlo.eval.registry import Function, Kernel, Planner, evaluates
from hlo.eval.values import Array, dtype_of, own_copy
from hlo.ir import HloInstruction


@evaluates(ops.Slice)
def static_slice(inst: ops.Slice, _: Planner) -> Function:
    return itemgetter(tuple(slice(r.start, r.limit, r.stride) for r in inst.ranges))


@evaluates(ops.DynamicSlice)
def dynamic_slice(inst: ops.DynamicSlice, _: Planner) -> Function:
    box = _box(inst.operand.shape.dimensions, inst.sizes, inst.start_indices)
    return lambda array, *starts: array[box(starts)]


@evaluates(ops.DynamicUpdateSlice)
def dynamic_update_slice(inst: ops.DynamicUpdateSlice, _: Planner) -> Kernel:
    box = _box(inst.operand.shape.dimensions, inst.update.shape.dimensions, inst.start_indices)
    dtype = dtype_of(inst.shape)

    def in_place(array: Array, update: Array, *starts: Array) -> Array:
        array[box(starts)] = update
        return array

    def run(array: Array, *others: Array) -> Array:
        return in_place(own_copy(array).astype(dtype, copy=False), *others)

    return Kernel(run, is_fresh=True, in_place=in_place)


def _box(
    bounds: Sequence[int], sizes: Sequence[int], indices: Sequence[HloInstruction]
) -> Callable[[Sequence[Array]], tuple[slice, ...]]:
    """A function from start indices to slices. A start is clamped, so that the box fits."""
    if len(indices) == 1 and indices[0].shape.rank == 1:  # The old form: one vector of starts.
        box_of_scalars = _box(bounds, sizes, ())
        return lambda starts: box_of_scalars(starts[0])
    whole = [slice(None)] * len(sizes)
    movable = [(i, size, bounds[i] - size) for i, size in enumerate(sizes) if size < bounds[i]]

    def box(starts: Sequence[Array]) -> tuple[slice, ...]:
        slices = whole.copy()
        for axis, size, last in movable:
            start = int(starts[axis])
            if not 0 <= start <= last:
                start = 0 if start < 0 else last
            slices[axis] = slice(start, start + size)
        return tuple(slices)

    return box
