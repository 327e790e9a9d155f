"""Priority fusion, for a GPU or a TPU: which ops join their users' kernels, and take no memory.

For as long as one saves time, the op that saves most is computed anew in each kernel that needs it.
"""

from __future__ import annotations

import heapq
import itertools

from hlo import ops
from hlo.analysis.foresight.graph import Graph, Op, Pattern
from hlo.analysis.foresight.kernels import LAUNCH, MOST_OPERANDS, FusedKernel
from hlo.analysis.foresight.tiling import join_products, softmaxes
from hlo.dataflow.targets import Target

_MOST_OPS = 1000
_MOST_READERS = 64
"""An op with more is not weighed anew each time that one of them changes."""
_FITS_A_TILE = (Pattern.ELEMENTWISE, Pattern.REDUCTION, Pattern.TRANSPOSE)


def fuse(graph: Graph, target: Target) -> list[FusedKernel]:
    """The kernels that are left, operands first. A view is none: it is read through."""
    joined = join_products(graph, target)
    held = softmaxes(graph, joined) if target is Target.GPU else set()
    joined |= held
    kernels: dict[Op, FusedKernel] = {}
    left: dict[FusedKernel, None] = {}
    for op in graph.ops:
        sources = [kernels[operand] for operand in op.operands]
        if op.pattern is Pattern.VIEW and op not in joined and op.operands[0] not in joined:
            kernels[op] = sources[0]
            continue
        kernel = kernels[op] = FusedKernel(op, sources, is_held=op in held)
        for source in dict.fromkeys(sources):
            if source.op in joined:
                kernel.take_in(source)
        if op in joined:
            _unlink(kernel)
        else:
            left[kernel] = None
    _PriorityFusion(left, kernels[graph.root], target).run()
    return list(left)


def _unlink(kernel: FusedKernel) -> None:
    for source in kernel.reads:
        source.readers.pop(kernel, None)


class _PriorityFusion:
    def __init__(self, left: dict[FusedKernel, None], root: FusedKernel, target: Target) -> None:
        self._left, self._root, self._target = left, root, target
        self._queue: list[tuple[float, int, FusedKernel]] = []
        self._tickets = itertools.count(0, -1)
        self._ticket: dict[FusedKernel, int] = {}
        """That of the kernel's one entry in the queue which still holds."""

    def run(self) -> None:
        for kernel in self._left:
            self._weigh(kernel)
        while self._queue:
            _, ticket, producer = heapq.heappop(self._queue)
            if self._ticket.get(producer) != ticket:
                continue
            changed = dict(producer.readers)
            for reader in producer.readers:
                reader.take_in(producer)
                changed |= {s: None for s in reader.reads if len(s.readers) <= _MOST_READERS}
            for source in producer.reads:  # Their new readers have yet to accept them.
                self._ticket.pop(source, None)
            _unlink(producer)
            del self._left[producer], self._ticket[producer]
            for kernel in changed:
                self._weigh(kernel)

    def _weigh(self, producer: FusedKernel) -> None:
        self._ticket.pop(producer, None)
        readers = producer.readers
        if self._can_join(producer) and all(self._accepts(each, producer) for each in readers):
            saving = LAUNCH + producer.time + sum(r.time - r.time_with(producer) for r in readers)
            if saving >= 0:
                self._ticket[producer] = ticket = next(self._tickets)
                heapq.heappush(self._queue, (-saving, ticket, producer))

    def _can_join(self, producer: FusedKernel) -> bool:
        op = producer.op
        if op.pattern in (Pattern.OPAQUE, Pattern.SCATTER) or producer.has_product:
            return False
        if producer is self._root or not producer.readers or op.shape.is_tuple:
            return False
        return not producer.is_reduction

    def _accepts(self, reader: FusedKernel, producer: FusedKernel) -> bool:
        op = reader.op
        if op.pattern is Pattern.OPAQUE or (reader.has_product and self._target is not Target.TPU):
            return False
        if reader.is_tiled or producer.is_tiled:
            if not (_fits_a_tile(reader) and _fits_a_tile(producer)):
                return False
        elif reader.has_long_reduction and producer.has_long_reduction:
            return False
        if op.pattern in (Pattern.UPDATE, Pattern.SCATTER) and _spoils_update(op, producer):
            return False
        length = reader.length + producer.length * len(reader.reads[producer])
        return length <= _MOST_OPS and len(reader.reads) + len(producer.reads) <= MOST_OPERANDS


def _fits_a_tile(kernel: FusedKernel) -> bool:
    op = kernel.op
    return (
        kernel.is_tiled
        or op.pattern in _FITS_A_TILE
        or isinstance(op.inst, ops.Broadcast | ops.Iota)
    )


def _spoils_update(update: Op, producer: FusedKernel) -> bool:
    """Whether the update could then no longer be made in place."""
    array = update.operands[0]
    while array.pattern is Pattern.VIEW and array is not producer.op:
        array = array.operands[0]
    if array is producer.op:
        return update.pattern is Pattern.SCATTER or array.pattern is Pattern.UPDATE
    reads_array = any(source.op is array for source in producer.reads)
    return reads_array and not isinstance(producer.op.inst, ops.DynamicSlice)
