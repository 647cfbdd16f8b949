"""What an explorer explores: a function, with ranges or a template's knobs, or a plain schedule."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any, Protocol

from tekit import tune
from tekit.backends.inputs.sizes import placeholders
from tekit.dsl.schedule import Schedule
from tekit.dsl.tensor import upstream
from tekit.errors import ArgumentError, TekitError
from tekit.runtime.target import Target
from tekit.tune import dispatch
from tekit.tune.config import applied
from tekit.viz import derived
from tekit.viz.knobs import Control
from tekit.viz.ranges import keyword_knobs
from tekit.viz.scene import AnyTarget, Argument
from tekit.viz.spaces import template_knob

Made = tuple[Schedule, list[Argument]]


class Subject(Protocol):
    """Makes a schedule from the values of its knobs."""

    knobs: dict[str, Control]  # as the latest `make` left them, even if it raised
    flop: float  # if it states its arithmetic

    def make(self, values: Mapping[str, object]) -> Made:
        """The schedule and its arguments. A knob that `values` leaves out takes its first value."""


class Plain:
    """A schedule with no knobs of its own, which is replayed with changes."""

    flop = 0.0

    def __init__(self, schedule: Schedule, args: Iterable[Argument]) -> None:
        self.schedule, self.args = schedule.replay(), list(args)  # a copy, since the person may go on with theirs
        self.controls = derived.controls(self.schedule)
        self.knobs: dict[str, Control] = {name: control.knob for name, control in self.controls.items()}

    def make(self, values: Mapping[str, object]) -> Made:
        self.knobs = {
            name: each.knob.showing(values.get(name, each.knob.value)) for name, each in self.controls.items()
        }
        return self.schedule.replay(None, derived.changes(self.controls, values)), self.args


class Called:
    """A function that returns `(schedule, args)`. Its knobs are its keywords' ranges, and those that it declares."""

    def __init__(
        self,
        function: Callable[..., Any],
        args: Sequence[object],
        keywords: Mapping[str, Any],
        target: AnyTarget,
        is_template: bool,
    ) -> None:
        self.function, self.args, self.target = function, args, target
        ranges, self.constants = keyword_knobs(function, args, keywords, is_template)
        self.ranges = {knob.name: knob for knob in ranges}
        self.knobs: dict[str, Control] = dict(self.ranges)
        self.flop = 0.0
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


def as_made(made: object, context: str) -> Made:
    """`made`, if it is a schedule with its arguments."""
    match made:
        case (Schedule() as schedule, list() | tuple() as args):
            return schedule, list(args)
        case Schedule():
            ops = upstream(made.outputs)
            names = [tensor.name for tensor in placeholders(ops)] + [op.name for op in made.outputs]
            raise ArgumentError(
                f"{context} a schedule without its arguments.",
                f"Follow it with the list of its inputs and results, as in `s, [{', '.join(names)}]`.",
            )
    raise ArgumentError(
        f"{context} {_described(made)}, which is not a schedule and its arguments.",
        "Write explore(s, [A, B, C]), or give it a function that ends with `return s, [A, B, C]`.",
    )


def _described(thing: object) -> str:
    """A few words for an error. A schedule's or a program's `repr` is many lines long."""
    if isinstance(thing, tuple):
        return f"({', '.join(map(_described, thing[:4]))}{', …' if len(thing) > 4 else ''})"
    text = repr(thing)
    return (
        text
        if len(text) <= 40 and "\n" not in text and not isinstance(thing, Schedule)
        else f"a {type(thing).__name__}"
    )
