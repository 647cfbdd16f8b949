"""The step log: each schedule call with its arguments and line, so that it can be shown and replayed."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Concatenate, ParamSpec, TypeVar

from tekit.errors import Location, caller

Owner = TypeVar("Owner")
Result = TypeVar("Result")
Parameters = ParamSpec("Parameters")


@dataclass(slots=True, eq=False)
class Step:
    """One call of a primitive on `owner`, a stage or the schedule."""

    number: int
    primitive: str
    owner: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    location: Location | None
    result: Any = None
    made: list[Any] = field(default_factory=list)  # every axis, tensor and stage that it created, in order

    @property
    def call(self) -> inspect.BoundArguments:
        """The arguments under their parameters' names."""
        return inspect.signature(getattr(self.owner, self.primitive)).bind(*self.args, **self.kwargs)

    def __repr__(self) -> str:
        arguments = [*map(_spell, self.args), *[f"{name}={_spell(value)}" for name, value in self.kwargs.items()]]
        return f"{_spell(self.owner)}.{self.primitive}({', '.join(arguments)})"


def _spell(value: Any) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_spell, value))}]"
    if hasattr(value, "stages"):
        return "s"
    if hasattr(value, "leaf_iter_vars"):
        return f"s[{value.name}]"
    return str(value.name) if hasattr(value, "name") else repr(value)


def primitive(
    method: Callable[Concatenate[Owner, Parameters], Result],
) -> Callable[Concatenate[Owner, Parameters], Result]:
    """Log each call that succeeds. A primitive made of others, as `tile` is, is one step."""

    @functools.wraps(method)
    def logged(self: Any, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        schedule = getattr(self, "schedule", self)
        if schedule.current_step is not None:
            return method(self, *args, **kwargs)
        step = schedule.current_step = Step(len(schedule.steps), method.__name__, self, args, kwargs, caller())
        try:
            result = step.result = method(self, *args, **kwargs)
        finally:
            schedule.current_step = None
        schedule.steps.append(step)
        return result

    return logged
