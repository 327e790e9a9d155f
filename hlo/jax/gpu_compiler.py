"""Has XLA compile a module for a GPU that is not there, in a child process, and keeps the dump."""

from __future__ import annotations

import contextlib
import hashlib
import importlib.metadata
import os
import pickle
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import attrs

from hlo import ops
from hlo.analysis.performance.chips import Chip
from hlo.backend.c.cache import cache_folder
from hlo.compare.opinions import Failure
from hlo.diagnostics import Diagnostic, HloError, counted, printable, shortened
from hlo.formats import files, folders
from hlo.formats.dump import Dump, Stage
from hlo.ir import HloModule
from hlo.jax import gpu_child, gpus
from hlo.jax.child import child_environment
from hlo.semantics import routines

_MOST_KEPT = 200
_LONGEST_REASON = 600
_KEPT_FILE = re.compile(
    rf"module_\d+\.(.*\.)?({folders.FIRST_STAGE}|.*after_optimizations(-buffer-assignment)?)\.txt"
)
_XLAS_OWN = re.compile(r"__cu|__gpu\$|xla\.gpu\.")


@attrs.frozen
class ChipDump:
    """What XLA made of a module."""

    chip: Chip
    version: str
    """That of the plugin which holds the compiler."""
    stage: Stage
    """The last one, with its buffer assignment beside it."""
    stand_ins: dict[str, int]
    """The targets of the calls that had no kernel here, and how many calls each has."""

    def save(self, folder: str | os.PathLike[str]) -> None:
        """As `--xla_dump_to` would. The folder has to be new or empty."""
        require_vacant(folder)
        assert self.stage.path
        place = Path(folder).resolve()
        try:
            place.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=place.parent, prefix=".hlo-") as drafts:
                (draft := Path(drafts, "dump")).mkdir()
                for kept in self.stage.path.parent.iterdir():
                    (draft / kept.stem).write_bytes(files.read_bytes(kept))
                if place.exists():  # It may be the working directory, so it has to stay.
                    for made in list(draft.iterdir()):
                        made.replace(place / made.name)
                else:
                    draft.replace(place)
        except OSError as error:
            raise HloError(f"cannot write `{printable(str(folder))}`: {error.strerror}") from None


def require_vacant(folder: str | os.PathLike[str]) -> None:
    path = Path(folder)
    if path.exists() and not (path.is_dir() and not any(path.glob("*"))):
        raise HloError(f"`{printable(str(folder))}` exists, and a dump needs a new or empty folder")


def compile_for(
    module: HloModule,
    chip: Chip,
    *,
    timeout: float = gpus.USUAL_TIMEOUT,
    progress: Callable[[float], None] | None = None,
) -> ChipDump:
    """`progress` is told, time and again, how long XLA has been at work. The cache needs none."""
    version = gpus.require_compiler(chip)
    settings = sorted(item for item in os.environ.items() if item[0].startswith(("XLA_", "JAX_")))
    ours = [path.read_bytes() for path in sorted(Path(__file__).parent.glob("gpu*.py"))]
    versions = ours, version, importlib.metadata.version("jaxlib")
    recipe = versions, settings, gpus.target_config(chip), chip.devices_per_node, module.to_text()
    with _cache_errors():
        kept = cache_folder() / f"gpu-{hashlib.sha256(repr(recipe).encode()).hexdigest()[:32]}"
        with contextlib.suppress(FileNotFoundError, HloError):  # It is new, or it is damaged.
            os.utime(kept)
            return _opened(kept, module, chip, version)
        shutil.rmtree(kept, ignore_errors=True)
        # An assembler that the child has started may still be writing there.
        with tempfile.TemporaryDirectory(dir=kept.parent, ignore_cleanup_errors=True) as drafts:
            _run_child(module, chip, Path(drafts), timeout, progress)
            _keep(Path(drafts), kept)
    return _opened(kept, module, chip, version)


@contextlib.contextmanager
def _cache_errors() -> Iterator[None]:
    try:
        yield
    except (OSError, RuntimeError) as error:  # The latter, if the user has no home.
        message = f"cannot keep what XLA compiles: {error}"
        raise HloError(Diagnostic(message, help="set HLO_CACHE to another folder")) from None


def _run_child(
    module: HloModule,
    chip: Chip,
    drafts: Path,
    timeout: float,
    progress: Callable[[float], None] | None,
) -> None:
    environment = child_environment() | {
        "JAX_PLATFORMS": "cpu",  # A real GPU is left alone.
        "TMPDIR": str(drafts),
    }
    request, said, log = drafts / "request", drafts / "said", drafts / "log"
    request.write_bytes(pickle.dumps((module, chip, str(drafts / "dump"), timeout)))
    command = [sys.executable, "-P", "-c", "import hlo.jax.gpu_child as child; child.serve()"]
    with request.open("rb") as stdin, said.open("wb") as stdout, log.open("wb") as stderr:
        child = subprocess.Popen(
            command, stdin=stdin, stdout=stdout, stderr=stderr, env=environment
        )
    start = time.monotonic()

    try:
        while child.poll() is None and not _has_dumped(drafts):
            if (seconds := time.monotonic() - start) >= timeout:
                message = f"XLA was still compiling for {chip.name} after {timeout:g} seconds"
                raise HloError(Diagnostic(message, help="`--timeout` gives it longer"))
            if progress:
                progress(seconds)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(min(timeout - seconds, 0.25))
    finally:
        child.kill()
        child.wait()
    if _has_dumped(drafts):
        return
    failed = f"cannot compile for {chip.name}"
    if child.returncode == gpu_child.REFUSED:
        reason = shortened(said.read_text(errors="replace").strip(), _LONGEST_REASON)
        raise HloError(f"{failed}: {reason}")
    if child.returncode:
        names = {-number: number.name for number in signal.Signals}
        how = names.get(child.returncode, f"status {child.returncode}")
        crash = Failure(
            "crash", f"{failed}: XLA crashed, with {how}", log.read_text(errors="replace")
        )
        raise HloError(crash.diagnostic)


def _has_dumped(drafts: Path) -> bool:
    """The compiled module follows its buffers. All that is left is code that will never run."""
    if not any(drafts.glob("dump/*after_optimizations-memory-usage-report.txt")):
        return False
    texts = (path.read_bytes() for path in drafts.glob("dump/*after_optimizations.txt"))
    return any(b"\n}\n" in text.partition(b"\nENTRY ")[2] for text in texts)


def _keep(drafts: Path, kept: Path) -> None:
    """Others see all of it or none. What has gone unused for longest makes room."""
    (draft := drafts / "kept").mkdir()
    for path in drafts.glob("dump/module_*"):
        if _KEPT_FILE.fullmatch(path.name):
            text = path.read_bytes().replace(gpu_child.DISGUISE.encode(), b"")
            name = re.sub(r"\d+", "0001", path.name, count=1)
            (draft / f"{name}.gz").write_bytes(files.compressed(text, ".gz"))
    with contextlib.suppress(OSError):  # Another process may have been quicker.
        draft.rename(kept)
        for old in sorted(kept.parent.glob("gpu-" + "?" * 32), key=os.path.getmtime)[:-_MOST_KEPT]:
            shutil.rmtree(old)


def _opened(folder: Path, source: HloModule, chip: Chip, version: str) -> ChipDump:
    dumped = Dump(folder).modules
    stage = dumped[0].stages[-1]
    if len(dumped) > 1 or not (stage.module.is_scheduled and stage.assignment):
        message = f"XLA dumped {counted(len(dumped), 'module')}, and not one with its buffers"
        raise HloError(Diagnostic(message, help="take the flags that dump out of XLA_FLAGS"))
    written = set(_targets(source))
    stand_ins = Counter(target for target in _targets(stage.module) if target in written)
    return ChipDump(chip, version, stage, dict(stand_ins))


def _targets(module: HloModule) -> Iterator[str]:
    """Those of the calls that need a kernel from elsewhere."""
    for call in module.instructions():
        if not isinstance(call, ops.CustomCall) or routines.calls(call, *routines.BOOKKEEPING):
            continue
        if routines.calls(call, routines.CUDNN_ATTENTION) or not _XLAS_OWN.match(call.target):
            yield call.target
