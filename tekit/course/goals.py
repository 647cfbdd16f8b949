"""Goals: things about an answer that can be counted, and that come out the same on every machine."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Literal

from tekit.backends.sim import Estimate
from tekit.course.attempts import Attempt, Shape
from tekit.course.hints import Hint
from tekit.course.verdicts import Finding
from tekit.errors import ArgumentError

Measure = Callable[[Attempt], float]
Limit = float | Callable[..., float]

_TRACED = (
    "loads stores operations recomputed footprint cache_misses cache_hits requests transactions "
    "bank_conflicts conflict_ways texture_misses texture_hits"
)
_COUNTS: dict[str, Measure] = {
    **{name.replace("_", " "): attrgetter(f"trace.{name}") for name in _TRACED.split()},
    "estimated GPU microseconds": lambda attempt: attempt.trace.gpu_time * 1e6,
    "scratch bytes": lambda attempt: attempt.scratch_bytes,
    "cycles": lambda attempt: attempt.timeline.cycles,
    "stalls": lambda attempt: attempt.timeline.stalls,
}


@dataclass(frozen=True, slots=True)
class Goal:
    """Made by `at_most`, `at_least` or `must`."""

    what: str
    measure: Measure
    hint: Hint = ""
    side: Literal["at most", "at least", ""] = ""  # "" for a plain condition
    limit: Limit = 0

    @property
    def holds_at_any_shape(self) -> bool:
        """A limit that is a number was chosen for one shape: the exercise's first."""
        return not self.side or callable(self.limit)

    def wording(self, shape: Shape) -> str:
        """For example "cache misses: at most 1,200"."""
        return f"{self.what}: {self.side} {_number(self._limit(shape))}" if self.side else self.what

    def check(self, attempt: Attempt) -> Finding:
        """Whether an attempt meets this goal, and by how much."""
        found = self.measure(attempt)
        if not self.side:
            return Finding(bool(found), self.what)
        limit = self._limit(attempt.shape)
        met = found <= limit if self.side == "at most" else found >= limit
        figure = f"an estimate of {_number(found)}" if isinstance(found, Estimate) else _number(found)
        text = f"{self.what}: {figure} (the goal is {self.side} {_number(limit)})"
        return Finding(bool(met), text)

    def _limit(self, shape: Shape) -> float:
        return self.limit(*shape) if callable(self.limit) else self.limit


def at_most(what: str, limit: Limit, measure: Measure | None = None, *, hint: Hint = "") -> Goal:
    """A count must not pass `limit`: a number, for the exercise's first shape, or a function of any shape.

        at_most("cache misses", 1200, hint="Which loop walks along a row?")
        at_most("loads of B", lambda n: n**3 / 4, lambda attempt: attempt.trace.of("B").loads)

    With no `measure`, `what` is one of `tekit.trace`'s counts, "estimated GPU microseconds", "scratch bytes", or
    the NPU's "cycles" or "stalls".
    """
    return Goal(what, measure or _count(what), hint, "at most", limit)


def at_least(what: str, limit: Limit, measure: Measure | None = None, *, hint: Hint = "") -> Goal:
    """Like `at_most`, for a count that must reach `limit`."""
    return Goal(what, measure or _count(what), hint, "at least", limit)


def must(what: str, condition: Callable[[Attempt], object], *, hint: Hint = "") -> Goal:
    """A condition on the attempt, at every shape: `must("a loop is parallel", lambda a: a.loops("parallel"))`."""
    return Goal(what, lambda attempt: bool(condition(attempt)), hint)


def _count(what: str) -> Measure:
    if (name := what.replace("_", " ")) not in _COUNTS:
        raise ArgumentError(
            f"tekit does not count `{what}`.", f"Give a function of the attempt, or use one of: {', '.join(_COUNTS)}."
        )
    return _COUNTS[name]


def _number(value: float) -> str:
    return f"{value:,.0f}" if value == round(value, 0) or abs(value) >= 100 else f"{value:.3g}"
