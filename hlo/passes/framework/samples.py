"""The inputs on which check mode compares a module before and after a pass."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from hlo.eval import random_arguments
from hlo.eval.arrays.numerics import type_of
from hlo.eval.values import map_leaves
from hlo.ir import HloModule

Sampler = Callable[[HloModule, int], list[Any]]
"""Gives the arguments of a module, for the device with the given number."""


_SMALL_BYTES = 4096
"""Few elements show few edge values at once, so such arguments are drawn many times."""


def argument_bytes(module: HloModule) -> int:
    return sum(p.shape.byte_size for p in module.entry.parameters if p.shape.is_static)


def samplers(module: HloModule, seed: int, *, with_edges: bool) -> Iterator[tuple[str, Sampler]]:
    def sample(seed: int, edges: bool, fill: float | None, m: HloModule, device: int) -> list[Any]:
        arguments = random_arguments(m, seed + 1000 * device, edge_values=edges)
        return (
            arguments
            if fill is None
            else [map_leaves(partial(_filled, fill), a) for a in arguments]
        )

    yield f"random inputs (seed {seed})", partial(sample, seed, False, None)
    if not module.entry.parameters:
        return
    is_small = argument_bytes(module) < _SMALL_BYTES
    for each in range(seed + 1, seed + (13 if is_small else 2)):
        edges = with_edges and each % 4 != seed % 4
        kind = "inputs with edge values" if edges else "random inputs"
        yield f"{kind} (seed {each})", partial(sample, each, edges, None)
    for fill in (-0.0, 0.0, np.nan, np.inf, -np.inf) if with_edges else ():
        yield f"inputs whose floats are all {fill}", partial(sample, seed, False, fill)


def _filled(fill: float, value: Any) -> Any:
    if not type_of(value.dtype).is_inexact:
        return value
    with np.errstate(all="ignore"):
        return np.full(value.shape, fill).astype(value.dtype)
