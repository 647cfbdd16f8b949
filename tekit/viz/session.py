"""The state of one explorer, with no widget: its knobs, how many steps are taken, and the scene that they make."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from tekit.backends.inputs.sizes import by_key, read_given
from tekit.backends.sim.models import Model
from tekit.dsl.tensor import PlaceholderOp, Tensor
from tekit.errors import ArgumentError
from tekit.ir.depth import recursive
from tekit.passes.lower import lower
from tekit.passes.manager import Pass
from tekit.viz.derived import changes
from tekit.viz.knobs import Choice, Control, LoopOrder, slider
from tekit.viz.scene import AnyTarget, Applied, Argument, Scene
from tekit.viz.subjects import Made, Plain, Subject

if TYPE_CHECKING:
    from tekit.auto.advice.record import Advice

Arrays = Mapping[Any, Any]  # by placeholder or by name
Inputs = Arrays | Callable[[Sequence[Argument]], Arrays] | None


@dataclass(frozen=True, slots=True)
class Setup:
    """What `explore` was told that no knob changes."""

    target: AnyTarget = "cpu"
    passes: Sequence[Pass] = ()
    constants: Arrays | None = None
    inputs: Inputs = None
    model: Model | str | None = None
    advice: bool = True

    def arrays(self, args: Sequence[Argument]) -> dict[str, dict[Tensor, Any]]:
        """A scene's `constants` and `inputs`, for these arguments."""
        sources = [each for each in args if isinstance(each, Tensor) and isinstance(each.op, PlaceholderOp)]
        constants = by_key(self.constants, sources, "constants=")
        inputs = self.inputs(args) if callable(self.inputs) else self.inputs
        inputs = by_key(inputs, [each for each in sources if each not in constants], "inputs=")
        return {"constants": constants, "inputs": read_given(inputs, {})[0] if inputs else {}}


class Session:
    """`scene` is the current setting's; `good` is the latest that was not refused."""

    def __init__(self, subject: Subject, setup: Setup) -> None:
        self.setup = setup
        self.applied: Applied | None = None
        self._subjects: dict[Applied | None, Subject] = {None: subject}
        self.count: int | None = None  # of the steps to take; None is all
        self.good: Scene | None = None
        self.scene = Scene(setup.target)
        self.update({})

    @property
    def subject(self) -> Subject:
        """The person's own until advice is taken, and from then on the plain schedule that the advice made."""
        return self._subjects[self.applied]

    @contextmanager
    def all_or_nothing(self) -> Iterator[None]:
        """Undo a change that is cut short, as by an interrupt, so that the knobs never run ahead of the scene."""
        before = self.applied, self.subject.knobs, self.count, self.scene, self.good
        try:
            yield
        except BaseException:
            self.applied, self.subject.knobs, self.count, self.scene, self.good = before
            raise

    @property
    def values(self) -> dict[str, Any]:
        return {name: knob.value for name, knob in self.subject.knobs.items()}

    @recursive
    def update(self, values: Mapping[str, object]) -> None:
        """Make and lower the schedule for `values`. Whatever goes wrong becomes the scene's error."""
        found: dict[str, Any] = {"steps": self.scene.steps, "previous": self.good.lines if self.good else ()}
        try:
            schedule, args = self.subject.make(values)
            found |= {"args": args, "steps": tuple(schedule.steps), "flop": self.subject.flop}
            if self.count is not None and self.count < len(schedule.steps):
                schedule = schedule.replay(self.count)
            found["schedule"] = schedule
            found |= self.setup.arrays(args)
            found["program"] = lower(schedule, args, passes=self.setup.passes)
        except Exception as error:
            found["error"] = error
        setup, subject = self.setup, self.subject
        if self.applied and isinstance(subject, Plain):
            found["is_as_advised"] = self.count is None and not changes(subject.controls, self.values)
        found |= {"takes_advice": setup.advice, "applied": self.applied}
        self.scene = Scene(setup.target, values=self.values, passes=setup.passes, model=setup.model, **found)
        if self.scene.error is None:
            self.good = self.scene

    def apply(self, advice: Advice) -> None:
        """Go on with the schedule that `advice` makes of the current one."""
        applied = Applied(advice, self.applied, self.values, self.scene.steps_taken)
        self._subjects[applied] = Plain(*advice.apply())
        self.restore(applied, {}, None)

    def undo(self) -> None:
        """Go back to the setting before the latest advice, if any was taken."""
        if self.applied:
            self.restore(self.applied.earlier, self.applied.values, self.applied.steps)

    def restore(self, applied: Applied | None, values: Mapping[str, object], count: int | None) -> None:
        self.applied, self.count = applied, count
        self.update(values)

    def set(self, wanted: Mapping[str, object]) -> None:
        """Give knobs new values. One knob's value may be what makes another's possible."""
        good, left = self.good, dict(wanted)
        while left:
            taken, refusal = {}, None
            for name, value in left.items():
                try:
                    taken[name] = self._accept(name, value)
                except ArgumentError as error:
                    refusal = error
            self.good = good
            if refusal and not taken:
                raise refusal
            self.update(self.values | taken)
            left = {name: value for name, value in left.items() if name not in taken}

    def _accept(self, name: str, value: Any) -> Any:
        knobs = self.subject.knobs
        if name not in knobs:
            close = difflib.get_close_matches(str(name), knobs, 1)
            known = f"The knobs are {', '.join(knobs)}." if knobs else "This explorer has none."
            raise ArgumentError(f"there is no knob called `{name}`.", f"Did you mean `{close[0]}`?" if close else known)
        return knobs[name].accept(value)

    def moved(self, name: str, part: int, position: Any) -> dict[str, Any]:
        """The change that moving a control asks for; none if its knob has gone since the browser last heard."""
        knob = self.subject.knobs.get(name)
        return {name: knob.moved(part, position)} if knob else {}

    def knobs_html(self) -> str:
        """Sliders and menus in a grid, then orders, switches, and the step slider."""
        groups: dict[str, list[str]] = {"dials": [], "orders": [], "switches": []}
        for knob in self.subject.knobs.values():
            match knob:
                case LoopOrder():
                    groups["orders"].append(knob.html())
                case Choice(style="switch"):
                    groups["switches"].append(knob.html())
                case _:
                    groups["dials"].append(knob.html())
        rows = [f'<div class="tk-{name}">{"".join(group)}</div>' for name, group in groups.items() if group]
        controls = f'<div class="tk-controls">{"".join(rows)}</div>' if rows else ""
        return controls + self._steps_html()

    def _steps_html(self) -> str:
        steps = self.scene.steps
        if not steps:
            return ""
        taken = len(steps) if self.count is None else min(self.count, len(steps))
        if taken == len(steps):
            latest = "the whole schedule"
        elif taken == 0:
            latest = "the plain loops"
        else:
            latest = repr(steps[taken - 1])
        control = slider("data-replay", len(steps) + 1, taken, f"{taken} of {len(steps)}: {latest}")
        hint = "Replay the schedule one call at a time"
        return f'<label class="tk-slider tk-replay" title="{hint}"><span>calls</span>{control}</label>'


class Nothing:
    """The subject of a view that draws a record of its own."""

    flop = 0.0

    def __init__(self) -> None:
        self.knobs: dict[str, Control] = {}

    def make(self, values: Mapping[str, object]) -> Made:
        raise ArgumentError("this view shows a record, and has no schedule.", "Use tekit.explore(s, args).")
