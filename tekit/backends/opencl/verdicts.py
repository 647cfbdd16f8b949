"""Run the probe in another process, and remember its verdict so that a later start need not.

A verdict holds until the machine restarts or a library that the probe loaded changes. A failure also expires, since
a busy machine can fail a sound driver.
"""

from __future__ import annotations

import hashlib
import json
import os
import platform
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cache
from pathlib import Path

import platformdirs

from tekit.backends.opencl import probe

TIME_LIMIT = 30.0  # seconds, for one run of the probe on an idle machine
FIRST_RETRY = 300.0  # seconds after a first failure
_DRIVER_SETTINGS = ("CL_CONFIG_", "CUDA_", "DYLD_", "LD_", "OCL", "POCL_", "PYOPENCL_", "ROCR_", "RUSTICL_")


@dataclass(frozen=True, slots=True)
class ProbeResult:
    """What one run of the probe found. Times are as `time.time` gives them."""

    problem: str | None
    stamps: dict[str, str]  # of each file that it rests on
    reached_at: float
    failing_since: float

    def holds(self) -> bool:
        import psutil  # the browser has none, and still prints OpenCL

        # It is believed for as long again as it has been failing, so the retries grow rare but never stop.
        retry_at = self.reached_at + max(FIRST_RETRY, self.reached_at - self.failing_since)
        if self.problem and time.time() > retry_at:
            return False
        return psutil.boot_time() <= self.reached_at <= time.time() and self.stamps == _stamps(list(self.stamps))


def _stamps(files: Sequence[str]) -> dict[str, str]:
    stamps = dict.fromkeys(files, "missing")
    for file in files:
        with suppress(OSError):
            status = os.stat(file)
            stamps[file] = f"{status.st_size} {status.st_mtime_ns}"
    return stamps


@cache
def cache_folder() -> Path:
    """A folder that only this user writes to. If the home is read-only, it is among the temporary files."""
    user = os.getuid() if sys.platform != "win32" else 0  # Windows gives every file the owner 0
    for folder in platformdirs.user_cache_path("tekit"), Path(tempfile.gettempdir(), f"tekit-cache-{user}"):
        with suppress(OSError):
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if folder.lstat().st_uid == user and os.access(folder, os.W_OK):
                return folder
    return Path(tempfile.mkdtemp(prefix="tekit-cache-"))


def problem_with(libraries: Sequence[str], device: str = "") -> str | None:
    """Why these drivers are not safe to load, or the device with this key is not fit to use. None if all is well."""
    settings = sorted(item for item in os.environ.items() if item[0].startswith(_DRIVER_SETTINGS))
    question = json.dumps([platform.node(), sys.executable, settings, libraries, device])
    file = cache_folder() / f"opencl-{hashlib.sha256(question.encode()).hexdigest()[:32]}.json"
    last = _read(file)
    if last and last.holds():
        return last.problem
    problem, loaded = _run_probe(libraries, device)
    now = time.time()
    failing_since = last.failing_since if last and last.problem else now
    _write(file, ProbeResult(problem, _stamps([probe.__file__, *libraries, *loaded]), now, failing_since))
    return problem


def forget() -> None:
    """Drop every verdict, so that each driver is tried again."""
    for file in cache_folder().glob("opencl-*.json"):
        file.unlink(missing_ok=True)


def _read(file: Path) -> ProbeResult | None:
    try:
        return ProbeResult(**json.loads(file.read_bytes()))
    except (OSError, ValueError, TypeError):  # absent, or half written by another process
        return None


def _write(file: Path, verdict: ProbeResult) -> None:
    with suppress(OSError):  # a full disk only costs the next start another probe
        file.write_text(json.dumps(asdict(verdict)))


def _run_probe(libraries: Sequence[str], device: str) -> tuple[str | None, list[str]]:
    """The problem, and the libraries that the probe had loaded."""
    task = "running a test kernel" if device else "listing its devices"
    load = 0 if sys.platform == "win32" else os.getloadavg()[0] / (os.cpu_count() or 1)
    limit = TIME_LIMIT * min(max(load, 1), 4)
    command = [sys.executable, "-P", probe.__file__, device, *libraries]
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        log, answer = Path(folder, "log.txt"), Path(folder, probe.ANSWER)
        # A file, not a pipe, which any process that the driver starts could hold open.
        with log.open("wb") as output:
            process = subprocess.Popen(command, cwd=folder, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        try:
            status = process.wait(limit)
        except subprocess.TimeoutExpired:
            return f"it had not finished {task} after {limit:.0f} seconds", []
        finally:
            process.kill()
            with suppress(subprocess.TimeoutExpired):  # stuck in the system's part of a driver, it may never end
                process.wait(1)
        if status == 0 and answer.is_file():
            told = json.loads(answer.read_bytes())
            return told["problem"] and _one_line(told["problem"]), told["files"]
        cause = signal.strsignal(-status) if status < 0 else f"exit status {status}"
        last_words = log.read_text(errors="replace").strip().rpartition("\n")[2]
        return _one_line(f"it crashed while {task} ({cause}) {last_words}"), []


def _one_line(text: str) -> str:
    return " ".join(text.split())[:500].rstrip(".")
