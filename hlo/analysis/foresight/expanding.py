"""What XLA makes of an op for which it has no one kernel: several, or one with scratch space.

The limits and sizes here were read from small programs that it compiled for an H100 and a CPU.
"""

from __future__ import annotations

import math

from hlo import ops
from hlo.analysis.foresight.graph import Op, Pattern
from hlo.dataflow.targets import Target
from hlo.types import PrimitiveType, Shape, ceil_ratio

_BLOCK = 16
"""A cumulative sum is a tree, with this many elements in each block."""
_LONGEST_SORT_IN_PLACE = 8192
_FEW_TOP, _SOME_TOP, _SHORTEST_TOP_ROW = 16, 256, 1024
_INDEX_BYTES = 4


def expanded(op: Op, target: Target) -> Op | None:
    if not (op.count and all(operand.count for operand in op.operands)):
        return None
    match inst := op.inst:
        case ops.GetTupleElement(index=0) if isinstance(scan := op.operands[0].inst, ops.Scan):
            if scan.is_associative and len(scan.inputs) == 1:
                array = op.operands[0].operands[0]
                length = array.shape.dimensions[scan.dimension]
                return _cumulative(op.operands[0], array, length, target)
        case ops.ReduceWindow() if op.shape == op.operands[0].shape:
            length = math.prod(window.size for window in inst.window.dimensions)
            if length in op.shape.dimensions:
                return _cumulative(op, op.operands[0], length, target)
        case ops.SelectAndScatter():
            return _scatter_to_choices(op, target)
        case ops.RaggedDot():
            return _dense_product(op, inst)
        case ops.Scatter() if target is Target.CPU:
            # Its updates are reshaped, by their own kernel.
            *others, update = op.operands
            return op.on([*others, op.adds(Pattern.VIEW, [update])])
        case _ if target is Target.CPU:
            return None
        case ops.Sort():
            return _sort(op, inst)
        case ops.TopK():
            return _top_k(op, inst)
        case ops.Convolution():
            return _on_padded_image(op, inst)
        case ops.TriangularSolve():  # cuBLAS solves in a copy of the right-hand side.
            return op.adds(Pattern.OPAQUE, op.operands, op.shape)
    return None


def _cumulative(op: Op, array: Op, length: int, target: Target) -> Op:
    """Each block is summed on its own. Then the totals are, and each is added to the next block."""
    pattern = Pattern.OPAQUE if target is Target.CPU else Pattern.LOOP
    within = op.adds(pattern, [array], reuse=min(length, _BLOCK))
    if length <= _BLOCK:
        return within
    shape = Shape(array.shape.element_type, (ceil_ratio(array.count, _BLOCK),))
    totals = op.adds(Pattern.LOOP, [within], shape, reuse=1 / _BLOCK)
    before = _cumulative(op, totals, ceil_ratio(length, _BLOCK), target)
    spread = op.adds(Pattern.LOOP, [before], array.shape, reuse=_BLOCK)
    return op.adds(Pattern.ELEMENTWISE, [within, spread])


def _scatter_to_choices(op: Op, target: Target) -> Op:
    """A window finds where its choice lies. For that, a CPU stores an iota for each dimension."""
    array, source, start = op.operands
    iota, rank = _bytes(_INDEX_BYTES * array.count), op.shape.rank
    iotas = [op.adds(Pattern.LOOP, [], iota) for _ in range(rank if target is Target.CPU else 0)]
    indices = _bytes(_INDEX_BYTES * (rank + 1) * source.count)
    chosen = op.adds(Pattern.OPAQUE, [array, *iotas], indices)
    return op.adds(Pattern.SCATTER, [op.adds(Pattern.LOOP, [start], op.shape), source, chosen])


def _sort(op: Op, inst: ops.Sort) -> Op | None:
    arrays, keys = op.operands, op.operands[0]
    is_last = inst.dimension == keys.shape.rank - 1
    if is_last and keys.shape.dimensions[-1] > _LONGEST_SORT_IN_PLACE and len(arrays) <= 2:
        # A radix sort has three buffers of each array. Floats get integers as their keys.
        if keys.shape.element_type.is_floating:
            values = op.adds(Pattern.ELEMENTWISE, arrays, _bytes(op.size))
            arrays = [op.adds(Pattern.ELEMENTWISE, [keys]), values]
        spare = op.adds(Pattern.OPAQUE, arrays, _bytes(2 * sum(a.size for a in arrays) - op.size))
        return op.adds(Pattern.OPAQUE, [*arrays, spare], op.shape)
    if inst.is_stable and not any(isinstance(array.inst, ops.Iota) for array in arrays):
        return op.on([*arrays, op.adds(Pattern.LOOP, [], _bytes(_INDEX_BYTES * keys.count))])
    return None


def _top_k(op: Op, inst: ops.TopK) -> Op | None:
    """A few of many f32 are found in one pass. Otherwise each element is stored with its index."""
    array = op.operands[0]
    is_narrow, length = array.shape.element_type.bit_width < 32, array.shape.dimensions[-1]
    if not is_narrow and length >= _SHORTEST_TOP_ROW and inst.k <= _FEW_TOP:
        return None
    indexed = _INDEX_BYTES * array.count + (0 if is_narrow else array.size)
    if not is_narrow and length > _LONGEST_SORT_IN_PLACE and inst.k > _SOME_TOP:
        indexed *= 3  # It is a radix sort.
    return op.adds(Pattern.OPAQUE, [op.adds(Pattern.LOOP, [array], _bytes(indexed))], op.shape)


def _dense_product(op: Op, inst: ops.RaggedDot) -> Op:
    """Each group gets a copy of all the rows, in which those of the others are masked."""
    lhs, rhs, sizes = op.operands

    def masked(rows: Op) -> Op:
        shape = Shape(rows.shape.element_type, (sizes.shape.dimensions[-1], rows.count))
        return op.adds(Pattern.OPAQUE, [rows], shape)

    factors = masked(lhs), rhs if inst.rhs_group_dims else masked(rhs)
    return op.adds(Pattern.OPAQUE, factors, op.shape)


def _on_padded_image(op: Op, inst: ops.Convolution) -> Op | None:
    """Only for the gradient of an image can cuDNN spread one out, or pad its sides unequally."""
    image, kernel, *rest = op.operands
    numbers, windows = inst.dimension_numbers, inst.window.dimensions
    spread = math.prod(window.base_dilation for window in windows)
    is_transposed = spread > 1 and numbers.kernel_output_feature < numbers.kernel_input_feature
    is_even = spread == 1 and all(w.padding_low == w.padding_high for w in windows)
    if is_even or is_transposed or isinstance(kernel.inst, ops.Reverse):
        return None
    shape = Shape(image.shape.element_type, (spread * image.count,))
    padded = next((user for user in image.users if not user.inst and user.shape == shape), None)
    if not padded:  # The gradient of the kernel will share it.
        image.users.append(padded := op.adds(Pattern.LOOP, [image], shape))
    return op.on([padded, kernel, *rest])


def _bytes(size: int) -> Shape:
    return Shape(PrimitiveType.U8, (size,))
