"""Takes shapes apart, compares them and builds results, with dynamic dimensions in mind."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from hlo.ops.rules.element_kinds import same_but_for_precision
from hlo.types import PrimitiveType, Shape


class Extent(NamedTuple):
    """One dimension of an array: its size, and whether that is only a bound."""

    size: int
    is_dynamic: bool = False

    @property
    def is_unbounded(self) -> bool:
        return self.size == Shape.UNBOUNDED

    def resized(self, size: int) -> Extent:
        """With a size that was computed from this one, which says nothing if that is unbounded."""
        return self if self.is_unbounded else Extent(size, self.is_dynamic)


def extents(shape: Shape, dimensions: Iterable[int] | None = None) -> list[Extent]:
    """Those of the given dimensions, or of all."""
    chosen = range(shape.rank) if dimensions is None else dimensions
    return [Extent(shape.dimensions[d], d in shape.dynamic_dimensions) for d in chosen]


def array_of(element_type: PrimitiveType, dimensions: Sequence[Extent]) -> Shape:
    dynamic = [index for index, extent in enumerate(dimensions) if extent.is_dynamic]
    return Shape(element_type, [extent.size for extent in dimensions], dynamic_dimensions=dynamic)


def one_or_tuple(shapes: Sequence[Shape]) -> Shape:
    """The result of a variadic op, which is a tuple only if it has several parts."""
    return shapes[0] if len(shapes) == 1 else Shape.tuple_of(shapes)


def other_dimensions(shape: Shape, taken: Sequence[int]) -> list[int]:
    return [dimension for dimension in range(shape.rank) if dimension not in taken]


def sizes_agree(a: int, b: int) -> bool:
    return a == b or Shape.UNBOUNDED in (a, b)


def all_sizes_agree(a: Sequence[int], b: Sequence[int]) -> bool:
    return a == b or (len(a) == len(b) and all(map(sizes_agree, a, b)))


def compatible_but_for_precision(a: Shape, b: Shape) -> bool:
    return (
        same_but_for_precision(a.element_type, b.element_type)
        and all_sizes_agree(a.dimensions, b.dimensions)
        and len(a.elements) == len(b.elements)
        and all(map(compatible_but_for_precision, a.elements, b.elements))
    )
