"""One device's view of a module. Before partitioning, that is a copy with smaller shapes."""

from __future__ import annotations

from collections.abc import Iterable

from hlo import ops
from hlo.dataflow.unfolding import require_unfoldable
from hlo.ir import HloComputation, HloInstruction, HloModule
from hlo.ir.traits import Trait
from hlo.semantics.grid import Grid
from hlo.semantics.routines import MANUAL_BORDERS, calls
from hlo.semantics.stages import is_compiled, is_partitioned
from hlo.sharding.mesh_axes import shardy_meshes
from hlo.sharding.partitioning import Partitioner
from hlo.sharding.propagation import Propagation, stated_cuts


def is_unpartitioned(module: HloModule) -> bool:
    """Whether its shapes are those of whole arrays, which its shardings spread over devices.

    The partitioner leaves the shardings of parameters in place, so those alone do not tell.
    """
    if is_partitioned(module) or is_compiled(module):
        return False
    meshes, is_cut, communicates, has_manual_part = shardy_meshes(module), False, False, False
    for inst in module.instructions():
        if not is_cut and (inst.sharding or inst.frontend_attributes):
            stated = filter(None, stated_cuts(inst, meshes))
            is_cut = any(cut.axes for cuts in stated for cut in cuts.dimensions)
        communicates |= isinstance(inst, (ops.Collective, ops.PartitionId))
        has_manual_part |= calls(inst, *MANUAL_BORDERS)
    return has_manual_part or (is_cut and not communicates)


def device_count(module: HloModule) -> int:
    """How many devices the shardings name. The text of a lowered function does not say."""
    meshes = shardy_meshes(module)
    stated = (cuts for inst in module.instructions() for cuts in stated_cuts(inst, meshes) if cuts)
    return max([module.num_partitions, *(cuts.devices for cuts in stated)])


def argument_sets(module: HloModule) -> int:
    """How many devices have arguments of their own. Before the partitioner, they are whole."""
    if module.num_partitions > 1 and is_unpartitioned(module):
        return module.replica_count
    return Grid.of(module).size


class OneDevice:
    """`module` has the shapes that one device holds. It is the given one, if that has them.

    A copy serves to count, and does not verify. It lacks the partitioner's collectives, unless
    `with_collectives` asks for what stands for them. An `editable` one is always a copy.
    """

    def __init__(
        self, module: HloModule, *, with_collectives: bool = False, editable: bool = False
    ) -> None:
        self.module, self.is_sharded = module, is_unpartitioned(module)
        self.devices = device_count(module) if self.is_sharded else 1
        """Over how many the given module's arrays are spread."""
        self._originals: dict[HloInstruction, HloInstruction] = {}
        if not (self.is_sharded or editable):
            return
        self.module = module.clone()
        self._originals = {i: module[i.name] for i in self.module.instructions()}
        if editable or with_collectives:
            require_unfoldable(module)
            self._separate_calls()
        if self.is_sharded:
            self._partition(with_collectives)

    def original(self, inst: HloInstruction) -> HloInstruction:
        """The given module's own instruction, for one of `module`."""
        return self._originals.get(inst, inst)

    def originals(self, instructions: Iterable[HloInstruction]) -> tuple[HloInstruction, ...]:
        return tuple(map(self.original, instructions) if self._originals else instructions)

    def _separate_calls(self) -> None:
        """Gives each call a callee of its own, since each may shard or place its arrays anew."""
        pending, taken = [self.module.entry], set()

        def own(callee: HloComputation) -> HloComputation:
            if callee in taken:
                shared, callee = callee, callee.clone()
                self._originals.update(
                    zip(callee.instructions, self.originals(shared.instructions))
                )
            taken.add(callee)
            pending.append(callee)
            return callee

        while pending:
            for call in pending.pop().call_sites():
                if Trait.RUNS_CALLEES in call.traits:
                    call.replace_callees(own)

    def _partition(self, with_collectives: bool) -> None:
        if with_collectives:
            self._separate_fills()
        partitioner = Partitioner(Propagation(self.module))
        for computation in self.module.computations if with_collectives else ():
            partitioner.add_collectives(computation)
        for inst, shape in partitioner.shapes.items():
            inst.shape, inst.sharding = shape, None
        self._originals |= {new: self._originals[old] for new, old in partitioner.added.items()}

    def _separate_fills(self) -> None:
        """Gives each user its own array of one value, since each may cut it in its own way."""
        for fill in self.module.instructions():
            if isinstance(fill, ops.Broadcast) and isinstance(fill.operand, ops.Constant):
                for user in fill.users[1:]:
                    own = fill.require_parent().add(fill.clone(), after=fill)
                    self._originals[own] = self._originals[fill]
                    user.set_operands([own if each is fill else each for each in user.operands])
