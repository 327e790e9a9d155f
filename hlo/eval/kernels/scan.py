"""The op that steps along a dimension."""

from __future__ import annotations

import numpy as np

from hlo import ops
from hlo.eval.registry import Function, Planner, evaluates
from hlo.eval.values import Value, dtype_of


@evaluates(ops.Scan)
def scan(inst: ops.Scan, planner: Planner) -> Function:
    body, axis, input_count = planner.function(inst.to_apply), inst.dimension, len(inst.inputs)
    shapes = inst.shape.elements if inst.shape.is_tuple else (inst.shape,)
    output_shapes = shapes[: len(shapes) - inst.num_carries]
    scanned = [operand.shape for operand in inst.inputs] or output_shapes
    steps = range(scanned[0].dimensions[axis])[:: -1 if inst.is_reverse else 1]

    def run(*operands: Value) -> Value:
        inputs, carries = operands[:input_count], operands[input_count:]
        outputs = [np.empty(shape.dimensions, dtype_of(shape)) for shape in output_shapes]
        for step in steps:
            place: tuple[slice | int, ...] = (*[slice(None)] * axis, step)
            result = body(*(array[place] for array in inputs), *carries)
            results = result if isinstance(result, tuple) else (result,)
            for output, array in zip(outputs, results):
                output[place] = array
            carries = results[len(outputs) :]
        return (*outputs, *carries) if inst.shape.is_tuple else (*outputs, *carries)[0]

    return run
