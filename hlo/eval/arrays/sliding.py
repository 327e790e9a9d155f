"""Views of an array under a sliding window, for convolutions, pooling and gather."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.lib.stride_tricks import as_strided

from hlo.eval.arrays.shaping import padder
from hlo.eval.values import Array
from hlo.ops.rules.windows import window_places
from hlo.types import PaddingDimension, WindowDimension


def strided(array: Array, sizes: Sequence[int], strides: Sequence[int]) -> Array:
    """A read-only view. It goes by way of raw bytes, because `as_strided` trips on some dtypes."""
    raw = np.asarray(array).view(f"V{array.dtype.itemsize}")
    return as_strided(raw, sizes, strides, writeable=False).view(array.dtype)


class Sliding:
    """A window over an array of the given sizes."""

    def __init__(self, sizes: Sequence[int], window: Sequence[WindowDimension]) -> None:
        padding = [
            PaddingDimension(d.padding_low, d.padding_high, d.base_dilation - 1) for d in window
        ]
        self._window = window
        self._pad = padder(sizes, padding)
        self.is_padded = any(dimension != PaddingDimension() for dimension in padding)
        self.window_sizes = tuple(d.size for d in window)
        self.places = tuple(map(window_places, sizes, window))
        """How many places the window takes along each dimension."""

    def view(self, array: Array, padding_value: Array) -> Array:
        """Indexed by the offset within the window first, and then by the window's place."""
        if self.is_padded:
            array = self._pad(array, padding_value)
        within = [step * d.window_dilation for step, d in zip(array.strides, self._window)]
        between = [step * d.stride for step, d in zip(array.strides, self._window)]
        return strided(array, self.window_sizes + self.places, within + between)
