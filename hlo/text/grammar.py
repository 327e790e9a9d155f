"""Runs a rule of one of the lark grammars over a part of a text."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from hlo.diagnostics import Diagnostic, HloError, ParseError, Span
from hlo.text.limits import DEEPEST_NESTING, LimitError

if TYPE_CHECKING:
    import lark

T = TypeVar("T")

_PACKAGE = Path(__file__).parent.parent
# A wheel has the grammar inside the package, and a checkout has it beside.
_FOLDER = _PACKAGE / "grammar" if (_PACKAGE / "grammar").is_dir() else _PACKAGE.parent / "grammar"
_NESTING = {"{": 1, "(": 1, "b(": 1, "[": 1, "}": -1, ")": -1, "]": -1}


def parse_error(
    message: str, span: Span, *notes: Diagnostic, help: str | None = None
) -> ParseError:
    return ParseError(Diagnostic(message, span, notes=notes, help=help))


def placed(error: HloError, span: Span) -> HloError:
    """The error of a value, which knows no text, as one at this place."""
    first = error.diagnostics[0]
    kind = type(error) if isinstance(error, ParseError) else ParseError
    return error if first.span else kind(Diagnostic(first.message, span, help=first.help))


class Grammar:
    """An LALR parser, built on first use, whose transformer runs as each rule is completed."""

    def __init__(self, file: str, rules: Sequence[str], transformer: object) -> None:
        self._file, self._rules, self._transformer = file, list(rules), transformer

    @cached_property
    def _parser(self) -> lark.Lark:
        from hlo.text.table_cache import load_parser

        return load_parser(_FOLDER / self._file, self._rules, self._transformer)

    def read(self, rule: str, span: Span) -> Any:
        """What the transformer makes of the span. Tokens hold positions in the whole source."""
        import lark  # A regular dump may never need it.

        from hlo.text.syntax_errors import explain

        parser = self._parser.parse_interactive(span.text, start=rule)
        offset = span.start
        unclosed: list[int] = []
        try:
            for token in parser.iter_parse():
                token.start_pos += offset  # type: ignore[operator]  # The lexer always sets both.
                token.end_pos += offset  # type: ignore[operator]
                if (nesting := _NESTING.get(token)) == 1:
                    unclosed.append(token.start_pos or 0)
                    if len(unclosed) > DEEPEST_NESTING:
                        message = f"brackets are nested more than {DEEPEST_NESTING} deep"
                        raise LimitError(
                            Diagnostic(message, Span._of_word(span.source, unclosed[-1]))
                        )
                elif nesting and unclosed:
                    unclosed.pop()
            return parser.feed_eof()
        except lark.UnexpectedInput as error:
            lexer = parser.lexer_thread.state
            lexed = lexer.line_ctr.char_pos if lexer else 0
            raise explain(error, self._parser, span, lexed, unclosed) from None
        except HloError as error:
            raise placed(error, span) from None


def present(children: Iterable[T | None]) -> tuple[T, ...]:
    """Lark puts None where an optional list is empty."""
    return tuple(child for child in children if child is not None)
