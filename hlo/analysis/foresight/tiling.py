"""The tiled kernels, which XLA forms by rule before it weighs any other fusion.

One is a product with the cheap ops on either side of it. The other is a softmax or a norm.
"""

from __future__ import annotations

from hlo import ops
from hlo.analysis.foresight.graph import Graph, Op, Pattern
from hlo.dataflow.targets import Target

_TOLERANCE = 1024
"""A product's kernel takes in an op if that adds no more bytes than this to what it moves."""
_LONGEST_PROLOGUE = 32
_SHORTEST_ROW, _LONGEST_ROW = 16, 2**14


def join_products(graph: Graph, target: Target) -> set[Op]:
    """The ops that are now inside a product's kernel, but for the last of each."""
    fused, ends = set[Op](), set[Op]()
    for product in graph.ops:
        if product.pattern is Pattern.PRODUCT and product.suits_triton:
            if isinstance(product.inst, ops.Dot):
                _add_prologue(product, product.inst, fused, ends)
            ends.add(_add_epilogue(product, fused, target))
    graph.collect()
    return fused


def _add_prologue(product: Op, inst: ops.Dot, fused: set[Op], ends: set[Op]) -> None:
    """It computes a factor for itself, as far as that reads no more than to load it would."""
    copies: dict[Op, Op] = {}

    def own(op: Op, depth: int) -> Op:
        if depth > _LONGEST_PROLOGUE or op in fused or op in ends or not _can_precede(op, inst):
            return op
        if op not in copies:
            copies[op] = op.on(own(operand, depth + 1) for operand in op.operands)
        return copies[op]

    product.operands = [own(factor, 0) for factor in product.operands]
    fused.update(copies.values())


def _can_precede(op: Op, product: ops.Dot) -> bool:
    if op.count <= 1:
        return False
    match op.pattern:
        case Pattern.TRANSPOSE:  # One that was added is there because strides did not do.
            return op.inst is not None and len(product.dimension_numbers.lhs_contracting) == 1
        case Pattern.ELEMENTWISE:
            read = sum(o.size for o in op.operands if not _is_spread_argument(o))
            is_weight = not op.users[1:] and all(type(o.inst) is ops.Parameter for o in op.operands)
            is_supported = len(op.operands) == 1 or (len(op.operands) == 2 and op.suits_triton)
            return is_supported and (is_weight or read <= op.size + _TOLERANCE)
    if isinstance(op.inst, ops.Slice):
        return _is_argument(op.operands[0])
    return op.pattern is Pattern.VIEW or isinstance(op.inst, ops.Broadcast | ops.DynamicSlice)


def _add_epilogue(product: Op, fused: set[Op], target: Target) -> Op:
    """Gives the last op that its kernel applies before it writes."""
    last = product
    while len(last.users) == 1 and (user := last.users[0]).count == last.count:
        others = [operand for operand in user.operands if operand is not last]
        if user.pattern is Pattern.ELEMENTWISE:
            takes_any = target is Target.TPU or isinstance(user.inst, ops.Add | ops.Subtract)
            can_follow = takes_any or all(_is_argument(o) or _is_spread_argument(o) for o in others)
            can_follow &= user.size <= sum(o.size for o in user.operands) + _TOLERANCE
        else:
            has_strides = user.pattern is Pattern.TRANSPOSE and isinstance(product.inst, ops.Dot)
            can_follow = has_strides or user.pattern is Pattern.VIEW
        if not can_follow or any(
            o in fused and not isinstance(o.inst, ops.Broadcast) for o in others
        ):
            break
        for number, operand in enumerate(user.operands):
            if isinstance(operand.inst, ops.Broadcast) and operand not in fused:
                user.operands[number] = operand.on(operand.operands)
                fused.add(user.operands[number])
        fused.add(last)
        last = user
    return last


def _is_argument(op: Op) -> bool:
    while op.pattern is Pattern.VIEW or isinstance(op.inst, ops.GetTupleElement):
        op = op.operands[0]
    return isinstance(op.inst, ops.Parameter | ops.Constant)


def _is_spread_argument(op: Op) -> bool:
    return op.is_filled or (isinstance(op.inst, ops.Broadcast) and _is_argument(op.operands[0]))


def softmaxes(graph: Graph, fused: set[Op]) -> set[Op]:
    """Wherever rows meet what is reduced from them, the ops on the way through the reduction."""
    return {op for root in graph.ops if root not in fused for op in _way_round(root, fused)}


def _way_round(root: Op, fused: set[Op]) -> list[Op]:
    if root.pattern is not Pattern.ELEMENTWISE or len(root.operands) != 2 or not root.suits_triton:
        return []
    (rows, op), way = root.operands, []
    while op is not rows and len(op.users) == 1 and op not in fused:
        inputs = [o for o in dict.fromkeys(op.operands) if o.count > 1 and not o.is_filled]
        if len(inputs) != 1:
            return []
        way.append(op)
        op = inputs[0]
    match [step for step in way if step.pattern not in (Pattern.VIEW, Pattern.ELEMENTWISE)]:
        case [Op(inst=ops.Broadcast()), Op(inst=ops.Reduce(dimensions=[_])) as reduction]:
            is_tiled = _SHORTEST_ROW <= rows.count / max(reduction.count, 1) <= _LONGEST_ROW
            return way if op is rows and reduction.is_along_minor and is_tiled else []
    return []
