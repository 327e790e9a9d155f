"""Shortcuts, the general route and the interpreter give the same values, on every element type."""

import numpy as np
import pytest

import hlo
from hlo import PrimitiveType
from hlo.eval import random_arguments
from hlo.eval.arrays.numerics import widened
from hlo.eval.kernels import convolution, gather_scatter
from hlo.eval.planning.recognition import arg_extremum, sort_keys
from tests.eval.programs import array, assert_same, comparator, reducer, run, run_every_way

ARRAY_TYPES = [t for t in PrimitiveType if t.is_array]
SCATTER = (
    "update_window_dims={1}, inserted_window_dims={0}, scatter_dims_to_operand_dims={0}, "
    "index_vector_dim=1"
)


def structural_ops(t):
    """A module that applies every op that is not elementwise to one element type."""
    opcodes = ["add", "multiply", "maximum", "minimum"]
    callees = "".join(reducer(opcode, t) for opcode in opcodes)
    ops = [
        "transpose(x), dimensions={1,0}",
        "reverse(x), dimensions={0}",
        f"{t}[2,4,3] broadcast(x), dimensions={{1,2}}",
        f"{'s8' if t is PrimitiveType.PRED else t}[2,2] iota(), iota_dimension=1",
        "concatenate(x, x), dimensions={1}",
        "pad(x, s), padding=1_-1_1x0_2_0",
        "dynamic-slice(x, one, one), dynamic_slice_sizes={2,2}",
        "dynamic-update-slice(x, x, one, one)",
        "gather(x, at), offset_dims={1}, collapsed_slice_dims={0}, start_index_map={0}, "
        "index_vector_dim=1, slice_sizes={1,2}",
        "clamp(s, x, x)",
        "dot(x, x), lhs_contracting_dims={0}, rhs_contracting_dims={0}",
        "dot(s, s), lhs_contracting_dims={}, rhs_contracting_dims={}",
        "convolution(image, image), window={size=3 pad=1_1}, dim_labels=bf0_oi0->bf0",
    ]
    for opcode in opcodes:
        ops += [
            f"reduce(x, s), dimensions={{1}}, to_apply={opcode}",
            f"reduce(s, s), dimensions={{}}, to_apply={opcode}",
            f"reduce-window(x, s), window={{size=2x1 pad=1_0x0_0}}, to_apply={opcode}",
            f"reduce-window(x, s), window={{size=1x3 pad=0_0x0_2}}, to_apply={opcode}",
            f"scatter(x, at, x), {SCATTER}, to_apply={opcode}",
        ]
    if not t.is_complex:
        total = ", type=TOTALORDER" if t.is_floating else ""
        callees += comparator(f"GT{total}", t, "gt")
        ops += [
            "sort(x), dimensions={0}, is_stable=true, to_apply=gt",
            "topk(x), k=2, largest=true",
            "select-and-scatter(x, x, s), window={size=2x1 pad=1_0x0_0}, select=gt, scatter=add",
        ]
    lines = "\n".join(f"v{n} = {op}" for n, op in enumerate(ops))
    return hlo.parse(f"""HloModule m
    {callees}
    ENTRY main {{
      x = {t}[4,3] parameter(0)
      s = {t}[] parameter(1)
      image = {t}[2,2,3] reshape(x)
      one = s32[] constant(1)
      at = s32[4] constant({{2, 0, 2, 7}})
      {lines}
      ROOT all = tuple({", ".join(f"v{n}" for n in range(len(ops)))})
    }}""")


@pytest.mark.parametrize("element_type", ARRAY_TYPES, ids=str)
def test_structural_ops_on_every_type(element_type):
    module = structural_ops(element_type)
    result = run_every_way(module, *random_arguments(module), rtol=1e-5, atol=1e-5)
    declared = module.entry.root.shape.elements
    assert [r.dtype for r in result[:13]] == [s.element_type.dtype for s in declared[:13]]


@pytest.mark.parametrize("element_type", ["f32", "bf16", "f16"])
@pytest.mark.parametrize(("opcode", "winner"), [("maximum", 0.0), ("minimum", -0.0)])
def test_extrema_of_zeros_and_nan_in_reducers(element_type, opcode, winner):
    x = array(element_type, [[0.0, -0.0], [-0.0, 0.0], [np.nan, 1], [1, np.nan]])
    init, callees = array(element_type, -winner), reducer(opcode, element_type)
    want = array(element_type, [winner, winner, np.nan, np.nan])
    reduce = f"r = reduce(p0, p1), dimensions={{1}}, to_apply={opcode}"
    assert_same(run(reduce, x, init, callees=callees), want)
    pool = f"r = reduce-window(p0, p1), window={{size=1x2}}, to_apply={opcode}"
    assert_same(run(pool, x, init, callees=callees), want[:, None])
    scatter = f"r = scatter(p0, p1, p2), {SCATTER}, to_apply={opcode}"
    for rows in (slice(0, 4), slice(2, 4)):
        at = np.arange(len(x[rows]), dtype=np.int32)
        assert_same(run(scatter, x[rows, :1], at, x[rows, 1:], callees=callees), want[rows, None])


def test_a_long_reduction_keeps_the_order_of_its_elements():
    last_non_zero = """last {
      a = s32[] parameter(0)
      b = s32[] parameter(1)
      zero = s32[] constant(0)
      is_zero = compare(b, zero), direction=EQ
      ROOT r = select(is_zero, a, b)
    }"""
    x = np.zeros((2, 1001), np.int32)
    x[0, [3, 500, 777]], x[1, [0, 1000]] = [1, 2, 3], [4, 5]
    body = "r = reduce(p0, p1), dimensions={1}, to_apply=last"
    assert run(body, x, np.int32(9), callees=last_non_zero).tolist() == [3, 5]


def test_a_reducer_that_is_not_elementwise_runs_on_each_element():
    via_vector = """sum {
      a = f32[] parameter(0)
      b = f32[] parameter(1)
      pair = f32[2] broadcast(b), dimensions={}
      ROOT r = reduce(pair, a), dimensions={0}, to_apply=add
    }"""
    body, x = "r = reduce(p0, p1), dimensions={1}, to_apply=sum", array("f32", [[1, 2], [3, 4]])
    assert run(body, x, np.float32(0), callees=reducer("add") + via_vector).tolist() == [6, 14]


def test_argmax_and_sort_of_jax_are_recognised():
    jnp = pytest.importorskip("jax.numpy")

    def program(x):
        return jnp.argmax(x, 1), jnp.argmin(x, 1), jnp.argsort(x), jnp.lexsort((x[1], x[0]))

    x = np.random.default_rng(0).integers(-2, 3, (3, 50)).astype(np.float32)
    x[2, [7, 30]] = np.nan
    module = hlo.jax.lower(program, x)
    want = x.argmax(1), x.argmin(1), x.argsort(kind="stable"), np.lexsort((x[1], x[0]))
    assert_same(run_every_way(module, x), tuple(w.astype(np.int32) for w in want))
    for inst in module.instructions():
        if inst.opcode in ("reduce", "sort"):
            assert (arg_extremum if inst.opcode == "reduce" else sort_keys)(inst.to_apply)


@pytest.mark.parametrize("length", [0, 1, 2, 7, 33])
def test_any_comparator_sorts_stably(length):
    by_difference = """before {
      a = s32[] parameter(0)
      b = s32[] parameter(1)
      i = s32[] parameter(2)
      j = s32[] parameter(3)
      d = subtract(a, b)
      zero = s32[] constant(0)
      ROOT r = compare(d, zero), direction=LT
    }"""
    keys = np.random.default_rng(length).integers(0, 4, (length, 2), np.int32)
    body = f"""i = s32[{length},2] iota(), iota_dimension=0
        r = sort(p0, i), dimensions={{0}}, is_stable=true, to_apply=before"""
    assert run(body, keys, callees=by_difference)[1].tolist() == keys.argsort(0, "stable").tolist()


@pytest.mark.parametrize("limit", [1, 50, 300])
def test_work_in_portions_gives_the_same(monkeypatch, limit):
    rng = np.random.default_rng(0)
    x, kernel = (
        rng.integers(0, 9, (3, 5, 4, 4), np.int32),
        rng.integers(0, 9, (2, 2, 2, 6), np.int32),
    )
    rows, at = rng.integers(0, 9, (60, 4), np.int32), rng.integers(-1, 9, 60, np.int32)
    body = f"""c = convolution(p0, p1), window={{size=2x2}}, dim_labels=b01f_01io->b01f,
            feature_group_count=2
        s = scatter(p2, p3, p2), {SCATTER}, to_apply=subtract
        r = tuple(c, s)"""
    whole = run(body, x, kernel, rows, at, callees=reducer("subtract", "s32"))
    monkeypatch.setattr(convolution, "_ELEMENTS_AT_ONCE", limit)
    monkeypatch.setattr(gather_scatter, "_POSITIONS_AT_ONCE", limit)
    assert_same(run(body, x, kernel, rows, at, callees=reducer("subtract", "s32")), whole)


@pytest.mark.parametrize("element_type", ["pred", "s4", "bf16", "f32", "c64", "c128"])
def test_select_on_large_arrays(element_type):
    rng = np.random.default_rng(0)
    a, b = array(element_type, rng.integers(-3, 4, (2, 10_000)))
    mask = rng.random(10_000) < 0.5
    got = run("r = select(p0, p1, p2)", mask, a, b)
    np.testing.assert_array_equal(widened(got), np.where(mask, widened(a), widened(b)))
