"""The four print styles, and the two that rewrite a copy of the module before it is printed."""

from __future__ import annotations

import contextlib
import hashlib
import itertools
from collections.abc import Iterator
from typing import Any, Literal, get_args

import attrs

from hlo.diagnostics import HloError, choice_hint, quoted
from hlo.ir.async_ops import HIDDEN_COMPUTATION_NAME, HIDDEN_PARAMETER_NAME, AsyncStart, is_hidden
from hlo.ir.computation import HloComputation, reachable
from hlo.ir.constant import Constant
from hlo.ir.instruction import HloInstruction
from hlo.ir.module import HloModule
from hlo.ir.names import NameTable
from hlo.ir.ordering import post_order
from hlo.ir.parameter import Parameter
from hlo.types import TupleSharding

Style = Literal["source", "xla", "short", "canonical"]
STYLES: tuple[Style, ...] = get_args(Style)


def require_style(style: str) -> None:
    if style not in STYLES:
        raise HloError(f"unknown print style {quoted(style)}{choice_hint(style, STYLES)}")


def as_xla_reads(module: HloModule) -> HloModule:
    """The module with the changes that XLA's parser makes. It is a copy only if there are any."""
    if not any(_xla_changes(module)):
        return module
    copy = module.clone()
    for owner, field, value in list(_xla_changes(copy)):
        setattr(owner, field, value)
    return copy


def _xla_changes(module: HloModule) -> Iterator[tuple[object, str, Any]]:
    computations = module.computations
    threads: dict[HloComputation, str] = {}
    for computation in computations:
        for instruction in computation.instructions:
            shape, sharding = instruction.shape, instruction.sharding
            if instruction._xla_infers_shape:
                with contextlib.suppress(HloError):  # An ill-typed op prints as it was written.
                    shape = instruction.infer_shape()
                if shape != instruction.shape:
                    yield instruction, "shape", shape
            elif isinstance(instruction, Constant) and shape.layout.element_size_in_bits:
                unpacked = attrs.evolve(shape.layout, element_size_in_bits=0)
                yield instruction, "shape", shape.with_layout(unpacked)
            elif isinstance(instruction, AsyncStart):
                reached = post_order([instruction.computation], _callees_on_the_same_thread)
                threads |= dict.fromkeys(reached, instruction.execution_thread)
            if sharding and shape.is_tuple and not isinstance(sharding, TupleSharding):
                leaves = [sharding for _ in shape.leaves()] or [sharding]
                yield instruction, "sharding", TupleSharding(tuple(leaves))
    for computation, thread in threads.items():
        if thread != computation.execution_thread:
            yield computation, "execution_thread", thread
    if any(map(is_hidden, computations)):
        yield from _xla_renames(computations)


def _callees_on_the_same_thread(computation: HloComputation) -> Iterator[HloComputation]:
    for instruction in computation._calling():
        if not isinstance(instruction, AsyncStart):
            yield from instruction.called_computations


def _xla_renames(computations: tuple[HloComputation, ...]) -> Iterator[tuple[object, str, Any]]:
    """XLA lets what async sugar hides take names first, and renames the visible ones."""
    computation_names: NameTable[Any] = NameTable()
    instruction_names: NameTable[Any] = NameTable()
    for computation in computations:
        hidden = is_hidden(computation)
        wanted: list[tuple[NameTable[Any], Any, str]] = [
            (
                computation_names,
                computation,
                HIDDEN_COMPUTATION_NAME if hidden else computation.name,
            )
        ]
        for instruction in computation.instructions:
            made_up = (
                HIDDEN_PARAMETER_NAME if isinstance(instruction, Parameter) else instruction.opcode
            )
            wanted.append((instruction_names, instruction, made_up if hidden else instruction.name))
        for table, owner, name in wanted:
            name = table.unique(name)
            table.owners[name] = owner
            if name != owner.name and not hidden:
                yield owner, "name", name


def canonical(module: HloModule) -> HloModule:
    """A copy whose names and order follow from the graph alone. It has no schedule."""
    module = as_xla_reads(module).clone()
    digests: dict[object, str] = {}
    for computation in module.computations:
        _put_in_canonical_order(computation, digests)
    uncalled = [c for c in module.computations if not c.callers and not c.is_entry]
    roots = [*sorted(uncalled, key=digests.__getitem__), module.entry]
    order = reachable(roots)
    module._computations = dict.fromkeys(order)
    numbers = itertools.count()
    for index, computation in enumerate(order):
        computation.name = "main" if computation.is_entry else f"f{index}"
        for instruction in computation.instructions:
            instruction.name = f"v{next(numbers)}"
    module.name, module.is_scheduled, module.origin_recovery_table = "module", False, None
    return module


def _put_in_canonical_order(computation: HloComputation, digests: dict[object, str]) -> None:
    """Parameters, then depth first from the root. Digests decide what the graph does not."""
    for instruction in computation.instructions:
        instruction.origin = None
        digests[instruction] = _digest(instruction, digests)
        instruction.control_predecessors = tuple(
            sorted(instruction.control_predecessors, key=digests.__getitem__)
        )
    unused = [i for i in computation.instructions if not i.users and not i.is_root]
    roots = [*computation.parameters, *sorted(unused, key=digests.__getitem__), computation.root]
    order = post_order(roots, lambda i: i.operands + i.control_predecessors)
    computation.reorder(order)
    digests[computation] = _hash([digests[i] for i in [*order, computation.root]])


def _digest(instruction: HloInstruction, digests: dict[object, str]) -> str:
    fields = instruction._defining_fields() | instruction._with_callees(digests.__getitem__)
    operands = [digests[operand] for operand in instruction.operands]
    predecessors = sorted(digests[other] for other in instruction.control_predecessors)
    return _hash([instruction.opcode, *map(str, fields.values()), *operands, "|", *predecessors])


def _hash(parts: list[str]) -> str:
    return hashlib.blake2b(ascii(parts).encode(), digest_size=16).hexdigest()
