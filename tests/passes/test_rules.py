"""Runs each case in rules/*.hlo. Its first line names a rule, and what that must make of it."""

import re
from pathlib import Path

import numpy as np
import pytest

import hlo
from hlo.passes import PassManager, RuleSet
from hlo.passes.framework.pipeline import PASSES
from hlo.passes.simplify.converts import is_lossless
from tests.passes.graphs import expression

CASES = [
    (*re.match(r"// (\w+) (?:gives (.+)|must not fire: .+)", text).groups(), text)
    for path in sorted(Path(__file__).with_name("rules").glob("*.hlo"))
    for text in path.read_text().split("\n\n")
]
RULES = {r.name: r for p in PASSES.values() if isinstance(p, RuleSet) for r in p.rules}


@pytest.mark.parametrize(("name", "expected", "text"), CASES, ids=[case[0] for case in CASES])
def test_case(name, expected, text):
    manager = PassManager(name, fast_math=RULES[name].fast_math, check=expected is not None)
    module = hlo.parse(text)
    record = manager.run(module)
    if expected is None:
        assert record.module.to_text() == module.to_text()
        assert not record.firings
    else:
        assert expression(record.module.entry.root) == expected
        assert {firing.rule for firing in record.firings} == {name}


def test_every_rule_has_a_case_of_each_kind_and_a_docstring():
    assert {name for name, expected, _ in CASES if expected} == set(RULES)
    assert {name for name, expected, _ in CASES if not expected} == set(RULES)
    assert all(rule.description for rule in RULES.values())


def test_fast_math_rules_are_off_by_default():
    for name, expected, text in CASES:
        if expected and RULES[name].fast_math:
            assert not PassManager("simplify").run(hlo.parse(text)).firings, name


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_lossless_agrees_with_trying_every_value():
    real = [t for t in hlo.PrimitiveType if (t.is_floating or t.is_integral) and t.bit_width > 1]
    for source in (t for t in real if t.bit_width <= 16):
        bits = np.arange(2**source.bit_width, dtype=f"u{source.dtype.itemsize}")
        values = bits.view(source.dtype).astype(np.float64)
        for target in real:
            back = values.astype(target.dtype).astype(np.float64)
            is_same = (back == values) & (np.signbit(back) == np.signbit(values))
            survives = bool((is_same | np.isnan(back) & np.isnan(values)).all())
            assert is_lossless(source, target) == survives, (source, target)
