"""Arrays as they lie in memory: bits that change their type, and layouts with tiles."""

from __future__ import annotations

import math

import numpy as np

from hlo.eval.arrays.numerics import type_of
from hlo.eval.values import Array, dtype_of
from hlo.types import PrimitiveType, Shape, ceil_ratio


def reinterpret(flat: Array, target: PrimitiveType) -> Array:
    """Reads a vector's bits as another type. Low bits come first, and narrow types are packed."""
    source = type_of(flat.dtype)
    source_width, target_width = (
        8 if t is PrimitiveType.PRED else t.bit_width for t in (source, target)
    )
    if source_width == target_width or min(source_width, target_width) >= 8:
        return flat.view(target.dtype)
    bytes_of_elements = flat.view(np.uint8).reshape(flat.size, flat.dtype.itemsize)
    stream = np.unpackbits(bytes_of_elements, axis=1, count=source_width, bitorder="little")
    packed = np.packbits(stream.reshape(-1, target_width), axis=1, bitorder="little")
    return packed.reshape(-1).view(target.dtype)


def bitcast_with_tiles(array: Array, old: Shape, new: Shape) -> Array:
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
