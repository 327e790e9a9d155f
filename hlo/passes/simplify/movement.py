"""Transposes, reshapes, broadcasts and reversals: dropping the idle ones, and merging the rest."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from hlo.builder import Builder
from hlo.ir import HloInstruction
from hlo.ops import Broadcast, Iota, Reshape, Reverse, Transpose
from hlo.passes.framework.rules import rule
from hlo.types import (
    Shape,
    common_factors,
    compose_permutations,
    inverse_permutation,
    is_identity_permutation,
)


def reshaped(b: Builder, x: HloInstruction, sizes: Sequence[int]) -> HloInstruction:
    return x if x.shape.dimensions == tuple(sizes) else b.reshape(x, sizes)


def is_increasing(numbers: Sequence[int]) -> bool:
    return list(numbers) == sorted(numbers)


def factor_groups(reshape: Reshape) -> list[tuple[range, range]]:
    """Runs of the operand's dimensions, each with the run of the result's that it turns into."""
    cuts = common_factors(reshape.operand.shape.dimensions, reshape.shape.dimensions)
    return [(range(i, k), range(j, m)) for (i, j), (k, m) in itertools.pairwise(cuts)]


@rule(Transpose)
def merge_transposes(inst: Transpose, b: Builder) -> HloInstruction | None:
    """Two transposes are one, by the composed permutation."""
    match inst:
        case Transpose(Transpose(x, inner), outer):
            permutation = compose_permutations(inner, outer)
            return x if is_identity_permutation(permutation) else b.transpose(x, permutation)
    return None


@rule(Transpose)
def drop_idle_transpose(inst: Transpose, b: Builder) -> HloInstruction | None:
    """A transpose that moves only dimensions of size 1 moves no element. It is a reshape."""
    sizes = inst.operand.shape.dimensions
    if is_increasing([old for old in inst.permutation if sizes[old] != 1]):
        return reshaped(b, inst.operand, inst.shape.dimensions)
    return None


@rule(Reshape)
def drop_idle_reshape(inst: Reshape, b: Builder) -> HloInstruction | None:
    """A reshape to the sizes that an array has does nothing."""
    return inst.operand if inst.operand.shape.dimensions == inst.shape.dimensions else None


@rule(Reshape)
def merge_reshapes(inst: Reshape, b: Builder) -> HloInstruction | None:
    """A reshape keeps the order of the elements, so only the last of several counts."""
    match inst:
        case Reshape(Reshape(x)):
            return reshaped(b, x, inst.shape.dimensions)
    return None


@rule(Broadcast)
def merge_broadcasts(inst: Broadcast, b: Builder) -> HloInstruction | None:
    """Two broadcasts are one."""
    match inst:
        case Broadcast(Broadcast(x, inner), outer):
            return b.broadcast(x, inst.shape.dimensions, [outer[d] for d in inner])
    return None


@rule(Broadcast)
def drop_idle_broadcast(inst: Broadcast, b: Builder) -> HloInstruction | None:
    """A broadcast that repeats nothing is a reshape. That of a scalar stays, to be recognised."""
    x = inst.operand
    if x.shape.element_count != inst.shape.element_count or not is_increasing(inst.dimensions):
        return None
    if x.shape.is_scalar and not inst.shape.is_scalar:
        return None
    return reshaped(b, x, inst.shape.dimensions)


@rule(Broadcast)
def broadcast_before_reshape(inst: Broadcast, b: Builder) -> HloInstruction | None:
    """A broadcast can add dimensions of size 1 by itself, without a reshape before it."""
    match inst:
        case Broadcast(Reshape(x) as reshape, dimensions) if reshape.shape.element_count:
            groups = [(old, new) for old, new in factor_groups(reshape) if old]
            if all(len(old) == len(new) == 1 for old, new in groups):
                kept = [dimensions[new[0]] for _, new in groups]
                return b.broadcast(x, inst.shape.dimensions, kept)
    return None


@rule(Reshape)
def reshape_of_broadcast(inst: Reshape, b: Builder) -> HloInstruction | None:
    """A reshape that regroups only the repeats of a broadcast is a broadcast."""
    match inst:
        case Reshape(Broadcast(x, dimensions)) if inst.shape.element_count:
            whole = {o[0]: n[0] for o, n in factor_groups(inst) if len(o) == len(n) == 1}
            if all(dimension in whole for dimension in dimensions):
                return b.broadcast(x, inst.shape.dimensions, [whole[d] for d in dimensions])
    return None


@rule(Transpose)
def transpose_of_broadcast(inst: Transpose, b: Builder) -> HloInstruction | None:
    """A transpose that keeps the order of a broadcast's own dimensions is a broadcast."""
    match inst:
        case Transpose(Broadcast(x, dimensions), permutation):
            moved = [inverse_permutation(permutation)[d] for d in dimensions]
            if is_increasing(moved):
                return b.broadcast(x, inst.shape.dimensions, moved)
    return None


@rule(Broadcast, Transpose)
def move_iota(inst: HloInstruction, b: Builder) -> HloInstruction | None:
    """An iota can count along any dimension of any shape, so it needs no op to move it."""
    shape = Shape(inst.shape.element_type, inst.shape.dimensions)
    match inst:
        case Broadcast(Iota(dimension), dimensions):
            return b.iota(shape, dimensions[dimension])
        case Transpose(Iota(dimension), permutation):
            return b.iota(shape, permutation.index(dimension))
    return None


@rule(Reverse)
def drop_idle_reverse(inst: Reverse, b: Builder) -> HloInstruction | None:
    """Reversing does nothing to a dimension of size 1, or to one that a broadcast has added."""
    x = inst.operand
    varying = x.dimensions if isinstance(x, Broadcast) else range(x.shape.rank)
    return None if any(x.shape.dimensions[d] > 1 and d in varying for d in inst.dimensions) else x


@rule(Reverse)
def merge_reverses(inst: Reverse, b: Builder) -> HloInstruction | None:
    """A dimension that is reversed twice is not reversed."""
    match inst:
        case Reverse(Reverse(x, inner), outer):
            once = sorted({*inner} ^ {*outer})
            return b.reverse(x, once) if once else x
    return None
