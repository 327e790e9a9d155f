"""Keeps lark's tables between runs, since building them takes longer than reading most dumps.

The file holds plain data, never a pickle, and its name changes with all that the tables depend on.
One that is damaged, or that another user could have written, is passed over.
"""

from __future__ import annotations

import contextlib
import hashlib
import marshal
import os
import sys
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import lark
from lark.grammar import Rule
from lark.lexer import TerminalDef

from hlo.text.saving import replace_file


def load_parser(grammar: Path, rules: Sequence[str], transformer: Any) -> lark.Lark:
    path = _cache_path(grammar, rules)
    tables = _read(path) if path else None
    if tables is None:
        options: dict[str, Any] = {"parser": "lalr", "lexer": "contextual", "start": list(rules)}
        built = lark.Lark.open(str(grammar), **options)
        data, memo = built.memo_serialize([TerminalDef, Rule])
        # Lark leaves subclasses of str in there, which marshal does not take.
        tables = _plain((data | {"options": options}, memo))
        if path:
            _write(path, tables)
    parser: lark.Lark = lark.Lark._load_from_dict(*tables, transformer=transformer)
    return parser


def _cache_path(grammar: Path, rules: Sequence[str]) -> Path | None:
    digest = hashlib.sha256(repr((rules, lark.__version__, sys.version_info[:2])).encode())
    for file in sorted(grammar.parent.glob("*.lark")):
        digest.update(file.read_bytes())
    root = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    name = f"{grammar.stem}-{digest.hexdigest()[:32]}"
    return Path(root, "hlo", name) if os.path.isabs(root) else None


def _read(path: Path) -> Any:
    try:
        # Without O_NONBLOCK, a pipe that someone has put there would make us wait for ever.
        flags = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)
        with open(os.open(path, flags), "rb") as file:
            status = os.fstat(file.fileno())
            if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
                return None
            name, tables = marshal.loads(zlib.decompress(file.read() or b""))
            return tables if name == path.name else None
    except (OSError, EOFError, TypeError, ValueError, zlib.error):
        return None


def _write(path: Path, tables: Any) -> None:
    with contextlib.suppress(OSError):
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        replace_file(path, zlib.compress(marshal.dumps((path.name, tables))), mode=0o600)


def _plain(value: Any) -> Any:
    if isinstance(value, dict):
        return {_plain(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(_plain, value))
    return "".join(value) if isinstance(value, str) else value
