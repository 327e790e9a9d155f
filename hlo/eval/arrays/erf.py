"""The error function on arrays, which numpy lacks: a short Taylor series from the nearest node."""

from __future__ import annotations

import functools
import math

import numpy as np

from hlo.eval.values import Array, DType

_NODES_PER_UNIT = 256
_LAST_NODE = 6  # From here on, erf rounds to 1 even in f64.


def erf(x: Array) -> Array:
    scaled = np.minimum(np.abs(x), _LAST_NODE) * _NODES_PER_UNIT
    nearest = np.rint(scaled)
    offset, node = (scaled - nearest) / _NODES_PER_UNIT, nearest.astype(np.intp)
    highest, *others = _coefficients(x.dtype)[::-1]
    total = highest.take(node, mode="clip")  # NaN has no node, but its offset is NaN too.
    for row in others:
        total *= offset
        total += row.take(node, mode="clip")
    return np.copysign(total, x)


@functools.cache
def _coefficients(dtype: DType) -> Array:
    """Row n holds the n-th derivative over n!, at each node."""
    nodes = np.arange(_LAST_NODE * _NODES_PER_UNIT + 1) / _NODES_PER_UNIT
    derivatives = [np.array(list(map(math.erf, nodes))), 2 / np.sqrt(np.pi) * np.exp(-(nodes**2))]
    for n in range(1, 6 if dtype == np.float64 else 3):
        derivatives.append(-2 * nodes * derivatives[n] - 2 * (n - 1) * derivatives[n - 1])
    return np.array([row / math.factorial(n) for n, row in enumerate(derivatives)], dtype)
