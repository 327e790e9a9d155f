"""From what a Python user has at hand to the frozen values that instructions hold."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, Protocol, SupportsIndex, TypeAlias, TypeVar

import numpy as np

from hlo.diagnostics import expected
from hlo.types import PrimitiveType, Shape
from hlo.types.fields import as_int
from hlo.types.primitive import BY_DTYPE_NAME
from hlo.types.spelling import TextEnum

Choice = TypeVar("Choice", bound=TextEnum)


class HasShape(Protocol):
    """An array of numpy or JAX, or a description of one."""

    @property
    def dtype(self) -> Any: ...
    @property
    def shape(self) -> tuple[int, ...]: ...


Ints: TypeAlias = Iterable[SupportsIndex] | SupportsIndex
TypeLike: TypeAlias = PrimitiveType | str | np.dtype[Any] | type
ShapeLike: TypeAlias = Shape | str | HasShape | tuple[TypeLike, Ints] | Sequence["ShapeLike"]


def as_ints(values: Any) -> tuple[int, ...]:
    """A lone integer stands for a list of one."""
    return tuple(map(as_int, values)) if np.iterable(values) else (as_int(values),)


def as_float(value: Any) -> float:
    try:
        return float(value)
    except (TypeError, ValueError):
        raise expected("a number", value) from None


def as_text(value: object) -> str:
    if not isinstance(value, str):
        raise expected("a string", value)
    return value


def as_list(values: Any, what: str) -> list[Any]:
    if isinstance(values, str) or not np.iterable(values):
        raise expected(f"a list of {what}", values)
    return list(values)


def as_choice(kind: type[Choice], value: Choice | str) -> Choice:
    """Takes a member, its name in any case, or the word that XLA prints for it."""
    if isinstance(value, kind):
        return value
    return kind.__members__.get(str(value).upper()) or kind.from_name(str(value))


def as_element_type(value: object) -> PrimitiveType:
    if value is None:
        raise expected("an element type", value)
    if isinstance(value, str):
        # Numpy's short codes stay out: its `f8` is 8 bytes wide, and its `u8` is not XLA's.
        value = BY_DTYPE_NAME.get(value) or PrimitiveType.from_name(value)
    dtype: Any = value
    found = value if isinstance(value, PrimitiveType) else PrimitiveType.from_dtype(dtype)
    if not found.is_array:
        raise expected("the element type of an array", found)
    return found


def as_shape(value: Any, dimensions: Ints | None = None) -> Shape:
    """Takes text, a type with dimensions, an array to imitate, or a sequence for a tuple."""
    if dimensions is not None:
        return Shape(as_element_type(value), as_ints(dimensions))
    if isinstance(value, Shape):
        return value
    if _names_type(value):
        return Shape(as_element_type(value))
    if isinstance(value, str):
        return Shape.parse(value)
    if isinstance(value, tuple | list):
        if len(value) == 2 and _names_type(value[0]) and _are_sizes(value[1]):
            return as_shape(*value)
        return Shape.tuple_of(map(as_shape, value))
    if hasattr(value, "dtype") and hasattr(value, "shape"):
        return as_shape(value.dtype, value.shape)
    raise expected('a shape, such as "f32[2,3]" or (np.float32, [2, 3])', value)


def as_result_shape(value: Any, element_type: PrimitiveType) -> Shape:
    """For an op that keeps its operand's type, so that sizes alone will do."""
    if isinstance(value, Shape | str):
        return as_shape(value)
    return Shape(element_type, as_ints(value))


def _names_type(value: object) -> bool:
    if isinstance(value, str):
        return "[" not in value and "(" not in value
    return isinstance(value, PrimitiveType | np.dtype | type)


def _are_sizes(value: object) -> bool:
    sizes = value if isinstance(value, tuple | list) else [value]
    return all(isinstance(size, int | np.integer) for size in sizes)
