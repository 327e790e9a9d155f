"""The memory of a module that is not compiled yet, against what XLA then allocates."""

import pytest

import hlo
from hlo.analysis import estimate_memory, propagate_shardings
from tests import test_cases
from tests.analysis.helpers import SUM, module_of, run, text_of

jax = pytest.importorskip("jax")

import jax.numpy as jnp  # noqa: E402

from tests.analysis.h100_answers import CASES, pooled  # noqa: E402

MIB = 2**20
SQUARE = "f32[512,512]"  # One MiB.
PRODUCT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
SIZED_CASES = [path for path in test_cases.CASES if path.stem != "placement"]  # It has bad layouts.
LESS = """
less {
  l = f32[] parameter(0)
  r = f32[] parameter(1)
  is_less = pred[] compare(l, r), direction=LT
}
"""


@pytest.mark.parametrize("name", CASES)
def test_the_temporaries_are_xlas(name):
    module = hlo.parse(CASES[name].lowered().as_text())
    found = estimate_memory(module, chip="h100").temporary_bytes / MIB
    assert found == pytest.approx(CASES[name].temporary_mib, rel=0.05, abs=0.5)


def rolled_twice(u):
    around = jnp.roll(u, 1, 0) + jnp.roll(u, -1, 1)
    return jnp.fft.fft(around * u), around - u


def channels_first(x, kernel):
    for _ in range(2):
        x = jax.nn.relu(jax.lax.conv(x, kernel, (1, 1), "SAME"))
    return jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, (1, 1, 2, 2), (1, 1, 2, 2), "VALID")


ON_A_CPU = {
    "a library sums what it never stores": (
        lambda x: (1 / (jnp.square(x[:, None] - x).sum(-1) + 1)).sum(1),
        (4096, 3),
    ),
    "but it cannot select": (
        lambda x: jnp.where(x > 0, x, 0.5).sum(1),
        (2048, 2048),
    ),
    "a roll is not computed twice": (rolled_twice, (2048, 2048)),
    "a convolution wants its features last": (channels_first, (16, 64, 64, 64), (64, 64, 3, 3)),
    "the gradient of a pool stores iotas": (jax.grad(pooled), (16, 64, 64, 64)),
    "a cumulative sum stores its blocks": (lambda x: jnp.exp(x).cumsum(1).max(1), (2048, 2048)),
    "a product takes a transpose in": (lambda x: (x + 1).T @ (x + 1), (8192, 512)),
    "but not one that needs a reshape": (
        lambda x, y: jnp.einsum("bti,btj->ij", x, y),
        *[(16, 512, 512)] * 2,
    ),
}


@pytest.mark.skipif(jax.__version_info__ < (0, 12), reason="the rules are the newest XLA's")
@pytest.mark.parametrize("name", ON_A_CPU)
def test_the_temporaries_are_xlas_on_a_cpu(name):
    function, *shapes = ON_A_CPU[name]
    lowered = jax.jit(function).lower(*(jax.ShapeDtypeStruct(shape, "float32") for shape in shapes))
    truth = lowered.compile().memory_analysis().temp_size_in_bytes
    found = estimate_memory(hlo.parse(lowered.as_text())).temporary_bytes
    assert found == pytest.approx(truth, rel=0.1, abs=MIB / 2)


def test_an_estimate_for_a_cpu_says_how_to_ask_for_a_chip():
    text = text_of(f"x = {SQUARE} parameter(0)\n y = {SQUARE} negate(x)")
    assert "give `--chip`" in run("memory", "-", stdin=text).stdout
    assert "give `--chip`" not in run("memory", "-", "--chip", "v6e", stdin=text).stdout


def test_what_fuses_or_repeats_takes_no_memory():
    outer = """x = f32[4096] parameter(0)
        a = f32[4096,4096] broadcast(x), dimensions={0}
        b = f32[4096,4096] broadcast(x), dimensions={1}
        d = f32[4096,4096] subtract(a, b)
        s = f32[4096,4096] multiply(d, d)
        zero = f32[] constant(0)
        r = f32[4096] reduce(s, zero), dimensions={1}, to_apply=sum"""
    assert estimate_memory(module_of(outer, SUM), chip="h100").allocated_bytes == 2 * 4 * 4096
    twice = f"""x = {SQUARE} parameter(0)
        y = {SQUARE} dot(x, x), {PRODUCT}
        again = {SQUARE} dot(x, x), {PRODUCT}
        unused = {SQUARE} dot(y, x), {PRODUCT}
        z = {SQUARE} dot(y, again), {PRODUCT}"""
    found = estimate_memory(module_of(twice), chip="h100")
    assert found.allocated_bytes == 3 * MIB
    assert [step.name for step in found.steps] == ["y", "z"]


def test_a_cpu_fills_the_stacks_of_all_loops_at_the_start_and_a_gpu_each_in_its_turn():
    def loss(scale, x):
        for _ in range(4):
            for_each = jax.lax.scan(lambda x, _: (jax.numpy.tanh(x * scale),) * 2, x, length=100)
            x = for_each[1].std(0)
        return x.sum()

    shapes = (jax.ShapeDtypeStruct(shape, "float32") for shape in ((), (512, 512)))
    lowered = jax.jit(loss).lower(*shapes)
    module, truth = hlo.parse(lowered.as_text("hlo")), lowered.compile().memory_analysis()
    low, high = estimate_memory(module).allocated_range
    assert low < 400 * MIB < truth.temp_size_in_bytes < high
    assert estimate_memory(module, chip="h100").allocated_bytes < 110 * MIB


@pytest.mark.parametrize(
    "note", ['num_batch_dims="1"', 'xla.sdy.sharding_rule="#r<([i, j])->([i, k]) {i=8, j=4, k=4}>"']
)
def test_a_kernel_passes_on_the_sharding_of_its_batch(note):
    module = module_of(f"""x = f32[8,4] parameter(0), sharding={{devices=[2,2]<=[4]}}
        y = f32[8,4] custom-call(x), custom_call_target="k", frontend_attributes={{{note}}}""")
    assert propagate_shardings(module)[module["y"]].tile_counts == (2, 1)


def output_and_temporaries_of_a_lookup(table_rows, ids):
    cut = "sharding={devices=[4,1]<=[4]}"
    module = module_of(f"""table = f32[{table_rows},256] parameter(0), {cut}
        ids = s32[{ids},1] parameter(1), {cut}
        rows = f32[{ids},256] gather(table, ids), offset_dims={{1}}, collapsed_slice_dims={{0}},
            start_index_map={{0}}, index_vector_dim=1, slice_sizes={{1,256}}""")
    found = estimate_memory(module, chip="h100")
    return found.output_bytes, found.temporary_bytes


def test_rows_that_are_cut_along_the_axis_of_their_indices_are_looked_up_in_full():
    assert output_and_temporaries_of_a_lookup(table_rows=4096, ids=1024) == (MIB // 4, MIB)


def test_a_table_is_gathered_if_it_is_smaller_than_all_the_rows_that_are_looked_up():
    assert output_and_temporaries_of_a_lookup(table_rows=1024, ids=8192) == (2 * MIB, MIB)


def test_of_the_random_bits_of_a_dropout_only_the_mask_is_stored():
    def dropped(key, x):
        mask = jax.random.bernoulli(key, 0.9, x.shape)
        return (mask * x).sum(0), (mask * x**2).sum(1)

    shapes = jax.ShapeDtypeStruct((2,), "uint32"), jax.ShapeDtypeStruct((1024, 1024), "float32")
    lowered = jax.jit(dropped).trace(*shapes).lower(lowering_platforms=("cuda",))
    assert estimate_memory(hlo.parse(lowered.as_text()), chip="h100").temporary_bytes < 2 * MIB


def test_every_device_sorts_the_whole_of_a_vector():
    body = """x = f32[64] parameter(0), sharding={devices=[4]<=[4]}
        y = f32[64] sort(x), dimensions={0}, to_apply=less"""
    module = module_of(body, LESS)
    assert str(propagate_shardings(module)[module["y"]]) == "{replicated}"


def test_a_batch_stays_cut_through_a_call_between_products_with_cut_weights():
    cut = "sharding={devices=[4,1]<=[4]}"
    callee = f"\nact {{\n a = {SQUARE} parameter(0)\n b = {SQUARE} tanh(a)\n}}\n"
    body = f"""x = {SQUARE} parameter(0), {cut}
        w = {SQUARE} parameter(1), {cut}
        h = {SQUARE} dot(x, w), {PRODUCT}
        g = {SQUARE} call(h), to_apply=act
        y = {SQUARE} dot(g, w), {PRODUCT}"""
    module = module_of(body, callee)
    assert propagate_shardings(module)[module["g"]].tile_counts == (4, 1)


@pytest.mark.parametrize("chip", [None, "h100", "tpu-v6e"])
@pytest.mark.parametrize("path", SIZED_CASES, ids=lambda path: path.stem)
def test_every_op_has_an_estimate_even_if_it_is_ill_typed(path, chip):
    entry = (module := hlo.load(path)).entry
    entry.root = entry.add(hlo.ops.Tuple(entry.instructions))
    found = estimate_memory(module, chip=chip)
    low, high = found.allocated_range
    assert 0 < low <= found.allocated_bytes <= high


def test_a_sparse_convolution_keeps_its_third_operand():
    module = module_of("""x = f32[1,1024,256] parameter(0)
        k = f32[2,64,256] parameter(1)
        i = s32[2,64,256] parameter(2)
        y = f32[1,1024,256] convolution(x, k, i), window={size=2 pad=0_1},
            dim_labels=b0f_0io->b0f,
            sparsity_config={rhs={sparsity=1x4 dimension=1 stride=1 idx=2}}""")
    assert estimate_memory(module, chip="h100").temporary_bytes == MIB  # The padded image.
