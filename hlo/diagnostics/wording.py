"""Puts words from a user's text into a message, safely and briefly."""

from __future__ import annotations

from collections.abc import Collection, Iterable

_LONGEST_QUOTE = 60


def printable(text: str) -> str:
    """Spells out control characters, so that a file cannot drive the terminal that shows it."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else " " if c == "\t" else ascii(c)[1:-1] for c in text)


def quoted(value: object) -> str:
    """A word from the user's text, fit to stand in a message."""
    return f"`{printable(shortened(str(value), _LONGEST_QUOTE))}`"


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def did_you_mean(word: str, known: Iterable[str]) -> str:
    """A clause that suggests the nearest known word, or nothing if none is near."""
    import difflib

    by_lower_case = {candidate.lower(): candidate for candidate in known}
    nearest = difflib.get_close_matches(word[:200].lower(), by_lower_case, n=1, cutoff=0.5)
    return f"; did you mean {quoted(by_lower_case[nearest[0]])}?" if nearest else ""


def shortened(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - 3] + "..."


def choice_hint(word: object, choices: Collection[str]) -> str:
    """A clause that suggests the nearest of a few choices, or else lists them."""
    return did_you_mean(str(word), choices) or f"; expected one of {', '.join(choices)}"
