"""Where a sliding window can stand: the rule that convolution and pooling share."""

from __future__ import annotations

from collections.abc import Sequence

from hlo.diagnostics import counted
from hlo.ir.instruction import HloInstruction
from hlo.ops.rules.extents import Extent
from hlo.types import Window, WindowDimension


def window_positions(inst: HloInstruction, window: Window, base: Sequence[Extent]) -> list[Extent]:
    """How many places the window takes along each dimension of `base`."""
    if len(window.dimensions) != len(base):
        raise inst.error(
            f"the window has {counted(len(window.dimensions), 'dimension')}, "
            f"but it slides over {len(base)}",
            attribute="window",
        )
    for index, dimension in enumerate(window.dimensions):
        factors = {
            "size": dimension.size,
            "stride": dimension.stride,
            "lhs_dilate": dimension.base_dilation,
            "rhs_dilate": dimension.window_dilation,
        }
        for word, value in factors.items():
            if value < 1:
                raise inst.error(
                    f"the window's `{word}` must be at least 1, "
                    f"but is {value} in dimension {index}",
                    attribute="window",
                )
    return [e.resized(window_places(e.size, d)) for e, d in zip(base, window.dimensions)]


def window_places(size: int, window: WindowDimension) -> int:
    room = window.padding_low + _dilated(size, window.base_dilation) + window.padding_high
    reach = _dilated(window.size, window.window_dilation)
    return max((room - reach) // window.stride + 1, 0)


def _dilated(size: int, dilation: int) -> int:
    return (size - 1) * dilation + 1 if size else 0
