"""The families of element types that ops accept, and which of two types is the wider."""

from __future__ import annotations

from collections.abc import Callable

import attrs

from hlo.types import PrimitiveType
from hlo.types.limits import float_info


@attrs.frozen
class ElementKinds:
    """A set of element types, and the words for it in messages and docstrings."""

    description: str
    types: frozenset[PrimitiveType]


def _kinds(description: str, holds: Callable[[PrimitiveType], bool]) -> ElementKinds:
    return ElementKinds(description, frozenset(t for t in PrimitiveType if t.is_array and holds(t)))


ANY = _kinds("any element type", lambda _: True)
NUMBERS = _kinds("numbers", lambda t: t is not PrimitiveType.PRED)
SIGNED = _kinds("signed numbers", lambda t: t in NUMBERS.types and not t.is_unsigned)
INTEGERS = _kinds("integers", lambda t: t.is_integral)
BITS = _kinds("integers or preds", lambda t: t.is_integral or t is PrimitiveType.PRED)
FLOATS = _kinds("floats", lambda t: t.is_floating)
COMPLEX = _kinds("complex numbers", lambda t: t.is_complex)
INEXACT = _kinds("floats or complex numbers", lambda t: t.is_inexact)
REAL = _kinds("floats, integers or preds", lambda t: not t.is_complex)
COMPONENTS = _kinds("f32 or f64", lambda t: t in (PrimitiveType.F32, PrimitiveType.F64))


def same_but_for_precision(a: PrimitiveType, b: PrimitiveType) -> bool:
    return a is b or (a.is_floating and b.is_floating)


def wider(a: PrimitiveType, b: PrimitiveType) -> PrimitiveType:
    """Complex beats float, which beats integer. Then range counts, then precision, then sign."""
    return a if a is b else max(a, b, key=_width)


def real_type(element_type: PrimitiveType) -> PrimitiveType:
    return element_type.component_type if element_type.is_complex else element_type


def complex_type(component: PrimitiveType) -> PrimitiveType:
    return PrimitiveType.C128 if component is PrimitiveType.F64 else PrimitiveType.C64


def _width(element_type: PrimitiveType) -> tuple[int, ...]:

    real = real_type(element_type)
    if not real.is_floating:
        return (False, 0, 0, real.bit_width, real.is_signed)
    return (element_type.is_complex, float_info(real).maxexp, real.significand_width)
