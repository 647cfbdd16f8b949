"""`tekit.explore`, and the other ways to open an explorer."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, cast

from tekit.backends.build import is_back_end
from tekit.backends.sim.models import Model
from tekit.dsl.schedule import Schedule
from tekit.errors import ArgumentError
from tekit.ir.depth import recursive
from tekit.passes.manager import Pass
from tekit.runtime.target import Target
from tekit.viz.scene import AnyTarget, Argument, Scene
from tekit.viz.session import Inputs, Nothing, Session, Setup
from tekit.viz.subjects import Called, Plain, as_made
from tekit.viz.views import VIEWS, View, view_called
from tekit.viz.widget import Explorer


@recursive
def explore(
    template: Any,
    /,
    *args: object,
    target: AnyTarget = "cpu",
    passes: Sequence[Pass] = (),
    constants: Mapping[Any, Any] | None = None,
    inputs: Inputs = None,
    model: Model | str | None = None,
    advice: bool = True,
    **ranges: object,
) -> Explorer:
    """Sliders for a schedule, with views that follow them: its IR and loops, its memory, its code and its speed.

        tekit.explore(s, [A, B, C])                    # controls for each call that the schedule made
        tekit.explore(matmul, 512)                     # a template's knobs, from tune.get_config()
        tekit.explore(blur, tile=(1, 64), fuse=True)   # keywords with ranges, as for ipywidgets' interact

    A function returns `(schedule, args)`. `target`, `passes` and `constants` are as for `tekit.build`, and `model` as
    for `tekit.trace`. `inputs={"A": array}` is the data that Run and the views use, where they would make it up; it
    may also be a function from each setting's `args` to that. A function makes its own tensors, so give them by name.
    `advice=False` leaves out the Advice tab, as a graded exercise does.
    """
    setup = Setup(_as_target(target), tuple(passes), constants, inputs, model, advice)
    if callable(template):
        subject = Called(template, args, ranges, setup.target, is_template=hasattr(template, "task_name"))
        session = Session(subject, setup)
        if subject.ranges and len(subject.knobs) > len(subject.ranges):  # only running it shows that it has knobs
            session = Session(Called(template, args, ranges, setup.target, is_template=True), setup)
        scene = session.scene
        if session.subject.knobs:
            return Explorer(session, VIEWS)
        if scene.schedule is None:  # no slider could mend it
            assert scene.error is not None
            raise scene.error
        schedule, arguments = scene.schedule, list(scene.args)
    elif ranges.keys() == {"args"} and not args:
        schedule, arguments = as_made((template, ranges["args"]), "explore was given")
    elif ranges:
        raise ArgumentError(
            f"a plain schedule takes no ranges, and was given `{next(iter(ranges))}`.",
            "Its controls come from its own calls. For ranges, explore a function that makes the schedule.",
        )
    elif len(args) > 1:
        raise ArgumentError(
            "a plain schedule takes just the list of its arguments.", "Name the rest, as in target='sim'."
        )
    else:
        schedule, arguments = as_made((template, *args) if args else template, "explore was given")
    return Explorer(Session(Plain(schedule, arguments), setup), VIEWS)


@recursive
def alone(
    view: View | str,
    schedule: Schedule,
    args: Iterable[Argument],
    target: AnyTarget = "cpu",
    *,
    inputs: Inputs = None,
    model: Model | str | None = None,
) -> Explorer:
    """One view of one schedule, with its own controls working but no knobs or tabs: `alone("Passes", s, args)`."""
    shown = view if isinstance(view, View) else view_called(view, VIEWS)
    subject = Plain(*as_made((schedule, args), "alone was given"))
    return Explorer(Session(subject, Setup(_as_target(target), inputs=inputs, model=model)), [shown], framed=False)


def live(view: View) -> Explorer:
    """A view that needs no scene, with its own controls working. It must take refusals."""
    session = Session(Nothing(), Setup())
    session.scene = Scene()  # nothing was refused
    return Explorer(session, [view], framed=False)


def _as_target(target: AnyTarget) -> AnyTarget:
    return target if is_back_end(target) else Target.of(cast(Target | str, target))
