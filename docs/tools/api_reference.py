"""Writes docs/api.md: every public name, with the first paragraph of its docstring."""

import importlib
import inspect

PACKAGES = "types ir verifier eval passes analysis viz jax"

_INTRODUCTION = """# Python reference

<!-- `make refresh` writes this page from the docstrings. -->

These names are public, and so are [the ops](ops.md) and the codecs of `hlo.ir.codecs` ({codecs}).
They keep working in every later release, with their arguments, and with those of their attributes
and methods that have no leading underscore. `help()` describes each in full. All else is private,
such as the file in which a name is defined.
"""


def api_reference() -> str:
    codecs = importlib.import_module("hlo.ir.codecs").__all__
    parts, seen = [_INTRODUCTION.format(codecs=", ".join(f"`{c}`" for c in codecs)).strip()], set()
    for path in ["hlo", *(f"hlo.{name}" for name in PACKAGES.split())]:
        package = importlib.import_module(path)
        rows = ["| name | what it is |", "| --- | --- |"]
        for name in package.__all__:
            value = getattr(package, name)
            if callable(value) and value not in seen:
                seen.add(value)
                rows.append(_row(name, value))
        parts += [f"## `{path}`", "\n".join(rows)]
    return "\n\n".join(parts) + "\n"


def _row(name: str, value: object) -> str:
    summary = " ".join(inspect.cleandoc(value.__doc__).partition("\n\n")[0].split())
    return (
        f"| `{name}{'' if inspect.isclass(value) else '()'}` | {summary.replace('|', '&#124;')} |"
    )
