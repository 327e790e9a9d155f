"""Foresees the arrays that XLA's partitioner adds, where an op needs an operand cut another way.

Each op runs on one way of cutting its factors, which `strategies.py` chooses. Its operands are
brought to that, and its result from that to what propagation gave it. A custom call stands for each
collective, since only sizes and layouts matter.
"""

from __future__ import annotations

from collections.abc import Sequence

import attrs

from hlo import ops
from hlo.ir import HloComputation, HloInstruction
from hlo.semantics.routines import MANUAL_BORDERS, calls
from hlo.sharding.propagation import CUSTOM_PARTITIONING, Partition, Propagation, local_shape
from hlo.sharding.strategies import Strategy, strategy_of
from hlo.types import Alias, Shape
from hlo.types.trees import Tree, leaves


def is_all_reduce(inst: HloInstruction) -> bool:
    return isinstance(inst, ops.AllReduce) or _stands_for(inst, "all-reduce")


def is_reduce_scatter(inst: HloInstruction) -> bool:
    return isinstance(inst, ops.ReduceScatter) or _stands_for(inst, "reduce-scatter")


def _stands_for(inst: HloInstruction, name: str) -> bool:
    return isinstance(inst, ops.CustomCall) and inst.target == f"hlo.{name}"


class Partitioner:
    """Edits the module of a propagation, whose shapes are still those of whole arrays."""

    def __init__(self, propagation: Propagation) -> None:
        self._propagation, self._partitions = propagation, propagation.partitions()
        self.shapes = {inst: local_shape(inst.shape, t) for inst, t in self._partitions.items()}
        """What one device computes of each of the module's own instructions."""
        self.added: dict[HloInstruction, HloInstruction] = {}
        """For each new instruction, the one whose array it moves."""
        self._kept: dict[HloInstruction, HloInstruction] = {}
        """For a result that is computed with another partition, what gives it its own."""
        self._resharded: dict[tuple[HloInstruction, Partition], HloInstruction] = {}

    def add_collectives(self, computation: HloComputation) -> None:
        for inst in computation.instructions:
            strategy, given = self._strategy(inst), inst.operands
            operands = list(map(self._as, given, strategy.operands))
            operands += (self._kept.get(operand, operand) for operand in given[len(operands) :])
            if tuple(operands) != given:
                inst.set_operands(operands)
            if strategy.result:
                self._finish(inst, strategy.result, strategy.is_partial)
        computation.root = self._kept.get(computation.root, computation.root)

    def _strategy(self, inst: HloInstruction) -> Strategy:
        own = self._partitions[inst]
        if isinstance(inst, ops.CustomCall) and inst.target == CUSTOM_PARTITIONING:
            return Strategy()  # Its partitioner is not at hand, and seldom gathers.
        if factors := self._propagation.maps.get(inst):
            partitions = [leaves(self._partitions[value]) for value in (*inst.operands, inst)]
            if not all(partitions):
                return Strategy()
            *given, result = (first for first, *_ in partitions)
            return strategy_of(inst, factors, given, result, self._propagation.devices)
        match inst:
            case ops.Tuple():
                users = [*inst.users, *(inst.require_parent().callers if inst.is_root else ())]
                loop = next((user for user in users if isinstance(user, ops.While)), None)
                wanted = self._partitions[loop] if loop else own
                return Strategy(wanted if isinstance(wanted, tuple) else ())
            case ops.Call():
                return Strategy([self._partitions[p] for p in inst.to_apply.parameters])
            case ops.Copy() | ops.Sort():
                return Strategy(leaves(own)[:1] * len(inst.operands))
            case ops.CustomCall() if not calls(inst, *MANUAL_BORDERS):
                # Every device runs all of a kernel that has no rule.
                whole = [Partition.whole(operand.shape) for operand in inst.operands]
                return Strategy(whole, Partition.whole(inst.shape) if inst.shape.is_array else None)
        return Strategy()

    def _as(self, array: HloInstruction, wanted: Tree[Partition]) -> HloInstruction:
        have, kept = self._partitions[array], self._kept.get(array, array)
        if isinstance(have, tuple) or isinstance(wanted, tuple) or have == wanted:
            return kept
        if (array, wanted) not in self._resharded:
            self._resharded[array, wanted] = self._reshard(kept, array, have, wanted)
        return self._resharded[array, wanted]

    def _finish(self, inst: HloInstruction, computed: Partition, is_partial: bool) -> None:
        own = self._partitions[inst]
        if isinstance(own, tuple):
            members = (
                computed if m.rank == len(computed.axes) else t
                for m, t in zip(inst.shape.elements, own)
            )
            self.shapes[inst] = local_shape(inst.shape, tuple(members))
            return
        self.shapes[inst] = local_shape(inst.shape, computed)
        if is_partial and own.parts > computed.parts:
            cut = _changed(own, computed)
            self._kept[inst] = self._collective("reduce-scatter", inst, inst, own, cut, cut)
        else:
            total = self._collective("all-reduce", inst, inst, computed) if is_partial else inst
            self._kept[inst] = self._reshard(total, inst, computed, own)

    def _reshard(
        self, part: HloInstruction, array: HloInstruction, have: Partition, wanted: Partition
    ) -> HloInstruction:
        """`part` is what one device has of the array."""
        if have == wanted or len(have.axes) != len(wanted.axes):
            return part
        shape = local_shape(array.shape, wanted)
        joined, cut = _changed(have, wanted), _changed(wanted, have)
        if isinstance(array, ops.Iota) or (
            isinstance(array, ops.Broadcast) and array.operand.shape.is_scalar
        ):
            return self._add(array.clone(shape=shape), part, array)
        if not joined:
            sizes = shape.dimensions
            piece = ops.DynamicSlice(part, (), sizes, shape=shape, metadata=array.metadata)
            return self._add(piece, part, array)
        name = "all-to-all" if cut else "all-gather"
        return self._collective(name, part, array, wanted, cut or joined, joined)

    def _collective(
        self,
        name: str,
        part: HloInstruction,
        array: HloInstruction,
        partition: Partition,
        cut: Sequence[int] = (),
        joined: Sequence[int] = (),
    ) -> HloInstruction:
        """It sends whole pieces, so the dimensions that it cuts and joins have to be major."""
        metadata = array.metadata and attrs.evolve(
            array.metadata, op_name=f"{array.metadata.op_name} ({name})"
        )
        call = ops.CustomCall(
            (part,),
            target=f"hlo.{name}",
            shape=_with_major(local_shape(array.shape, partition), joined[:1]),
            metadata=metadata,
            operand_layout_constraints=(_with_major(array.shape, cut[:1]),) if cut else None,
            output_to_operand_aliasing=(Alias((), 0),) if name == "all-reduce" else (),
        )
        return self._add(call, part, array)

    def _add(
        self, new: HloInstruction, after: HloInstruction, array: HloInstruction
    ) -> HloInstruction:
        self.added[new] = array
        return after.require_parent().add(new, after=after)


def _changed(old: Partition, new: Partition) -> list[int]:
    """The dimensions in which the new one does not just cut the old parts further."""
    return [d for d, (a, b) in enumerate(zip(old.axes, new.axes)) if b[: len(a)] != a]


def _with_major(shape: Shape, major: Sequence[int]) -> Shape:
    order = (*(d for d in reversed(range(shape.rank)) if d not in major), *major)
    return shape.with_layout(attrs.evolve(shape.layout, minor_to_major=order))
