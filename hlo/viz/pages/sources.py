"""Finds the lines of Python that a dump's metadata points at."""

from __future__ import annotations

import os
import re
import tokenize
from collections.abc import Iterable
from pathlib import Path

from hlo.diagnostics import HloError, quoted
from hlo.types import SourceLocation


class Sources:
    """Reads `.py` files inside the given folders, and nothing else that a dump may name."""

    def __init__(self, folders: Iterable[str | os.PathLike[str]]) -> None:
        named = [folders] if isinstance(folders, str | os.PathLike) else folders
        self._folders = [Path(folder).resolve() for folder in named]
        for folder in self._folders:
            if not folder.is_dir():
                raise HloError(f"cannot look for sources in {quoted(folder)}: it is no folder")
        self._lines: dict[str, list[str]] = {}

    def line(self, location: SourceLocation) -> str | None:
        if location.file not in self._lines:
            self._lines[location.file] = self._read(location.file)
        lines = self._lines[location.file]
        if not 0 < location.line <= len(lines):
            return None
        # Another file of the same name, or one much edited since, would show a wrong line.
        function = location.function.rpartition(".")[2]
        if function.isidentifier():
            definition = re.compile(rf"\b(def|class)\s+{function}\b")
            if not any(map(definition.search, lines[: location.line])):
                return None
        return lines[location.line - 1].strip()

    def _read(self, file: str) -> list[str]:
        """The dump may come from another machine, so ever shorter ends of the path are tried."""
        parts = Path(file.replace("\\", "/")).parts[-32:] if file.endswith(".py") else ()
        for start in range(len(parts)):
            for folder in self._folders:
                try:
                    path = folder.joinpath(*parts[start:]).resolve()
                    if path.is_relative_to(folder) and path.suffix == ".py" and path.is_file():
                        with tokenize.open(path) as stream:
                            return stream.readlines()
                except (OSError, RuntimeError, SyntaxError, ValueError):
                    continue
        return []
