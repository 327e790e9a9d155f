"""Loads rules from a user's Python file."""

from __future__ import annotations

import sys
import types
from pathlib import Path

from hlo.diagnostics import Diagnostic, HloError, quoted
from hlo.passes.framework.errors import raised_at
from hlo.passes.framework.rules import RuleSet, rules_in


def load_rules(file: str) -> RuleSet:
    """Runs the file, and gives the rules that it defines as one pass, named after it."""
    path = Path(file)
    try:
        code = path.read_bytes()
    except OSError as error:
        raise HloError(f"cannot read {quoted(file)}: {error.strerror}") from None
    module = types.ModuleType(f"hlo_rules_{len(sys.modules)}")
    module.__file__ = file
    sys.modules[module.__name__] = module  # A dataclass looks its module up there.
    sys.path.append(str(path.resolve().parent))  # Like a script, it may import its neighbours.
    try:
        exec(compile(code, file, "exec", dont_inherit=True), vars(module))
    except Exception as error:
        message = f"cannot load {quoted(file)}: {type(error).__name__}: {error}"
        raise HloError(Diagnostic(message, notes=raised_at(error))) from error
    if not (rules := rules_in(vars(module))):
        help = "mark each function with `@rule`, from `hlo.passes`"
        raise HloError(Diagnostic(f"{quoted(file)} defines no rules", help=help))
    return RuleSet(path.stem, rules, description=module.__doc__ or "")
