"""Tells what kind of thing a pasted text is, and hands it to the one who explains that kind."""

from __future__ import annotations

import re
from typing import Any

from hlo.analysis.explaining.devices import explain_groups, explain_sharding
from hlo.analysis.explaining.geometry import explain_labels, explain_padding, explain_window
from hlo.analysis.explaining.instructions import explain_instruction, explain_opcode
from hlo.analysis.explaining.shapes import element_words, explain_shape, layout_facts
from hlo.analysis.explaining.words import Explanation
from hlo.diagnostics import HloError, Source, counted, expected, quoted
from hlo.ir import HloInstruction, codecs
from hlo.ir.declare import op_class
from hlo.text import parse_instruction
from hlo.text.pieces import PieceReader
from hlo.text.syntax import Piece
from hlo.types import PaddingConfig, PrimitiveType, Shape

_CODECS = {
    "shape": codecs.SHAPE,
    "sharding": codecs.SHARDING,
    "padding": codecs.PADDING,
    "window": codecs.WINDOW,
    "dim_labels": codecs.DIMENSION_LABELS,
    "replica_groups": codecs.REPLICA_GROUPS,
}
# Only enough to tell the kinds apart: the grammar reads the text, and finds its faults.
_FORMS = {
    "window": r"\{\s*(size|stride|pad|lhs_dilate|rhs_dilate|rhs_reversal)\s*=",
    "layout": r"\{[\d,\s]+(:.*)?\}$",
    "replica_groups": r"\{\s*\{\s*\d|\[[\d,]*\]<=|mesh\[",
    "sharding": r"\{",
    "padding": r"-?\d+_-?\d[-\d_x]*$",
    "dim_labels": r"[\w?]+->[\w?]*$",
    "word": r"[\w-]+$",
}
_KEYED = re.compile(rf"({'|'.join(_CODECS)})=(.*)", re.DOTALL)
_CALL = re.compile(r"[a-z][\w-]+\(")
_SHAPE_START = re.compile(r"[(\s]*(\w+\[|b\(|\))")
_REPORT_LINE = re.compile(r"\b(?:Shape|XLA [Ll]abel):[ \t]*(\S.*)")


def explain(subject: str | HloInstruction, *, shape: Shape | str | None = None) -> Explanation:
    """Explains an instruction, or the text of one, or that of an opcode, a shape, a layout, a
    sharding, a padding, a window, `dim_labels` or `replica_groups`.

    The text may be an entry of an out-of-memory report. `shape` is what a sharding or a padding
    applies to.
    """
    if isinstance(subject, HloInstruction):
        return explain_instruction(subject)
    if not isinstance(subject, str):
        raise expected("a text or an instruction", subject)
    applies_to = Shape.parse(shape) if isinstance(shape, str) else shape
    pieces = _REPORT_LINE.findall(subject) or [subject]
    if len(pieces) == 1:
        return _explain_piece(pieces[0], applies_to)
    parts = [_explain_report_line(piece) for piece in pieces]
    inside = {inner for part in parts for inner in part.parts}
    parts = [part for part in dict.fromkeys(parts) if part not in inside]
    return parts[0] if len(parts) == 1 else Explanation("report", "", (), tuple(parts))


def _explain_report_line(text: str) -> Explanation:
    try:
        return _explain_piece(text, None)
    except HloError as error:
        return Explanation("unreadable", text, [("why", error.diagnostics[0].message)])


def _explain_piece(text: str, shape: Shape | None) -> Explanation:
    text = text.strip().removesuffix(",")
    if not text:
        raise HloError("there is nothing to explain: the text is empty")
    keyed = _KEYED.fullmatch(text)
    kind, text = keyed.groups() if keyed else (_kind_of(text), text)
    match kind:
        case "shape":
            return explain_shape(_read(kind, text))
        case "sharding":
            return explain_sharding(_read(kind, text), shape)
        case "padding":
            return explain_padding(_fitting(_read(kind, text), shape), shape)
        case "window":
            return explain_window(_read(kind, text))
        case "dim_labels":
            return explain_labels(_read(kind, text))
        case "replica_groups":
            return explain_groups(_read(kind, text))
        case "layout":
            ones = ",".join("1" for _ in re.findall(r"\d+", text.partition(":")[0]))
            facts = list(layout_facts(Shape.parse(f"f32[{ones}]{text}").layout))
            return Explanation("layout", text, facts or [(text, "the only order that there is")])
        case "word" if PrimitiveType.is_valid_name(text) and text != "tuple":
            return Explanation("type", text, [(text, element_words(PrimitiveType(text)))])
        case "word":
            return explain_opcode(op_class(text))
    return explain_instruction(parse_instruction(text))


def _fitting(padding: PaddingConfig, shape: Shape | None) -> PaddingConfig:
    if any(dimension.interior < 0 for dimension in padding.dimensions):
        raise HloError(f"interior padding cannot be negative, as it is in {quoted(padding)}")
    if shape is not None and shape.rank != (rank := len(padding.dimensions)):
        wanted = counted(rank, "dimension")
        raise HloError(f"the padding is for {wanted}, but {quoted(shape)} has {shape.rank}")
    return padding


def _kind_of(text: str) -> str:
    for kind, form in _FORMS.items():
        if re.match(form, text):
            return kind
    return "shape" if _SHAPE_START.match(text) and not _CALL.search(text) else "instruction"


def _read(kind: str, text: str) -> Any:
    return PieceReader(Source(text), fast=True).value(_CODECS[kind], Piece(0, len(text)))
