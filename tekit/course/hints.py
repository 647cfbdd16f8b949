"""Hints that follow the attempt: of a list of steps, a student is shown the first that they have not taken.

hint=[
    unless(called("compute_at", "across"), "Compute `across` a strip at a time."),
    held("Try shorter strips."),
]
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tekit import ir
from tekit.course.attempts import Attempt
from tekit.dsl.axes import several
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage
from tekit.dsl.steps import Step
from tekit.errors import ArgumentError, TekitError

Condition = Callable[[Attempt], object]
Text = str | Callable[[Attempt], str]


@dataclass(frozen=True, slots=True)
class HintStep:
    """Made by `unless`."""

    done: Condition
    text: Text


Hint = Text | Sequence[Text | HintStep]


def unless(done: Condition, text: Text) -> HintStep:
    """A step of a hint, which is passed over once `done(attempt)` is true."""
    return HintStep(done, text)


def choose_hint(hint: Hint, attempt: Attempt | None) -> str:
    """The first step still to take. There is no attempt if the answer failed before it made a schedule."""
    for each in several(hint):
        step = each if isinstance(each, HintStep) else HintStep(lambda attempt: False, each)
        try:
            if attempt and step.done(attempt):
                continue
            if isinstance(step.text, str):
                return step.text
            if attempt:
                return step.text(attempt)
        except TekitError:  # it asks about a program that was refused, so nothing says that the step is needed
            continue
    return ""


def called(primitive: str, *names: str) -> Condition:
    """Whether the schedule has a call of `primitive` that involves all of these stages, axes or scopes.

    A name also stands for its parts and copies: "x" for `x.inner`, and "B" for `B.local`. `tile` counts as a `split`.
    """
    if not hasattr(Stage, primitive) and not hasattr(Schedule, primitive):
        raise ArgumentError(f"there is no primitive called {primitive!r}.", 'Name one, as in called("split", "x").')
    primitives = (primitive, "tile") if primitive == "split" else (primitive,)
    return lambda attempt: any(
        step.primitive in primitives and _names_in(step).issuperset(names) for step in attempt.schedule.steps
    )


def _names_in(step: Step) -> set[str]:
    things = [each for value in (step.owner, *step.args, *step.kwargs.values()) for each in several(value)]
    names = [each if isinstance(each, str) else getattr(each, "name", "") for each in things]
    return {part for name in names for part in (name, *name.split("."))}


def nested(outer: str, inner: str) -> Condition:
    """Whether, in some stage, a loop of the axis `outer` lies around a loop of the axis `inner`."""

    def holds(stage: Stage) -> bool:
        loops = [{axis.name, *axis.name.split(".")} for axis in stage.leaf_iter_vars]
        return any(outer in around and inner in within for around, within in itertools.combinations(loops, 2))

    return lambda attempt: any(map(holds, attempt.schedule.stages))


def held(advice: str) -> Text:
    """`advice`, after the shape of the largest buffer that the attempt allocates."""

    def text(attempt: Attempt) -> str:
        buffers = [stmt.buffer for stmt in attempt.statements(ir.Allocate)]
        largest = max(buffers, key=lambda buffer: int(buffer.bytes))
        return f"You hold {' × '.join(map(str, largest.shape)) or 1} values of `{largest.name}` at a time. {advice}"

    return text
