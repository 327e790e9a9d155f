"""Finds where a NaN or an infinity is born."""

from __future__ import annotations

import attrs
import numpy as np

from hlo import ops
from hlo.eval.arrays.numerics import type_of, widened
from hlo.eval.values import Array, Value, leaves
from hlo.ir import HloInstruction
from hlo.ops import ControlFlow, Elementwise

# These get their values from elsewhere: from the text, the host, or instructions inside them.
_MESSENGERS = (ControlFlow, ops.AsyncStart, ops.Constant, ops.Infeed, ops.Parameter, ops.RecvDone)


@attrs.frozen
class NonFinite:
    """The first element of a result that an instruction itself made NaN or infinite."""

    index: tuple[int, ...]
    element: Array


def new_non_finite(
    inst: HloInstruction, operands: tuple[Value, ...], value: Value
) -> NonFinite | None:
    """An infinity from finite operands, or a NaN from operands that have none, as in inf - inf."""
    if isinstance(inst, _MESSENGERS):
        return None
    for result in _inexact(value):
        if np.isfinite(result).all():
            continue
        had_nan = had_non_finite = np.False_
        for operand in _inexact(operands):
            axes = () if isinstance(inst, Elementwise) and operand.shape == result.shape else None
            had_nan = had_nan | np.isnan(operand).any(axes)
            had_non_finite = had_non_finite | (~np.isfinite(operand)).any(axes)
        is_new = (np.isnan(result) & ~had_nan) | (np.isinf(result) & ~had_non_finite)
        if is_new.any():
            index = tuple(map(int, np.unravel_index(is_new.argmax(), is_new.shape)))
            return NonFinite(index, result[index])
    return None


def is_finite(value: Value) -> bool:
    return all(np.isfinite(array).all() for array in _inexact(value))


def _inexact(value: Value) -> list[Array]:
    typed = [(array, type_of(array.dtype)) for array in leaves(value)]
    return [widened(array) for array, kind in typed if kind.is_floating or kind.is_complex]
