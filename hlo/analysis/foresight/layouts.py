"""Layout assignment: in which order the dimensions of each array lie, and where that takes a copy.

Arguments and libraries fix some orders. Those spread through the ops that can keep an order, so a
transpose is free at first. Where two orders meet, the elements really move.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections.abc import Iterator, Sequence

from hlo import ops
from hlo.analysis.foresight.graph import Graph, Op, Pattern
from hlo.analysis.foresight.kernels import WARP
from hlo.dataflow.targets import Target
from hlo.ir import HloComputation
from hlo.sharding.partitioning import is_all_reduce
from hlo.types import Shape, common_factors

Order = tuple[int, ...]
"""From major to minor, without the dimensions of size 1."""
States = dict[HloComputation, dict[int, Order]]
"""For the body of each loop, the order in which it keeps each member of its state."""

_KEEPS_ORDER = (
    *(ops.Slice, ops.DynamicSlice, ops.Pad, ops.Concatenate, ops.Reverse, ops.Transpose),
    *(ops.ReduceWindow, ops.SelectAndScatter, ops.Copy, ops.CollectivePermute),
)
_SOLVERS = (ops.TriangularSolve, ops.Cholesky)


def assign_layouts(
    graph: Graph, states: States, target: Target, *, is_body: bool
) -> dict[int, Order]:
    """Makes each transpose and reshape a view or a real transpose, and adds those that are needed.

    For the body of a loop, it gives the orders of the state.
    """
    layouts = _Layouts(graph, states, target, is_body)
    layouts.choose()
    graph.rewrite(layouts.apply)
    return {number: layouts.order(op) for number, op in layouts.state.items()}


class _Layouts:
    def __init__(self, graph: Graph, states: States, target: Target, is_body: bool) -> None:
        self._graph, self._states, self._target = graph, states, target
        self._orders: dict[Op, Order] = {}
        self._moved: dict[tuple[Op, Order], Op] = {}
        self._tied = {op: _tied(op) for op in graph.ops}
        self.state: dict[int, Op] = {}
        for op in graph.ops if is_body else ():
            if isinstance(op.inst, ops.GetTupleElement) and op.shape.is_array:  # noqa: SIM102
                if isinstance(op.operands[0].inst, ops.Parameter):
                    self.state[op.inst.index] = op
        self._round_the_loop: dict[Op, list[Op]] = {}
        for new, old in self._new_and_old():
            self._round_the_loop.setdefault(old, []).append(new)
            self._round_the_loop.setdefault(new, []).append(old)

    def _new_and_old(self) -> Iterator[tuple[Op, Op]]:
        root = self._graph.root
        for number, new in enumerate(root.operands if isinstance(root.inst, ops.Tuple) else ()):
            if (old := self.state.get(number)) and old.shape.dimensions == new.shape.dimensions:
                yield new, old

    def order(self, op: Op) -> Order:
        order = self._orders.get(op)
        return _row_major(op.shape) if order is None else order

    def choose(self) -> None:
        """Results that have no choice go first, then the wishes of users, and then the default."""
        arrays = [op for op in self._graph.ops if op.shape.rank > 1]
        fixed = {op: order for op in arrays if (order := self._fixed(op)) is not None}
        self._orders |= fixed
        for op in fixed:
            self._spread(op)
        wishes = (wish for op in self._graph.ops for wish in self._wanted(op))
        rows = (wish for op in reversed(self._graph.ops) for wish in self._as_rows(op))
        usual = ((op, _row_major(op.shape)) for op in arrays)
        for op, order in itertools.chain(rows, wishes, usual):
            if op not in self._orders and op.shape.rank > 1:
                self._orders[op] = order
                self._spread(op)

    def _spread(self, start: Op) -> None:
        orders, reached = self._orders, [start]

        def settle(op: Op, order: Order | None) -> None:
            if order is not None and op not in orders:
                orders[op] = order
                reached.append(op)

        for op in reached:
            for other in self._round_the_loop.get(op, ()):
                settle(other, orders[op])
            for user in op.users:
                tied = self._tied[user]
                # A small update does not decide for the array that it goes into.
                if (
                    user not in orders
                    and op in tied
                    and (4 * op.count >= user.count or not tied[1:])
                ):
                    settle(user, _forward(user, op, orders[op]))
            for operand in self._tied[op]:
                if operand not in orders:
                    settle(operand, _back(op, operand, orders[op]))

    def _fixed(self, op: Op) -> Order | None:
        if self._target is Target.CPU and not isinstance(op.inst, ops.Convolution):
            return None if _is_free_on_a_cpu(op) else _stated(op.shape)
        match inst := op.inst:
            case ops.GetTupleElement():
                source = op.operands[0].inst
                if isinstance(source, ops.While):
                    return self._states.get(source.body, {}).get(inst.index)
                is_free = isinstance(source, ops.OptimizationBarrier) or op in self.state.values()
                return None if is_free else _stated(op.shape)
            case ops.Parameter() | ops.CustomCall() if not is_all_reduce(inst):
                return _stated(op.shape)
            case _ if self._target is Target.TPU:
                return None
            case ops.Dot() | ops.Fft():
                return _row_major(op.shape)
            case ops.Convolution(dimension_numbers=n):
                return _ordered(op.shape, n.output_batch, *n.output_spatial, n.output_feature)
            case ops.Scatter():
                return _scattered_first(inst, op.shape)
        return _column_major(op.shape) if isinstance(inst, _SOLVERS) else None

    def _wanted(self, op: Op) -> Iterator[tuple[Op, Order]]:
        """The operands that it can take in one order only."""
        operands = op.operands
        match inst := op.inst:
            case ops.Tuple() if op is self._graph.root and not self.state:
                yield from ((operand, _row_major(operand.shape)) for operand in operands)
            case ops.Tuple():
                for loop in (user.inst for user in op.users if isinstance(user.inst, ops.While)):
                    state = self._states.get(loop.body, {}).items()
                    wishes = ((operands[n], o) for n, o in state if _suits(o, operands[n:]))
                    yield from (wish for wish in wishes if not _is_from_a_loop(wish[0]))
            case _ if self._target is Target.TPU:
                return
            case ops.Dot():
                yield from ((operands[n], self._as_matrices(op, inst, n)) for n in range(2))
            case ops.Convolution(dimension_numbers=n) if self._target is Target.CPU:
                image, kernel, *_ = operands
                yield image, _ordered(image.shape, n.input_batch, *n.input_spatial)
                yield kernel, _ordered(kernel.shape, *n.kernel_spatial, n.kernel_input_feature)
            case ops.Convolution(dimension_numbers=n) if n.input_batch < n.input_feature:
                image = operands[0]  # The gradient of a kernel has the two the other way round.
                yield image, _ordered(image.shape, n.input_batch, *n.input_spatial, n.input_feature)
            case ops.Scatter(dimension_numbers=n):
                yield operands[0], _scattered_first(inst, operands[0].shape)
                shape = operands[-1].shape
                places = (d for d in range(shape.rank) if d not in n.update_window_dims)
                yield operands[-1], _ordered(shape, *places)
            case ops.Fft():
                yield operands[0], _row_major(operands[0].shape)
            case ops.CustomCall() if inst.operand_layout_constraints:
                for operand, shape in zip(operands, inst.operand_layout_constraints):
                    yield operand, _ordered(operand.shape, *shape.layout.minor_to_major[::-1])
            case _ if isinstance(inst, _SOLVERS) and self._target is Target.GPU:
                yield from ((operand, _column_major(operand.shape)) for operand in operands)

    def _as_rows(self, op: Op) -> Iterator[tuple[Op, Order]]:
        """A GPU would rather reduce neighbours, if there are enough of them for a warp."""
        if self._target is Target.GPU and isinstance(op.inst, ops.Reduce) and op.shape.is_array:
            array = op.operands[0]
            if array.count >= WARP * op.count:
                kept = [d for d in range(array.shape.rank) if d not in op.inst.dimensions]
                yield array, _ordered(array.shape, *(kept[d] for d in self.order(op)))

    def _as_matrices(self, product: Op, inst: ops.Dot, number: int) -> Order:
        """The factor's own order, if its batch, its rows and its columns each lie together."""
        factor, numbers = product.operands[number], inst.dimension_numbers
        order = self.order(factor)
        if factor not in self._orders and isinstance(factor.inst, ops.Transpose):
            source = factor.operands[0]  # The product takes the transpose in.
            order = _forward(factor, source, self.order(source)) or order
        batch, summed = (
            tuple(d for d in sides[number] if d in order)
            for sides in (
                (numbers.lhs_batch, numbers.rhs_batch),
                (numbers.lhs_contracting, numbers.rhs_contracting),
            )
        )
        free = tuple(sorted({*order} - {*batch, *summed}))
        is_batch, is_free, is_summed = (_lie_together(g, order) for g in (batch, free, summed))
        if self._target is Target.CPU:  # It takes a transposed matrix, if that needs no reshape.
            if order[: len(batch)] == batch and len(free) == len(summed) == 1:
                return order
        elif product.suits_triton and factor in self._orders:
            if is_summed and (is_free or not (batch or number)):  # A tiled kernel has strides.
                return order
        elif is_batch and is_free and is_summed and not set(order[-1:]) & set(batch):
            return order
        return (*batch, *summed, *free) if number else (*batch, *free, *summed)

    def apply(self, op: Op) -> Op | None:
        wanted, order = dict(self._wanted(op)), self.order(op)
        if op is self._graph.root:
            wanted |= {new: self.order(old) for new, old in self._new_and_old()}
        if isinstance(op.inst, ops.Transpose | ops.Reshape):
            operand = op.operands[0]
            unmoved = _forward(op, operand, self.order(operand))
            op.pattern = Pattern.VIEW if unmoved == order else Pattern.TRANSPOSE
            op.is_along_minor = unmoved is not None and unmoved[-1:] != order[-1:]
        elif isinstance(op.inst, ops.Reduce):
            op.is_along_minor = bool(set(self.order(op.operands[0])[-1:]) & set(op.inst.dimensions))
        elif op in self._orders:
            wanted |= dict.fromkeys(self._tied[op], order)
        if wanted:
            op.operands = [self._in(wanted[o], o, op) if o in wanted else o for o in op.operands]
        if isinstance(op.inst, ops.Gather) and self._target is Target.GPU:
            # A GPU looks up one flat list of indices.
            offsets = op.inst.dimension_numbers.offset_dims
            places = tuple(d for d in _row_major(op.shape) if d not in offsets)
            if not _lie_together(places, order):
                moved = op.adds(Pattern.TRANSPOSE, [op.on(op.operands)])
                moved.is_along_minor = order[-1] != _ordered(op.shape, *places)[-1]
                self._orders[moved] = order
                return moved
        return None

    def _in(self, order: Order, op: Op, user: Op) -> Op:
        own = self.order(op)
        if order == own or len(order) != len(own) or op.is_filled:
            return op
        if (op, order) not in self._moved:
            moved = self._moved[op, order] = user.adds(Pattern.TRANSPOSE, [op])
            moved.is_along_minor = order[-1] != own[-1]
        return self._moved[op, order]


def _is_free_on_a_cpu(op: Op) -> bool:
    """It keeps all arrays by rows, but moves a transpose past elementwise ops, or into products."""
    if isinstance(op.inst, ops.Transpose):
        return all(user.pattern is Pattern.PRODUCT for user in op.users)
    return op.pattern is Pattern.ELEMENTWISE or isinstance(op.inst, ops.Broadcast)


def _tied(op: Op) -> Sequence[Op]:
    """The operands whose order it can keep."""
    if isinstance(op.inst, ops.Reshape):
        return op.operands[:1]
    if op.pattern is Pattern.ELEMENTWISE or (op.inst and is_all_reduce(op.inst)):
        return [o for o in op.operands if o.shape.dimensions == op.shape.dimensions]
    if op.pattern is Pattern.UPDATE or isinstance(op.inst, _KEEPS_ORDER):
        return [o for o in op.operands if o.shape.rank == op.shape.rank]
    return ()


def _forward(op: Op, operand: Op, order: Order) -> Order | None:
    if isinstance(op.inst, ops.Transpose):
        return _ordered(op.shape, *map(op.inst.permutation.index, order))
    return _carried(op, order, operand.shape, op.shape)


def _back(op: Op, operand: Op, order: Order) -> Order | None:
    if isinstance(op.inst, ops.Transpose):
        return _ordered(operand.shape, *(op.inst.permutation[d] for d in order))
    return _carried(op, order, op.shape, operand.shape)


def _carried(op: Op, order: Order, old: Shape, new: Shape) -> Order | None:
    if old.dimensions == new.dimensions:
        return order
    if order == _row_major(old):
        return _row_major(new)
    if isinstance(op.inst, ops.Reshape):
        return _reshaped(order, old.dimensions, new.dimensions)
    return _ordered(new, *(d for d in range(new.rank) if d not in order), *order)


@functools.lru_cache(maxsize=4096)
def _reshaped(order: Order, old: tuple[int, ...], new: tuple[int, ...]) -> Order | None:
    """The same memory with other dimensions, if those that it joins lie together."""
    if math.prod(old) != math.prod(new) or min(*old, *new) <= 0:
        return None
    placed: list[tuple[int, list[int]]] = []
    for (i, j), (old_end, new_end) in itertools.pairwise(common_factors(old, new)):
        if joined := tuple(d for d in range(i, old_end) if old[d] != 1):
            if not _lie_together(joined, order):
                return None
            placed.append((order.index(joined[0]), [d for d in range(j, new_end) if new[d] != 1]))
    return tuple(d for _, dimensions in sorted(placed) for d in dimensions)


def _lie_together(group: Order, order: Order) -> bool:
    start = order.index(group[0]) if group else 0
    return order[start : start + len(group)] == group


def _is_from_a_loop(op: Op) -> bool:
    """XLA has the two loops agree on the order of what one hands to the other."""
    return isinstance(op.inst, ops.GetTupleElement) and isinstance(op.operands[0].inst, ops.While)


def _suits(order: Order, operands: Sequence[Op]) -> bool:
    return bool(operands) and tuple(sorted(order)) == _row_major(operands[0].shape)


def _ordered(shape: Shape, *major: int) -> Order:
    """These dimensions first, and then the others."""
    own = _row_major(shape)
    return tuple(d for d in dict.fromkeys((*major, *own)) if d in own)


@functools.lru_cache(maxsize=4096)
def _row_major(shape: Shape) -> Order:
    return tuple(d for d, size in enumerate(shape.dimensions) if size != 1)


def _column_major(shape: Shape) -> Order:
    return _ordered(shape, *range(shape.rank - 2), shape.rank - 1)


def _stated(shape: Shape) -> Order:
    return _ordered(shape, *shape.layout.minor_to_major[::-1])


def _scattered_first(inst: ops.Scatter, shape: Shape) -> Order:
    numbers = inst.dimension_numbers
    return _ordered(shape, *numbers.input_batching_dims, *numbers.scatter_dims_to_operand_dims)
