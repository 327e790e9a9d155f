import re

from docs.tools.op_examples import EXAMPLES
from docs.tools.op_reference import op_classes, reference
from docs.tools.pages import ROOT
from hlo.ir.declare import OP_CLASSES

PAGE = (ROOT / "docs" / "ops.md").read_text(encoding="utf-8")


def test_the_page_is_current():
    assert reference() == PAGE, "out of date: run `make refresh`"


def test_every_opcode_of_the_package_is_described():
    own = {opcode for opcode, op in OP_CLASSES.items() if op.__module__.startswith("hlo.")}
    assert {op.opcode for op in op_classes() if op.__doc__} == own


def test_each_example_shows_its_own_op():
    sections = dict(re.findall(r"^### (\S+)\n(.*?)(?=^##)", PAGE, re.M | re.S))
    for opcode in EXAMPLES:
        assert re.search(rf"```text\n.* {opcode}\(", sections[opcode]), opcode
