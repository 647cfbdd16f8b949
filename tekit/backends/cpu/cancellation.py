"""Make running machine code return when an interrupt comes.

Python runs a signal's handler only in the main thread, between two bytecodes, so none runs during a call. But as
the signal arrives, Python also writes its number to the "wakeup" file descriptor. It does so on every system, and
for `_thread.interrupt_main` too, which is how Jupyter interrupts on Windows. A thread reads those numbers and
cancels the call, which sees that at its next poll (`polls.py`). Back in Python, the handler raises as usual.
"""

from __future__ import annotations

import os
import signal
import socket
import threading
import time
from _signal import getsignal  # `signal.getsignal` adds microseconds, to look the handler up in an enum
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from contextvars import copy_context
from functools import cache
from queue import SimpleQueue
from typing import TypeVar

from tekit.backends.cpu.calls import Words
from tekit.runtime.interrupts import WAKE_SECONDS, current_stop, uninterrupted

Action = Callable[[], None]
_Result = TypeVar("_Result")

CANCELLED = -1  # as the first word of a call's status

_DEADLINE_SECONDS = 0.2
_SEND_SECONDS = 60.0
_NO_FILE = -1
_FLUSH = 0  # no signal has this number


def run(work: Callable[[], _Result], cancel: Action) -> _Result:
    """Do `work`. If it is interrupted or stopped meanwhile, another thread calls `cancel`, which makes it return."""
    stop = current_stop.get()
    if stop is None:
        return _run_until_interrupt(work, cancel)
    try:
        stop.cancellers.append(cancel)
        return _run_until_interrupt(work, cancel)
    finally:
        stop.cancellers.remove(cancel)


def _run_until_interrupt(work: Callable[[], _Result], cancel: Action) -> _Result:
    handler = getsignal(signal.SIGINT)
    if threading.get_ident() != threading.main_thread().ident or not callable(handler):
        return work()
    if handler is signal.default_int_handler:
        return _watcher().run(work, cancel)
    return _run_in_background(work, cancel)


class _Watcher:
    """The thread that reads signals' numbers while the main thread is in machine code."""

    def __init__(self) -> None:
        self._reader, self._writer = socket.socketpair()
        # A signal's write must never block, and with a timeout it does not. Ours waits until the socket has room.
        self._writer.settimeout(_SEND_SECONDS)
        self._cancellers: list[Action] = []  # several, if a registered function makes a call of its own
        self._flushed: SimpleQueue[None] = SimpleQueue()
        with uninterrupted():
            threading.Thread(target=self._watch, name="tekit-interrupts", daemon=True).start()

    def _watch(self) -> None:
        while True:
            (number,) = self._reader.recv(1)
            if number == signal.SIGINT:
                for cancel in list(self._cancellers):
                    cancel()
            elif number == _FLUSH:
                self._flushed.put(None)

    def run(self, work: Callable[[], _Result], cancel: Action) -> _Result:
        ours, previous = self._writer.fileno(), _NO_FILE
        try:
            try:
                self._cancellers.append(cancel)
                previous = signal.set_wakeup_fd(ours)
                if previous in (_NO_FILE, ours):
                    return work()
            finally:
                del self._cancellers[-1]
                signal.set_wakeup_fd(previous)
        except KeyboardInterrupt:  # its number may be unread, and must not cancel the next call
            with uninterrupted():
                self._writer.send(bytes([_FLUSH]))
                self._flushed.get()
            raise
        return _run_in_background(work, cancel)  # the descriptor is someone else's, such as an asyncio loop's


_watcher = cache(_Watcher)


def _run_in_background(work: Callable[[], _Result], cancel: Action) -> _Result:
    """Wait in Python, where handlers run. A person's own handler may not raise, and then the work must go on."""
    pool = ThreadPoolExecutor(1, "tekit-call")
    try:
        with uninterrupted():
            future = pool.submit(copy_context().run, work)
        while not wait([future], WAKE_SECONDS).done:
            pass
    except BaseException:
        cancel()
        raise
    finally:
        pool.shutdown()
    return future.result()


@cache
def on_deadline() -> dict[int, Words]:
    """Statuses, by `id`. A call whose status stays here for some tenths of a second is cancelled.

    Watching for signals takes microseconds, so a call that is probably short, and can be made again, tries this first.
    """
    statuses: dict[int, Words] = {}

    def enforce() -> None:
        while True:
            earlier = statuses.copy()
            time.sleep(_DEADLINE_SECONDS)
            for key in earlier.keys() & statuses.keys():
                earlier[key][0] = CANCELLED

    with uninterrupted():
        threading.Thread(target=enforce, name="tekit-deadlines", daemon=True).start()
    return statuses


def _after_fork() -> None:
    """The child has neither thread, and starts its own."""
    _watcher.cache_clear()
    on_deadline.cache_clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
