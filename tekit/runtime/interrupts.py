"""Stop work from another thread, and keep interrupts and forks out of the places where they would do harm."""

from __future__ import annotations

import ctypes
import logging  # noqa: F401  (registers its fork handler first, so that it takes its lock after ours)
import os
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar, copy_context
from typing import ParamSpec, TypeVar
from weakref import WeakSet

_Args = ParamSpec("_Args")
_Result = TypeVar("_Result")

WAKE_SECONDS = 0.05  # A thread that waits must wake this often: neither Windows nor a `Stop` can break into a wait.


class Stopped(KeyboardInterrupt):
    """What `Stop.request` raises in the thread that it stops. Like any interrupt, it passes `except Exception`."""


def raise_in(thread: int, error: type[BaseException]) -> None:
    """Raise `error` in the thread with this identifier, when it next runs Python. It replaces one not yet raised."""
    ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(thread), ctypes.py_object(error))


class Stop:
    """An interrupt for one job in a worker thread, which signals never reach.

    stop = Stop()
    future = pool.submit(stop.run, f, a, b)   # a call, a build, the simulator, or any Python
    stop.request()                            # future.result() now raises Stopped
    """

    def __init__(self) -> None:
        self.requested = False
        self.cancellers: list[Callable[[], None]] = []  # each makes some running machine code return
        self.lock = threading.RLock()  # the job holds it while it must not be stopped
        self._thread: int | None = None

    def run(self, job: Callable[_Args, _Result], /, *args: _Args.args, **kwargs: _Args.kwargs) -> _Result:
        """Call `job` in this thread. Raises `Stopped` if a request comes meanwhile, or has come already."""
        context, thread = copy_context(), threading.get_ident()
        context.run(current_stop.set, self)
        try:
            with self.lock:
                if self.requested:
                    raise Stopped
                self._thread = thread
            return context.run(job, *args, **kwargs)
        finally:
            with self.lock:
                self._thread = None
                if self.requested:
                    # A late request must not hit the thread's next job, so replace it with one caught here.
                    # Withdrawing it would leave Python 3.11 in a state where any debugger or tracer hangs.
                    with suppress(Stopped):
                        raise_in(thread, Stopped)
                        while True:
                            time.sleep(0)

    def request(self) -> None:
        """Stop the job, from any other thread. Nothing happens if it has ended.

        This waits for an import in the job to end: a package such as numba cannot be imported again once cut short.
        """
        self.requested = True
        while True:
            with self.lock:
                if self._thread is None:
                    return
                if not _is_importing(self._thread):
                    raise_in(self._thread, Stopped)
                    for cancel in list(self.cancellers):
                        cancel()
                    return
            time.sleep(0.002)


def _is_importing(thread: int) -> bool:
    """Whether the job that this thread runs is inside an `import`."""
    frame = sys._current_frames().get(thread)
    while frame and frame.f_code is not Stop.run.__code__:
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        frame = frame.f_back
    return False


current_stop: ContextVar[Stop | None] = ContextVar("current_stop", default=None)


@contextmanager
def uninterrupted() -> Iterator[None]:
    """An interrupt or a `Stop` during this block, or this function, takes effect at its end. Keep it short."""
    stop = current_stop.get() or Stop()
    with stop.lock, _holding_back_sigint():
        yield


@contextmanager
def _holding_back_sigint() -> Iterator[None]:
    handler = signal.getsignal(signal.SIGINT)
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield
        return
    held = []
    signal.signal(signal.SIGINT, lambda *arguments: held.append(arguments))
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if held:
            handler(*held[0])


# A forked child has only the thread that forked. Any lock that another thread held, in LLVM, numba or the import
# system, would stay locked there for ever. So each thread holds a lock while it builds, and a fork takes them all.

_this_thread = threading.local()
_build_locks: WeakSet[threading.RLock] = WeakSet()
_build_locks_guard = threading.RLock()
_held_for_fork: list[threading.RLock] = []


def delaying_forks() -> threading.RLock:
    """In `with delaying_forks():`, a fork by another thread waits for the block to end."""
    if not hasattr(_this_thread, "lock"):
        with _build_locks_guard:
            lock = threading.RLock()
            _build_locks.add(lock)
            _this_thread.lock = lock
    own: threading.RLock = _this_thread.lock
    return own


def _before_fork() -> None:
    with uninterrupted():
        _build_locks_guard.acquire()
        for lock in list(_build_locks):
            lock.acquire()
            _held_for_fork.append(lock)


def _after_fork() -> None:
    while _held_for_fork:
        _held_for_fork.pop().release()
    _build_locks_guard.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
