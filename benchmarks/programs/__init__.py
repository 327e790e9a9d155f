"""Families of JAX programs, each of which draws its sizes, its type and its mesh from a seed.

They have few ops and large arrays, so that they compile quickly. No array is ever allocated.
"""

import functools
import random

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

FAMILIES = {}


class Draw:
    """The random choices of one program, and its arguments."""

    def __init__(self, name, devices):
        self.random = random.Random(name)
        shape = self.pick((1, 1), (1, 1), (1, 1), (8, 1), (4, 2), (2, 4))
        grid = np.array(devices[: shape[0] * shape[1]]).reshape(shape)
        self.mesh = jax.sharding.Mesh(grid, ("data", "model"))
        self.real = self.pick(jnp.float32, jnp.bfloat16)
        self.fsdp = self.pick(None, "data")

    def pick(self, *choices):
        return self.random.choice(choices)

    def sharding(self, *axes):
        return jax.NamedSharding(self.mesh, jax.P(*axes))

    def array(self, shape, *axes, dtype=jnp.float32):
        return jax.ShapeDtypeStruct(shape, dtype, sharding=self.sharding(*axes))

    def by_batch(self, x):
        return lax.with_sharding_constraint(x, self.sharding("data"))

    def training(self, loss, weights, *batch):
        """A step of SGD or of Adam, on weights in f32."""

        def gradient(weights, batch):
            cast = functools.partial(jax.tree.map, lambda w: w.astype(self.real))
            return jax.value_and_grad(lambda w: loss(cast(w), *batch).astype(jnp.float32))(weights)

        def sgd(weights, batch):
            value, grads = gradient(weights, batch)
            return jax.tree.map(lambda w, g: w - 0.1 * g, weights, grads), value

        def adam(state, batch):
            weights, m, v = state
            value, grads = gradient(weights, batch)
            m = jax.tree.map(lambda m, g: 0.9 * m + 0.1 * g, m, grads)
            v = jax.tree.map(lambda v, g: 0.99 * v + 0.01 * g * g, v, grads)
            weights = jax.tree.map(lambda w, m, v: w - m / (jnp.sqrt(v) + 1e-8), weights, m, v)
            return (weights, m, v), value

        step, state = self.pick((sgd, weights), (adam, (weights,) * 3))
        kept = jax.tree.map(lambda w: w.sharding, state), None
        return jax.jit(step, donate_argnums=self.pick((), 0, 0), out_shardings=kept), state, batch


def family(kind):
    def register(function):
        FAMILIES[f"{function.__module__.rpartition('.')[2]}.{function.__name__}"] = kind, function
        return function

    return register


def names(module, seeds=1):
    own = [name for name, (_, made) in FAMILIES.items() if made.__module__ == module.__name__]
    return [f"{name}-{seed}" for name in own for seed in range(seeds)]


def lower(name, devices):
    """`name` is that of a family and a seed, as in `tuning.decoder-3`."""
    function, *arguments = FAMILIES[name.rpartition("-")[0]][1](Draw(name, devices))
    is_jitted = isinstance(function, jax.stages.Wrapped)
    return (function if is_jitted else jax.jit(function)).lower(*arguments)
