"""How the errors of shape rules name shapes and instructions, and what help they give."""

from __future__ import annotations

from hlo.diagnostics import counted, quoted
from hlo.ir.instruction import HloInstruction, ShapeError
from hlo.types import PrimitiveType, Shape
from hlo.types.spelling import braced


def shown(shape: Shape) -> str:
    """A shape in a message. No rule looks at layouts, so they would only distract."""
    return quoted(shape.text_without_layout)


def named(instruction: HloInstruction) -> str:
    return quoted(written_name(instruction)) if instruction.name else f"the {instruction.opcode}"


def written_name(instruction: HloInstruction) -> str:
    """The name that the reader sees in the text, where the parser has renumbered a duplicate."""
    name, span = instruction.name, instruction.span
    written = span.text.removeprefix("%") if span else name
    return written if written.rstrip(".0123456789") == name.rstrip(".0123456789") else name


def first_difference(found: Shape, wanted: Shape) -> str:
    """A clause that leads to where two tuples differ, since a long one is shown only in part."""
    index: list[int] = []
    while found.is_tuple and wanted.is_tuple:
        if len(found.elements) != len(wanted.elements):
            place = f"at index {braced(index)} it" if index else "it"
            return (
                f": {place} has {counted(len(found.elements), 'element')}, "
                f"not {len(wanted.elements)}"
            )
        pairs = enumerate(zip(found.elements, wanted.elements))
        differing = [(i, a, b) for i, (a, b) in pairs if not a.is_compatible(b)]
        if not differing:
            return ""
        step, found, wanted = differing[0]
        index.append(step)
    return f": at index {braced(index)} it has {shown(found)}, not {shown(wanted)}" if index else ""


def bad_operand(
    inst: HloInstruction, index: int, wanted: str, *, help: str | None = None
) -> ShapeError:
    operand = inst.operands[index]
    message = f"{inst.opcode} needs {wanted}, but {named(operand)} is {shown(operand.shape)}"
    return inst.error(message, operand=index, help=help)


def disagreement(
    inst: HloInstruction, index: int, like: int, wanted: str, help: str | None = None
) -> ShapeError:
    """Blames the operand `index` for differing from the operand `like`."""
    first, second = (inst.operands[i] for i in sorted((index, like)))
    return inst.error(
        f"{inst.opcode} needs operands of {wanted}, but {named(first)} is {shown(first.shape)} "
        f"and {named(second)} is {shown(second.shape)}",
        operand=index,
        help=help,
    )


def convert_help(operand: HloInstruction, element_type: PrimitiveType) -> str:
    return f"convert {named(operand)} to {element_type} first"


def broadcast_help(operand: HloInstruction, target: Shape) -> str | None:
    """The broadcast that numpy would have made, if there is one."""
    sizes, spare = operand.shape.dimensions, target.rank - operand.shape.rank
    if spare < 0 or any(a not in (1, b) for a, b in zip(sizes, target.dimensions[spare:])):
        return None
    kept = [spare + d for d, size in enumerate(sizes) if size == target.dimensions[spare + d]]
    step = "broadcast" if len(kept) == len(sizes) else "drop the 1s with a reshape, then broadcast"
    wanted = shown(target.with_element_type(operand.shape.element_type))
    return f"{step} {named(operand)} to {wanted}, with dimensions={braced(kept)}"
