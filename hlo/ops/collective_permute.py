"""Ops in which each device sends to one other."""

from __future__ import annotations

from collections import Counter
from typing import Final

from hlo.ir.codecs import INT_PAIRS, INT_ROWS
from hlo.ir.declare import attribute, op, operands_field
from hlo.ir.instruction import HloInstruction
from hlo.ops.collective_bases import Collective, CollectiveDone
from hlo.ops.rules.checks import array_operands, declared_elements
from hlo.ops.rules.extents import one_or_tuple
from hlo.ops.rules.wording import bad_operand
from hlo.types import Shape

__all__ = ["CollectivePermute", "CollectivePermuteDone", "CollectivePermuteStart"]


@op()
class CollectivePermuteBase(Collective):
    """What `collective-permute` and `collective-permute-start` share.

    With `slice_sizes`, the inputs are (input, output, input starts, output starts).
    """

    inputs: Final[tuple[HloInstruction, ...]] = operands_field()
    source_target_pairs: tuple[tuple[int, int], ...] = attribute(INT_PAIRS)
    slice_sizes: tuple[tuple[int, ...], ...] = attribute(INT_ROWS, default=(), kw_only=True)

    def _exchanged(self) -> tuple[Shape, Shape]:
        """The shapes of what is sent, and of what arrives."""
        if not self.slice_sizes:
            self._require_pairs(once=True)
            shape = one_or_tuple(array_operands(self))
            return shape, shape
        if len(self.inputs) != 4:
            raise self.error(
                f"with `slice_sizes`, {self.opcode} takes 4 operands, but has {len(self.inputs)}",
                attribute="slice_sizes",
            )
        self._require_pairs(once=False)
        for index in (2, 3):
            if not self.inputs[index].shape.is_tuple:
                raise bad_operand(self, index, "a tuple of start indices")
        return self.inputs[0].shape, self.inputs[1].shape

    def _require_pairs(self, *, once: bool) -> None:
        key, count = "source_target_pairs", self._id_count()
        for role, devices in zip(("source", "target"), zip(*self.source_target_pairs)):
            for device, uses in Counter(devices).items():
                if device < 0 or 1 < count <= device:
                    known = f": the module has {count}" if count > 1 else ""
                    raise self.error(f"there is no device {device}{known}", attribute=key)
                if once and uses > 1:
                    raise self.error(
                        f"device {device} can be a {role} once, but is {uses} times", attribute=key
                    )


@op("collective-permute")
class CollectivePermute(CollectivePermuteBase):
    """Each source sends its inputs to its target. A device that is no target gets zeros.

    No device is a source twice, or a target twice. Several inputs give a tuple.
    """

    def infer_shape(self) -> Shape:
        return self._exchanged()[1]


@op("collective-permute-start")
class CollectivePermuteStart(CollectivePermuteBase):
    """Begins a collective-permute. Gives (inputs, results, state...)."""

    @property
    def has_side_effect(self) -> bool:
        return True

    def infer_shape(self) -> Shape:
        return Shape.tuple_of([*self._exchanged(), *declared_elements(self)[2:]])


@op("collective-permute-done")
class CollectivePermuteDone(CollectiveDone):
    """Ends a collective-permute."""
