"""How a sketch of a schedule leaves its decisions open, and says why it took each step.

A sketch is a function that schedules a group, and calls `pick` wherever more than one way is reasonable. The cost model
compares the likely ways (`ranking.py`). Each decision is also a knob, so a slider, a search or a log can overrule it.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeVar

from tekit.dsl.steps import StepOwner
from tekit.tune.config import Config

Value = TypeVar("Value", int, str)
Path = tuple[Any, ...]  # the value of each decision, in the order that a sketch comes to them


@dataclass(frozen=True, slots=True)
class Decision:
    value: Any
    likely: Sequence[Any]
    possible: Sequence[Any]


class Decisions:
    """Follows `path` as far as it goes, and from there takes the first of the likely values."""

    def __init__(self, path: Path = (), config: Config | None = None) -> None:
        self._path, self._config = path, config
        self.made: dict[str, Decision] = {}
        self.prefix = ""  # keeps one stage's knobs apart from another's

    @property
    def path(self) -> Path:
        return tuple(decision.value for decision in self.made.values())

    def are_set(self, *names: str) -> bool:
        """Whether the config has a value for any of these knobs, so that the sketch should come to them."""
        return self._config is not None and any(self.prefix + name in self._config.wanted for name in names)

    def pick(self, name: str, likely: Iterable[Value], others: Iterable[Value] = ()) -> Value:
        """Decide among the `likely` values, of which the first is the best guess. A knob offers the `others` too."""
        name = self.prefix + name
        while name in self.made:  # two stages may share a name
            name += "'"
        likely = list(dict.fromkeys(likely))
        possible = sorted({*likely, *others})
        if len(self.made) >= len(self._path) or self._path[len(self.made)] not in possible:
            self._path = ()
        value: Value = self._path[len(self.made)] if self._path else likely[0]
        if self._config is not None:
            self._config.define_knob(name, possible, default=value)
            if self._config[name].val != value:
                value, self._path = self._config[name].val, ()  # the rest of the path was found for another value
        self.made[name] = Decision(value, likely, possible)
        return value


@contextmanager
def because(owner: StepOwner, reason: str) -> Iterator[None]:
    """Give a reason to each step that the block takes, unless a block inside it has."""
    first = len(owner.log.steps)
    yield
    for step in owner.log.steps[first:]:
        step.reason = step.reason or reason
