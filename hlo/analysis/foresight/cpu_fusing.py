"""Fusion on a CPU, which goes by rule and weighs no times.

First a library takes each reduction with the ops around it. Then each op that is left joins the
loops of its users. One that is cheap does so even if it has to be stored as well.
"""

from __future__ import annotations

import collections

from hlo import ops
from hlo.analysis.foresight.graph import Graph, Op, Pattern
from hlo.types import PrimitiveType

_LIBRARY_TYPES = (PrimitiveType.F32, PrimitiveType.F64, PrimitiveType.BF16)
_LIBRARY_REDUCERS = (ops.Add, ops.Maximum, ops.Minimum)
_LIBRARY_OPS = (
    *(*_LIBRARY_REDUCERS, ops.Subtract, ops.Multiply, ops.Divide, ops.Power),
    *(ops.Transcendental, ops.Negate, ops.Abs, ops.Sign, ops.Floor, ops.Ceil, ops.Convert),
)
_FEWEST_FOR_LIBRARY = 4096
_NO_LOOPS = (Pattern.OPAQUE, Pattern.PRODUCT, Pattern.SCATTER)
_DEAR = (
    *(ops.Transcendental, ops.Divide, ops.Remainder, ops.Power, ops.Atan2),
    *(ops.Reduce, ops.Gather, ops.Concatenate),
)
"""No element of these is computed twice."""
_LONGEST_REDUCTION = 32
"""A longer one that the library leaves becomes a tree, whose first level reads a stored array."""
_MOST_JOINED, _SHORTEST_COPY = 8, 64
"""A concatenation of more arrays, or of rows with this many bytes each, is copied as it is."""
_MOST_KERNELS = 64
"""XLA would repeat an op in more than these. The limit keeps our own time linear."""


def fuse_for_cpu(graph: Graph) -> list[Op]:
    """The ops that are stored, operands first. One that is also fused gets a copy for that."""
    library = _library_kernels(graph)
    loops = {op for op in graph.ops if op not in library and _is_loop(op)}
    unrepeatable, reread = _unrepeatable(graph, loops), set[Op]()
    kernels: dict[Op, set[Op]] = {}  # The stored ops whose kernels compute it.
    takers: dict[Op, set[Op]] = {}  # The users that it joins.
    for op in reversed(graph.ops):
        if last := library.get(op):
            kernels[op], takers[op] = {last}, set() if op is last else set(op.users)
            continue
        takers[op] = loops.intersection(op.users if op in loops else ())
        kernels[op] = {kernel for user in takers[op] for kernel in kernels[user]}
        if op is graph.root or not takers[op] or len(takers[op]) < len(op.users):
            kernels[op].add(op)
        is_reread = any(user in reread or _rereads(user) for user in takers[op])
        most = 1 if _is_dear(op) or op in unrepeatable else _MOST_KERNELS
        if len(kernels[op]) > most or (is_reread and _is_dear(op)):
            kernels[op], takers[op] = {op}, set()
        elif is_reread:
            reread.add(op)
    fused: dict[Op, Op] = {}
    for op in graph.ops:
        op.operands = [
            fused[operand] if op in takers[operand] else operand for operand in op.operands
        ]
        fused[op] = op.on(op.operands) if takers[op] and op in kernels[op] else op
    return [op for op in graph.ops if op in kernels[op]]


def _library_kernels(graph: Graph) -> dict[Op, Op]:
    """For each op that the library computes, the last of its kernel."""
    lasts: dict[Op, Op] = {}
    for op in reversed(graph.ops):
        is_reduction = isinstance(op.inst, ops.Reduce | ops.ReduceWindow)
        if is_reduction and op not in lasts and _suits_library(op):
            lasts |= _grown(op, lasts)
    return lasts


def _grown(start: Op, taken: dict[Op, Op]) -> dict[Op, Op]:
    """A kernel grows both ways, as long as it has one result and at most one product."""
    members, last, has_product = {start}, start, False
    newcomers = collections.deque([start])
    while newcomers:
        op = newcomers.popleft()
        operands = [operand for operand in op.operands if members.issuperset(operand.users)]
        users = op.users if op is last and len(op.users) == 1 else []
        for new in (*operands, *users):
            is_product = new.pattern is Pattern.PRODUCT
            is_free = new not in members and new not in taken
            if is_free and _suits_library(new) and not (is_product and has_product):
                members.add(new)
                newcomers.append(new)
                has_product |= is_product
                last = new if new in users else last
    return dict.fromkeys(members, last)


def _suits_library(op: Op) -> bool:
    arrays = [op, *op.operands]
    is_typed = all(a.shape.is_array and a.shape.element_type in _LIBRARY_TYPES for a in arrays)
    if not is_typed or op.pattern is Pattern.OPAQUE:
        return False
    if op.pattern is Pattern.VIEW or isinstance(op.inst, ops.Broadcast | ops.Iota):
        return True
    if max(array.count for array in arrays) < _FEWEST_FOR_LIBRARY:
        return False
    match inst := op.inst:
        case ops.ReduceWindow() if any(w.size not in (1, w.stride) for w in inst.window.dimensions):
            return False
        case ops.Reduce() | ops.ReduceWindow():
            return isinstance(inst.to_apply.root, _LIBRARY_REDUCERS)
        case ops.Dot():
            return op.shape.rank > 1
    return isinstance(inst, _LIBRARY_OPS)


def _is_loop(op: Op) -> bool:
    match inst := op.inst:
        case _ if op.pattern in _NO_LOOPS:
            return False
        case ops.Transpose():  # One that moves nothing has become a part of a product.
            return op.pattern is not Pattern.VIEW
        case ops.Reduce() if op.shape.is_array:
            sizes = op.operands[0].shape.dimensions
            return all(sizes[d] <= _LONGEST_REDUCTION for d in inst.dimensions)
        case ops.Concatenate():
            shortest = min(array.shape.dimensions[-1] for array in op.operands)
            is_long = shortest * op.shape.element_type.bit_width >= 8 * _SHORTEST_COPY
            is_minor = 0 < inst.dimension == op.shape.rank - 1
            return len(op.operands) <= _MOST_JOINED and not (is_minor and is_long)
    return not isinstance(inst, ops.ReduceWindow)


def _is_dear(op: Op) -> bool:
    if isinstance(op.inst, ops.Sin | ops.Cos):
        return op.shape.element_type.is_complex
    if isinstance(op.inst, ops.Divide) and op.operands[1].is_filled:  # It becomes a product.
        return False
    return isinstance(op.inst, _DEAR)


def _rereads(op: Op) -> bool:
    return isinstance(op.inst, ops.Broadcast | ops.Gather) or op.reuse > 1


def _unrepeatable(graph: Graph, loops: set[Op]) -> set[Op]:
    """Those that read more than they write, and that reach a user by way of a stored array too."""
    numbers = {op: number for number, op in enumerate(filter(_reads_more, graph.ops))}
    # For each op, a bit for those of them that reach it, and for those that pass a stored array.
    masks: dict[Op, tuple[int, int]] = {}
    found = set[Op]()
    for op in graph.ops:
        reaching, blocked = 1 << numbers[op] if op in numbers else 0, 0
        for operand in set(op.operands):
            above, blocked_above = masks.pop(operand) if operand.users[-1] is op else masks[operand]
            reaching |= above
            blocked |= blocked_above if op in loops and operand in loops else above
        masks[op] = reaching, blocked
        found.update(o for o in op.operands if o in numbers and blocked >> numbers[o] & 1)
    return found


def _reads_more(op: Op) -> bool:
    if len(op.users) < 2 or sum(operand.size for operand in op.operands) <= op.size:
        return False
    arrays = [o for o in op.operands if not isinstance(o.inst, ops.Broadcast | ops.Iota)]
    return sum(array.count > 1 and array.shape.rank >= op.shape.rank for array in arrays) > 1
