"""Paddings, windows and dimension labels in words."""

from __future__ import annotations

from hlo.analysis.explaining.words import Explanation, dimensions_of
from hlo.diagnostics import HloError, counted, quoted
from hlo.types import ConvolutionDimensionNumbers, PaddingConfig, Shape, Window


def explain_padding(padding: PaddingConfig, operand: Shape | None = None) -> Explanation:
    sizes = dict(enumerate(operand.dimensions)) if operand else {}
    facts = []
    for index, dimension in enumerate(padding.dimensions):
        words = _edges(dimension.low, dimension.high)
        if dimension.interior:
            words.append(f"puts {dimension.interior} between each two elements")
        if words and sizes.get(index, -1) >= 0:
            words.append(f"so {sizes[index]} becomes {dimension.padded_size(sizes[index])}")
        facts.append((f"dimension {index}", ", ".join(words) or "stays as it is"))
    return Explanation("padding", str(padding), facts)


def explain_window(window: Window, topic: str = "dimension") -> Explanation:
    facts = []
    for index, d in enumerate(window.dimensions):
        if min(d.size, d.stride, d.base_dilation, d.window_dilation) < 1:
            raise HloError(f"the window {quoted(window)} has a size, stride or dilation below 1")
        words = [f"covers {counted(d.size, 'element')}", f"moves by a stride of {d.stride}"]
        if d.window_dilation != 1:
            words.append(f"is dilated to take elements {d.window_dilation} apart")
        if d.reversal:
            words.append("is reversed")
        text = f"the window {', '.join(words)}"
        if d.base_dilation != 1:
            text += f"; the input is dilated to lie {d.base_dilation} apart"
        if edges := _edges(d.padding_low, d.padding_high):
            text += f"; padding {', '.join(edges)}"
        facts.append((f"{topic} {index}", text))
    return Explanation("window", str(window), facts or [("window", "it has no dimensions")])


def explain_labels(
    numbers: ConvolutionDimensionNumbers, shapes: tuple[Shape | None, ...] = (None, None, None)
) -> Explanation:
    """`shapes` are those of the input, the kernel and the output."""
    roles = {
        "input": {
            "batch": [numbers.input_batch],
            "features": [numbers.input_feature],
            "spatial": [*numbers.input_spatial],
        },
        "kernel": {
            "input features": [numbers.kernel_input_feature],
            "output features": [numbers.kernel_output_feature],
            "spatial": [*numbers.kernel_spatial],
        },
        "output": {
            "batch": [numbers.output_batch],
            "features": [numbers.output_feature],
            "spatial": [*numbers.output_spatial],
        },
    }
    facts = [
        (f"{array} {role}", dimensions_of(dimensions, shape))
        for array, shape in zip(roles, shapes)
        for role, dimensions in roles[array].items()
        if dimensions
    ]
    return Explanation("dim_labels", str(numbers), facts)


def _edges(low: int, high: int) -> list[str]:
    return [
        f"adds {count} {added}" if count > 0 else f"cuts {-count} off the {end}"
        for count, added, end in ((low, "before", "start"), (high, "after", "end"))
        if count
    ]
