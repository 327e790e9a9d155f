"""Check mode: a pass must leave a module that verifies, and that gives the same results."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import ml_dtypes
import numpy as np

from hlo import ops
from hlo.builder import Builder
from hlo.diagnostics import Diagnostic, HloError, HloWarning, note, quoted
from hlo.eval import evaluate, evaluate_spmd, random_arguments
from hlo.ir import HloInstruction, HloModule
from hlo.passes.scheduling.buffer_uses import Liveness
from hlo.passes.simplify.reductions import has_identity_init
from hlo.types import PrimitiveType
from hlo.verifier import verify

Array = np.ndarray[Any, Any]
Sampler = Callable[[HloModule, int], list[Any]]
"""Gives the arguments of a module, for the device with the given number."""

_MAX_LOOP_STEPS = 10_000
_MAX_BYTES = 2 << 30
_SMALL_BYTES = 4096
"""Few elements show few edge values at once, so such arguments are drawn many times."""
_MOST_ELEMENTS_SHOWN = 8
_MOST_INPUTS_SHOWN = 8
_REDUCTIONS = (ops.Reduce, ops.ReduceWindow, ops.Dot, ops.Convolution)


class Checker:
    """Holds a module that is known to be right, and its results on seeded inputs."""

    def __init__(self, module: HloModule, *, fast_math: bool, seed: int) -> None:
        self.reference, self.fast_math = module.clone(), fast_math
        self._samplers = dict(_samplers(module, seed, with_edges=not fast_math))
        self._expected: dict[str, list[Array]] = {}
        obstacle = "it is too large"
        if _bytes_needed(module) <= _MAX_BYTES:
            for inputs, sampler in self._samplers.items():
                try:
                    self._expected[inputs] = _results(module, sampler)
                except HloError as error:  # A loop may never end on some inputs: others will do.
                    obstacle = error.diagnostics[0].message
        if not self._expected:
            message = f"the check only verifies, since the module cannot be evaluated: {obstacle}"
            warnings.warn(HloWarning(Diagnostic(message, severity="warning")), stacklevel=4)

    def fault(self, module: HloModule) -> Diagnostic | None:
        """What is wrong with a module that should do as the reference does, if anything is."""
        try:
            verify(module)
        except HloError as error:
            return Diagnostic(f"left a module that does not verify: {error.diagnostics[0].message}")
        if (new := _signature(module)) != (old := _signature(self.reference)):
            return Diagnostic(f"changed the entry from {old} to {new}")
        for inputs, expected in self._expected.items():
            try:
                difference = self._difference(module, self._samplers[inputs], expected)
            except HloError as error:
                return Diagnostic(f"left a module that cannot run: {error.diagnostics[0].message}")
            if difference:
                message = f"changed the result: on {inputs}, {difference.message}"
                return Diagnostic(message, notes=difference.notes)
        return None

    def _difference(
        self, module: HloModule, sampler: Sampler, expected: list[Array]
    ) -> Diagnostic | None:
        results = _results(module, sampler)
        if [r.shape for r in results] != [e.shape for e in expected]:
            return Diagnostic("the number or the sizes of the outputs differ")
        same = _is_close if self.fast_math else _is_identical
        agree = list(map(same, results, expected))
        for variant in () if all(a.all() for a in agree) else _with_other_zeros(self.reference):
            others = _results(variant, sampler)
            agree = [a | same(result, other) for a, result, other in zip(agree, results, others)]
        for number, (agreement, got, wanted) in enumerate(zip(agree, results, expected)):
            if not agreement.all():
                at = np.unravel_index(np.argmin(agreement), agreement.shape)
                place = f" at {list(map(int, at))}" if at else ""
                return Diagnostic(
                    f"output {number}{place} was {wanted[at]!s} and is now {got[at]!s}",
                    notes=self._input_notes(sampler, wanted.shape, at),
                )
        return None

    def _input_notes(
        self, sampler: Sampler, sizes: tuple[int, ...], at: tuple[Any, ...]
    ) -> tuple[Diagnostic, ...]:
        """Small arguments whole, and of those shaped like the output, the element at its fault."""
        if _device_count(self.reference) > 1:  # The fault may stem from any device's arguments.
            return ()
        lines = []
        for parameter, value in zip(self.reference.entry.parameters, sampler(self.reference, 0)):
            if not parameter.shape.is_array:
                continue
            if value.size <= _MOST_ELEMENTS_SHOWN:
                lines.append(f"{quoted(parameter.name)} was {_listed(value)}")
            elif value.shape == sizes:
                lines.append(f"{quoted(parameter.name)} at {list(map(int, at))} was {value[at]!s}")
        return tuple(note(f"input {line}") for line in lines[:_MOST_INPUTS_SHOWN])


def _listed(array: Array) -> str:
    return f"[{', '.join(map(_listed, array))}]" if array.ndim else str(array[()])


def _signature(module: HloModule) -> str:
    parameters = ", ".join(p.shape.text_without_layout for p in module.entry.parameters)
    return f"({parameters}) -> {module.entry.root.shape.text_without_layout}"


def _bytes_needed(module: HloModule) -> int:
    peaks = (Liveness(c).peak_bytes(range(len(c.instructions))) for c in module.computations)
    return (max(peaks) + _argument_bytes(module)) * _device_count(module)


def _argument_bytes(module: HloModule) -> int:
    return sum(p.shape.byte_size for p in module.entry.parameters if p.shape.is_static)


def _device_count(module: HloModule) -> int:
    return module.replica_count * module.num_partitions


def _samplers(module: HloModule, seed: int, *, with_edges: bool) -> Iterator[tuple[str, Sampler]]:
    def sample(seed: int, edges: bool, fill: float | None, m: HloModule, device: int) -> list[Any]:
        arguments = random_arguments(m, seed + 1000 * device, edge_values=edges)
        return arguments if fill is None else [_filled(a, fill) for a in arguments]

    yield f"random inputs (seed {seed})", partial(sample, seed, False, None)
    if not module.entry.parameters:
        return
    is_small = _argument_bytes(module) < _SMALL_BYTES
    for each in range(seed + 1, seed + (13 if is_small else 2)):
        edges = with_edges and each % 4 != seed % 4
        kind = "inputs with edge values" if edges else "random inputs"
        yield f"{kind} (seed {each})", partial(sample, each, edges, None)
    for fill in (-0.0, 0.0, np.nan, np.inf, -np.inf) if with_edges else ():
        yield f"inputs whose floats are all {fill}", partial(sample, seed, False, fill)


def _filled(value: Any, fill: float) -> Any:
    if isinstance(value, tuple):
        return tuple(_filled(element, fill) for element in value)
    if not _is_inexact(value):
        return value
    with np.errstate(all="ignore"):
        return np.full(value.shape, fill).astype(value.dtype)


def _results(module: HloModule, sampler: Sampler) -> list[Array]:
    """Every array that the module gives, or sends to the host."""
    arguments = [sampler(module, device) for device in range(_device_count(module))]
    if len(arguments) > 1:
        return _leaves(evaluate_spmd(module, arguments, max_steps=_MAX_LOOP_STEPS))
    sent: list[Any] = []
    result = evaluate(module, *arguments[0], max_steps=_MAX_LOOP_STEPS, outfeed=sent.append)
    return _leaves([result, sent])


def _leaves(value: Any) -> list[Array]:
    if isinstance(value, tuple | list):
        return [leaf for element in value for leaf in _leaves(element)]
    return [np.asarray(value)]


def _is_inexact(array: Array) -> bool:
    return "float" in array.dtype.name or "complex" in array.dtype.name


def _is_identical(a: Array, b: Array) -> Array:
    """Any NaN is as good as any other. The two zeros are not."""
    if not _is_inexact(a):
        return np.asarray(a == b)
    if a.dtype.kind == "c":
        return np.asarray(_is_identical(a.real, b.real) & _is_identical(a.imag, b.imag))
    with np.errstate(all="ignore"):
        a, b = a.astype(np.float64), b.astype(np.float64)
    return np.asarray((a == b) & (np.signbit(a) == np.signbit(b)) | np.isnan(a) & np.isnan(b))


def _is_close(got: Array, wanted: Array) -> Array:
    """For fast math: half the digits must agree, and nothing is promised of NaN or infinity."""
    if not _is_inexact(got):
        return np.asarray(got == wanted)
    tolerance = float(ml_dtypes.finfo(got.dtype).eps) ** 0.5
    with np.errstate(all="ignore"):
        got, wanted = got.astype(np.complex128), wanted.astype(np.complex128)
        is_finite = np.isfinite(wanted)
        scale = np.mean(np.abs(wanted[is_finite])) if is_finite.any() else 0.0
        return np.asarray(~is_finite | np.isclose(got, wanted, tolerance, tolerance * scale))


def _with_other_zeros(module: HloModule) -> Iterator[HloModule]:
    """The module as it would be if its reductions gave other zeros, which XLA leaves open."""
    for change in (_drop_init, partial(_force_zero, 0.0), partial(_force_zero, -0.0)):
        variant = module.clone()
        reductions = [
            i for i in variant.instructions() if isinstance(i, _REDUCTIONS) and _has_two_zeros(i)
        ]
        for reduction in reductions:
            change(reduction)
        if reductions:
            yield variant


def _has_two_zeros(instruction: HloInstruction) -> bool:
    element_type = instruction.shape.element_type
    is_inexact = element_type.is_floating or element_type.is_complex
    return is_inexact and element_type is not PrimitiveType.F8E8M0FNU


def _drop_init(reduction: HloInstruction) -> None:
    """A sum from -0 is the sum of its terms alone."""
    if isinstance(reduction, ops.Reduce) and has_identity_init(reduction):
        is_sum = isinstance(reduction.to_apply.root, ops.Add)
        if is_sum and reduction.inputs[0].shape.element_count:
            zero = np.negative(np.zeros((), reduction.shape.element_type.dtype))
            reduction.replace_operand(1, Builder.at(reduction).constant(zero))


def _force_zero(zero: float, reduction: HloInstruction) -> None:
    b = Builder.at(reduction)
    value = b.insert(reduction.clone())
    reduction.replace_all_uses_with(b.select(b.compare(value, 0, "EQ"), zero, value))
