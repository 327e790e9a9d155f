"""The FLOPs of matrix products and convolutions, also where cuBLAS or cuDNN runs them."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterable
from typing import Any

from hlo.diagnostics import HloError, quoted
from hlo.ops import Convolution, CustomCall
from hlo.types import Shape, WindowDimension, ceil_ratio

MULTIPLY_ADD = 2
"""A multiplication and the addition that follows it count as two operations."""


def dot_flops(lhs: Shape, contracting: Iterable[int], result: Shape) -> int:
    """Each element of the result is a sum of products along the contracting dimensions."""
    return MULTIPLY_ADD * result.element_count * math.prod(size_of(lhs, d) for d in contracting)


def convolution_flops(
    convolution: Convolution | CustomCall, image: Shape, kernel: Shape, result: Shape
) -> int:
    """Products with padding, or with the holes that dilation makes, do not count."""
    numbers, window = convolution.dimension_numbers, convolution.window
    if numbers is None or min(convolution.feature_group_count, convolution.batch_group_count) < 1:
        raise HloError("it is no well-formed convolution")
    taps = math.prod(
        _taps(dimension, size_of(image, i), size_of(kernel, k), size_of(result, o))
        for dimension, i, k, o in zip(
            window.dimensions if window else (),
            numbers.input_spatial,
            numbers.kernel_spatial,
            numbers.output_spatial,
        )
    )
    batch = size_of(image, numbers.input_batch) // convolution.batch_group_count
    features = size_of(image, numbers.input_feature) // convolution.feature_group_count
    return MULTIPLY_ADD * batch * features * size_of(result, numbers.output_feature) * taps


@functools.lru_cache(maxsize=1024)
def _taps(window: WindowDimension, image: int, kernel: int, result: int) -> int:
    """How many pairs of a kernel index and a result index fall on an element of the image."""
    if min(window.stride, window.base_dilation, window.window_dilation) < 1:
        raise HloError("its window has a stride or a dilation below 1")
    # A pair falls at k * window_dilation + r * stride - padding_low. That is symmetric in k and r,
    # so the loop takes the shorter of the two.
    (few, small_step), (many, step) = sorted(
        [(kernel, window.window_dilation), (result, window.stride)]
    )
    spacing = window.base_dilation
    common = math.gcd(step, spacing)
    period = spacing // common
    count = 0
    for index in range(few):
        offset = index * small_step - window.padding_low
        if offset % common == 0:
            first = max(0, ceil_ratio(-offset, step))
            last = min(many - 1, ((image - 1) * spacing - offset) // step)
            on_element = -offset // common * pow(step // common, -1, period)
            count += len(range(first + (on_element - first) % period, last + 1, period))
    return count


def library_flops(call: CustomCall) -> int:
    """The FLOPs of a call into cuBLAS or cuDNN. For any other target it raises an HloError."""
    result = main_result(call.shape)
    match call.target.split("$"), [argument.shape for argument in call.arguments]:
        case ["__cublas", "gemm"] | ["__cublas", "lt", "matmul", *_], [lhs, _, *_]:
            path = ("dot_dimension_numbers", "lhs_contracting_dimensions")
            return dot_flops(lhs, _configured(call, "gemm_backend_config", *path), result)
        # The window and the labels of a backward convolution describe the forward one.
        case ["__cudnn", "convBackwardInput"], [gradient, kernel, *_]:
            return convolution_flops(call, result, kernel, gradient)
        case ["__cudnn", "convBackwardFilter"], [image, gradient, *_]:
            return convolution_flops(call, image, result, gradient)
        case [
            "__cudnn",
            "convForward" | "convForwardGraph" | "convBiasActivationForward",
        ], [image, kernel, *_]:
            return convolution_flops(call, image, kernel, result)
        case ["__cudnn", name], [query, _, value, *_] if name.startswith("fmha"):
            path = ("intermediate_tensor_shape", "dimensions")
            scores = math.prod(_configured(call, "cudnn_fmha_backend_config", *path))
            depth = size_of(query, query.rank - 1) + size_of(value, value.rank - 1)
            return MULTIPLY_ADD * scores * depth * (2 if "Backward" in name else 1)
    raise HloError("what it does is not known")


def _configured(call: CustomCall, section: str, *path: str) -> list[int]:
    """A list of numbers in the backend_config. Older dumps have no `section` around it."""
    value: Any = call.backend_config.json if call.backend_config else {}
    try:
        value = value.get(section, value)
        for key in path:
            value = value[key]
        return [int(number) for number in value]
    except (AttributeError, KeyError, OverflowError, TypeError, ValueError):
        raise HloError(f"its backend_config has no {path[0]}") from None


def main_result(shape: Shape) -> Shape:
    """An array itself, or the first member of a tuple."""
    return shape.subshape((0,)) if shape.is_tuple else shape


def size_of(shape: Shape, dimension: int) -> int:
    if not 0 <= dimension < shape.rank or shape.dimensions[dimension] == Shape.UNBOUNDED:
        raise HloError(f"{quoted(shape)} has no size in dimension {dimension}")
    return shape.dimensions[dimension]
