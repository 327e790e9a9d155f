"""An argument that cannot be right is an HloError that says what was due."""

import pytest

import hlo
from hlo import analysis
from tests.analysis.helpers import module_of

MODULE = module_of("ROOT x = f32[4] parameter(0)")


@pytest.mark.parametrize(
    ("function", "arguments", "expected"),
    [
        (analysis.stats, ["a.hlo"], "a module, found `'a.hlo'`"),
        (analysis.find, ["a.hlo"], "a module"),
        (analysis.estimate_memory, [MODULE.entry], "a module, found `<HloComputation"),
        (analysis.diff, ["a.hlo", MODULE], "a module"),
        (analysis.diff, [MODULE, "b.hlo"], "a module"),
        (analysis.reduce, ["a.hlo", bool], "a module"),
        (analysis.reduce, [MODULE, "grep x {}"], "a function"),
        (analysis.explain, [MODULE], "a text or an instruction"),
        (analysis.surroundings, [MODULE.entry.root], "a list"),
        (analysis.trip_count, [MODULE.entry.root], "a `while`"),
        (analysis.CostModel().of, ["a.hlo"], "an instruction, a computation or a module"),
    ],
)
def test_an_argument_of_the_wrong_kind(function, arguments, expected):
    with pytest.raises(hlo.HloError, match=f"expected {expected}"):
        function(*arguments)


@pytest.mark.parametrize(
    ("padding", "shape", "message"),
    [("1_2_-1", None, "cannot be negative"), ("1_2", "f32[4,4]", "is for 1 dimension, but")],
)
def test_an_impossible_padding_is_not_explained(padding, shape, message):
    with pytest.raises(hlo.HloError, match=message):
        analysis.explain(padding, shape=shape)
