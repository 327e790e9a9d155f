"""The driver, the manager and check mode, as someone who writes a pass meets them."""

import pytest

import hlo
from hlo import ops
from hlo.passes import PassError, PassManager, Repeat, RuleSet, replace, rule, uniform_value
from tests.passes.graphs import SUM, expression, module_of

TWICE = "x = f32[4] parameter(0)\n n = negate(x)\n ROOT r = add(n, n)"


@rule(ops.Add)
def add_to_multiply(inst, b):
    """x + x is x * 2."""
    return b.multiply(inst.lhs, 2) if inst.lhs is inst.rhs else None


@rule(ops.Multiply)
def multiply_to_add(inst, b):
    return b.add(inst.lhs, inst.lhs) if uniform_value(inst.rhs) == 2 else None


def test_a_new_instruction_takes_over_all_that_the_old_one_had():
    module = module_of(
        """x = f32[2,2] parameter(0)
        early = negate(x)
        a = f32[2,2]{0,1} add(x, x), sharding={replicated}, metadata={op_name="twice"},
            control-predecessors={early}
        late = abs(x), control-predecessors={a}
        ROOT r = tuple(a, late)"""
    )
    result = hlo.optimize(module, add_to_multiply, check=True)
    new, old = result.entry.root.operands[0], module["a"]
    assert (new.opcode, new.shape, new.sharding) == ("multiply", old.shape, old.sharding)
    assert new.metadata.op_name == "twice"
    assert new.control_predecessors == (result["early"],)
    assert result["late"].control_predecessors == (new,)


@pytest.mark.parametrize("root", ["f32[2,2]{0,1} negate(n)", "negate(n), sharding={replicated}"])
def test_a_copy_carries_what_an_existing_value_cannot(root):
    module = module_of(f"x = f32[2,2] parameter(0)\n n = negate(x)\n ROOT r = {root}")
    new, old = hlo.optimize(module).entry.root, module.entry.root
    assert (expression(new), new.shape, new.sharding) == ("copy(x)", old.shape, old.sharding)
    assert new.operand.sharding is None


def test_replace_works_outside_a_rule_and_refuses_another_shape():
    module = module_of(TWICE)
    with pytest.raises(
        hlo.HloError, match=r"`f32\[\]` cannot replace add `r`, of shape `f32\[4\]`"
    ):
        replace(module["r"], hlo.Builder.at(module["r"]).constant(1.0))
    replace(module["r"], ops.Abs(module["x"]))
    assert expression(module.entry.root) == "abs(x)"
    assert "n" not in module


def test_a_wide_user_gets_every_replacement_of_a_chain():
    b = hlo.Builder()
    values = [b.parameter("f32[2,3]", name="x")]
    for _ in range(50):
        values.append(b.transpose(b.reshape(b.negate(values[-1]), [3, 2]), [1, 0]))
        values.append(b.negate(b.negate(values[-1])))
    result = hlo.optimize(b.build(values), check=True)
    elements = result.entry.root.operands
    assert elements[1::2] == elements[2::2]


def test_what_a_rule_builds_and_does_not_use_is_erased():
    @rule(ops.Add)
    def hesitates(inst, b):
        b.abs(b.negate(inst.lhs))

    module = module_of(TWICE)
    assert hlo.optimize(module, hesitates).to_text() == module.to_text()


def test_rules_that_undo_each_other_are_named():
    with pytest.raises(PassError, match="`add_to_multiply` and `multiply_to_add` undo each other"):
        hlo.optimize(module_of(TWICE), [add_to_multiply, multiply_to_add])


def test_passes_that_undo_each_other_are_named():
    with pytest.raises(PassError, match=r"circles: `add_to_multiply` .* and `multiply_to_add`"):
        hlo.optimize(module_of(TWICE), Repeat(add_to_multiply, "dce", multiply_to_add))


def test_a_rule_that_wraps_its_own_input_for_ever_is_stopped():
    @rule(ops.Negate)
    def grows(inst, b):
        return b.negate(b.abs(inst.operand))

    with pytest.raises(PassError, match=r"rule `grows`.* without end"):
        hlo.optimize(module_of(TWICE), grows)


def test_an_error_says_where_and_leaves_the_module_alone():
    @rule(ops.Negate)
    def broken(inst, b):
        b.abs(inst.operand)
        return 1 / 0

    module = module_of(TWICE)
    before = module.to_text()
    with pytest.raises(PassError, match="ZeroDivisionError") as caught:
        hlo.optimize(module, [add_to_multiply, RuleSet("mine", [broken])])
    error = caught.value
    assert (error.pass_name, error.rule, error.instruction) == ("mine", "broken", "n")
    assert error.diagnostics[0].line == module["n"].span.line
    assert __file__ in str(error) and isinstance(error.__cause__, ZeroDivisionError)
    assert module.to_text() == before


def test_a_rule_cannot_change_the_shape():
    @rule(ops.Negate)
    def narrows(inst, b):
        return b.convert(inst.operand, "f16")

    with pytest.raises(PassError, match=r"rule `narrows`, at `n`: a value of shape `f16\[4\]`"):
        hlo.optimize(module_of(TWICE), narrows)


@pytest.mark.parametrize(
    ("root", "inputs"),
    [
        ("add(a, z)", "was -0.0 and is now 0.0"),
        ("subtract(a, a)", "was nan"),
        ("multiply(a, z)", "was"),
    ],
)
def test_check_names_the_first_rule_that_changes_a_value(root, inputs):
    @rule(ops.Add, ops.Subtract, ops.Multiply)
    def school_algebra(inst, b):
        if uniform_value(inst.rhs) == 0:
            return inst.lhs if isinstance(inst, ops.Add) else inst.rhs
        return b.constant(0.0) if isinstance(inst, ops.Subtract) else None

    body = f"""x = f32[] parameter(0)
        z = f32[] constant(0)
        a = add(x, x)
        b = {root}
        c = add(b, b)
        ROOT d = negate(c)"""
    with pytest.raises(PassError, match=f"changed the result: .*{inputs}") as caught:
        hlo.optimize(module_of(body), ["dce", [add_to_multiply, school_algebra]], check=True)
    assert (caught.value.rule, caught.value.instruction) == ("school_algebra", "b")


def test_check_finds_a_function_that_leaves_an_ill_typed_module():
    def careless(module):
        module["n"].shape = hlo.Shape.parse("f32[5]")

    with pytest.raises(PassError, match="pass `careless`: left a module that does not verify"):
        hlo.optimize(module_of(TWICE), careless, check=True)


def test_check_ignores_the_zero_of_a_reduction_however_far_it_spreads():
    body = """x = f32[8,1] parameter(0)
        z = f32[] constant(0)
        s = f32[8] reduce(x, z), dimensions={1}, to_apply=sum
        ROOT r = atan2(s, s)"""
    assert "reduce" not in expression(hlo.optimize(module_of(body, SUM), check=True).entry.root)


def test_check_says_when_it_cannot_evaluate():
    module = module_of('ROOT r = f32[] custom-call(), custom_call_target="mystery"')
    with pytest.warns(hlo.HloWarning, match="only verifies.*mystery"):
        hlo.optimize(module, check=True)


def test_the_record_has_firings_timings_and_snapshots():
    record = PassManager([add_to_multiply, "repeat(dce)"], snapshots="rules").run(module_of(TWICE))
    (firing,) = record.firings
    assert (firing.rule, firing.description) == ("add_to_multiply", "x + x is x * 2.")
    assert firing.before[firing.instruction].opcode == "add"
    assert firing.after[firing.replacement].opcode == "multiply"
    assert [(r.name, r.changed) for r in record.runs] == [("add_to_multiply", True), ("dce", False)]
    assert record.runs[0].before.entry.root.opcode == "add"
    timing = record.timings["dce"]
    assert timing.calls == 1 and timing.total_seconds == timing.longest_seconds > 0


def test_repeat_runs_at_most_so_many_times():
    def negate_root(module):
        module.entry.root = hlo.Builder.within(module.entry).negate(module.entry.root)

    result = hlo.optimize(module_of("ROOT x = f32[] parameter(0)"), Repeat(negate_root, times=2))
    assert expression(result.entry.root) == "negate(negate(x))"


def test_dumps_stay_in_their_folder(tmp_path):
    passes = [RuleSet("../../up/out", [add_to_multiply]), "dce"]
    PassManager(passes, dump_to=tmp_path / "dumps").run(module_of(TWICE))
    files = sorted(path for path in tmp_path.rglob("*") if path.is_file())
    assert [path.name for path in files] == ["test.0000.input.hlo", "test.0001._up_out.hlo"]
    assert hlo.load(files[1]).entry.root.opcode == "multiply"


@pytest.mark.parametrize(
    ("passes", "message"),
    [
        ("simplfy", "did you mean `simplify`"),
        ("repeat(cse", "never closed"),
        ("cse)", "unexpected"),
        (3, "expected a pass"),
        ("subtract_self", "needs fast math"),
    ],
)
def test_a_bad_pipeline_is_refused(passes, message):
    with pytest.raises(hlo.HloError, match=message):
        PassManager(passes)


def test_a_rule_that_gives_back_its_own_instruction_is_told_what_to_do():
    with pytest.raises(PassError, match="give None to leave it alone"):
        hlo.optimize(module_of(TWICE), rule(lambda inst, b: inst))


@pytest.mark.parametrize(
    ("shape", "shown"),
    [("f32[]", "was "), ("f32[1]", r"was \["), ("f32[9,9]", r"at \[\d, \d\] was ")],
)
def test_a_failed_check_shows_the_input(shape, shown):
    @rule(ops.Subtract)
    def cancels(inst, b):
        return b.broadcast(b.constant(0.0), inst.shape.dimensions, ())

    module = module_of(f"x = {shape} parameter(0)\n ROOT r = subtract(x, x)")
    with pytest.raises(PassError, match=f"input `x` {shown}(nan|-?inf)"):
        hlo.optimize(module, cancels, check=True)
