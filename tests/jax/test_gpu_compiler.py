"""XLA's GPU compiler without a GPU. `make test-gpu-compiler` installs it, and runs these."""

import json
import warnings

import numpy as np
import pytest

import hlo
import hlo.jax
from hlo.analysis import Chip, estimate_memory
from hlo.jax import gpu_compiler, gpus
from tests.analysis.helpers import run, text_of

if not gpus.compiler_version():
    pytest.skip("the `gpu` extra is not installed", allow_module_level=True)

with warnings.catch_warnings(action="ignore"):  # JAX warns if the plugin lags behind it.
    import jax
    import jax.numpy as jnp
    from jax.experimental.custom_partitioning import custom_partitioning

    from tests.analysis.h100_answers import CASES

MIB = 2**20
NEGATION = text_of("x = f32[512,512] parameter(0)\n y = f32[512,512] negate(x)")


@pytest.fixture(autouse=True, scope="module")
def own_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HLO_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


def cut(*axes):
    """Over two nodes."""
    mesh = jax.sharding.Mesh(np.reshape(hlo.jax.devices("h100", 16), (8, 2)), ("x", "y"))
    return jax.NamedSharding(mesh, jax.P(*axes))


def matrix(*axes):
    return jax.ShapeDtypeStruct((4096, 4096), jnp.float32, sharding=cut(*axes))


@pytest.fixture(scope="module")
def step(tmp_path_factory):
    """A folder with its three spellings, and what JAX's own compilation of it allocates."""

    def function(x, w):
        y = jax.lax.with_sharding_constraint(x @ w, cut("x", jax.P.UNCONSTRAINED))
        specs = {"in_specs": (jax.P("x"), jax.P("y")), "out_specs": (jax.P(), jax.P("y"))}
        manual = jax.shard_map(lambda y, w: (jax.lax.psum(y, "x"), w * 2), mesh=cut().mesh, **specs)
        return *manual(y, w), y

    folder = tmp_path_factory.mktemp("step")
    jitted = jax.jit(function, out_shardings=(cut("y"), None, None), donate_argnums=1)
    lowered = jitted.lower(matrix("x"), matrix(None, "y"))
    use = lowered.compile(gpus.OPTIONS | {"xla_dump_to": str(folder / "dump")}).memory_analysis()
    (folder / "step.mlir").write_text(lowered.as_text())
    (folder / "step.hlo").write_text(lowered.as_text("hlo"))
    next(folder.glob("dump/*before_optimizations.txt")).rename(folder / "dumped.hlo")
    ends = use.argument_size_in_bytes + use.output_size_in_bytes - use.alias_size_in_bytes
    return folder, ends + use.temp_size_in_bytes


def answer(*command, **options):
    done = run(*map(str, command), "--chip", "h100", "--json", **options)
    return json.loads(done.stdout)


@pytest.mark.parametrize("name", ["step.mlir", "step.hlo", "dumped.hlo"])
def test_each_spelling_of_a_step_allocates_what_jax_gets(step, name):
    facts = answer("memory", step[0] / name)
    assert (facts["compiled_for"], facts["fits"]) == ("h100", True)
    assert facts["allocated_range"] == [step[1], step[1]]


def test_every_question_is_answered_from_the_one_compilation(step, monkeypatch, tmp_path):
    path = step[0] / "step.mlir"
    assert run("compile", str(path), "--chip", "h100", "-o", str(tmp_path)).exit_code == 0
    assert answer("memory", tmp_path)["allocated_bytes"] == step[1]
    assert "empty folder" in run("compile", str(path), "--chip", "h100", "-o", str(tmp_path)).stderr
    monkeypatch.setattr(gpu_compiler, "_run_child", None)
    assert "partitioner" in {c["written_by"] for c in answer("collectives", path)["collectives"]}
    assert answer("stats", path)["xla_version"] == gpus.compiler_version()
    assert answer("check", path)["is_ok"]
    assert not answer("check", path, "--max-peak", step[1] - 1)["is_ok"]
    assert answer("diff", path, path, "--summary")["old"]["collective_bytes"] > 0


@pytest.mark.parametrize("chip", ["a100", "a100-40gb", "l4", "h200", "b200", "gb200"])
def test_every_nvidia_chip_compiles(chip):
    x = jax.ShapeDtypeStruct((512, 512), jnp.bfloat16)
    module = hlo.jax.lower_optimized(lambda x: jnp.sort(x @ x), x, chip=chip)
    assert module.is_scheduled and estimate_memory(module).target == "gpu"


def test_a_call_that_is_stood_in_for_keeps_its_arrays_cut():
    @custom_partitioning
    def kernel(x):
        return jnp.sin(x), x.sum(1)

    def function(x):
        jax.debug.print("{}", x.max())
        return [y + 1 for y in kernel(x * 2)]

    kernel.def_partition(partition=None, sharding_rule="i j -> i j, i")
    found = hlo.jax.plan(lambda: (function, (matrix("x"),)), "h100").best
    assert found.allocated_bytes < 4 * 8 * MIB  # One whole array would be 64 MiB.
    assert "CustomSPMDPartitioning" in found.note and "callback" in found.note


def test_an_older_dump_keeps_its_tuples_its_aliases_and_its_shardings():
    rows = "{devices=[4,1]<=[4]}"
    entry = f"""p = (f32[1024,1024], f32[]) parameter(0), sharding={{{rows}, {{replicated}}}}
        x = f32[1024,1024] get-tuple-element(p), index=0
        y = f32[1024,1024] custom-call(x), custom_call_target="CustomSPMDPartitioning"
        t = (f32[1024,1024]) tuple(y), sharding={{{rows}}}"""
    text = text_of(entry, header=", input_output_alias={ {0}: (0, {0}, may-alias) }")
    facts = answer("memory", "-", stdin=text)
    assert (facts["alias_bytes"], facts["temporary_bytes"]) == (MIB, MIB)
    assert facts["stand_ins"] == [{"target": "CustomSPMDPartitioning", "count": 1}]


@pytest.mark.parametrize("name", CASES)
def test_the_answers_that_test_the_estimate_are_xlas(name):
    compiled = CASES[name].lowered(hlo.jax.devices("h100", 4)).compile(gpus.OPTIONS)
    assert round(compiled.memory_analysis().temp_size_in_bytes / MIB) == CASES[name].temporary_mib


def test_a_solver_works_on_one_devices_batch():
    x = jax.ShapeDtypeStruct((64, 256, 256), jnp.float32, sharding=cut("x"))
    module = hlo.jax.lower_optimized(jnp.linalg.cholesky, x)
    assert estimate_memory(module).allocated_bytes < 4 * 2 * MIB


def test_past_the_time_limit_a_question_is_estimated_and_a_verdict_refused():
    limit = ["-", "--chip", "h100", "--timeout", "0.01"]
    asked = run("memory", *limit, "--json", stdin=NEGATION)
    assert "still compiling" in asked.stderr and json.loads(asked.stdout)["compiled_for"] is None
    assert run("check", *limit, stdin=NEGATION).exit_code == 2


def test_a_damaged_entry_of_the_cache_is_compiled_again():
    module, chip = hlo.parse(NEGATION), Chip.load("h100")
    path = gpu_compiler.compile_for(module, chip).stage.path
    path.write_bytes(path.read_bytes()[:100])
    assert gpu_compiler.compile_for(module, chip).stage.assignment.allocated_bytes == 2 * MIB


def test_advice_for_a_chip_is_on_what_xla_compiles_for_it():
    step = (
        'x = f32[1024,1024] parameter(0), metadata={op_name="state"}\n y = f32[1024,1024] add(x, x)'
    )
    result = run("advise", "-", "--chip", "h100", "--json", stdin=text_of(step))
    data = json.loads(result.stdout)
    assert (data["compiled_for"], data["fits"], data["allocated_bytes"]) == ("h100", True, 8 * MIB)
    (finding,) = data["findings"]
    assert finding["saves_bytes"] == 4 * MIB and '("state",)' in finding["fix"]
    assert "not compiled" not in result.stderr
