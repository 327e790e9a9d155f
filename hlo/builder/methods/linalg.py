"""The builder's methods for batch normalisation, solvers and transforms."""

from __future__ import annotations

from hlo import ops
from hlo.builder.arguments import (
    Ints,
    as_choice,
    as_float,
    as_ints,
)
from hlo.builder.core import BuilderCore, Operand
from hlo.types import (
    FftType,
    TransposeKind,
)
from hlo.types.fields import as_int
from hlo.types.storage import to_f32


class LinalgMethods(BuilderCore):
    """The solvers and transforms take leading dimensions for a batch."""

    def batch_norm_training(
        self,
        operand: Operand,
        scale: Operand,
        offset: Operand,
        epsilon: float,
        feature_index: int,
        *,
        name: str = "",
    ) -> ops.BatchNormTraining:
        """Normalises each feature over the batch. Gives (result, mean, variance)."""
        x, gamma, beta = self._alike(operand, scale, offset)
        options = _epsilon(epsilon), as_int(feature_index)
        return self._emit(name, ops.BatchNormTraining, x, gamma, beta, *options)

    def batch_norm_inference(
        self,
        operand: Operand,
        scale: Operand,
        offset: Operand,
        mean: Operand,
        variance: Operand,
        epsilon: float,
        feature_index: int,
        *,
        name: str = "",
    ) -> ops.BatchNormInference:
        """Normalises each feature with a given mean and variance."""
        x, gamma, beta, mu, var = self._alike(operand, scale, offset, mean, variance)
        options = _epsilon(epsilon), as_int(feature_index)
        return self._emit(name, ops.BatchNormInference, x, gamma, beta, mu, var, *options)

    def batch_norm_grad(
        self,
        operand: Operand,
        scale: Operand,
        mean: Operand,
        variance: Operand,
        grad_output: Operand,
        epsilon: float,
        feature_index: int,
        *,
        name: str = "",
    ) -> ops.BatchNormGrad:
        """The gradients of batch normalisation, for (operand, scale, offset)."""
        x, gamma, mu, var, grad = self._alike(operand, scale, mean, variance, grad_output)
        options = _epsilon(epsilon), as_int(feature_index)
        return self._emit(name, ops.BatchNormGrad, x, gamma, mu, var, grad, *options)

    def cholesky(self, operand: Operand, *, lower: bool = False, name: str = "") -> ops.Cholesky:
        """The upper or the lower triangular factor of each positive definite matrix."""
        return self._emit(name, ops.Cholesky, self._operand(operand), bool(lower))

    def triangular_solve(
        self,
        a: Operand,
        b: Operand,
        *,
        left_side: bool = False,
        lower: bool = False,
        unit_diagonal: bool = False,
        transpose_a: TransposeKind | str = TransposeKind.NO_TRANSPOSE,
        name: str = "",
    ) -> ops.TriangularSolve:
        """Solves `x @ a = b` for a triangular `a`, or `a @ x = b` with `left_side`."""
        matrix, right = self._alike(a, b)
        flags = bool(left_side), bool(lower), bool(unit_diagonal)
        kind = as_choice(TransposeKind, transpose_a)
        return self._emit(name, ops.TriangularSolve, matrix, right, *flags, kind)

    def fft(
        self, operand: Operand, fft_type: FftType | str, fft_length: Ints, *, name: str = ""
    ) -> ops.Fft:
        """An `"FFT"`, `"IFFT"`, `"RFFT"` or `"IRFFT"` over the last dimensions."""
        kind = as_choice(FftType, fft_type)
        return self._emit(name, ops.Fft, self._operand(operand), kind, as_ints(fft_length))


def _epsilon(value: float) -> float:
    """XLA keeps it as an f32, and so does the parser."""
    return to_f32(as_float(value))
