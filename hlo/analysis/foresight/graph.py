"""A computation as a graph that is cheap to rewrite, with its calls inlined."""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

import attrs

from hlo import ops
from hlo.analysis.provenance import op_name
from hlo.dataflow.effects import Effects
from hlo.dataflow.trip_counts import trip_count
from hlo.ir import HloComputation, HloInstruction
from hlo.ir.ordering import post_order
from hlo.ir.traits import Trait
from hlo.semantics.routines import MARKERS, calls
from hlo.types import PrimitiveType, Shape


class Pattern(enum.Enum):
    """How an op reads its operands, which is most of what fusion and liveness need to know."""

    VIEW = enum.auto()
    """It is its operand's memory."""
    ELEMENTWISE = enum.auto()
    TRANSPOSE = enum.auto()
    """It changes the order in which the elements lie in memory."""
    LOOP = enum.auto()
    """It computes each element on its own, from anywhere in its operands."""
    REDUCTION = enum.auto()
    UPDATE = enum.auto()
    """It changes one block of its first operand."""
    SCATTER = enum.auto()
    PRODUCT = enum.auto()
    OPAQUE = enum.auto()
    """Nothing fuses with it."""


_PATTERNS: dict[type, Pattern] = {
    **dict.fromkeys([ops.Elementwise, ops.BitcastConvert, ops.Map], Pattern.ELEMENTWISE),
    **dict.fromkeys([ops.Iota, ops.Gather, ops.ReduceWindow], Pattern.LOOP),
    **dict.fromkeys([ops.Dot, ops.Convolution], Pattern.PRODUCT),
    ops.Bitcast: Pattern.VIEW,
    ops.Transpose: Pattern.TRANSPOSE,
    ops.Reduce: Pattern.REDUCTION,
    ops.DynamicUpdateSlice: Pattern.UPDATE,
    ops.Scatter: Pattern.SCATTER,
    ops.Copy: Pattern.OPAQUE,
}


@functools.cache
def _pattern_of(op: type[HloInstruction]) -> Pattern:
    usual = Pattern.LOOP if Trait.FUSIBLE in op.traits else Pattern.OPAQUE
    return next((_PATTERNS[base] for base in op.__mro__ if base in _PATTERNS), usual)


@attrs.define(eq=False, repr=False, on_setattr=attrs.setters.NO_OP)
class Op:
    """An instruction in the one place where it runs, or an op that XLA adds for its sake."""

    inst: HloInstruction | None
    """None for one that is added. Only its attributes count, and not its operands or shape."""
    operands: list[Op]
    pattern: Pattern
    shape: Shape
    source: HloInstruction
    """The user's instruction, for whose sake it runs."""
    caller: str = ""
    """The op_name of the call that it stood in."""
    reuse: float = 1
    """How often an added op reads each element of its operands."""
    is_along_minor: bool = False
    """Whether it reduces or moves the dimension whose elements are neighbours in memory."""
    users: list[Op] = attrs.Factory(list)
    size: int = attrs.field(init=False)
    count: int = attrs.field(init=False)
    """The bytes and the elements of all its arrays, or 0 if they are not known."""

    def __attrs_post_init__(self) -> None:
        self.size, self.count = _extent(self.shape)

    @property
    def is_filled(self) -> bool:
        """Whether it is one value throughout."""
        return isinstance(self.inst, ops.Broadcast) and self.operands[0].count == 1

    @property
    def suits_triton(self) -> bool:
        """Whether XLA writes tiled GPU kernels for its type. Otherwise it calls a library."""
        kind = self.shape.element_type
        return kind.is_floating and kind is not PrimitiveType.F64

    def adds(
        self, pattern: Pattern, operands: Sequence[Op], shape: Shape | None = None, reuse: float = 1
    ) -> Op:
        """An op for its sake, by default with the shape of the first operand."""
        shape = shape or operands[0].shape
        return Op(None, list(operands), pattern, shape, self.source, self.caller, reuse)

    def on(self, operands: Iterable[Op], shape: Shape | None = None) -> Op:
        """The same once more, with other operands."""
        return attrs.evolve(self, operands=list(operands), shape=shape or self.shape, users=[])


@functools.lru_cache(maxsize=4096)
def _extent(shape: Shape) -> tuple[int, int]:
    arrays = [array for _, array in shape.leaves() if array.is_array and array.is_static]
    return sum(array.byte_size for array in arrays), sum(array.element_count for array in arrays)


class Graph:
    """`ops` has each op after its operands. Nothing is assumed of one that is not `is_sound`."""

    def __init__(
        self,
        computation: HloComputation,
        has_effect: Effects,
        is_sound: Callable[[HloInstruction], bool],
    ) -> None:
        self._has_effect = has_effect
        self.ops, self.root = _inlined(computation)
        for op in self.ops:
            if op.pattern is not Pattern.ELEMENTWISE and not is_sound(op.source):
                op.inst, op.pattern = None, Pattern.OPAQUE
            elif op.shape.layout.memory_space:  # It was put there to be stored.
                op.pattern = Pattern.OPAQUE
        self.collect()

    def rewrite(self, rule: Callable[[Op], Op | None], *, merge: bool = False) -> None:
        """Puts what the rule gives in each op's place. `merge` also makes equal ops one."""
        replaced: dict[Op, Op] = {}
        first_with_key: dict[Hashable, Op] = {}
        for op in self.ops:
            op.operands = [replaced.get(operand, operand) for operand in op.operands]
            new = rule(op) or op
            if merge and (key := self._key(new)):
                new = first_with_key.setdefault(key, new)
            if new is not op:
                replaced[op] = new
                if op in new.users:
                    new.users.remove(op)
                new.users += op.users
        self.ops = [replaced.get(op, op) for op in self.ops]
        self.root = replaced.get(self.root, self.root)
        self.collect()

    def collect(self) -> None:
        """Takes in new operands, drops what is unused, and links the users."""
        order, needed = post_order(self.ops, lambda op: op.operands), {self.root}
        for op in reversed(order):
            if op in needed or self._must_stay(op):
                needed.update(op.operands, [op])
        self.ops = [op for op in order if op in needed]
        for op in self.ops:
            op.users = []
            for operand in op.operands:
                if not operand.users or operand.users[-1] is not op:
                    operand.users.append(op)

    def _must_stay(self, op: Op) -> bool:
        if op.inst is None or op.pattern is not Pattern.OPAQUE or calls(op.inst, *MARKERS):
            return False
        return isinstance(op.inst, ops.Parameter) or self._has_effect(op.inst)

    def _key(self, op: Op) -> Hashable:
        if op.inst is None or isinstance(op.inst, ops.Tuple | ops.While) or self._must_stay(op):
            return None
        return op.inst.structural_key(), op.shape, *op.operands


def _inlined(computation: HloComputation) -> tuple[list[Op], Op]:
    order: list[Op] = []
    values: dict[HloInstruction, Op] = {}
    # Each entry is a call that is under way: what is left of it, its name, its site and its result.
    stack: list[tuple[Iterator[HloInstruction], str, HloInstruction | None, HloInstruction]]
    stack = [(iter(computation.instructions), "", None, computation.root)]
    while stack:
        rest, caller, site, root = stack[-1]
        for inst in rest:
            operands = [values[operand] for operand in inst.operands]
            if (callee := _runs_once(inst)) and callee.parameter_count == len(operands):
                values.update(zip(callee.parameters, operands))
                name = op_name(inst, caller) if isinstance(inst, ops.Call) else caller
                stack.append((iter(callee.instructions), name, inst, callee.root))
                break
            if not (site and isinstance(inst, ops.Parameter)):
                kind: type = type(inst)
                values[inst] = Op(inst, operands, _pattern_of(kind), inst.shape, inst, caller)
                order.append(values[inst])
        else:
            stack.pop()
            if site:
                values[site] = values[root]
    return order, values[computation.root]


def _runs_once(inst: HloInstruction) -> HloComputation | None:
    if isinstance(inst, ops.While):
        return inst.body if trip_count(inst) == 1 else None
    return inst.to_apply if isinstance(inst, ops.Call) else None
