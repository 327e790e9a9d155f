"""Paddings, windows and slices, from plain lists of numbers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TypeAlias

import attrs
import numpy as np

from hlo.builder.arguments import Ints, as_ints, as_list
from hlo.diagnostics import HloError, counted, expected
from hlo.types import (
    PaddingConfig,
    PaddingDimension,
    SliceRange,
    Window,
    WindowDimension,
    ceil_ratio,
)
from hlo.types.fields import as_int

PaddingLike: TypeAlias = PaddingConfig | Iterable[Sequence[int] | PaddingDimension]
WindowPadding: TypeAlias = str | int | PaddingLike
RangesLike: TypeAlias = Iterable[Sequence[int] | SliceRange]


def as_padding(padding: PaddingLike) -> PaddingConfig:
    if isinstance(padding, PaddingConfig):
        return padding
    wanted = "(low, high) or (low, high, interior)"
    return PaddingConfig(
        row if isinstance(row, PaddingDimension) else PaddingDimension(*_row(row, wanted))
        for row in as_list(padding, wanted)
    )


def as_ranges(ranges: RangesLike) -> tuple[SliceRange, ...]:
    wanted = "(start, limit) or (start, limit, stride)"
    return tuple(
        row if isinstance(row, SliceRange) else SliceRange(*_row(row, wanted))
        for row in as_list(ranges, wanted)
    )


def make_window(
    base_sizes: Sequence[int],
    sizes: Window | Ints,
    strides: Ints,
    padding: WindowPadding,
    base_dilation: Ints = 1,
    window_dilation: Ints = 1,
    reversal: Ints = 0,
) -> Window:
    """A window over an array of `base_sizes`. A lone number stands for every dimension."""
    if isinstance(sizes, Window):
        options = (strides, padding, base_dilation, window_dilation)
        if any(map(np.iterable, options)) or options != (1, 0, 1, 1):
            raise HloError("a Window has its own strides, padding and dilation: give only sizes")
        return sizes
    sizes = as_ints(sizes) if np.iterable(sizes) else (as_int(sizes),) * len(base_sizes)
    rank = len(sizes)
    unpadded = [
        WindowDimension(size, stride, 0, 0, base, window, bool(is_reversed))
        for size, stride, base, window, is_reversed in zip(
            sizes,
            _each(strides, rank, "stride"),
            _each(base_dilation, rank, "dilation"),
            _each(window_dilation, rank, "dilation"),
            _each(reversal, rank, "reversal"),
        )
    ]
    return Window(
        attrs.evolve(dimension, padding_low=low, padding_high=high)
        for dimension, (low, high) in zip(unpadded, _edges(padding, unpadded, base_sizes))
    )


def _row(row: object, wanted: str) -> tuple[int, ...]:
    if len(numbers := as_ints(row)) not in (2, 3):
        raise expected(f"{wanted} for each dimension", row)
    return numbers


def _each(values: Ints, rank: int, noun: str) -> tuple[int, ...]:
    numbers = as_ints(values) if np.iterable(values) else (as_int(values),) * rank
    _require_rank(len(numbers), rank, noun)
    return numbers


def _require_rank(count: int, rank: int, noun: str) -> None:
    if count != rank:
        raise HloError(f"the window has {counted(rank, 'dimension')}, but {counted(count, noun)}")


def _edges(
    padding: WindowPadding, window: Sequence[WindowDimension], base_sizes: Sequence[int]
) -> list[tuple[int, int]]:
    if isinstance(padding, str):
        if padding.upper() not in ("SAME", "VALID"):
            raise expected('"SAME", "VALID" or a (low, high) for each dimension', padding)
        if padding.upper() == "SAME" and len(base_sizes) == len(window):
            return list(map(_same_padding, window, base_sizes))
        padding = 0  # If the ranks differ, the op's rule will say so.
    if isinstance(padding, int | np.integer):
        return [(int(padding), int(padding))] * len(window)
    config = as_padding(padding)
    _require_rank(len(config.dimensions), len(window), "padding")
    if config.has_interior_padding:
        raise HloError("a window has no interior padding: dilate its input instead")
    return [(dimension.low, dimension.high) for dimension in config.dimensions]


def _same_padding(window: WindowDimension, size: int) -> tuple[int, int]:
    """Just enough for the window to stop at every `stride`-th element. An odd one goes last."""
    if window.stride < 1:  # The op's rule refuses that.
        return 0, 0
    size = PaddingDimension(interior=window.base_dilation - 1).padded_size(size)
    extent = PaddingDimension(interior=window.window_dilation - 1).padded_size(window.size)
    total = max((ceil_ratio(size, window.stride) - 1) * window.stride + extent - size, 0)
    return total // 2, total - total // 2
