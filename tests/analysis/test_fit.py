"""Whether a step fits a chip, and how long it takes, without XLA's GPU compiler."""

import json

import attrs
import pytest

import hlo
from hlo.analysis import Chip, estimate_memory, roofline
from hlo.jax import gpu_compiler
from tests.analysis.helpers import SUM, module_of, run, text_of

MIB, GIB = 2**20, 2**30
SQUARE = "f32[512,512]"  # One MiB.
PRODUCT = "lhs_contracting_dims={1}, rhs_contracting_dims={0}"
TOY = """flops_per_second.bf16 = 1e12
memory_bytes_per_second = 1e11
network_bytes_per_second = 1e10
"""
TWO_PRODUCTS = f"""x = {SQUARE} parameter(0)
    y = {SQUARE} dot(x, x), {PRODUCT}
    z = {SQUARE} dot(y, y), {PRODUCT}"""


@pytest.fixture(autouse=True)
def usual_fraction(monkeypatch):
    monkeypatch.delenv("XLA_PYTHON_CLIENT_MEM_FRACTION", raising=False)
    monkeypatch.delenv("XLA_CLIENT_MEM_FRACTION", raising=False)


@pytest.fixture
def chip_file(tmp_path):
    def write(more=""):
        (tmp_path / "toy.toml").write_text(TOY + more)
        return str(tmp_path / "toy.toml")

    return write


def test_the_capacity_is_what_jax_and_the_runtime_leave(monkeypatch):
    assert Chip.load("h100").capacity_bytes == 84_942_979_072 * 3 // 4
    assert Chip.load("v6e").capacity_bytes == 31.25 * GIB
    monkeypatch.setenv("XLA_PYTHON_CLIENT_MEM_FRACTION", ".5")
    assert Chip.load("h100").capacity_bytes == 84_942_979_072 // 2
    assert Chip.load("v6e").capacity_bytes == 31.25 * GIB
    monkeypatch.setenv("XLA_PYTHON_CLIENT_MEM_FRACTION", "most")
    with pytest.raises(hlo.HloError, match=r"must be a share such as 0\.9"):
        _ = Chip.load("h100").capacity_bytes


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("memory_bytes = 10\nreserved_bytes = 10", "leaves nothing"),
        ("memory_fraction = 75", "must be a share"),
        ("memory_bytes = 10\ncuda.core = 1", "no `cuda.core`"),
        ("memory_bytes = 10\ncuda.cores = 1", "`cuda.name` is missing"),
        ("memory_bytes = 10\ncuda = 1", "`cuda` is a table"),
    ],
)
def test_a_fault_in_a_chip_file_is_named(chip_file, more, message):
    with pytest.raises(hlo.HloError, match=message):
        Chip.load(chip_file(more))


@pytest.mark.parametrize(
    ("header", "more", "fits", "first"),
    [
        (", is_scheduled=true", f"memory_bytes = {9 * MIB}", True, "fits on toy, with"),
        ("", f"memory_bytes = {9 * MIB}", True, "fits on toy, with"),
        ("", f"memory_bytes = {2 * MIB}", False, "does not fit on toy, by"),
        ("", f"memory_bytes = {3 * MIB}", None, "Too close to tell"),
        ("", "", None, "has no `memory_bytes`"),
    ],
)
def test_the_first_line_gives_the_verdict(chip_file, header, more, fits, first):
    command, text = ["memory", "-", "--chip", chip_file(more)], text_of(TWO_PRODUCTS, "", header)
    assert first in run(*command, stdin=text).stdout.splitlines()[0]
    facts = json.loads(run(*command, "--json", stdin=text).stdout)
    assert (facts["fits"], facts["compiled_for"], facts["allocated_bytes"]) == (fits, None, 3 * MIB)
    assert 2 * MIB < facts["allocated_range"][0] <= 3 * MIB < facts["allocated_range"][1]


def test_a_module_that_is_compiled_for_a_gpu_is_judged_to_the_byte(chip_file):
    module = module_of(
        f'x = {SQUARE} parameter(0)\n y = {SQUARE} custom-call(x), custom_call_target="__gpu$f"',
        header=", is_scheduled=true",
    )
    for size, fits in ((2 * MIB, True), (2 * MIB - 1, False)):
        assert estimate_memory(module, chip=chip_file(f"memory_bytes = {size}")).fits is fits


def test_a_step_with_an_array_of_unknown_size_is_not_said_to_fit():
    module = module_of("x = f32[?] parameter(0)\n y = f32[?] negate(x)")
    assert estimate_memory(module, chip="h100").fits is None


@pytest.mark.parametrize(("size", "status"), [(9 * MIB, 0), (3 * MIB, 1), (2 * MIB, 1)])
def test_check_passes_for_a_chip_only_if_the_whole_range_fits(chip_file, size, status):
    chip = chip_file(f"memory_bytes = {size}")
    assert run("check", "-", "--chip", chip, stdin=text_of(TWO_PRODUCTS)).exit_code == status


def test_the_expected_time_is_at_the_chips_efficiencies_with_latencies(chip_file):
    shares = "product_efficiency = 0.5\nnetwork_efficiency = 0.25\n"
    chip = Chip.load(chip_file(shares))
    module = module_of(
        f"""x = {SQUARE} parameter(0)
        y = {SQUARE} dot(x, x), {PRODUCT}
        z = {SQUARE} all-reduce(y), replica_groups={{{{0,1}}}}, to_apply=sum""",
        SUM,
        ", is_scheduled=true, replica_count=2",
    )
    product, exchange = 2 * 512**3 / 1e12, MIB / 1e10
    step = roofline(module, chip)
    assert step.seconds == pytest.approx(product + exchange)
    assert step.expected_seconds == pytest.approx(2 * product + 5.7e-6 + 4 * exchange + 5e-6)
    without_launches = roofline(module, attrs.evolve(chip, name="my-tpu"))
    assert without_launches.expected_seconds == pytest.approx(2 * product + 4 * exchange)


def test_a_plan_ranks_its_rows_and_finds_the_largest_batch(chip_file):
    jax = pytest.importorskip("jax")
    from hlo.jax import plan

    def setup(batch, dtype):
        return jax.numpy.negative, (jax.ShapeDtypeStruct((batch, MIB), dtype),)

    chip, tried = chip_file(f"memory_bytes = {130 * MIB}"), []
    types = {"wide": "float32", "narrow": "float16", "odd": "float7"}
    found = plan(
        setup, chip, batch=range(1, 65), dtype=types, largest="batch", progress=tried.append
    )
    # An argument, a result, and in the range's high end one and a half more of the same.
    assert [row.choices["batch"] for row in found.rows[:2]] == [130 // 7, 130 // 14]
    assert found.best.choices["dtype"] == "float16"
    assert len(tried) < 20
    assert "float7" in found.rows[-1].error
    assert found.to_json()["rows"][0]["choices"] == {"batch": "18", "dtype": "narrow"}
    assert "failed" in str(found)
    with pytest.raises(hlo.HloError, match="`dtype` has to be one of the choices, with numbers"):
        plan(setup, chip, batch=[1], dtype=types, largest="dtype")


def test_without_the_compiler_a_question_is_estimated_and_a_compilation_refused(monkeypatch):
    gpus = pytest.importorskip("hlo.jax.gpus")
    monkeypatch.setattr(gpus, "compiler_version", lambda: None)
    asked = run("stats", "-", "--chip", "h100", "--json", stdin=text_of(TWO_PRODUCTS))
    assert json.loads(asked.stdout)["compiled_for"] is None
    assert "`gpu` extra" in asked.stderr
    refused = run("compile", "-", "--chip", "h100", stdin=text_of(TWO_PRODUCTS))
    assert refused.exit_code and "`gpu` extra" in refused.stderr
    with pytest.raises(hlo.HloError, match="only an NVIDIA GPU"):
        gpus.devices("v6e", 4)


def test_a_dump_is_complete_only_once_the_compiled_module_is_written(tmp_path):
    (dump := tmp_path / "dump").mkdir()
    (dump / "module_0001.f.gpu_after_optimizations-memory-usage-report.txt").write_text("Total")
    assert not gpu_compiler._has_dumped(tmp_path)
    module = dump / "module_0001.f.gpu_after_optimizations.txt"
    text = module_of(TWO_PRODUCTS, SUM).to_text()
    for end in (0, text.index("ENTRY"), text.rindex("ROOT"), len(text)):
        module.write_text(text[:end])
        assert gpu_compiler._has_dumped(tmp_path) == (end == len(text))
