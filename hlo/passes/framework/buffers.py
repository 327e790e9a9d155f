"""Keeps apart the values that XLA has given separate memory.

By the time XLA calls our passes it has inserted its copies, and it will insert no more. It counts
on a loop's state, or a result, being the only value in its buffer. To let one value stand for two
would then overwrite what is still to be read.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from hlo import ops
from hlo.ir import HloComputation, HloInstruction
from hlo.passes.framework.effects import is_kernel

_ARE_SETTLED = ContextVar("buffers_are_settled", default=False)
_VIEWS = (ops.Bitcast, ops.GetTupleElement, ops.OptimizationBarrier, ops.Tuple)
_PURE_READERS = (ops.Convolution, ops.Dot, ops.Elementwise, ops.Reduce)
_IN_PLACE_ROOTS = (ops.DynamicUpdateSlice, ops.Scatter, *_VIEWS)


@contextlib.contextmanager
def settled_buffers() -> Iterator[None]:
    token = _ARE_SETTLED.set(True)
    try:
        yield
    finally:
        _ARE_SETTLED.reset(token)


def may_be_overwritten(value: HloInstruction) -> bool:
    """Whether buffers are settled, and this one's may be handed on or updated in place."""
    return _has_buffers(value) and (value.is_root or not all(map(_only_reads, value.users)))


def needs_own_buffer(old: HloInstruction, new: HloInstruction, is_fresh: bool) -> bool:
    """Whether `old` had memory to itself, and `new` would have to share."""
    is_shared = not is_fresh or isinstance(new, _VIEWS)
    return is_shared and _has_buffers(old) and old.shape.is_array and not isinstance(old, _VIEWS)


def separate_results(computation: HloComputation) -> None:
    """Copies a result that is returned twice, at which XLA would end the process."""
    root, seen = computation.root, set()
    for index, result in enumerate(root.elements if isinstance(root, ops.Tuple) else ()):
        source = result
        while isinstance(source, ops.Bitcast):
            source = source.operand
        if source in seen and result.shape.is_array:
            copy = computation.add(ops.Copy(result, shape=result.shape), before=root)
            root.replace_operand(index, copy)
        seen.add(source)


def _has_buffers(value: HloInstruction) -> bool:
    """Inside a kernel or a reducer, values live in registers."""
    if not _ARE_SETTLED.get() or value.parent is None or is_kernel(value.parent):
        return False
    return all(isinstance(c, ops.ControlFlow | ops.AsyncOp) for c in value.parent.callers)


def _only_reads(user: HloInstruction) -> bool:
    if isinstance(user, ops.Fusion):
        root = user.computation.root
        return not isinstance(root, _IN_PLACE_ROOTS) and not user.output_to_operand_aliasing
    return isinstance(user, _PURE_READERS)
