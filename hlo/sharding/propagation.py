"""Sharding propagation: from the few shardings that a program states to one for every array.

Each op ties the dimensions of its operands to those of its results, as its dimension map says.
What cuts a factor in one array comes to cut it in the others, forward and back, until nothing
changes. An array only ever gains axes, so this ends. As in Shardy, the ops that leave no choice go
first, so that products and reductions decide only what is still open.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import deque
from collections.abc import Sequence

import attrs

from hlo import ops
from hlo.diagnostics import HloError
from hlo.ir import HloComputation, HloInstruction, HloModule, Trait
from hlo.ir.collector import collector_paused
from hlo.semantics.dimensions import DIMENSION_MAPS, DimensionMap, Dimensions, has_sound_dimensions
from hlo.semantics.routines import MANUAL_BORDERS, calls
from hlo.sharding.mesh_axes import (
    Axis,
    Cut,
    Cuts,
    as_sharding,
    cuts_of,
    shardy_cuts,
    shardy_meshes,
    shardy_rule,
)
from hlo.types import Mesh, Shape, Sharding, TupleSharding, ceil_ratio
from hlo.types.trees import Tree, leaves, part

CUSTOM_PARTITIONING = "CustomSPMDPartitioning"
"""The target of a call whose partitioner is a function of Python."""
_MOST_TIED_ALIKE = 16

_Axes = tuple[Axis, ...]


def propagate_shardings(module: HloModule) -> dict[HloInstruction, Sharding]:
    """The sharding that we expect XLA to give each instruction of an unpartitioned module."""
    propagation = Propagation(module)
    known: dict[tuple[Cut, ...], Sharding] = {}
    shardings: dict[HloInstruction, Sharding] = {}
    for inst, value in propagation.values.items():
        keys = [tuple(array.cuts) for array in leaves(value)]
        for key in keys:
            if key not in known:
                known[key] = as_sharding(key, propagation.devices)
        members = tuple(map(known.__getitem__, keys))
        shardings[inst] = TupleSharding(members) if isinstance(value, tuple) else members[0]
    return shardings


@attrs.frozen(cache_hash=True)
class Partition:
    """For each dimension of an array, the axes that cut it."""

    axes: tuple[_Axes, ...]

    @staticmethod
    def whole(shape: Shape) -> Partition:
        return Partition(((),) * shape.rank)

    @property
    def parts(self) -> int:
        return math.prod(axis.size for axes in self.axes for axis in axes)


def local_shape(shape: Shape, partition: Tree[Partition]) -> Shape:
    """What one device holds."""
    if isinstance(partition, tuple):
        return Shape.tuple_of(map(local_shape, shape.elements, partition))
    return _local_array(shape, partition) if any(partition.axes) else shape


@functools.lru_cache(maxsize=4096)
def _local_array(shape: Shape, partition: Partition) -> Shape:
    pairs = zip(shape.dimensions, partition.axes)
    sizes = (size if size < 0 else ceil_ratio(size, Cut(axes).parts) for size, axes in pairs)
    return attrs.evolve(shape, dimensions=tuple(sizes))


def stated_cuts(inst: HloInstruction, meshes: dict[str, Mesh]) -> list[Cuts | None]:
    """Shardy's spelling goes first, since only it can leave a dimension open."""
    if inst.frontend_attributes:
        for key in ("xla.sdy.sharding", "xla.sdy.out_shardings"):
            if found := shardy_cuts(inst, key, meshes):
                return found
    return cuts_of(inst.sharding) if inst.sharding else []


@attrs.define(eq=False)
class _Array:
    """One array of the program, and what is known so far of how it is cut."""

    sizes: tuple[int, ...]
    cuts: list[Cut]
    ties: list[_Tie] = attrs.field(factory=list)

    def axes_by_factor(self, dimensions: Dimensions, sizes: Sequence[int]) -> dict[int, _Axes]:
        """Where a dimension has several factors, its major axes go to the major factor."""
        found = {}
        for factors, cut in zip(dimensions, self.cuts):
            axes = cut.axes
            for factor in factors if axes else ():
                found[factor] = axes if len(factors) == 1 else _dividing(axes, sizes[factor])
                axes = axes[len(found[factor]) :]
                if Cut(found[factor]).parts != sizes[factor]:
                    break
        return found

    def extend(self, dimension: int, wanted: _Axes) -> bool:
        """Adds the axes that a dimension lacks, up to the first that cuts the array already."""
        old = axes = self.cuts[dimension].axes
        if self.cuts[dimension].is_open and wanted[: len(old)] == old:
            used = [axis for cut in self.cuts for axis in cut.axes]
            for axis in wanted[len(old) :]:
                if any(map(axis.overlaps, used)) or 0 <= self.sizes[dimension] <= Cut(axes).parts:
                    break
                axes += (axis,)
            self.cuts[dimension] = Cut(axes, is_open=True)
        return axes != old


@attrs.frozen(eq=False)
class _Tie:
    """Arrays that an op ties together, each with the factors of its dimensions."""

    members: Sequence[tuple[_Array, Dimensions]]
    sizes: Sequence[int]
    round: int
    """The first round of propagation in which it takes part."""

    def spread(self) -> list[_Array]:
        """Gives the arrays that have changed. If two disagree, the larger one has its way."""
        chosen: dict[int, _Axes] = {}
        for array, dimensions in self.members:
            for factor, axes in array.axes_by_factor(dimensions, self.sizes).items():
                if axes[: len(chosen.get(factor, ()))] == chosen.get(factor, ()):
                    chosen[factor] = axes
        changed = []
        for factor in chosen:
            for array, dimensions in self.members:
                for dimension, factors in enumerate(dimensions):
                    if factor in factors and array.extend(dimension, self._axes(factors, chosen)):
                        changed.append(array)
        return changed

    def _axes(self, factors: tuple[int, ...], chosen: dict[int, _Axes]) -> _Axes:
        """A minor factor can be cut only once the major ones are cut into single elements."""
        axes: _Axes = ()
        for factor in factors:
            more = chosen.get(factor, ())
            more = more if len(factors) == 1 else _dividing(more, self.sizes[factor])
            axes += more
            if Cut(more).parts != self.sizes[factor]:
                break
        return axes


def _partition(value: Tree[_Array]) -> Tree[Partition]:
    if isinstance(value, tuple):
        return tuple(map(_partition, value))
    return Partition(tuple([cut.axes for cut in value.cuts]))


def _dividing(axes: _Axes, size: int) -> _Axes:
    while size % Cut(axes).parts:
        axes = axes[:-1]
    return axes


class Propagation:
    """Makes an `_Array` for each array of a module, ties them together, and runs to the end."""

    def __init__(self, module: HloModule) -> None:
        self.values: dict[HloInstruction, Tree[_Array]] = {}
        self.maps: dict[HloInstruction, DimensionMap] = {}
        """Of the ops that have one."""
        self.devices = module.num_partitions
        self._module, self._meshes = module, shardy_meshes(module)
        self._ties: list[_Tie] = []
        self._used: set[HloInstruction] = set()
        with collector_paused():
            for inst in module.instructions():
                self._add(inst)
            for last_round in range(3):
                self._settle(last_round)

    def partitions(self) -> dict[HloInstruction, Tree[Partition]]:
        return {inst: _partition(value) for inst, value in self.values.items()}

    def _settle(self, last_round: int) -> None:
        waiting = deque(tie for tie in self._ties if tie.round <= last_round)
        queued = set(waiting)
        while waiting:
            queued.remove(tie := waiting.popleft())
            for array in tie.spread():
                for other in array.ties:
                    if other.round <= last_round and other not in queued:
                        queued.add(other)
                        waiting.appendleft(other)  # Before a later op has its say.

    def _add(self, inst: HloInstruction) -> None:
        operands = list(map(self._use, inst.operands))
        stated = self._stated(inst)
        if isinstance(inst, ops.Tuple | ops.GetTupleElement):
            passed = (
                tuple(operands) if isinstance(inst, ops.Tuple) else part(operands[0], (inst.index,))
            )
            if not any(stated) and len(leaves(passed)) == len([*inst.shape.leaves()]):
                self.values[inst] = passed
            else:
                self.values[inst] = self._new(inst.shape, stated)
                self._tie_alike(passed, self.values[inst])
            return
        value = self.values[inst] = self._new(inst.shape, stated)
        match inst:
            case ops.While():
                self._tie_alike(operands[0], value)
                self._tie_call(inst.body, [value], value)
                self._tie_call(inst.condition, [value], ())
            case ops.Conditional():
                for branch, argument in zip(inst.branches, operands[1:]):
                    self._tie_call(branch, [argument], value)
            case ops.Call() | ops.Fusion():
                self._tie_call(inst.called_computations[0], operands, value)
            case ops.CustomCall() if calls(inst, *MANUAL_BORDERS):
                wanted = shardy_cuts(inst, "xla.sdy.in_shardings", self._meshes)
                for operand, cuts in zip(inst.operands, wanted):
                    self._tie_alike(self.values[operand], self._new(operand.shape, [cuts]))
            case ops.Sort() if inst.operands[0].shape.rank == 1:
                pass  # With no other dimension to move the cut to, each device sorts all of it.
            case _ if Trait.VIEW in inst.traits or isinstance(inst, ops.Copy):
                self._tie_alike(operands[0], value)
            case _:
                self._tie_by_map(inst, [*operands, *leaves(value)])

    def _use(self, operand: HloInstruction) -> Tree[_Array]:
        """XLA makes a constant anew for each user, so it does not tie its users together."""
        is_filled = isinstance(operand, ops.Broadcast) and operand.operand.shape.is_scalar
        if is_filled or isinstance(operand, ops.Constant | ops.Iota):
            if operand in self._used:
                return self._new(operand.shape, [])
            self._used.add(operand)
        return self.values.get(operand, ())

    def _stated(self, inst: HloInstruction) -> list[Cuts | None]:
        stated, module = stated_cuts(inst, self._meshes), self._module
        if inst.parent is not module.entry:
            return stated
        if isinstance(inst, ops.Parameter):
            is_free = module.allow_spmd_sharding_propagation_to_parameters or (False,)
            return stated or ([] if is_free[inst.number % len(is_free)] else [Cuts()])
        if inst.is_root and isinstance(inst, ops.Tuple):
            # JAX writes `replicated` for a result that it leaves to XLA.
            is_free = module.allow_spmd_sharding_propagation_to_output or (True,)
            return [
                None if cuts == Cuts() and is_free[number % len(is_free)] else cuts
                for number, cuts in enumerate(stated)
            ]
        return stated

    def _new(self, shape: Shape, stated: list[Cuts | None]) -> Tree[_Array]:
        """Takes from the front of `stated`, whose last entry holds for all that is left."""
        if shape.is_tuple:
            return tuple([self._new(element, stated) for element in shape.elements])
        cuts = stated.pop(0) if len(stated) > 1 else next(iter(stated), None)
        rank = len(shape.dimensions)
        self.devices = max(self.devices, cuts.devices if cuts else 1)
        if cuts and len(cuts.dimensions) == rank:
            return _Array(shape.dimensions, list(cuts.dimensions))
        return _Array(shape.dimensions, [Cut(is_open=cuts is None)] * rank)

    def _tie_call(
        self, callee: HloComputation, arguments: Sequence[Tree[_Array]], result: Tree[_Array]
    ) -> None:
        for parameter, argument in zip(callee.parameters, arguments):
            self._tie_alike(argument, self.values.get(parameter, ()))
        self._tie_alike(self.values.get(callee.root, ()), result)

    def _tie_alike(self, first: Tree[_Array], second: Tree[_Array]) -> None:
        for a, b in zip(leaves(first), leaves(second)):
            if a.sizes == b.sizes:
                dimensions = tuple((d,) for d in range(len(a.sizes)))
                self._tie([(a, dimensions), (b, dimensions)], a.sizes, 0)

    def _tie_by_map(self, inst: HloInstruction, arrays: Sequence[Tree[_Array]]) -> None:
        rule = DIMENSION_MAPS.get(inst)
        if not inst.operands:
            return
        if rule is None:
            self._tie_without_map(inst, [array for tree in arrays for array in leaves(tree)])
            return
        if not has_sound_dimensions(inst):
            return
        try:
            found = self.maps[inst] = rule(inst)
        except HloError:
            return
        pairs = zip(arrays, found.operands + found.results)
        members = [(array, factors) for array, factors in pairs if isinstance(array, _Array)]
        kept = {factor for result in found.results for factors in result for factor in factors}
        drops = any(f not in kept for o in found.operands for factors in o for f in factors)
        # A broadcast that only adds dimensions of size 1 leaves no choice, as a reshape does not.
        spreads = isinstance(inst, ops.Broadcast) and (
            math.prod(inst.shape.dimensions) != math.prod(inst.operand.shape.dimensions)
        )
        self._tie(members, found.sizes, 2 if spreads else int(drops))

    def _tie_without_map(self, inst: HloInstruction, arrays: Sequence[_Array]) -> None:
        """A kernel may bring a rule for Shardy. One of JAX's says which dimensions are a batch."""
        notes = dict(inst.frontend_attributes or {})
        listed, sizes = shardy_rule(notes.get("xla.sdy.sharding_rule", ""))
        if not listed and (batch := notes.get("num_batch_dims", "")).isdecimal() and arrays:
            sizes = list(arrays[0].sizes[: int(batch)])
            shared = [(d,) for d in range(len(sizes))]
            listed = [(*shared, *[()] * (len(array.sizes) - len(sizes))) for array in arrays]
        if list(map(len, listed)) == [len(array.sizes) for array in arrays]:
            self._tie(list(zip(arrays, listed)), sizes, 0)
            if len(listed) > (count := len(inst.operands)):
                self.maps[inst] = DimensionMap((*listed[:count],), (*listed[count:],), (*sizes,))
        elif isinstance(inst, ops.Scan) or getattr(inst, "target", "") == CUSTOM_PARTITIONING:
            for first, second in itertools.combinations(arrays[:_MOST_TIED_ALIKE], 2):
                self._tie_alike(first, second)

    def _tie(
        self, members: list[tuple[_Array, Dimensions]], sizes: Sequence[int], round: int
    ) -> None:
        if sizes:
            members.sort(key=lambda member: -math.prod(member[0].sizes))
            self._ties.append(tie := _Tie(members, sizes, round))
            for array, _ in members:
                array.ties.append(tie)
