import json

import pytest

import hlo
from hlo.analysis import Cost, Traffic, stats
from hlo.analysis.units import human_bytes, human_count, parse_bytes
from tests.analysis.helpers import EXAMPLE, SUM, counting_loop, module_of, run, text_of
from tests.random_programs import random_module


@pytest.mark.parametrize("by", ["opcode", "scope", "source"])
def test_the_parts_add_up_to_the_whole(by):
    for module in [hlo.load(EXAMPLE), counting_loop(), *map(random_module, range(15))]:
        found = stats(module, by=by, trip_counts=True)
        assert sum((group.cost for group in found.groups), Cost()) == found.cost
        assert sum(found.costs.values(), Cost()) == found.cost
        assert found.instructions == len(list(module.instructions()))


def test_each_measure_has_its_own_dearest_branch():
    callees = """
    a { p = f32[8] parameter(0)  ROOT e = f32[8] exponential(p) }
    b { q = f32[8] parameter(0)  n = f32[8] negate(q)  ROOT m = f32[8] negate(n) }"""
    entry = """c = pred[] parameter(0)  x = f32[8] parameter(1)
        r = f32[8] conditional(c, x, x), true_computation=a, false_computation=b"""
    costs = {group.key: group.cost for group in stats(module_of(entry, callees)).groups}
    assert (costs["exponential"], costs["negate"]) == (Cost(0, 8, 0), Cost(16, 0, 128))


def test_a_shared_callee_counts_in_the_scope_of_each_call():
    callee = 'f { p = f32[8] parameter(0)  ROOT n = f32[8] negate(p), metadata={op_name="neg"} }'
    entry = """x = f32[8] parameter(0)
        a = f32[8] call(x), to_apply=f, metadata={op_name="jit(g)/one/jit(a/b)"}
        b = f32[8] call(a), to_apply=f, metadata={op_name="jit(g)/two/jit(a/b)"}"""

    def flops(depth):
        groups = stats(module_of(entry, callee), by="scope", scope_depth=depth).groups
        return {group.key: group.cost.flops for group in groups if group.cost.flops}

    assert flops(None) == flops(3) == {"jit(g)/one/jit(a/b)": 8, "jit(g)/two/jit(a/b)": 8}
    assert flops(1) == {"jit(g)": 16}


def test_the_products_of_a_layer_go_to_its_line():
    line = stats(hlo.load(EXAMPLE), by="source").groups[0]
    assert line.key == "make_dump.py:17"
    assert line.cost.flops == pytest.approx(2 * (2 * 32 * 784 * 128), rel=0.01)


@pytest.mark.parametrize(
    ("attributes", "size"),
    [
        ("replica_groups={}", 2),
        ("replica_groups={{0},{1}}", 1),
        ("channel_id=1, replica_groups={{0,1}}", 8),
        ("channel_id=1, replica_groups=[2,4]<=[8], use_global_device_ids=true", 4),
    ],
)
def test_the_size_of_a_group_depends_on_the_mode(attributes, size):
    entry = f"x = f32[8] parameter(0)\n r = f32[8] all-reduce(x), {attributes}, to_apply=sum"
    module = module_of(entry, SUM, ", replica_count=2, num_partitions=4")
    assert stats(module).collectives == (Traffic("all-reduce", size, 1, 32, 32),)


def test_an_asynchronous_collective_counts_once():
    module = module_of("""x = f32[8] parameter(0)
        s = (f32[8], f32[16]) all-gather-start(x), replica_groups={{0,1}}, dimensions={0}
        d = f32[16] all-gather-done(s)
        t = ((f32[8]), f32[8]) all-to-all-start(x), replica_groups={{0,1}}, dimensions={0}
        e = f32[8] all-to-all-done(t)""")
    expected = Traffic("all-gather", 2, 1, 32, 64), Traffic("all-to-all", 2, 1, 32, 32)
    assert stats(module).collectives == expected


BILLION = text_of("""x = f32[1000000000] parameter(0)
    n = f32[1000000000] negate(x)
    e = f32[1000000000] exponential(n)
    c = f32[] custom-call(), custom_call_target="[bold]\\033[2J" """)


def test_the_command_gives_rates_and_names_what_it_left_out():
    text = run("stats", "-", "--seconds", 1, stdin=BILLION).stdout
    assert "1.00GFLOP/s" in text and "1.00GTROP/s" in text
    assert "[bold]\\x1b[2J" in text and "\x1b" not in text


def test_the_json_is_exact():
    data = json.loads(run("stats", "-", "--json", "--seconds", 2, stdin=BILLION).stdout)
    assert (data["instructions"], data["flops"], data["flops_per_second"]) == (4, 10**9, 5e8)
    assert [row["name"] for row in data["uncounted"]] == ["c"]


@pytest.mark.parametrize("flags", [["--seconds", 0], ["--seconds", "nan"], ["--scope-depth", 1]])
def test_bad_flags_are_refused(flags):
    assert run("stats", EXAMPLE, *flags).exit_code == 2


def test_units():
    counts = [human_count(n) for n in (0, 999, 1000, 999_999, -2_500_000)]
    assert counts == ["0", "999", "1.00k", "1.00M", "-2.50M"]
    assert [human_bytes(n) for n in (1023, 1536, 1 << 30)] == ["1023B", "1.50KiB", "1.00GiB"]
    assert [parse_bytes(t) for t in ("12", "1.5MB", "2 GiB", "4k")] == [12, 1500000, 2 << 30, 4096]
    for text in ("", "big", "-1", "1XB", "nan", "inf"):
        with pytest.raises(hlo.HloError, match="a size such as"):
            parse_bytes(text)
