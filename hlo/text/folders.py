"""The folder that `--xla_dump_to` fills: one file for each stage of each module."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import NamedTuple

from hlo.diagnostics import Diagnostic, HloError, counted, did_you_mean, note, printable, quoted

_FILE_NAME = re.compile(
    r"(?:[0-9]+\.)?module_(?P<number>[0-9]{1,9})\.(?P<name>.+?)\."
    r"(?P<stage>[0-9]{4,}\.(?!sm_)[^.0-9][^.]*\..+?|[^.]*(?:before|after)[^.]*|sm_[0-9.]+[^.]*)"
    r"\.(?:txt|hlo)(?:\.gz|\.xz|\.bz2)?"
)
_REPORTS = ("buffer-assignment", "memory-usage-report", "live-range", "thunk")
_MOST_LISTED = 20


class DumpFile(NamedTuple):
    number: int
    name: str
    stage: str
    path: Path


def list_folder(folder: str | os.PathLike[str]) -> list[DumpFile]:
    """The files that hold HLO text: module by module, from the first stage to the last."""
    try:
        paths = list(Path(folder).iterdir())
    except OSError as error:
        raise HloError(f"cannot read `{printable(str(folder))}`: {error.strerror}") from None
    files = [
        DumpFile(int(match["number"]), match["name"], match["stage"], path)
        for path in paths
        if (match := _FILE_NAME.fullmatch(path.name))
        and not any(report in match["stage"][-30:] for report in _REPORTS)
    ]
    if not files:
        shown = printable(str(folder))
        raise HloError(
            f"`{shown}` is a folder (a directory), and holds no dump of XLA: name a file"
        )
    return sorted(files, key=lambda f: (f.number, f.stage != "before_optimizations", f.stage))


def choose_file(
    folder: str | os.PathLike[str], module: str | int | None, stage: str | None
) -> Path:
    """The one file of this module, given by number or name, whose stage has `stage` in its name."""
    files = list_folder(folder)
    if module is not None:
        names = {file.name for file in files}
        wanted = str(module).removeprefix("module_").lstrip("0") or "0"
        files = [file for file in files if str(module) == file.name or wanted == str(file.number)]
        if not files:
            hint = did_you_mean(str(module), names)
            raise HloError(f"the folder has no module {quoted(module)}{hint}")
    if stage is not None:
        stages = {file.stage for file in files}
        files = [f for f in files if f.stage == stage] or [f for f in files if stage in f.stage]
        if not files:
            raise HloError(f"the folder has no stage {quoted(stage)}{did_you_mean(stage, stages)}")
    if len(files) == 1:
        return files[0].path
    notes = [note(f"module {f.number} {f.name}, stage {f.stage}") for f in files]
    if len(files) > _MOST_LISTED:  # The first stage and the last are wanted most.
        more = note(f"and {len(files) - _MOST_LISTED} more, which `hlo list` shows")
        notes[_MOST_LISTED // 2 : -_MOST_LISTED // 2] = [more]
    modules = counted(len({file.number for file in files}), "module")
    message = f"`{printable(str(folder))}` is a dump folder, with {modules} in {len(files)} files"
    help = "choose one with `--module` and `--stage`, or name its file"
    raise HloError(Diagnostic(message, notes=tuple(notes), help=help))
