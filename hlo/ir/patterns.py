"""Forms of a computation or a module that several layers look for."""

from __future__ import annotations

from hlo.ir.computation import HloComputation
from hlo.ir.instruction import HloInstruction
from hlo.ir.module import HloModule


def results_of(computation: HloComputation) -> tuple[HloInstruction, ...]:
    """The members of a root that bundles them, or else the root alone."""
    root = computation.root
    return root.operands if root.opcode == "tuple" else (root,)


def lone_op(computation: HloComputation) -> HloInstruction | None:
    """The one op of a computation that only applies it to its two parameters, in either order."""
    root, parameters = computation.root, computation.parameters
    is_lone = len(parameters) == 2 and len(computation.instructions) == 3
    return root if is_lone and set(root.operands) == set(parameters) else None


def uncalled_computations(module: HloModule) -> list[HloComputation]:
    """Those that nothing calls, apart from the entry."""
    return [c for c in module.computations if not c.callers and not c.is_entry]
