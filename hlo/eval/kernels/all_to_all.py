"""Ops in which each device sends a block of its own to each other one."""

from __future__ import annotations

import numpy as np

from hlo import ops
from hlo.eval.devices.exchange import as_result, block_of, exchanger
from hlo.eval.errors import failure
from hlo.eval.registry import Function, Planner, evaluates
from hlo.eval.values import Array, Value, own_copy


@evaluates(ops.AllToAll)
def all_to_all(inst: ops.AllToAll, _: Planner) -> Function:
    exchange, axis = exchanger(inst), inst.dimension

    def run(*operands: Array) -> Value:
        place, received = exchange(operands)
        count = len(received)
        if axis is None or len(operands) > 1:
            if count != len(operands):
                raise failure(inst, f"has {len(operands)} operands for a group of {count}")
            return as_result(inst, [sent[place] for sent in received])
        blocks = [block_of(sent[0], axis, place, count) for sent in received]
        return as_result(inst, [np.concatenate(blocks, axis)])

    return run


@evaluates(ops.RaggedAllToAll)
def ragged_all_to_all(inst: ops.RaggedAllToAll, _: Planner) -> Function:
    exchange = exchanger(inst)

    def run(*operands: Array) -> Array:
        place, received = exchange(operands)
        result = own_copy(operands[1])
        for rows, _, *tables, _ in received:
            mine = [block_of(table.ravel(), 0, place, len(received)).tolist() for table in tables]
            for start, size, target in zip(*mine):
                if (
                    min(start, size, target) < 0
                    or start + size > len(rows)
                    or target + size > len(result)
                ):
                    raise failure(inst, f"cannot move {size} rows from row {start} to row {target}")
                result[target : target + size] = rows[start : start + size]
        return result

    return run
