import numpy as np
import pytest

import hlo
from hlo.analysis import diff, extract
from tests.analysis.helpers import EXAMPLE, counting_loop, module_of, opcodes, run

CHAIN = """x = f32[2] parameter(0)
    y = f32[2] parameter(1)
    c = f32[2] constant({10, 20})
    a = f32[2] negate(y)
    b = f32[2] multiply(a, c)
    d = f32[2] subtract(b, x)
    e = f32[2] abs(d)"""


@pytest.mark.parametrize(
    ("depth", "parameters", "result"),
    [(0, "x b", [2, 2]), (1, "x a", [29, 78]), (None, "x y", [-31, -82])],
)
def test_the_values_at_the_cut_become_parameters(depth, parameters, result):
    part = extract(module_of(CHAIN)["d"], depth=depth)
    assert [p.name for p in part.entry.parameters] == parameters.split()
    assert hlo.evaluate(part, np.float32([1, 2]), np.float32([3, 4])).tolist() == result


@pytest.mark.parametrize("make", [lambda: hlo.load(EXAMPLE), counting_loop])
def test_every_part_is_valid_and_the_original_stays(make):
    module = make()
    for part in [*module.entry.instructions, *module.computations]:
        hlo.verify(hlo.parse(extract(part, depth=1).to_text()))
    assert diff(module, make()).is_same


@pytest.mark.parametrize("name", ["s", "d"])
def test_an_asynchronous_pair_stays_whole(name):
    module = module_of("""x = f32[2] parameter(0)
        s = (f32[2], f32[2], u32[]) copy-start(x)
        d = f32[2] copy-done(s)""")
    part = extract(module[name])
    assert (opcodes(part), part.entry.root.name) == (["parameter", "copy-start", "copy-done"], "d")


def test_a_constant_without_values_becomes_a_parameter():
    module = module_of("c = f32[99] constant({...})\n n = f32[99] negate(c)")
    assert opcodes(extract(module["n"])) == ["parameter", "negate"]


def test_source_lines_come_along():
    original = hlo.load(EXAMPLE)["exp.2"]
    assert extract(original).entry.root.call_stack == original.call_stack != ()


@pytest.mark.parametrize("arguments", [["body"], ["%loop", "--as-computation"]])
def test_the_command_takes_a_computation(arguments):
    result = run("extract", "-", *arguments, stdin=counting_loop().to_text())
    assert hlo.parse(result.stdout).entry.root.name == "t"


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["bodyy"], 1, "did you mean `body`"),
        (["n", "--as-computation"], 1, "calls no computation"),
        (["body", "--depth", 1], 2, "taken whole"),
    ],
)
def test_the_command_refuses(arguments, status, message):
    result = run("extract", "-", *arguments, stdin=counting_loop().to_text())
    assert result.exit_code == status and message in result.stderr
