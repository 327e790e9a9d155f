"""Writes steps out as a Python function, which runs several times faster than a loop over them.

    def run(a0, a1):
        v0 = a0; v1 = a1
        v2 = k0(v0, v1); del v0, v1
        v3 = k1(v2, out=v2); del v2
        return v3

The source holds only names that are made up here, and no text from the module.
"""

from __future__ import annotations

import traceback
from typing import Any

from hlo.eval.devices.device import report_progress
from hlo.eval.planning.steps import Slot, Slots, Step, Steps
from hlo.eval.registry import Function
from hlo.eval.values import leaves
from hlo.ir import HloInstruction

_FIRST_STEP_LINE = 3
_STEPS_PER_REPORT = 16


def generate(program: Steps, *, reports_progress: bool = False) -> Function:
    namespace: dict[str, Any] = {"report_progress": report_progress}
    names: dict[Slot, str] = {}

    def spell(slots: Slots) -> str:
        if isinstance(slots, tuple):
            return f"({''.join(f'{spell(slot)}, ' for slot in slots)})"
        if slots not in names:
            names[slots] = f"v{len(names)}"
            if slots.constant is not None:
                namespace[names[slots]] = slots.constant
        return names[slots]

    arguments = [f"a{number}" for number in range(len(program.parameters))]
    unpacking = [f"{spell(slots)} = {name}" for slots, name in zip(program.parameters, arguments)]
    lines = [f"def run({', '.join(arguments)}):", "; ".join(unpacking)]
    for number, (step, dead) in enumerate(zip(program.steps, _deaths(program))):
        operands = list(map(spell, step.inputs))
        namespace[f"k{number}"] = (step.overwrites and step.kernel.in_place) or step.kernel.run
        if step.overwrites and step.kernel.takes_out:
            operands.append(f"out={spell(step.overwrites)}")
        line = f"{spell(step.output)} = k{number}({', '.join(operands)})"
        if dead:
            line += f"; del {', '.join(map(spell, dead))}"
        if reports_progress and (number + 1) % _STEPS_PER_REPORT == 0:
            line += f"; report_progress({(number + 1) / len(program.steps)})"
        lines.append(line)
    lines.append(f"return {spell(program.result)}")
    namespace["__steps__"] = program.steps
    exec(compile("\n    ".join(lines), "<hlo plan>", "exec"), namespace)
    function: Function = namespace["run"]
    return function


def running_instruction(error: Exception) -> HloInstruction | None:
    """The instruction at which a generated function raised: each has a line of its own."""
    found = None
    for frame, line in traceback.walk_tb(error.__traceback__):
        steps: list[Step] = frame.f_globals.get("__steps__", [])
        if 0 <= line - _FIRST_STEP_LINE < len(steps):
            found = steps[line - _FIRST_STEP_LINE].inst
    return found


def _deaths(program: Steps) -> list[list[Slot]]:
    """For each step, the arrays that no later one needs."""
    seen = set(leaves(program.result))
    deaths = []
    for step in reversed(program.steps):
        touched = dict.fromkeys((*step.reads, *leaves(step.output)))
        deaths.append([s for s in touched if s not in seen and s.constant is None and s.sizes])
        seen.update(touched)
    return deaths[::-1]
