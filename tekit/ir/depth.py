"""How deeply expressions and loops may nest, and room for Python to recurse through them.

Python's usual limit serves trees some tens of levels deep. Once a deeper one has been made, each function under
`@recursive` raises the limit as it starts, and the last of them to return puts it back.
"""

from __future__ import annotations

import functools
import sys
import threading
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from tekit.errors import LimitError

MAX_DEPTH = 2500
SHALLOW = 50  # levels for which Python's usual limit is enough
_FRAMES_PER_LEVEL = 10

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


class _RecursionLimit:
    """Python has one limit for all threads, so they share this."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.deepest = 0  # of all the trees made so far
        self.callers: set[object] = set()
        self.usual: int | None = None  # the limit to put back, while it is raised

    def update(self) -> None:
        with self.lock:
            if self.callers:
                self.usual = self.usual or sys.getrecursionlimit()
                sys.setrecursionlimit(self.usual + _FRAMES_PER_LEVEL * self.deepest)
            elif self.usual:
                sys.setrecursionlimit(self.usual)
                self.usual = None


_limit = _RecursionLimit()


def make_room(depth: int) -> None:
    """Note that a tree is this deep, or refuse it."""
    if depth >= MAX_DEPTH:
        raise LimitError(
            f"this is nested more than {MAX_DEPTH} levels deep, which is tekit's limit.",
            "Use a reduction for a long sum, or break the expression into stages and do not inline them.",
        )
    if depth >= SHALLOW and 2 * depth > _limit.deepest:
        _limit.deepest = min(4 * depth, 2 * MAX_DEPTH)  # a deep expression may stand in an equally deep nest
        _limit.update()


def recursive(function: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    """For a function that people call, and that walks a tree: it has room for the deepest there is."""

    @functools.wraps(function)
    def with_room(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        caller = object()
        try:
            _limit.callers.add(caller)
            if _limit.deepest:
                _limit.update()
            return function(*args, **kwargs)
        finally:
            _limit.callers.discard(caller)
            if _limit.deepest:
                _limit.update()

    return with_room
