"""No advice is given to an answer that is being graded."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

from tekit.errors import TekitError

_is_grading: ContextVar[bool] = ContextVar("is_grading", default=False)


@contextmanager
def without_advice() -> Iterator[None]:
    token = _is_grading.set(True)
    try:
        yield
    finally:
        _is_grading.reset(token)


def advice_is_allowed() -> None:
    if _is_grading.get():
        raise TekitError("advice is off inside a graded exercise.", "Write the schedule's calls yourself.")
