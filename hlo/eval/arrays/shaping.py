"""Broadcasting, counting and padding, which several families need."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from hlo.eval.registry import Function
from hlo.eval.values import Array
from hlo.types import PaddingDimension


def alignment(
    sizes: Sequence[int], dimensions: Sequence[int], rank: int
) -> tuple[list[int], tuple[int, ...]]:
    """The transpose and the reshape after which numpy's broadcasting does the rest."""
    placed = dict(zip(dimensions, sizes))
    order = sorted(range(len(dimensions)), key=dimensions.__getitem__)
    return order, tuple(placed.get(axis, 1) for axis in range(rank))


def indices_along(
    axis: int, sizes: Sequence[int], adapt: Callable[[Array], Array] = np.asarray
) -> Array:
    line = adapt(np.arange(sizes[axis]))
    return np.broadcast_to(line.reshape(-1, *[1] * (len(sizes) - axis - 1)), sizes)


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
