"""Wait for a driver in a way that an interrupt can end.

OpenCL cannot cancel a build or a kernel, and Python cannot interrupt a call into a driver. So a worker thread makes
the calls that may take long. After an interrupt it carries on alone, and the next use of OpenCL waits for it.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import pyopencl

Result = TypeVar("Result")

_POLLING = 200e-6  # seconds; a kernel shorter than this is not worth waking a thread for
_COMPLETE = 0  # an event's status


class Worker:
    """The thread, which starts with its first job and does them in order."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "tekit-opencl")
        self._unfinished: list[Future[object]] = []

    def start(self, job: Callable[[], Result]) -> Future[Result]:
        future = self._thread.submit(job)
        self._unfinished.append(future)  # type: ignore[arg-type]
        return future

    def run(self, job: Callable[[], Result]) -> Result:
        future = self.start(job)
        self.catch_up()
        return future.result()

    def catch_up(self) -> None:
        while self._unfinished:
            # On Windows, an interrupt is seen only between waits.
            self._unfinished = list(wait(self._unfinished, timeout=0.1).not_done)

    def finish(self, queue: pyopencl.CommandQueue, last: pyopencl.Event) -> None:
        """Wait until the queue has done its `last` command."""
        queue.flush()
        deadline = time.perf_counter() + _POLLING
        while time.perf_counter() < deadline:
            if last.command_execution_status == _COMPLETE:
                return
        self.run(last.wait)
