"""Small programs, each of which turns on one thing that XLA does, and its answers for an H100.

`tests/jax/test_gpu_compiler.py` holds these answers to the real compiler.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

N = 4096


class Case(NamedTuple):
    temporary_mib: int
    function: object
    arguments: tuple
    donated: tuple = ()

    def lowered(self, devices=None):
        """A program that cuts an array runs on 4 devices along `x`, and any other on one."""
        count = 4 if any(axes for _, _, axes in self.arguments) else 1
        mesh = jax.sharding.AbstractMesh((count,), ("x",), (jax.sharding.AxisType.Auto,))
        mesh = jax.sharding.Mesh(devices[:count], ("x",)) if devices else mesh
        arguments = [
            jax.ShapeDtypeStruct(shape, dtype, sharding=jax.NamedSharding(mesh, jax.P(*axes)))
            for shape, dtype, axes in self.arguments
        ]
        traced = jax.jit(self.function, donate_argnums=self.donated).trace(*arguments)
        return traced.lower(lowering_platforms=("cuda",))


def array(*shape, dtype="float32", cut=()):
    return shape, dtype, cut


def cut_like(x, *axes):
    return lax.with_sharding_constraint(
        x, jax.NamedSharding(jax.typeof(x).sharding.mesh, jax.P(*axes))
    )


def pooled(x):
    return lax.reduce_window(x, -jnp.inf, lax.max, (1, 2, 2, 1), (1, 2, 2, 1), "VALID").sum()


def convolved(image, kernel):
    names = "NHWC", "HWIO", "NHWC"
    return lax.conv_general_dilated(image, kernel, (2, 2), "SAME", dimension_numbers=names)


def momentum_with_norm(w, m, g):
    m = 0.9 * m + g
    return w - m, m, jnp.square(w - m).sum()


def filled(cache, row):
    return lax.fori_loop(0, N, lambda n, cache: cache.at[n].set(row * n), cache)


def weighted_rows(table, ids, weights):
    return (table[ids] * weights[..., None]).sum(1)


def decoded(table, x):
    return lax.fori_loop(0, 8, lambda _, x: table[(x @ table.T).argmax(1)], x)


SQUARE, ROW, IDS = array(N, N), array(N), array(N, dtype="int32")
ROWS, COLUMNS = array(N, N, cut=("x",)), array(N, N, cut=(None, "x"))
IMAGE = array(16, 128, 128, 64)
BAGS = array(N, 64, dtype="int32"), array(N, 64)

CASES = {
    "a product with a vector is a reduction": Case(
        0, lambda x, v: (x * x - x) @ v, (array(1024, N), ROW)
    ),
    "a sum of three joins its user": Case(
        0, lambda x: jnp.sqrt(x.sum(2)).sum(1), (array(N, N, 3),)
    ),
    "a softmax between products is stored": Case(
        128, lambda q, k: jax.nn.softmax(q @ k.T) @ k, (array(N, 64),) * 2
    ),
    "rows from a cached table join their sum": Case(0, weighted_rows, (array(N, 256), *BAGS)),
    "rows from a larger one are stored": Case(256, weighted_rows, (array(64 * N, 256), *BAGS)),
    "a product reads a tied table where it lies": Case(
        4, decoded, (array(4 * N, 1024), array(64, 1024))
    ),
    "a cumulative sum is a tree": Case(8, lambda x: x.cumsum(1).max(1), (SQUARE,)),
    "a solver transposes its arguments": Case(
        128, lambda a, b: lax.linalg.triangular_solve(a, b, left_side=True), (SQUARE, SQUARE)
    ),
    "a transform needs its axis last": Case(
        256, lambda x: abs(jnp.fft.fft(x, axis=0)).sum(0), (array(N, N, dtype="complex64"),)
    ),
    "a short row is sorted in place": Case(0, lambda x: x.sort(stable=False), (SQUARE,)),
    "a long one by radix": Case(516, jnp.argsort, (array(N * N),)),
    "a few of the largest take one pass": Case(0, lambda x: lax.top_k(x, 4), (SQUARE,)),
    "many take a sort": Case(133, lambda x: lax.top_k(x, 64), (SQUARE,)),
    "the gradient of a pool scatters": Case(80, jax.grad(pooled), (IMAGE,)),
    "an image is padded if its sides differ": Case(65, convolved, (IMAGE, array(3, 3, 64, 64))),
    "a ragged product copies its rows for each group": Case(
        128, lax.ragged_dot, (array(N, 1024), array(8, 1024, 1024), array(8, dtype="int32"))
    ),
    "a scatter into zeros adds in place": Case(
        0, lambda x, ids, rows: x + jnp.zeros_like(x).at[ids].add(rows), (SQUARE, IDS, SQUARE), (0,)
    ),
    "a loop fills a donated array in place": Case(0, filled, (SQUARE, ROW), (0,)),
    "an update with its norm is one kernel": Case(0, momentum_with_norm, (SQUARE,) * 3, (0, 1)),
    "donated weights are replaced one by one": Case(
        64, lambda *weights: [w @ w for w in weights], (SQUARE,) * 4, (0, 1, 2, 3)
    ),
    "weights are gathered": Case(64, lambda x, w: x @ w, (ROWS, ROWS)),
    "partial products are summed": Case(64, lambda x, w: jnp.tanh(x @ w).sum(0), (COLUMNS, ROWS)),
    "or summed and cut": Case(64, lambda x, w: cut_like(x @ w, "x"), (COLUMNS, ROWS)),
    "an array is cut along another axis": Case(16, lambda x: cut_like(x * 2, None, "x"), (ROWS,)),
    "a transform gathers its axis": Case(
        256, lambda x: abs(jnp.fft.fft(x)).sum(), (array(N, N, dtype="complex64", cut=(None, "x")),)
    ),
    "a roll needs only a halo": Case(0, lambda x: x + jnp.roll(x, 1, 0), (ROWS,)),
}
