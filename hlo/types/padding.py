"""How a pad grows, or shrinks, each dimension."""

from __future__ import annotations

from collections.abc import Iterable

import attrs

from hlo.diagnostics import HloError
from hlo.types.fields import as_int, as_tuple


@attrs.frozen
class PaddingDimension:
    """Elements added before, after and between the operand's. A negative edge removes some."""

    low: int = attrs.field(default=0, converter=as_int)
    high: int = attrs.field(default=0, converter=as_int)
    interior: int = attrs.field(default=0, converter=as_int)

    def padded_size(self, size: int) -> int:
        """What a dimension of this size grows, or shrinks, to."""
        return self.low + size + max(size - 1, 0) * self.interior + self.high


@attrs.frozen
class PaddingConfig:
    """The padding of every dimension."""

    dimensions: tuple[PaddingDimension, ...] = attrs.field(converter=as_tuple)

    @classmethod
    def none(cls, rank: int) -> PaddingConfig:
        """The padding that leaves an array of this rank as it is."""
        if rank < 0:
            raise HloError(f"a rank cannot be negative, but it is {rank}")
        return cls((PaddingDimension(),) * rank)

    @classmethod
    def edge(cls, pairs: Iterable[tuple[int, int]]) -> PaddingConfig:
        """Padding from one (low, high) pair per dimension."""
        try:
            return cls(tuple(PaddingDimension(low, high) for low, high in pairs))
        except (TypeError, ValueError):
            raise HloError("edge padding takes one (low, high) pair per dimension") from None

    @property
    def has_interior_padding(self) -> bool:
        """Whether any dimension gets elements between the operand's."""
        return any(dimension.interior for dimension in self.dimensions)

    def __str__(self) -> str:
        if self.has_interior_padding:
            return "x".join(f"{d.low}_{d.high}_{d.interior}" for d in self.dimensions)
        return "x".join(f"{d.low}_{d.high}" for d in self.dimensions)
