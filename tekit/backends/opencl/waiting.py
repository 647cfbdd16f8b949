"""Wait for a driver in a way that an interrupt can end.

OpenCL cannot cancel a build or a kernel, and Python cannot interrupt a call into a driver. So a worker thread makes
the calls that may take long. After an interrupt it carries on alone, and the next use of OpenCL waits for it.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import TYPE_CHECKING, Any, TypeVar

from tekit.runtime.interrupts import WAKE_SECONDS, uninterrupted

if TYPE_CHECKING:
    import pyopencl

Result = TypeVar("Result")

_POLLING = 200e-6  # seconds; a kernel shorter than this is not worth waking a thread for
_COMPLETE = 0  # an event's status


class Worker:
    """The thread, which starts with its first job and does them in order."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, "tekit-opencl")
        self._last: Future[Any] | None = None
        self._ended = SimpleQueue[object]()  # unlike a future, it can be interrupted with no lock left held

    def start(self, job: Callable[[], Result]) -> Future[Result]:
        with uninterrupted():
            self._last = future = self._thread.submit(job)
            future.add_done_callback(lambda _: self._ended.put(None))
        return future

    def run(self, job: Callable[[], Result]) -> Result:
        future = self.start(job)
        self.catch_up()
        with uninterrupted():
            return future.result()

    def catch_up(self) -> None:
        """Wait until every job has ended."""
        while self._last:
            with suppress(Empty):
                self._ended.get(timeout=WAKE_SECONDS)
            with uninterrupted():
                if self._last.done():
                    self._last = None

    def finish(self, queue: pyopencl.CommandQueue, last: pyopencl.Event) -> None:
        """Wait until the queue has done its `last` command."""
        queue.flush()
        deadline = time.perf_counter() + _POLLING
        while time.perf_counter() < deadline:
            if last.command_execution_status == _COMPLETE:
                return
        self.run(last.wait)
