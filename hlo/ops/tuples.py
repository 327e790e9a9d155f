"""Ops that bundle values, and ops that pass a value on unchanged."""

from __future__ import annotations

from typing import Final

from hlo.diagnostics import counted
from hlo.ir.codecs import DOMAIN, INT
from hlo.ir.declare import attribute, op, operand_field, operands_field
from hlo.ir.instruction import HloInstruction
from hlo.ops.rules.wording import bad_operand, named
from hlo.types import DomainBoundary, Shape

__all__ = ["Domain", "GetTupleElement", "OptimizationBarrier", "Tuple"]


@op("tuple")
class Tuple(HloInstruction):
    """Bundles values into one."""

    elements: Final[tuple[HloInstruction, ...]] = operands_field()

    def infer_shape(self) -> Shape:
        return Shape.tuple_of([element.shape for element in self.elements])


@op("get-tuple-element")
class GetTupleElement(HloInstruction):
    """One member of a tuple.

    The operand is a tuple that has this index, counted from 0.
    """

    operand: Final[HloInstruction] = operand_field()
    index: int = attribute(INT)

    def infer_shape(self) -> Shape:
        shape = self.operand.shape
        if not shape.is_tuple:
            raise bad_operand(self, 0, "a tuple")
        if not 0 <= self.index < len(shape.elements):
            raise self.error(
                f"there is no index {self.index} in {named(self.operand)}, "
                f"which has {counted(len(shape.elements), 'element')}",
                attribute="index",
            )
        return shape.elements[self.index]


@op("opt-barrier")
class OptimizationBarrier(HloInstruction):
    """Gives its operand, and keeps the compiler from moving work across it."""

    operand: Final[HloInstruction] = operand_field()

    def infer_shape(self) -> Shape:
        return self.operand.shape


@op("domain")
class Domain(HloInstruction):
    """Gives its operand, and marks the border between two regions of different sharding."""

    operand: Final[HloInstruction] = operand_field()
    boundary: DomainBoundary = attribute(DOMAIN, text="domain")

    def infer_shape(self) -> Shape:
        return self.operand.shape
