"""Writes a file whole or not at all."""

from __future__ import annotations

import contextlib
import shutil
import tempfile
from pathlib import Path


def replace_file(path: Path, data: bytes, *, mode: int | None = None) -> None:
    """Without a `mode`, a file that exists keeps its own."""
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".hlo-") as folder:
        draft = Path(folder, "draft")
        draft.write_bytes(data)
        if mode is not None:
            draft.chmod(mode)
        else:
            with contextlib.suppress(FileNotFoundError):
                shutil.copymode(path, draft)
        draft.replace(path)
