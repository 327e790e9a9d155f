"""Shows how far a slow run has come."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Callable, Iterator

import click

from hlo.eval.devices.device import Progress

_SECONDS_BEFORE_PROGRESS = 0.5


_SECONDS_BETWEEN_PROGRESS = 0.1


@contextlib.contextmanager
def progress_line(enabled: bool) -> Iterator[Callable[[Progress], None] | None]:
    """One line on a terminal, which appears once the run is slow and is wiped at its end."""
    if not enabled or not sys.stderr.isatty():
        yield None
        return
    start = time.monotonic()
    due, width = start + _SECONDS_BEFORE_PROGRESS, 0

    def show(progress: Progress) -> None:
        nonlocal due, width
        if (now := time.monotonic()) >= due:
            share_done, iterations = progress.share_done, progress.loop_iterations
            loops = f", {iterations:,} loop iterations" if iterations else ""
            line = f"running: {share_done:.0%} of the instructions{loops}, {now - start:.0f} s"
            due, width = now + _SECONDS_BETWEEN_PROGRESS, max(width, len(line))
            click.echo(f"\r{line:{width}}", err=True, nl=False)

    try:
        yield show
    finally:
        if width:
            click.echo(f"\r{'':{width}}\r", err=True, nl=False)
