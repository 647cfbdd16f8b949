"""Run a function in a process of its own, under limits on time and memory, and leave nothing of it running."""

from __future__ import annotations

import faulthandler
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import CancelledError
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import wait
from typing import Any
from unittest.mock import patch

import psutil

_POLL_SECONDS = 0.1
_ENVIRONMENT = {
    "PYTHONSAFEPATH": "1",  # or a student's `random.py` in the current folder would be imported by the judge
    "PYTHONWARNINGS": "ignore:resource_tracker",  # it tidies up after killed processes, and need not say so
    "PIP_DRY_RUN": "1",  # for a pip that is started from Python rather than by a magic
    "PIP_NO_INDEX": "1",
    "MPLBACKEND": "agg",
    "OPENBLAS_NUM_THREADS": "1",  # the cores are shared out by submission
    "NUMBA_NUM_THREADS": "1",
}


@dataclass(frozen=True)
class Limits:
    seconds: float
    gigabytes: float


class Processes:
    """Each starts from a Python that has run nothing of a student's. Threads may share this."""

    def __init__(self, modules: Sequence[str]) -> None:
        # On Linux, each is a copy of one that has imported `modules`. macOS's own libraries do not survive a fork.
        self.context: Any = multiprocessing.get_context("forkserver" if sys.platform == "linux" else "spawn")
        self.context.set_forkserver_preload(list(modules))
        self.cancelled = threading.Event()
        self._starting = threading.Lock()  # `start` also collects other processes' exit codes

    def run(self, job: Callable[[], None], limits: Limits, poll: Callable[[], None] = lambda: None) -> str:
        """Why the job did not finish, or "" if its process ended with status 0. `poll` is called all the while."""
        process = self.context.Process(target=_alone, args=(job, limits.seconds))
        with self._starting, patch.dict(os.environ, _ENVIRONMENT):
            process.start()
        deadline, family = time.monotonic() + limits.seconds, set[psutil.Process]()
        try:
            while not wait([process.sentinel], _POLL_SECONDS):
                poll()
                if self.cancelled.is_set():
                    raise CancelledError
                if time.monotonic() > deadline:
                    return f"passed the time limit of {limits.seconds:g} s"
                if _bytes_used(process.pid, family) > limits.gigabytes * 1e9:
                    return f"passed the memory limit of {limits.gigabytes:g} GB"
        finally:
            _end(process.pid, family)
            with self._starting:
                process.kill()
                process.join()
                status = process.exitcode
                process.close()
            poll()
        return f"crashed with status {status}" if status else ""


def _alone(job: Callable[[], None], seconds: float) -> None:
    if sys.platform != "win32":
        os.setsid()  # so that whatever it starts can be ended with it
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in range(3):
        os.dup2(nowhere, stream)
    faulthandler.dump_traceback_later(seconds + 10, exit=True, file=nowhere)  # in case the marker itself is killed
    job()
    os._exit(0)  # without waiting for a student's threads


def _bytes_used(pid: int, family: set[psutil.Process]) -> int:
    """By a process and all that it has started, which are added to `family`."""
    with suppress(psutil.Error):
        root = psutil.Process(pid)
        family.update([root, *root.children(recursive=True)])
    total = 0
    for member in family:
        with suppress(psutil.Error):
            # A fork shares most of its memory, which must not count twice.
            total += member.memory_info().rss if member.pid == pid else member.memory_full_info().uss
    return total


def _end(pid: int, family: set[psutil.Process]) -> None:
    if sys.platform != "win32":
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)
    for member in family:
        with suppress(psutil.Error):
            member.kill()
