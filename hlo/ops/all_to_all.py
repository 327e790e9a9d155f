"""Ops in which each device sends a block of its own to each other one."""

from __future__ import annotations

from typing import Final

import attrs

from hlo.ir.codecs import BOOL, DIMENSION
from hlo.ir.declare import attribute, op, operand_field, operands_field
from hlo.ir.instruction import HloInstruction
from hlo.ops.collective_bases import GroupCollective, require_equal_parts, split_inputs
from hlo.ops.rules.checks import (
    array_operands,
    require_same_dimensions,
    require_same_type,
    require_shape,
)
from hlo.ops.rules.wording import bad_operand
from hlo.types import (
    Shape,
)

__all__ = ["AllToAll", "RaggedAllToAll"]


@op("all-to-all")
class AllToAll(GroupCollective):
    """Each device sends its i-th block to device i.

    The blocks are parts of one array along `dimension`, or else the inputs themselves.

    There are as many as a group has devices, all of one shape.
    """

    inputs: Final[tuple[HloInstruction, ...]] = operands_field()
    constrain_layout: bool = attribute(BOOL, default=False, kw_only=True)
    dimension: int | None = attribute(DIMENSION, text="dimensions", default=None)

    def infer_shape(self) -> Shape:
        count = self._group_size()
        if self.dimension is not None:
            if len(self.inputs) > 1:
                message = (
                    f"an all-to-all with `dimensions` takes 1 operand, but has {len(self.inputs)}"
                )
                raise self.error(message, operand=1)
            (shape,) = split_inputs(self, self.dimension)
            require_equal_parts(self, self.dimension, count)
            return shape
        inputs = array_operands(self)
        if count not in (1, len(inputs)):
            raise self.error(
                f"all-to-all needs an operand for each of the {count} devices of a group, "
                f"but has {len(inputs)}",
                attribute="replica_groups",
            )
        for index in range(1, len(inputs)):
            require_same_type(self, index)
            require_same_dimensions(self, index)
        return Shape.tuple_of(inputs)


@op("ragged-all-to-all")
class RaggedAllToAll(GroupCollective):
    """An all-to-all whose blocks have computed offsets and sizes. It writes them into `output`.

    `output` has the type of `input`. The other four hold integers, in one shape of rank 1 or 2.
    """

    input: Final[HloInstruction] = operand_field()
    output: Final[HloInstruction] = operand_field()
    input_offsets: Final[HloInstruction] = operand_field()
    send_sizes: Final[HloInstruction] = operand_field()
    output_offsets: Final[HloInstruction] = operand_field()
    receive_sizes: Final[HloInstruction] = operand_field()
    dimension: int | None = attribute(
        attrs.evolve(DIMENSION, as_xla=lambda _: None),
        text="dimensions",
        default=None,
        kw_only=True,
    )
    """XLA reads this, and drops it."""

    def infer_shape(self) -> Shape:
        _, output, offsets, *_ = array_operands(self)
        self._group_size()
        require_same_type(self, 1)
        if not offsets.element_type.is_integral or offsets.rank not in (1, 2):
            raise bad_operand(self, 2, "integers of rank 1 or 2 as offsets")
        for index in range(3, 6):
            require_shape(self, index, offsets, "each list of offsets or sizes")
        return output
