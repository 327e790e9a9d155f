"""Which dimensions of an op's operands and results are the same one, as einsum writes it.

A dot is `ik,kj->ij`, and a transpose `ij->ji`. Each letter is a *factor*. Only a reshape puts
several in one dimension: `(ij)->ij`. Shardy calls such a map a sharding rule.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import attrs

from hlo import ops
from hlo.diagnostics import HloError
from hlo.ir import HloInstruction
from hlo.semantics import routines
from hlo.semantics.table import Table
from hlo.types import Shape, common_factors
from hlo.types.shape import ShapeIndex

Dimensions = tuple[tuple[int, ...], ...]
"""For each dimension of one array, the numbers of its factors, from major to minor."""

_Labels = Sequence[Hashable]
"""A name for each dimension of one array. None is for one that no other array has."""


@attrs.frozen
class DimensionMap:
    """The factors of each operand, and of each array in the result."""

    operands: tuple[Dimensions, ...]
    results: tuple[Dimensions, ...]
    sizes: tuple[int, ...]
    """Of each factor, in the first array that has it."""
    shifted: frozenset[int] = frozenset()
    """Factors along which elements change their index, as in a slice. Their size may change."""

    def __str__(self) -> str:
        def array(dimensions: Dimensions) -> str:
            words = ("".join(chr(ord("a") + f) for f in factors) for factors in dimensions)
            return "".join(word if len(word) == 1 else f"({word})" for word in words)

        return "->".join(",".join(map(array, side)) for side in (self.operands, self.results))


DIMENSION_MAPS: Table[Callable[[Any], DimensionMap]] = Table("dimension map")


def has_sound_dimensions(inst: HloInstruction) -> bool:
    """Whether its attributes and dimensions go together, so that they can be counted on."""
    try:
        inferred = inst.infer_shape()
    except HloError:
        return False
    return inferred == inst.shape or _ranks(inferred) == _ranks(inst.shape)


def _ranks(shape: Shape) -> list[tuple[ShapeIndex, int]]:
    return [(index, array.rank) for index, array in shape.leaves()]


def dimension_map(inst: HloInstruction) -> DimensionMap:
    """Of a well-typed instruction. Raises `Unsupported` if its op has none."""
    return DIMENSION_MAPS[inst](inst)


def labelled(
    inst: HloInstruction,
    operands: Sequence[_Labels],
    results: Sequence[_Labels],
    shifted: Iterable[Hashable] = (),
) -> DimensionMap:
    """The map in which dimensions with equal labels are one. Operands left out share nothing."""
    numbers: dict[Hashable, int] = {}
    sizes: list[int] = []

    def array(labels: _Labels, shape: Shape) -> Dimensions:
        factors = []
        for label, size in zip(labels or [None] * len(shape.dimensions), shape.dimensions):
            if label is None or label not in numbers:
                numbers[label] = len(sizes)
                sizes.append(size)
            factors.append((numbers[label],))
        return tuple(factors)

    padded = [*operands, *[()] * (len(inst.operands) - len(operands))]
    inputs = tuple(array(labels, o.shape) for labels, o in zip(padded, inst.operands))
    outputs = tuple(array(labels, s) for labels, (_, s) in zip(results, inst.shape.leaves()))
    return DimensionMap(inputs, outputs, tuple(sizes), frozenset(map(numbers.__getitem__, shifted)))


def _all(value: HloInstruction) -> range:
    """The dimensions of a value, or of its first array."""
    return range(next((leaf.rank for _, leaf in value.shape.leaves()), 0))


def _alike(inst: HloInstruction, count: int, shifted: Iterable[int] = ()) -> DimensionMap:
    """For an op whose first `count` operands have the same dimensions as all of its results."""
    dimensions = range(max(len(_all(value)) for value in (inst, *inst.operands[:count])))
    return labelled(
        inst, [dimensions] * count, [dimensions] * (len(inst.shape.elements) or 1), shifted
    )


def _resized(old: Shape, new: Shape) -> list[int]:
    return [d for d, (a, b) in enumerate(zip(old.dimensions, new.dimensions)) if a != b]


DIMENSION_MAPS.refuse(
    (
        *(ops.Tuple, ops.GetTupleElement, ops.OptimizationBarrier, ops.Domain, ops.AddDependency),
        *(ops.ControlFlow, ops.AsyncOp, ops.CopyStart, ops.CopyDone, ops.Scan),
    ),
    "it passes whole values on, to its result or to a callee",
)
DIMENSION_MAPS.refuse(
    (ops.Collective, ops.CollectiveDone, ops.Transfer, ops.Infeed, ops.Outfeed),
    "its result does not come from its own device's operands alone",
)
DIMENSION_MAPS.refuse(ops.Bitcast, "its dimensions correspond only by way of the layouts")
DIMENSION_MAPS.refuse(ops.DynamicReshape, "its dimensions are only known when it runs")


@DIMENSION_MAPS.of(ops.Parameter, ops.Constant, ops.Iota, ops.AfterAll, ops.GetDimensionSize)
@DIMENSION_MAPS.of(ops.Rng, ops.RngBitGenerator, ops.RngGetAndUpdateState)
@DIMENSION_MAPS.of(ops.PartitionId, ops.ReplicaId)
def _unrelated(inst: HloInstruction) -> DimensionMap:
    return labelled(inst, [], [() for _ in inst.shape.leaves()])


@DIMENSION_MAPS.of(ops.Elementwise, ops.Map, ops.BitcastConvert, ops.SetDimensionSize)
def _elementwise(inst: HloInstruction) -> DimensionMap:
    """A scalar operand has no dimension to share, and a bitcast-convert may have one to spare."""
    return _alike(inst, len(inst.operands))


DIMENSION_MAPS.refuse(ops.CustomCall, "only its library knows")


@DIMENSION_MAPS.of(*routines.MARKERS, routines.TO_HOST, routines.TO_DEVICE)
def _marker(inst: ops.CustomCall) -> DimensionMap:
    keeps_shape = inst.shape.is_array and all(
        operand.shape.dimensions == inst.shape.dimensions for operand in inst.operands
    )
    if not keeps_shape:
        raise DIMENSION_MAPS.unsupported(inst, "it changes a shape")
    return _alike(inst, len(inst.operands))


@DIMENSION_MAPS.of(ops.Transpose)
def _transpose(inst: ops.Transpose) -> DimensionMap:
    return labelled(inst, [_all(inst)], [inst.permutation])


@DIMENSION_MAPS.of(ops.Broadcast)
def _broadcast(inst: ops.Broadcast) -> DimensionMap:
    pairs = zip(inst.dimensions, inst.operand.shape.dimensions)
    kept = [d if inst.shape.dimensions[d] == size else None for d, size in pairs]
    return labelled(inst, [kept], [_all(inst)])


@DIMENSION_MAPS.of(ops.Reshape)
def _reshape(inst: ops.Reshape) -> DimensionMap:
    """From [8, 6] to [2, 24] is `(ab)c->a(bc)`. From [4, 6] to [6, 4] only a 2 is in common."""
    old, new = list(inst.operand.shape.dimensions), list(inst.shape.dimensions)
    before: list[list[int]] = [[] for _ in old]
    after: list[list[int]] = [[] for _ in new]
    sizes: list[int] = []

    def take(size: int, *places: tuple[list[int], list[list[int]], int]) -> None:
        for left, factors, dimension in places:
            factors[dimension].append(len(sizes))
            left[dimension] //= size or 1
        sizes.append(size)

    cuts = common_factors(old, new)
    for (i, j), (old_end, new_end) in itertools.pairwise(cuts):
        while i < old_end and j < new_end and 0 not in old:
            if (common := math.gcd(old[i], new[j])) > 1:
                take(common, (old, before, i), (new, after, j))
            if old[i] > 1 and new[j] > 1:
                break
            i, j = i + (old[i] == 1), j + (new[j] == 1)
    for left, factors in ((old, before), (new, after)):
        for dimension, size in enumerate(left):
            if size != 1:
                take(size, (left, factors, dimension))
    return DimensionMap((tuple(map(tuple, before)),), (tuple(map(tuple, after)),), tuple(sizes))


@DIMENSION_MAPS.of(ops.Reverse, ops.Shuffle)
def _reverse(inst: ops.Reverse | ops.Shuffle) -> DimensionMap:
    return _alike(inst, 1, inst.dimensions)


@DIMENSION_MAPS.of(ops.Concatenate)
def _concatenate(inst: ops.Concatenate) -> DimensionMap:
    return _alike(inst, len(inst.inputs), [inst.dimension])


@DIMENSION_MAPS.of(ops.Slice)
def _slice(inst: ops.Slice) -> DimensionMap:
    return _alike(inst, 1, _resized(inst.operand.shape, inst.shape))


@DIMENSION_MAPS.of(ops.Pad)
def _pad(inst: ops.Pad) -> DimensionMap:
    edges = enumerate(inst.padding_config.dimensions)
    return _alike(inst, 1, [d for d, edge in edges if edge.low or edge.high or edge.interior])


@DIMENSION_MAPS.of(ops.DynamicSlice)
def _dynamic_slice(inst: ops.DynamicSlice) -> DimensionMap:
    cut = _resized(inst.operand.shape, inst.shape)
    return labelled(inst, [_all(inst)], [[None if d in cut else d for d in _all(inst)]])


@DIMENSION_MAPS.of(ops.DynamicUpdateSlice)
def _dynamic_update_slice(inst: ops.DynamicUpdateSlice) -> DimensionMap:
    cut = _resized(inst.update.shape, inst.shape)
    return labelled(inst, [_all(inst), [None if d in cut else d for d in _all(inst)]], [_all(inst)])


@DIMENSION_MAPS.of(ops.Reduce)
def _reduce(inst: ops.Reduce) -> DimensionMap:
    every, count = _all(inst.inputs[0]), len(inst.inputs)
    return labelled(inst, [every] * count, [[d for d in every if d not in inst.dimensions]] * count)


@DIMENSION_MAPS.of(ops.ReduceWindow, ops.SelectAndScatter)
def _window(inst: ops.ReduceWindow | ops.SelectAndScatter) -> DimensionMap:
    moving = [
        d
        for d, w in enumerate(inst.window.dimensions)
        if (w.size, w.stride, w.padding_low, w.padding_high, w.base_dilation) != (1, 1, 0, 0, 1)
    ]
    return _alike(inst, len(inst.inputs) if isinstance(inst, ops.ReduceWindow) else 2, moving)


@DIMENSION_MAPS.of(ops.Sort)
def _sort(inst: ops.Sort) -> DimensionMap:
    return _alike(inst, len(inst.inputs), [inst.dimension])


@DIMENSION_MAPS.of(ops.TopK, ops.Cholesky, ops.TriangularSolve, ops.Fft)
def _batched(inst: HloInstruction) -> DimensionMap:
    """These work on their last dimensions as a whole, once for each index of the others."""
    last = (
        1
        if isinstance(inst, ops.TopK)
        else len(inst.fft_length)
        if isinstance(inst, ops.Fft)
        else 2
    )
    batch = [*_all(inst)[:-last], *[None] * last]
    return labelled(inst, [batch] * len(inst.operands), [batch] * (len(inst.shape.elements) or 1))


@DIMENSION_MAPS.of(ops.BatchNormTraining, ops.BatchNormInference, ops.BatchNormGrad)
def _batch_norm(inst: ops.BatchNormTraining) -> DimensionMap:
    def labels(shape: Shape) -> _Labels:
        return range(shape.rank) if shape.rank == inst.operand.shape.rank else [inst.feature_index]

    results = [labels(leaf) for _, leaf in inst.shape.leaves()]
    return labelled(inst, [labels(operand.shape) for operand in inst.operands], results)


@DIMENSION_MAPS.of(ops.Dot, ops.ScaledDot, ops.RaggedDot)
def _dot(inst: ops.Dot | ops.ScaledDot | ops.RaggedDot) -> DimensionMap:
    numbers = inst.dimension_numbers
    groups = inst.rhs_group_dims if isinstance(inst, ops.RaggedDot) else ()
    lhs: list[Hashable] = [("lhs", d) for d in _all(inst.lhs)]
    rhs: list[Hashable] = [("rhs", d) for d in _all(inst.rhs)]
    left = numbers.lhs_batch + numbers.lhs_contracting
    right = numbers.rhs_batch + numbers.rhs_contracting
    for a, b in zip(left, right):
        rhs[b] = lhs[a]
    result = [lhs[d] for d in numbers.lhs_batch]
    result += [label for d, label in enumerate(lhs) if d not in left]
    result += [label for d, label in enumerate(rhs) if d not in right + groups]
    # A ragged contraction gives one result for each group, in a first dimension of its own.
    return labelled(inst, [lhs, rhs], [[None] * (inst.shape.rank - len(result)) + result])


@DIMENSION_MAPS.of(ops.Convolution)
def _convolution(inst: ops.Convolution) -> DimensionMap:
    n = inst.dimension_numbers
    image: list[Hashable] = [None] * inst.shape.rank
    kernel, result = image.copy(), image.copy()
    kernel[n.kernel_output_feature] = result[n.output_feature] = "output"
    if inst.batch_group_count == 1:
        image[n.input_batch] = result[n.output_batch] = "batch"
    if inst.feature_group_count == 1:
        image[n.input_feature] = kernel[n.kernel_input_feature] = "input"
    for space, (a, b) in enumerate(zip(n.input_spatial, n.output_spatial)):
        image[a] = result[b] = space
    return labelled(inst, [image, kernel], [result], range(len(n.input_spatial)))


@DIMENSION_MAPS.of(ops.Gather)
def _gather(inst: ops.Gather) -> DimensionMap:
    array, indices, slices = _indexed(
        inst.operand, inst.start_indices, inst, inst.dimension_numbers
    )
    return labelled(inst, [array, indices], [slices])


@DIMENSION_MAPS.of(ops.Scatter)
def _scatter(inst: ops.Scatter) -> DimensionMap:
    array, indices, slices = _indexed(
        inst.inputs[0], inst.indices, inst.updates[0], inst.dimension_numbers
    )
    count = len(inst.inputs)
    return labelled(inst, [*[array] * count, indices, *[slices] * count], [array] * count)


def _indexed(
    array: HloInstruction, indices: HloInstruction, slices: HloInstruction, numbers: Any
) -> tuple[_Labels, _Labels, _Labels]:
    """A gather and a scatter have the same dimension numbers, under other names."""
    window, dropped, _, batch, indices_batch, vector = attrs.astuple(numbers)
    of_array: list[Hashable] = [("array", d) for d in _all(array)]
    of_indices: list[Hashable] = [("index", d) for d in _all(indices)]
    for a, b in zip(batch, indices_batch):
        of_array[a] = of_indices[b]
    within = iter(d for d in _all(array) if d not in (*dropped, *batch))
    across = iter(label for d, label in enumerate(of_indices) if d != vector)
    of_slices: list[Hashable] = []
    for dimension, size in enumerate(slices.shape.dimensions):
        if dimension in window:
            source = next(within)
            of_slices.append(of_array[source] if size == array.shape.dimensions[source] else None)
        else:
            of_slices.append(next(across))
    return of_array, of_indices, of_slices
