"""What an error shows, for modules that were read, edited or never text at all."""

import json

import pytest
from click.testing import CliRunner

import hlo
from hlo import ops
from hlo.cli import main
from hlo.ir import HloComputation, HloModule
from hlo.verifier import diagnose, verify_instruction
from tests.docs_blocks import ROOT, run_page

BAD = """HloModule m

ENTRY main {
  x = f32[2,3] parameter(0)
  bias = f32[3] parameter(1)
  ROOT sum = f32[2,3] add(x, bias), metadata={source_file="model.py" source_line=12}
}
"""
GOOD = BAD.replace("add(x, bias)", "add(x, x)")
MIXED = BAD.replace("f32[3]", "bf16[2,3]")


def parameter(shape, name="x"):
    return ops.Parameter(0, name=name, shape=hlo.Shape.parse(shape))


def test_an_error_leads_to_the_operand_its_definition_and_the_python_line():
    (error,) = diagnose(hlo.parse(BAD))
    assert (error.line, error.column) == (6, 30)
    definition, origin = error.notes
    assert (definition.line, definition.column) == (5, 3)
    assert "model.py:12" in origin.message


def test_a_fault_in_a_call_leads_to_the_callee():
    text = (
        "f {\n ROOT p = s32[] parameter(0)\n}\nENTRY main {\n ROOT c = s32[] call(), to_apply=f\n}"
    )
    (error,) = diagnose(hlo.parse(text))
    assert [(n.line, n.message) for n in error.notes] == [
        (2, "`f` takes `(s32[])`, and returns `s32[]` here")
    ]


def test_a_name_that_two_computations_use_is_given_as_written():
    module = hlo.parse(BAD.replace("ENTRY", "other { ROOT bias = f32[] parameter(0) }\nENTRY"))
    assert module["sum"].rhs.name != "bias"
    assert "`bias` is `f32[3]`" in diagnose(module)[0].message


def test_a_clone_still_points_into_the_text():
    assert diagnose(hlo.parse(BAD).clone())[0].line == 6


def test_a_module_without_text_shows_the_printed_instruction():
    x = parameter("f32[2]")
    wrong = ops.Negate(x, name="wrong", shape=hlo.Shape.parse("f32[3]"))
    (error,) = diagnose(HloModule("m", HloComputation("main", [x, wrong])))
    assert (error.line, error.column) == (None, None)
    assert "%wrong = f32[3]{0} negate(%x)" in error.render()
    assert error.notes[0].span.text == "f32[3]{0}"


@pytest.mark.parametrize(
    ("edit", "shown"),
    [
        (lambda m: m["t"].replace_operand(0, m["row"]), "transpose(%row)"),
        (lambda m: setattr(m["t"], "permutation", (0, 0)), "dimensions={0,0}"),
        (lambda m: setattr(m["t"], "shape", m["row"].shape), "f32[3]{0} transpose"),
        (lambda m: setattr(m["t"], "sharding", m["row"].sharding), "devices=[2]0,1"),
    ],
)
def test_an_edited_instruction_is_shown_as_it_is_now(edit, shown):
    module = hlo.parse("""ENTRY main {
      x = f32[2,3] parameter(0)
      row = f32[3] parameter(1), sharding={devices=[2]0,1}
      ROOT t = f32[3,2] transpose(x), dimensions={1,0}
    }""")
    edit(module)
    (error,) = diagnose(module)
    assert error.line is None
    assert shown in error.render()


def test_one_instruction_is_checked_outside_any_computation():
    x, half = parameter("f32[2]"), parameter("bf16[2]", "half")
    mixed = ops.Add(half, x, name="mixed")
    assert mixed.shape == x.shape
    verify_instruction(mixed, mixed_precision=True)
    with pytest.raises(hlo.VerifyError, match="one element type"):
        verify_instruction(mixed)


def test_an_instruction_whose_shape_was_never_inferred_is_shown_without_one():
    with pytest.raises(hlo.VerifyError) as refused:
        ops.Not(parameter("f32[2]"), name="n")
    with pytest.raises(hlo.VerifyError, match=r"%n = not\(%x\)"):
        verify_instruction(refused.value.instruction)


@pytest.mark.parametrize(
    ("text", "choice", "severities"),
    [
        (MIXED, None, ["warning"]),
        (MIXED, True, []),
        (MIXED, False, ["error"]),
        (MIXED.replace("bf16[2,3]", "bf16[2,3]{1,0:T(8,128)(2,1)}"), None, []),
        (MIXED.replace("HloModule m", "HloModule m, is_scheduled=true"), None, []),
        (MIXED.replace("HloModule m", "HloModule m, is_scheduled=true"), False, ["error"]),
    ],
)
def test_mixed_precision_is_for_compiled_modules(text, choice, severities):
    assert [d.severity for d in diagnose(hlo.parse(text), mixed_precision=choice)] == severities


def test_a_fault_in_dead_code_is_a_warning():
    module = hlo.parse(BAD.replace("ENTRY main", "dead") + "ENTRY e { ROOT c = f32[] constant(0) }")
    with pytest.warns(hlo.HloWarning, match="never calls `dead`"):
        hlo.verify(module)


def test_only_a_module_can_be_verified():
    with pytest.raises(hlo.HloError, match="expected a module"):
        hlo.verify(GOOD)


@pytest.fixture
def run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, text in {"good.hlo": GOOD, "bad.hlo": BAD, "mixed.hlo": MIXED}.items():
        (tmp_path / name).write_text(text)
    return lambda *arguments, **options: CliRunner().invoke(main, ["verify", *arguments], **options)


def test_the_command_gives_each_file_its_turn(run):
    done = run("absent.hlo", "bad.hlo", "good.hlo")
    assert done.exit_code == 1
    assert done.stdout == "absent.hlo: 1 error\nbad.hlo: 1 error\ngood.hlo: ok\n"
    assert "--> bad.hlo:6:30" in done.stderr
    assert "\x1b" not in done.stderr


def test_the_command_passes_what_is_sound(run):
    done = run("--mixed-precision", "-", "mixed.hlo", input=GOOD)
    assert (done.exit_code, done.stderr) == (0, "")


def test_the_command_speaks_json(run):
    done = run("--json", "good.hlo", "bad.hlo", "-", input="ENTRY {")
    good, bad, unreadable = json.loads(done.stdout)["files"]
    assert (done.exit_code, done.stderr) == (1, "")
    assert good == {"file": "good.hlo", "is_valid": True, "diagnostics": []}
    (error,) = bad["diagnostics"]
    assert (error["line"], error["column"], error["length"]) == (6, 30, 4)
    assert error["notes"][0]["line"] == 5
    assert not unreadable["is_valid"]


def test_the_page_runs_and_shows_what_is_printed():
    assert run_page("docs/verifying.md") in (ROOT / "docs/verifying.md").read_text()
