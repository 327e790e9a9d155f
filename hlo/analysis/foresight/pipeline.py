"""Takes each computation through XLA's steps, and writes the kernels that are left as a module.

That module serves to count, and does not verify. Liveness then finds the copies that XLA will
insert, and what it updates in place.
"""

from __future__ import annotations

from collections.abc import Callable

import attrs

from hlo import ops
from hlo.analysis.foresight.cpu_fusing import fuse_for_cpu
from hlo.analysis.foresight.expanding import expanded
from hlo.analysis.foresight.fusing import fuse
from hlo.analysis.foresight.graph import Graph, Op, Pattern
from hlo.analysis.foresight.grouping import grouped
from hlo.analysis.foresight.layouts import States, assign_layouts
from hlo.analysis.foresight.simplifying import simpler
from hlo.analysis.provenance import op_name
from hlo.dataflow.effects import Effects
from hlo.dataflow.targets import Target
from hlo.ir import HloComputation, HloInstruction, HloModule
from hlo.ir.ordering import post_order
from hlo.ir.traits import Trait
from hlo.semantics.dimensions import has_sound_dimensions
from hlo.types import FusionKind

_Written = dict[Op, HloInstruction]
_OWN_FILLS = (Pattern.OPAQUE, Pattern.PRODUCT, Pattern.UPDATE, Pattern.SCATTER)
_TAKEN_AS_DECLARED = (
    *(ops.Parameter, ops.Constant, ops.Iota, ops.Tuple),
    *(ops.ControlFlow, ops.AsyncOp, ops.CustomCall, ops.Collective),
)
"""No step here looks into the dimensions of these."""


class Foresight:
    """`module` is the foreseen one, and `sources` gives the instruction behind each of its own.

    If the given module is one device's view, `whole` gives each instruction as the user wrote it.
    """

    def __init__(
        self, module: HloModule, target: Target, whole: Callable[[HloInstruction], HloInstruction]
    ) -> None:
        self._target, self._whole, self._has_effect = target, whole, Effects()
        self.sources: dict[HloInstruction, HloInstruction] = {}
        self._made: dict[HloComputation, HloComputation] = {}
        self._states: States = {}
        for computation in module.computations:  # Callees come first.
            callers = computation.callers
            if computation.is_entry or not all(isinstance(c, ops.Call) for c in callers):
                is_program = all(Trait.RUNS_CALLEES in c.traits for c in callers)
                make = self._foreseen if is_program else self._copied
                self._made[computation] = make(computation)
        self.module = HloModule(module.name, self._made[module.entry])
        self.module.input_output_alias = module.input_output_alias
        self.module.buffer_donor = module.buffer_donor
        self.module.stack_frames = module.stack_frames

    def _foreseen(self, computation: HloComputation) -> HloComputation:
        target, graph = self._target, Graph(computation, self._has_effect, self._is_sound)
        graph.rewrite(lambda op: simpler(op, target), merge=True)
        loops = (caller for caller in computation.callers if isinstance(caller, ops.While))
        is_body = any(loop.body is computation for loop in loops)
        self._states[computation] = assign_layouts(graph, self._states, target, is_body=is_body)
        if target is not Target.TPU:
            graph.rewrite(lambda op: expanded(op, target))
        graph.rewrite(_with_own_fills)
        if target is Target.CPU:
            groups = [[op] for op in fuse_for_cpu(graph)]
        else:
            groups = grouped(fuse(graph, target))
        made, kept = HloComputation(computation.name), {op for group in groups for op in group}
        stored: _Written = {}
        for results in groups:
            self._add_kernel(results, kept, stored, made)
        made.root = self._stored(graph.root, stored, made)
        return made

    def _is_sound(self, inst: HloInstruction) -> bool:
        return isinstance(inst, _TAKEN_AS_DECLARED) or has_sound_dimensions(self._whole(inst))

    def _callee(self, computation: HloComputation) -> HloComputation:
        return self._made.get(computation) or self._copied(computation)

    def _copied(self, computation: HloComputation) -> HloComputation:
        copy = computation.clone(self._callee)
        self.sources.update(zip(copy.instructions, computation.instructions))
        return copy

    def _stored(self, op: Op, stored: _Written, made: HloComputation) -> HloInstruction:
        """A view is written only once something outside a fusion asks for it."""
        for view in post_order([op], lambda each: () if each in stored else each.operands):
            if view not in stored:
                stored[view] = made.add(self._instruction(view, stored))
        return stored[op]

    def _add_kernel(
        self, results: list[Op], kept: set[Op], stored: _Written, made: HloComputation
    ) -> None:
        members = post_order(
            results, lambda op: op.operands if op in results or op not in kept else ()
        )
        inner = [op for op in members if op in results or op not in kept]
        last = results[-1]
        if all(op is last or op.pattern is Pattern.VIEW for op in inner):
            for operand in last.operands:
                self._stored(operand, stored, made)
            stored[last] = made.add(self._instruction(last, stored))
            return
        body, inside = HloComputation("kernel"), _Written()
        arguments = [op for op in members if op in kept and op not in results]
        for number, op in enumerate(arguments):
            inside[op] = body.add(ops.Parameter(number, shape=op.shape))
        for op in inner:
            inside[op] = body.add(self._instruction(op, inside))
        several = tuple(inside[op] for op in results) if results[1:] else ()
        body.root = body.add(ops.Tuple(several)) if several else inside[last]
        reduces = any(op.pattern is Pattern.REDUCTION for op in results)
        kernel = ops.Fusion(
            tuple(stored[op] for op in arguments),
            FusionKind.INPUT if reduces else FusionKind.LOOP,
            body,
            shape=body.root.shape,
            metadata=inside[last].metadata,
        )
        stored[last], self.sources[kernel] = made.add(kernel), last.source
        for number, op in enumerate(results if several else ()):
            stored[op] = made.add(ops.GetTupleElement(kernel, number))
            self.sources[stored[op]] = op.source

    def _instruction(self, op: Op, written: _Written) -> HloInstruction:
        """For an op that is added, any instruction will do that uses memory as it does."""
        operands, shape, metadata = [written[o] for o in op.operands], op.shape, op.source.metadata
        if op.caller and metadata:
            metadata = attrs.evolve(metadata, op_name=op_name(op.source, op.caller))
        new: HloInstruction
        if op.pattern is Pattern.VIEW:
            new = ops.Bitcast(operands[0], shape=shape, metadata=metadata)
        elif op.inst and not isinstance(op.inst, ops.Reshape):
            callees = op.inst.replaced_callees(self._callee)
            new = op.inst.clone(operands, **callees, shape=shape, metadata=metadata)
        elif op.pattern is Pattern.ELEMENTWISE:
            new = ops.Add(operands[0], operands[-1], shape=shape, metadata=metadata)
        elif op.pattern in (Pattern.UPDATE, Pattern.SCATTER):
            array, update, *indices = operands
            new = ops.DynamicUpdateSlice(array, update, (*indices,), shape=shape, metadata=metadata)
        else:
            new = ops.CustomCall((*operands,), target="", shape=shape, metadata=metadata)
        self.sources[new] = op.source
        return new


def _with_own_fills(op: Op) -> None:
    """XLA fills an array anew for each use that stores it."""
    if op.pattern in _OWN_FILLS:
        op.operands = [o.on(o.operands) if o.is_filled else o for o in op.operands]
