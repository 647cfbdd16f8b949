"""The step log: each schedule call with its arguments and line, so that it can be shown and replayed."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Concatenate, ParamSpec, TypeVar

from tekit.errors import ExplainsAbsence, Location, caller

Result = TypeVar("Result")
Parameters = ParamSpec("Parameters")


class StepOwner(ExplainsAbsence):
    """What a primitive is called on: a stage, or the schedule."""

    log: StepLog

    @property
    def spelling(self) -> str:
        """As a person writes it: `s[C]` or `s`."""
        raise NotImplementedError


@dataclass(slots=True, eq=False)
class Step:
    """One call of a primitive."""

    number: int
    primitive: str
    owner: StepOwner
    args: tuple[object, ...]
    kwargs: Mapping[str, object]
    location: Location | None
    result: object = None
    made: list[object] = field(default_factory=list)  # every axis, tensor and stage that it created, in order
    reason: str = ""  # why it was taken, if the automatic scheduler took it

    @property
    def call(self) -> inspect.BoundArguments:
        """The arguments under their parameters' names."""
        return inspect.signature(getattr(self.owner, self.primitive)).bind(*self.args, **self.kwargs)

    def __repr__(self) -> str:
        arguments = [*map(_spell, self.args), *[f"{name}={_spell(value)}" for name, value in self.kwargs.items()]]
        return f"{self.owner.spelling}.{self.primitive}({', '.join(arguments)})"


@dataclass(slots=True, eq=False)
class StepLog:
    """The calls that have succeeded, and the one that is running. A schedule shares it with its stages."""

    steps: list[Step] = field(default_factory=list)
    running: Step | None = None

    @property
    def current(self) -> Step:
        """The step that a primitive is making."""
        assert self.running is not None
        return self.running


def _spell(value: object) -> str:
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(_spell, value))}]"
    if isinstance(value, StepOwner):
        return value.spelling
    return str(value.name) if hasattr(value, "name") else repr(value)


Owner = TypeVar("Owner", bound=StepOwner)


def primitive(
    method: Callable[Concatenate[Owner, Parameters], Result],
) -> Callable[Concatenate[Owner, Parameters], Result]:
    """Log each call that succeeds. A primitive made of others, as `tile` is, is one step."""

    @functools.wraps(method)
    def logged(self: Owner, /, *args: Parameters.args, **kwargs: Parameters.kwargs) -> Result:
        log = self.log
        if log.running is not None:
            return method(self, *args, **kwargs)
        step = log.running = Step(len(log.steps), method.__name__, self, args, kwargs, caller())
        try:
            result = step.result = method(self, *args, **kwargs)
        finally:
            log.running = None
        log.steps.append(step)
        return result

    return logged
