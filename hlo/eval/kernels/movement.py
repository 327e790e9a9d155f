"""Ops that arrange elements anew. Most give a view, and move nothing."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from operator import itemgetter, methodcaller

import numpy as np

from hlo import ops
from hlo.eval.arrays.numerics import convert
from hlo.eval.errors import failure
from hlo.eval.kernels.conversion import reinterpret
from hlo.eval.registry import Function, Kernel, Planner, evaluates
from hlo.eval.values import Array, dtype_of
from hlo.types import PaddingDimension, Shape, ceil_ratio, inverse_permutation, permute


@evaluates(ops.Transpose)
def transpose(inst: ops.Transpose, _: Planner) -> Function:
    return methodcaller("transpose", inst.permutation)


@evaluates(ops.Reshape)
def reshape(inst: ops.Reshape, _: Planner) -> Function:
    return methodcaller("reshape", inst.shape.dimensions)


@evaluates(ops.Reverse)
def reverse(inst: ops.Reverse, _: Planner) -> Function:
    steps = [-1 if axis in inst.dimensions else 1 for axis in range(inst.shape.rank)]
    return itemgetter(tuple(slice(None, None, step) for step in steps))


@evaluates(ops.Broadcast)
def broadcast(inst: ops.Broadcast, _: Planner) -> Function:
    order, aligned = alignment(inst.operand.shape.dimensions, inst.dimensions, inst.shape.rank)
    sizes = inst.shape.dimensions
    return lambda array: np.broadcast_to(array.transpose(order).reshape(aligned), sizes)


def alignment(
    sizes: Sequence[int], dimensions: Sequence[int], rank: int
) -> tuple[list[int], tuple[int, ...]]:
    """The transpose and the reshape after which numpy's broadcasting does the rest."""
    placed = dict(zip(dimensions, sizes))
    order = sorted(range(len(dimensions)), key=dimensions.__getitem__)
    return order, tuple(placed.get(axis, 1) for axis in range(rank))


@evaluates(ops.Iota)
def iota(inst: ops.Iota, _: Planner) -> Function:
    sizes, axis, element_type = inst.shape.dimensions, inst.dimension, inst.shape.element_type
    return lambda: indices_along(axis, sizes, lambda line: convert(line, element_type))


def indices_along(
    axis: int, sizes: Sequence[int], adapt: Callable[[Array], Array] = np.asarray
) -> Array:
    line = adapt(np.arange(sizes[axis]))
    return np.broadcast_to(line.reshape(-1, *[1] * (len(sizes) - axis - 1)), sizes)


@evaluates(ops.Concatenate)
def concatenate(inst: ops.Concatenate, _: Planner) -> Kernel:
    axis, dtype = inst.dimension, dtype_of(inst.shape)
    return Kernel(
        lambda *xs: np.concatenate(xs, axis, dtype=dtype, casting="unsafe"), is_fresh=True
    )


@evaluates(ops.Pad)
def pad(inst: ops.Pad, _: Planner) -> Kernel:
    run, dtype = (
        padder(inst.operand.shape.dimensions, inst.padding_config.dimensions),
        dtype_of(inst.shape),
    )
    return Kernel(lambda array, value: run(array.astype(dtype, copy=False), value), is_fresh=True)


def padder(sizes: Sequence[int], padding: Sequence[PaddingDimension]) -> Function:
    """A function of an array and a padding value, which makes a new array."""
    padded = [max(dimension.padded_size(size), 0) for dimension, size in zip(padding, sizes)]
    sources, targets = [], []
    for size, new_size, dimension in zip(sizes, padded, padding):
        # Element i lands at low + i * step. Negative edges push some off the ends.
        low, step = dimension.low, dimension.interior + 1
        first = max(-(low // step), 0)
        count = max(min(size, -((low - new_size) // step)) - first, 0)
        sources.append(slice(first, first + count))
        targets.append(slice(low + first * step, low + (first + count) * step, step))
    source, target = tuple(sources), tuple(targets)

    def run(array: Array, value: Array) -> Array:
        result = np.full(padded, value, array.dtype)
        result[target] = array[source]
        return result

    return run


@evaluates(ops.Bitcast)
def bitcast(inst: ops.Bitcast, _: Planner) -> Function:
    """Lays the operand out in memory by its layout, and reads that memory by the result's."""
    old, new = inst.operand.shape, inst.shape
    if not new.is_array or (old.dimensions, old.layout, old.element_type) == (
        new.dimensions,
        new.layout,
        new.element_type,
    ):
        return lambda value: value
    if old.layout.tiles or new.layout.tiles:
        return lambda array: _bitcast_with_tiles(array, old, new)
    retypes = old.element_type is not new.element_type
    if old.byte_size != new.byte_size and _bit_count(old) != _bit_count(new):
        raise failure(inst, f"cannot read {old} as {new}: their sizes differ")
    old_order, new_order = old.layout.minor_to_major[::-1], new.layout.minor_to_major[::-1]
    sizes, back = permute(new.dimensions, new_order), inverse_permutation(new_order)

    def run(array: Array) -> Array:
        memory = array.transpose(old_order)
        if retypes:
            memory = reinterpret(np.ravel(memory), new.element_type)
        return memory.reshape(sizes).transpose(back)

    return run


def _bit_count(shape: Shape) -> int:
    return shape.element_count * shape.element_type.bit_width


def _bitcast_with_tiles(array: Array, old: Shape, new: Shape) -> Array:
    # Position -1 is padding: it reads a spare zero, and writes to a spare element.
    memory = np.append(array, np.zeros(1, array.dtype))[_elements_in_memory(old)]
    memory, places = reinterpret(memory, new.element_type), _elements_in_memory(new)
    result = np.zeros(new.element_count + 1, dtype_of(new))
    result[places[: memory.size]] = memory[: places.size]
    return result[:-1].reshape(new.dimensions)


def _elements_in_memory(shape: Shape) -> Array:
    """For each place in memory, the row-major position of the element that lies there."""
    positions: Array = np.arange(shape.element_count).reshape(shape.dimensions)
    positions = positions.transpose(shape.layout.minor_to_major[::-1])
    for tile in shape.layout.tiles:
        sizes = [1] * (len(tile.dimensions) - positions.ndim) + list(positions.shape)
        outer = len(sizes) - len(tile.dimensions)
        extents, merged, pending = [], [], []
        for size, extent in zip(sizes[outer:], tile.dimensions):
            pending.append(size)
            if extent is not None:
                extents.append(extent)
                merged.append(math.prod(pending))
                pending = []
        counts = list(map(ceil_ratio, merged, extents))
        padding = [(0, 0)] * outer + [(0, -size % extent) for size, extent in zip(merged, extents)]
        positions = np.pad(positions.reshape(sizes[:outer] + merged), padding, constant_values=-1)
        split = positions.reshape(
            sizes[:outer] + [n for pair in zip(counts, extents) for n in pair]
        )
        positions = split.transpose(
            *range(outer), *range(outer, split.ndim, 2), *range(outer + 1, split.ndim, 2)
        )
    return positions.ravel()
