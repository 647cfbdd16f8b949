"""What an explorer explores: a function, with ranges or a template's knobs, or a plain schedule."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Protocol

from tekit import tune
from tekit.dsl.schedule import Schedule
from tekit.errors import ArgumentError, TekitError
from tekit.runtime.target import Target
from tekit.tune import dispatch
from tekit.tune.config import applied
from tekit.viz import derived
from tekit.viz.knobs import Control
from tekit.viz.ranges import keyword_knobs
from tekit.viz.scene import AnyTarget, Argument
from tekit.viz.script import literal, mentioned, schedule_code, variable_names
from tekit.viz.spaces import template_knob

Made = tuple[Schedule, list[Argument]]


class Subject(Protocol):
    """Makes a schedule from the values of its knobs."""

    knobs: dict[str, Control]  # as the latest `make` left them, even if it raised
    flop: float  # if it states its arithmetic

    def make(self, values: Mapping[str, object]) -> Made:
        """The schedule and its arguments. A knob that `values` leaves out takes its first value."""

    def code(self, schedule: Schedule) -> str:
        """Python that makes the latest setting."""


class Plain:
    """A schedule with no knobs of its own, which is replayed with changes."""

    flop = 0.0

    def __init__(self, schedule: Schedule, args: Iterable[Argument], namespace: Mapping[str, object]) -> None:
        self.schedule, self.args = schedule.replay(), list(args)  # a copy, since the person may go on with theirs
        self.controls = derived.controls(self.schedule)
        self.knobs: dict[str, Control] = {name: control.knob for name, control in self.controls.items()}
        self.names = variable_names(namespace, mentioned(self.schedule))

    def make(self, values: Mapping[str, object]) -> Made:
        self.knobs = {
            name: each.knob.showing(values.get(name, each.knob.value)) for name, each in self.controls.items()
        }
        return self.schedule.replay(None, derived.changes(self.controls, values)), self.args

    def code(self, schedule: Schedule) -> str:
        return schedule_code(schedule, self.names)


class Called:
    """A function that returns `(schedule, args)`. Its knobs are its keywords' ranges, and those that it declares."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[object],
        keywords: Mapping[str, Any],
        target: AnyTarget,
        namespace: Mapping[str, object],
        is_template: bool,
    ) -> None:
        self.function, self.args, self.target = function, args, target
        ranges, self.constants = keyword_knobs(function, args, keywords, is_template)
        self.ranges = {knob.name: knob for knob in ranges}
        self.knobs: dict[str, Control] = dict(self.ranges)
        self.flop = 0.0
        self.names = variable_names(namespace, [function, *args, *self.constants.values()])
        self.histories = dispatch.histories.get()  # the sliders move long after the `with` block has ended
        given = dispatch.all_arguments(function, args, self.keywords())
        outer = applied.get()
        self.start = outer[-1] if outer else tune.config_for(function, given, target)

    def keywords(self) -> dict[str, Any]:
        return {name: self.knobs[name].value for name in self.ranges} | self.constants

    def make(self, values: Mapping[str, object]) -> Made:
        self.knobs = {name: knob.showing(values.get(name, knob.value)) for name, knob in self.knobs.items()}
        chosen = {name: value for name, value in values.items() if name not in self.ranges}
        first = None if self.start.is_fallback else self.start.wanted | self.start.values
        config = tune.Config(chosen or first, strict=False)  # a slider's knob may be absent under this setting
        try:
            with ExitStack() as stack:
                stack.callback(dispatch.histories.reset, dispatch.histories.set(self.histories))
                if isinstance(self.target, Target):
                    stack.enter_context(self.target)
                stack.enter_context(config)
                made = self.function(*self.args, **self.keywords())
        except Exception:
            with suppress(TekitError):  # the knobs that it did not reach stay, so that the person can go back
                self.knobs |= self.declared(config)
            raise
        self.knobs = {name: self.knobs[name] for name in self.ranges} | self.declared(config)
        self.start.knobs |= config.knobs  # so that a `with Config(...)` around `explore` knows its names were used
        self.flop = config.flop
        config.check()
        return as_made(made, f"`{dispatch.name_of(self.function)}` returned")

    def declared(self, config: tune.Config) -> dict[str, Control]:
        for name in config.knobs.keys() & self.ranges.keys():
            raise ArgumentError(
                f"`{name}` is both an argument with a slider and a knob.",
                f"Rename one, or pass {name}=ipywidgets.fixed(value).",
            )
        values = config.values
        return {name: template_knob(knob, values[name]) for name, knob in config.knobs.items() if name in values}

    def code(self, schedule: Schedule) -> str:
        arguments = [literal(each, self.names) for each in self.args]
        arguments += [f"{name}={literal(value, self.names)}" for name, value in self.keywords().items()]
        module = str(getattr(self.function, "__module__", ""))
        home = f"{module}." if module.startswith("tekit.") else ""
        name = self.names.get(id(self.function)) or home + getattr(self.function, "__name__", "template")
        call = f"s, args = {name}({', '.join(arguments)})"
        chosen = [f"{name!r}: {literal(knob.value)}" for name, knob in self.knobs.items() if name not in self.ranges]
        if not chosen:
            return call
        target = f"tekit.Target({self.target.name!r}), " if isinstance(self.target, Target) else ""
        return f"with {target}tune.Config({{{', '.join(chosen)}}}):\n    {call}"


def as_made(made: object, context: str) -> Made:
    """`made`, if it is a schedule with its arguments."""
    match made:
        case (Schedule() as schedule, list() | tuple() as args):
            return schedule, list(args)
    raise ArgumentError(
        f"{context} {made!r:.60}, which is not a schedule and its arguments.",
        "Write explore(s, [A, B, C]), or give it a function that ends with `return s, [A, B, C]`.",
    )
