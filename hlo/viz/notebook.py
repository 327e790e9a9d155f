"""What Jupyter shows for a module, a computation or an instruction."""

from __future__ import annotations

from hlo.diagnostics import HloError
from hlo.ir import HloInstruction
from hlo.viz.cards import clipped
from hlo.viz.pictures import Subject, as_svg, draw

_MOST_BOXES = 150
_MOST_LINES = 60
_LONGEST_LINE = 300


def representations(subject: object) -> dict[str, str]:
    """By MIME type: always text, and a picture if there can be one."""
    assert isinstance(subject, Subject)
    text = _text(subject)
    try:
        return {"image/svg+xml": as_svg(draw(subject, _MOST_BOXES, depth=1)), "text/plain": text}
    except HloError as error:
        is_line = isinstance(subject, HloInstruction)
        reason = f"\n// Not drawn: {error.diagnostics[0].message}"
        return {"text/plain": text if is_line else text + reason}


def _text(subject: Subject) -> str:
    try:
        lines = subject.to_text(large_constants=False, metadata=False).rstrip().split("\n")
    except HloError:  # A computation that is still being built has no root.
        return repr(subject)
    if len(lines) > _MOST_LINES:
        kept = _MOST_LINES // 2
        lines[kept:-kept] = [f"// {len(lines) - 2 * kept:,} more lines"]
    return "\n".join(clipped(line, _LONGEST_LINE) for line in lines)
