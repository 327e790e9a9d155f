import json

import pytest

from hlo.analysis import find, surroundings
from tests.analysis.helpers import module_of, run, text_of

ENTRY = """x = f32[8,128] parameter(0)
    neg.1 = f32[8,128]{0,1} negate(x), metadata={op_name="f/jvp(layer[0])/neg" source_file="/a/model.py" source_line=3}
    neg.2 = f32[8,128] negate(neg.1), metadata={source_file="/a/my_model.py" source_line=30}
    half = bf16[8,128] convert(neg.2)
    one = s32[] constant(1)
    both = (bf16[8,128], s32[]) tuple(half, one)"""  # noqa: E501


@pytest.mark.parametrize(
    ("tests", "names"),
    [
        ({"opcode": "negate"}, "neg.1 neg.2"),
        ({"opcode": "con*"}, "half one"),
        ({"name": "%neg"}, "neg.1 neg.2"),
        ({"name": "neg.2"}, "neg.2"),
        ({"name": "ne"}, ""),
        ({"shape": "f32[8, 128]"}, "x neg.1 neg.2"),
        ({"shape": "f32[8,128]{0,1}"}, "neg.1"),
        ({"shape": "bf16[*,128]"}, "half both"),
        ({"element_type": "s32"}, "one both"),
        ({"min_bytes": 2048, "max_bytes": 2052}, "half both"),
        ({"scope": "jvp(layer[0])"}, "neg.1"),
        ({"source": "model.py"}, "neg.1"),
        ({"source": "*model.py:30"}, "neg.2"),
        ({"opcode": "negate", "source": "my_model.py:3"}, ""),
    ],
)
def test_each_test(tests, names):
    assert [i.name for i in find(module_of(ENTRY), **tests)] == names.split()


def test_a_scope_reaches_into_a_call():
    callee = 'f { p = f32[] parameter(0)  ROOT n = f32[] negate(p), metadata={op_name="neg"} }'
    entry = 'x = f32[] parameter(0)  c = f32[] call(x), to_apply=f, metadata={op_name="g/relu"}'
    assert [i.name for i in find(module_of(entry, callee), scope="relu")] == ["n", "c"]


def test_surroundings_stop_at_their_depth():
    near = surroundings([module_of(ENTRY)["neg.2"]], operands=1, users=2)
    assert [i.name for i in near] == ["neg.1", "neg.2", "half", "both"]


@pytest.mark.parametrize(
    ("flags", "status"),
    [
        (["--opcode", "negate"], 0),
        (["--min-bytes", "1GiB"], 1),
        (["--element-type", "f33"], 2),
        (["--shape", "f32[8"], 2),
        (["--min-bytes", "much"], 2),
    ],
)
def test_it_exits_like_grep(flags, status):
    result = run("find", "-", *flags, stdin=text_of(ENTRY))
    assert (result.exit_code, bool(result.stdout)) == (status, status == 0)


def test_a_missing_file_is_trouble(tmp_path):
    assert run("find", tmp_path / "absent").exit_code == 2


def test_a_misspelled_opcode_gets_a_hint():
    result = run("find", "-", "--opcode", "negat", stdin=text_of(ENTRY))
    assert result.exit_code == 1 and "did you mean `negate`" in result.stderr


def test_the_json_tells_matches_from_neighbours():
    data = json.loads(
        run("find", "-", "--name", "half", "--users", 1, "--json", stdin=text_of(ENTRY)).stdout
    )
    assert [(i["name"], i["is_match"]) for i in data["found"]] == [
        ("half", True),
        ("both", False),
    ]
