"""Where the explorer's slow work runs: in threads, or in the browser, which has none, when the page next polls."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from functools import partial
from typing import Any

from tekit.runtime.browser import IN_BROWSER

_backlog: deque[tuple[Future[Any], Callable[[], Any]]] = deque()


class _Later(Executor):
    """Keeps each job for `catch_up`, so that the page can first show that there is work to wait for."""

    def submit(self, job: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        future: Future[Any] = Future()
        _backlog.append((future, partial(job, *args, **kwargs)))
        return future


def worker(name: str) -> Executor:
    """Runs jobs one at a time, in order. Whoever waits for one calls `catch_up` first."""
    return _Later() if IN_BROWSER else ThreadPoolExecutor(1, name)


def catch_up() -> None:
    """Do the jobs that no thread will."""
    while _backlog:
        future, job = _backlog.popleft()
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(job())
            except BaseException as error:  # as a thread pool does
                future.set_exception(error)
