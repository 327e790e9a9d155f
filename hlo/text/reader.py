"""The ways in: from a text or a file to modules, an instruction or a shape."""

from __future__ import annotations

import os

import attrs

from hlo.diagnostics import (
    Diagnostic,
    HloError,
    ParseError,
    Source,
    Span,
    did_you_mean,
    note,
    quoted,
    warn,
    warning,
)
from hlo.ir.instruction import HloInstruction
from hlo.ir.module import HloModule
from hlo.text import files, routes
from hlo.text.pieces import PieceReader
from hlo.text.syntax import Piece
from hlo.types import Shape

_MOST_LISTED = 20


@attrs.frozen(kw_only=True)
class Options:
    """How to read, as `load` describes."""

    strict: bool = False
    partial: bool = False
    module: str | int | None = None
    stage: str | None = None


def parse(
    text: str, *, strict: bool = False, partial: bool = False, module: str | int | None = None
) -> HloModule:
    """The one module in a text. `load` describes the options."""
    return read_module(_source(text), Options(strict=strict, partial=partial, module=module))


def load(
    path: str | os.PathLike[str],
    *,
    strict: bool = False,
    partial: bool = False,
    module: str | int | None = None,
    stage: str | None = None,
) -> HloModule:
    """The one module in a file, however it is encoded, compressed or quoted.

    An HloWarning tells what was repaired, and `strict` takes only what XLA takes. `partial` keeps
    the complete computations of a file that is cut short. `module` chooses among several, by name
    or by number, and `stage` among the files of an `--xla_dump_to` folder.
    """
    return load_module(path, Options(strict=strict, partial=partial, module=module, stage=stage))


def parse_all(text: str, *, strict: bool = False, partial: bool = False) -> list[HloModule]:
    """Every module in a text, in order."""
    return read_modules(_source(text), Options(strict=strict, partial=partial))


def parse_instruction(line: str) -> HloInstruction:
    """One instruction on its own, as a log or an out-of-memory report shows it.

    Its operands are absent, so parameters stand in for them. A shape that the line does not give
    is `opaque[]`.
    """
    instruction, pieces = routes.read_instruction(_source(line))
    _warn(pieces)
    return instruction


def parse_shape(text: str) -> Shape:
    return PieceReader(_source(text), fast=True).shape(Piece(0, len(text)))


def load_module(path: str | os.PathLike[str], options: Options) -> HloModule:
    if isinstance(path, str | os.PathLike) and os.path.isdir(path):
        from hlo.text.folders import choose_file

        path = choose_file(path, options.module, options.stage)
        options = attrs.evolve(options, module=None, stage=None)
    source = files.read_source(path, strict=options.strict, partial=options.partial)
    return read_module(source, options, converts=True)


def read_module(source: Source, options: Options, *, converts: bool = False) -> HloModule:
    if options.stage is not None:
        raise HloError("only a dump folder has stages to choose from")
    return _choose(read_modules(source, options, converts=converts), options.module)


def read_modules(source: Source, options: Options, *, converts: bool = False) -> list[HloModule]:
    """With `converts`, jaxlib is asked to turn StableHLO into HLO."""
    modules, pieces = routes.read_modules(source, options.strict, options.partial, converts)
    _warn(pieces)
    return modules


def _choose(modules: list[HloModule], wanted: str | int | None) -> HloModule:
    numbered = dict(enumerate(modules, start=1))
    if wanted is not None:
        numbered = {n: m for n, m in numbered.items() if str(wanted) in (str(n), m.name)}
        if not numbered:
            hint = did_you_mean(str(wanted), [module.name for module in modules])
            raise HloError(f"there is no module {quoted(wanted)} among the {len(modules)}{hint}")
    first, *others = numbered.values()
    if not others:
        return first
    listed = [note(f"module {number} is {quoted(m.name)}") for number, m in numbered.items()]
    raise ParseError(
        Diagnostic(
            f"expected one module, but the text has {len(numbered)} modules",
            _header_of(others[0]),
            notes=tuple(listed[:_MOST_LISTED]),
            help="choose one by number or name with `--module` (`module=`), or use `hlo.parse_all`",
        )
    )


def _header_of(module: HloModule) -> Span | None:
    span = module.entry.root.span
    return span and Span._of_word(
        span.source, max(span.source.text.rfind("HloModule", 0, span.start), 0)
    )


def _source(text: str) -> Source:
    if not isinstance(text, str):
        found = quoted(type(text).__name__)
        raise HloError(f"expected text, found {found}: `hlo.load` reads a file")
    return Source(text)


def _warn(pieces: PieceReader) -> None:
    if pieces.repairs:
        warn(warning(f"to read {pieces.source.name}: {'; '.join(pieces.repairs)}"))
    for diagnostic in pieces.warnings.values():
        warn(diagnostic)
