"""Ops that run whole computations: calls, loops and branches."""

from __future__ import annotations

from operator import itemgetter

from hlo import ops
from hlo.eval.devices.device import current_device
from hlo.eval.registry import Function, Planner, evaluates
from hlo.eval.values import Array, Value, own_copy, zeros
from hlo.types import PrimitiveType
from hlo.types.shape import ShapeIndex


@evaluates(ops.Call, ops.Fusion)
def call(inst: ops.Call | ops.Fusion, planner: Planner) -> Function:
    return planner.function(inst.called_computations[0])


@evaluates(ops.While)
def while_loop(inst: ops.While, planner: Planner) -> Function:
    condition = planner.function(inst.condition)
    body, overwritten = planner.loop_body(inst.body)

    def run(state: Value) -> Value:
        count_iteration = current_device().count_iteration
        for index in overwritten:
            state = _with_own_copy(state, index)
        while condition(state):
            count_iteration(inst)
            state = body(state)
        return state

    return run


def _with_own_copy(value: Value, index: ShapeIndex) -> Value:
    if not index:
        return own_copy(value)
    place = index[0]
    return (*value[:place], _with_own_copy(value[place], index[1:]), *value[place + 1 :])


@evaluates(ops.Conditional)
def conditional(inst: ops.Conditional, planner: Planner) -> Function:
    branches = list(map(planner.function, inst.branches))
    is_pred = inst.selector.shape.element_type is PrimitiveType.PRED

    def run(selector: Array, *arguments: Value) -> Value:
        chosen = int(not selector) if is_pred else int(selector)
        chosen = chosen if 0 <= chosen < len(branches) else -1
        return branches[chosen](arguments[chosen])

    return run


# Nothing runs in the background here: a start does all the work, and its done picks the result.


@evaluates(ops.AsyncStart)
def async_start(inst: ops.AsyncStart, planner: Planner) -> Function:
    function, state = planner.function(inst.computation), inst.shape.elements[2:]
    return lambda *arguments: (arguments, function(*arguments), *map(zeros, state))


@evaluates(ops.AsyncUpdate)
def async_update(inst: ops.AsyncUpdate, _: Planner) -> Function:
    state = inst.shape.elements[2:]
    return lambda started: (*started[:2], *map(zeros, state))


@evaluates(ops.AsyncDone)
def async_done(inst: ops.AsyncDone, _: Planner) -> Function:
    return itemgetter(1)
