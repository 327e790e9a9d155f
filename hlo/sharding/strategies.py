"""How XLA's partitioner cuts the factors of an op while it runs.

As a rule the result decides, and a factor that the op needs whole is not cut. Products, lookups
and a few others weigh their operands too.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Collection, Sequence
from typing import NamedTuple

from hlo import ops
from hlo.ir import HloInstruction, Trait
from hlo.semantics.dimensions import DimensionMap, Dimensions
from hlo.sharding.mesh_axes import Axis, Cut
from hlo.sharding.propagation import Partition
from hlo.types.trees import Tree

_Choice = dict[int, tuple[Axis, ...]]
"""The axes that cut each factor."""
_PRODUCTS = (ops.Dot, ops.ScaledDot, ops.RaggedDot, ops.Convolution)
_WORKS_ON_PARTS = (ops.TopK, ops.DynamicUpdateSlice, ops.BatchNormTraining)
"""These can take an operand that is cut along a dimension which their result lacks."""
_ALL_TO_ALL = 1 / 4
"""What it costs to cut an array along another dimension, as a share of gathering it."""


class Strategy(NamedTuple):
    """What it says nothing of stays as it is."""

    operands: Sequence[Tree[Partition]] = ()
    result: Partition | None = None
    is_partial: bool = False
    """Whether the results of several devices have still to be summed."""


def strategy_of(
    inst: HloInstruction,
    factors: DimensionMap,
    operands: list[Partition],
    own: Partition,
    devices: int,
) -> Strategy:
    if not any(any(partition.axes) for partition in (*operands, own)):
        return Strategy()
    if isinstance(inst, ops.Elementwise):
        return Strategy([own] * len(operands))
    if isinstance(inst, ops.Reshape):
        return Strategy((), _reshaped(inst, operands[0], own))
    given = list(map(_choice, operands, factors.operands))
    kept, results = _choice(own, factors.results[0]), _factors(*factors.results)
    moves_aside = isinstance(inst, ops.Sort) or _joins_cut_arrays(inst, factors, kept)
    if moves_aside:
        chosen = _aside(factors.shifted, results, [kept, *given], factors)
    else:
        chosen = _chosen(inst, factors, given, kept, devices)
    # Along a dimension that is shifted, each device gets only a halo from its neighbours.
    halos = () if moves_aside else factors.shifted
    wanted = [
        _partition(_joined(_without(chosen, halos), _only(have, halos), chosen), dimensions)
        for have, dimensions in zip(given, factors.operands)
    ]
    sums = isinstance(inst, (*_PRODUCTS, ops.Gather, ops.Scatter))
    return Strategy(
        wanted, _partition(chosen, factors.results[0]), sums and not results >= {*chosen}
    )


def _chosen(
    inst: HloInstruction, factors: DimensionMap, given: list[_Choice], kept: _Choice, devices: int
) -> _Choice:
    operands, results = _factors(*factors.operands), _factors(*factors.results)
    match inst:
        case ops.RaggedDot():
            ragged = [factors.operands[0][d] for d in inst.lhs_ragged_dims]
            groups = [factors.operands[1][d] for d in inst.rhs_group_dims]
            return _without(_for_product(inst, factors, given, kept), _factors((*ragged, *groups)))
        case ops.Convolution() if _has_wide_groups(inst):
            return {}
        case ops.Fft() if not results >= given[0].keys():
            return {}  # It then gathers the batch too.
        case ops.Gather() | ops.Scatter():
            return _for_lookup(inst, factors, given, kept, devices)
        case ops.Reduce():
            return _joined(given[0], kept)
        case ops.TriangularSolve():
            return _aside(results - operands, results, [kept, *given], factors)
    if isinstance(inst, _PRODUCTS):
        return _for_product(inst, factors, given, kept)
    if isinstance(inst, _WORKS_ON_PARTS):
        return _joined(kept, *given)
    if Trait.FUSIBLE in inst.traits and not isinstance(inst, ops.DynamicSlice):
        return kept
    return _only(kept, operands)


def _has_wide_groups(inst: ops.Convolution) -> bool:
    features = inst.operands[0].shape.dimensions[inst.dimension_numbers.input_feature]
    return 1 < inst.feature_group_count < features


def _joins_cut_arrays(inst: HloInstruction, factors: DimensionMap, kept: _Choice) -> bool:
    """Slices of one array that are joined again are a roll, for which halos do."""
    is_along_cut = isinstance(inst, ops.Concatenate) and not factors.shifted.isdisjoint(kept)
    return is_along_cut and not any(isinstance(operand, ops.Slice) for operand in inst.operands)


def _reshaped(inst: ops.Reshape, before: Partition, after: Partition) -> Partition | None:
    """It keeps each device's elements. Only if there are to be more or fewer do some move."""
    if before.parts == after.parts or not inst.shape.rank:
        return None
    axes = tuple(axis for each in before.axes for axis in each)
    coarser = Partition(tuple(tuple(axis for axis in each if axis in axes) for each in after.axes))
    if coarser.parts == before.parts:
        return coarser
    largest = inst.shape.dimensions.index(max(inst.shape.dimensions))
    return Partition(tuple(axes if d == largest else () for d in range(inst.shape.rank)))


def _aside(
    whole: Collection[int], results: set[int], arrays: list[_Choice], factors: DimensionMap
) -> _Choice:
    """An axis that cuts what the op needs whole goes to another factor, if one has room."""
    chosen, others = _without(arrays[0], whole), sorted(results.difference(whole))
    for axis in (axis for axes in _joined(*arrays).values() for axis in axes):
        if all(axis not in axes for axes in chosen.values()):
            for factor in others:
                more = (*chosen.get(factor, ()), axis)
                if factors.sizes[factor] % Cut(more).parts == 0:
                    chosen[factor] = more
                    break
    return chosen


def _for_product(
    inst: HloInstruction, factors: DimensionMap, given: list[_Choice], kept: _Choice
) -> _Choice:
    """Each axis cuts the factor that it does in two of the three arrays, or else the cheapest."""
    sizes = [_count(value) for value in (*inst.operands[:2], inst)]
    has = list(map(_factors, (*factors.operands[:2], factors.results[0])))
    places = [{a: f for f, axes in each.items() for a in axes} for each in (*given[:2], kept)]

    def moved(axis: Axis, factor: int | None) -> float:
        cost = 0.0
        for size, own, place in zip(sizes[:2], has, places):
            if place.get(axis, factor) != factor:
                cost += size * (_ALL_TO_ALL if factor in own else 1)
        if factor is not None and places[2].get(axis) != factor:
            cost += sizes[2] * (_ALL_TO_ALL if axis in places[2] and factor in has[2] else 1)
        return cost

    chosen: _Choice = {}
    for axis in dict.fromkeys(axis for place in places[::-1] for axis in place):
        votes = Counter(place[axis] for place in places[::-1] if axis in place)
        ((factor, count),) = votes.most_common(1)
        _, _, best = min((moved(axis, f), n, f) for n, f in enumerate([*votes, None]))
        if (best := factor if count > 1 else best) is not None:
            chosen[best] = (*chosen.get(best, ()), axis)
    return chosen


def _for_lookup(
    inst: ops.Gather | ops.Scatter,
    factors: DimensionMap,
    given: list[_Choice],
    kept: _Choice,
    devices: int,
) -> _Choice:
    """Where one axis cuts both the table and the rows looked up, the smaller one is gathered."""
    rows: HloInstruction
    if isinstance(inst, ops.Gather):
        rows, of_table, of_rows = inst, given[0], _joined(kept, given[1])
        in_rows = _factors(factors.results[0])
    else:
        rows, of_table, of_rows = inst.updates[-1], kept, _joined(*given[:0:-1])
        in_rows = _factors(factors.operands[-1])
        if isinstance(inst.to_apply.root, ops.Parameter):
            of_rows = {}  # What several devices have set cannot be summed.
    in_table = _factors(factors.operands[0])
    along, across = _without(of_table, in_rows), _only(of_rows, in_rows - in_table)
    shared = _only(_joined(kept, *given), in_table & in_rows)
    if _count(inst.operands[0]) >= _count(rows):
        return _joined(shared, along, across)
    chosen = _joined(shared, across, along)
    spare = devices // math.prod(Cut(axes).parts for axes in chosen.values())
    if spare > 1 and (gathered := along.keys() - chosen.keys()):
        # Devices that have the same indices share the table, along an axis that cuts nothing else.
        chosen[min(gathered)] = (Axis(devices, spare),)
    return chosen


def _count(array: HloInstruction) -> int:
    return abs(math.prod(array.shape.dimensions))


def _factors(*arrays: Dimensions) -> set[int]:
    return {factor for array in arrays for dimension in array for factor in dimension}


def _choice(partition: Partition, dimensions: Dimensions) -> _Choice:
    return {
        factors[0]: axes for factors, axes in zip(dimensions, partition.axes) if factors and axes
    }


def _partition(chosen: _Choice, dimensions: Dimensions) -> Partition:
    return Partition(tuple(chosen.get(factors[0], ()) if factors else () for factors in dimensions))


def _only(chosen: _Choice, factors: Collection[int]) -> _Choice:
    return {factor: axes for factor, axes in chosen.items() if factor in factors}


def _without(chosen: _Choice, factors: Collection[int]) -> _Choice:
    return {factor: axes for factor, axes in chosen.items() if factor not in factors}


def _joined(*choices: _Choice) -> _Choice:
    """The earlier has its way, since an axis can cut only one factor."""
    chosen: _Choice = {}
    used: list[Axis] = []
    for factor, axes in (item for choice in choices for item in choice.items()):
        free = tuple(axis for axis in axes if not any(map(axis.overlaps, used)))
        if free and factor not in chosen:
            chosen[factor] = free
            used += free
    return chosen
