"""Checks of what an op hands to others: the computations that it calls, and aliased memory.

`key` is the attribute that names the callee in the text.
"""

from __future__ import annotations

from collections.abc import Sequence

from hlo.diagnostics import HloError, counted, quoted
from hlo.ir.computation import HloComputation
from hlo.ir.instruction import HloInstruction
from hlo.ops.rules.extents import compatible_but_for_precision
from hlo.ops.rules.wording import first_difference, named, shown
from hlo.types import Alias, PrimitiveType, ProgramShape, Shape
from hlo.types.spelling import braced

PREDICATE = Shape(PrimitiveType.PRED)


def signature(inst: HloInstruction, key: str, callee: HloComputation, count: int) -> ProgramShape:
    """That of a callee to which the op passes `count` values."""
    try:
        found = callee.program_shape
    except HloError as error:
        raise inst.error(str(error), attribute=key) from None
    if len(found.parameters) != count:
        raise inst.error(
            f"this {inst.opcode} passes {counted(count, 'value')} to {quoted(callee.name)}, "
            f"which has {counted(len(found.parameters), 'parameter')}",
            attribute=key,
        )
    return found


def result_of_call(
    inst: HloInstruction, key: str, callee: HloComputation, operands: Sequence[int]
) -> Shape:
    """What a callee returns, when it is given the operands with these indices as they are."""
    found, arguments = signature(inst, key, callee, len(operands)), inst.operands
    for number, (index, parameter) in enumerate(zip(operands, found.parameters)):
        argument = arguments[index]
        if not argument.shape.is_compatible(parameter):
            raise inst.error(
                f"parameter {number} of {quoted(callee.name)} is {shown(parameter)}, "
                f"but {named(argument)} is {shown(argument.shape)}"
                + first_difference(argument.shape, parameter),
                operand=index,
                attribute=key,
            )
    return found.result


def result_of_applying(
    inst: HloInstruction, key: str, callee: HloComputation, values: Sequence[Shape]
) -> Shape:
    """What a callee returns, when it is given parts of the operands, such as single elements."""
    found = signature(inst, key, callee, len(values))
    for number, (value, parameter) in enumerate(zip(values, found.parameters)):
        if not compatible_but_for_precision(value, parameter):
            raise inst.error(
                f"this {inst.opcode} passes {shown(value)} as parameter {number} "
                f"of {quoted(callee.name)}, which is {shown(parameter)}",
                attribute=key,
            )
    return found.result


def require_result(inst: HloInstruction, key: str, callee: HloComputation, wanted: Shape) -> None:
    result = callee.root.shape
    if not result.is_compatible(wanted):
        raise inst.error(
            f"this {inst.opcode} needs {quoted(callee.name)} to return {shown(wanted)}, "
            f"but it returns {shown(result)}{first_difference(result, wanted)}",
            attribute=key,
        )


def element_of(array: Shape) -> Shape:
    return Shape(array.element_type)


def accumulators(
    inst: HloInstruction, key: str, reducer: HloComputation, inputs: Sequence[Shape]
) -> list[PrimitiveType]:
    """The types in which a reducer works. It maps (accumulators, elements) to accumulators."""
    elements = [element_of(shape) for shape in inputs]
    result = result_of_applying(inst, key, reducer, elements * 2)
    held = [parameter.shape for parameter in reducer.parameters[: len(inputs)]]
    is_tuple = result.is_tuple or len(held) > 1
    require_result(inst, key, reducer, Shape.tuple_of(held) if is_tuple else held[0])
    return [shape.element_type for shape in held]


def require_aliases(
    inst: HloInstruction, aliases: Sequence[Alias], result: Shape, *, alike: bool = True
) -> None:
    """Each alias ties a part of the result to a part of an operand, which is `alike` in shape."""
    key = "output_to_operand_aliasing"
    for alias in aliases:
        number, count = alias.input_number, len(inst.operands)
        if not 0 <= number < count:
            message = f"an alias names operand {number}, but the op has {count}"
            raise inst.error(message, attribute=key)
        try:
            output = result.subshape(alias.output_index)
            source = inst.operands[number].shape.subshape(alias.input_index)
        except HloError as error:
            raise inst.error(f"the alias {quoted(alias)} fails: {error}", attribute=key) from None
        if alike and not output.is_compatible(source):
            raise inst.error(
                f"output {braced(alias.output_index)} is {shown(output)}, so it cannot share "
                f"the memory of {shown(source)} in operand {number}",
                attribute=key,
            )
