"""Slices, pads and concatenations, which often take back what another has just done."""

from __future__ import annotations

from collections.abc import Sequence

from hlo.builder import Builder
from hlo.ir import HloInstruction
from hlo.ops import Broadcast, Concatenate, DynamicSlice, DynamicUpdateSlice, Pad, Slice
from hlo.passes.framework.rules import rule
from hlo.passes.simplify.constants import uniform_value
from hlo.types import PaddingDimension, SliceRange


def indices(inst: Slice) -> list[range]:
    """What a slice takes of each dimension. Python's ranges can be measured and sliced in turn."""
    return [range(r.start, r.limit, r.stride) for r in inst.ranges]


def sliced(b: Builder, x: HloInstruction, taken: Sequence[range]) -> HloInstruction:
    if tuple(map(len, taken)) == x.shape.dimensions:
        return x
    return b.slice(
        x,
        [SliceRange(r[0], r[-1] + 1, r.step if len(r) > 1 else 1) if r else (0, 0) for r in taken],
    )


def only_grows(pad: Pad) -> bool:
    return all(d.low >= 0 and d.high >= 0 for d in pad.padding_config.dimensions)


def are_same_scalar(a: HloInstruction, b: HloInstruction) -> bool:
    first, second = uniform_value(a), uniform_value(b)
    return a is b or (
        first is not None and second is not None and first.tobytes() == second.tobytes()
    )


@rule(Slice, DynamicSlice)
def drop_whole_slice(inst: Slice | DynamicSlice, b: Builder) -> HloInstruction | None:
    """A slice as large as its operand is its operand."""
    return inst.operand if inst.operand.shape.dimensions == inst.shape.dimensions else None


@rule(DynamicUpdateSlice)
def drop_whole_update(inst: DynamicUpdateSlice, b: Builder) -> HloInstruction | None:
    """An update as large as the array leaves nothing of the array."""
    return inst.update if inst.update.shape.dimensions == inst.shape.dimensions else None


@rule(DynamicSlice)
def fix_dynamic_slice(inst: DynamicSlice, b: Builder) -> HloInstruction | None:
    """A dynamic slice at constant indices is a slice, once they are clamped to fit."""
    starts = [uniform_value(index) for index in inst.start_indices]
    if any(start is None for start in starts) or len(starts) != inst.shape.rank:
        return None
    taken = []
    for start, size, whole in zip(starts, inst.sizes, inst.operand.shape.dimensions):
        first = max(0, min(int(start), whole - size))
        taken.append(range(first, first + size))
    return sliced(b, inst.operand, taken)


@rule(Slice)
def merge_slices(inst: Slice, b: Builder) -> HloInstruction | None:
    """A slice of a slice is one slice."""
    match inst:
        case Slice(Slice(x) as inner, ranges):
            pairs = zip(indices(inner), ranges)
            return sliced(b, x, [taken[r.start : r.limit : r.stride] for taken, r in pairs])
    return None


@rule(Slice)
def slice_of_broadcast(inst: Slice, b: Builder) -> HloInstruction | None:
    """Slicing first leaves less to repeat."""
    match inst:
        case Slice(Broadcast(x, dimensions)):
            part = sliced(b, x, [indices(inst)[d] for d in dimensions])
            return b.broadcast(part, inst.shape.dimensions, dimensions)
    return None


@rule(Slice)
def slice_of_concatenate(inst: Slice, b: Builder) -> HloInstruction | None:
    """A slice that lies within one input of a concatenation is a slice of that input."""
    match inst:
        case Slice(Concatenate(inputs, dimension)) if inst.shape.element_count:
            taken, offset = indices(inst), 0
            along = taken[dimension]
            for x in inputs:
                if offset <= along[0] and along[-1] < offset + x.shape.dimensions[dimension]:
                    taken[dimension] = range(along.start - offset, along.stop - offset, along.step)
                    return sliced(b, x, taken)
                offset += x.shape.dimensions[dimension]
    return None


@rule(Slice)
def slice_of_pad(inst: Slice, b: Builder) -> HloInstruction | None:
    """A slice that takes no padding is a slice of the operand. One that takes no else is filler."""
    match inst:
        case Slice(Pad(x, value, config)) if inst.shape.element_count:
            inner = []
            for taken, pad, size in zip(indices(inst), config.dimensions, x.shape.dimensions):
                step = pad.interior + 1
                places = range(pad.low, pad.low + size * step, step)
                if not places or taken[-1] < places[0] or taken[0] > places[-1]:
                    return b.broadcast(value, inst.shape.dimensions, ())
                if all(index in places for index in (*taken[:2], taken[-1])):
                    first, last = places.index(taken[0]), places.index(taken[-1])
                    inner.append(range(first, last + 1, max(taken.step // step, 1)))
            if len(inner) == x.shape.rank:
                return sliced(b, x, inner)
    return None


@rule(Pad)
def drop_idle_pad(inst: Pad, b: Builder) -> HloInstruction | None:
    """A pad that adds nothing is a slice, or if it cuts nothing either, its operand."""
    pairs = list(zip(inst.padding_config.dimensions, inst.operand.shape.dimensions))
    if any(d.low > 0 or d.high > 0 or (d.interior and size > 1) for d, size in pairs):
        return None
    return sliced(b, inst.operand, [range(-d.low, size + d.high) for d, size in pairs])


@rule(Pad)
def merge_pads(inst: Pad, b: Builder) -> HloInstruction | None:
    """Edges of one value add up, unless the first pad has cut elements off."""
    match inst:
        case Pad(Pad(x, inner_value, inner) as first, value, outer) if (
            are_same_scalar(inner_value, value)
            and only_grows(first)
            and not outer.has_interior_padding
        ):
            pairs = zip(inner.dimensions, outer.dimensions)
            merged = [
                PaddingDimension(i.low + o.low, i.high + o.high, i.interior) for i, o in pairs
            ]
            return b.pad(x, value, merged)
    return None


@rule(Pad)
def pad_of_filler(inst: Pad, b: Builder) -> HloInstruction | None:
    """If the operand is empty, or holds only the padding value, so does the result."""
    x, value = inst.operand, inst.padding_value
    is_filler = isinstance(x, Broadcast) and are_same_scalar(x.operand, value)
    if is_filler or not x.shape.element_count:
        return b.broadcast(value, inst.shape.dimensions, ())
    return None


@rule(Concatenate)
def drop_empty_inputs(inst: Concatenate, b: Builder) -> HloInstruction | None:
    """An empty input adds nothing to a concatenation, and a lone one needs none."""
    inputs = [x for x in inst.inputs if x.shape.dimensions[inst.dimension]] or [inst.inputs[0]]
    if len(inputs) == 1:
        return inputs[0]
    return b.concatenate(inputs, inst.dimension) if len(inputs) < len(inst.inputs) else None


@rule(Concatenate)
def rejoin_slices(inst: Concatenate, b: Builder) -> HloInstruction | None:
    """Neighbouring slices of one array, joined in their order, are one slice."""
    first, axis = inst.inputs[0], inst.dimension
    if not isinstance(first, Slice):
        return None
    expected = indices(first)
    start = end = expected[axis].start
    for part in inst.inputs:
        expected[axis] = range(end, end := end + part.shape.dimensions[axis])
        if (
            not (isinstance(part, Slice) and part.operand is first.operand)
            or indices(part) != expected
        ):
            return None
    expected[axis] = range(start, end)
    return sliced(b, first.operand, expected)
