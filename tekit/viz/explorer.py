"""`tekit.explore`: the widget that ties knobs to views.

Python writes all the HTML. The browser sends what the person did, one request at a time, and paints the answer.
Lowering happens at once; building, timing and slow views happen in `background`, and the page polls for them.
"""

from __future__ import annotations

import sys
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import Future, wait
from html import escape
from typing import Any, cast

import anywidget
import traitlets

from tekit.backends.build import is_back_end
from tekit.dsl.schedule import Schedule
from tekit.errors import ArgumentError
from tekit.ir.depth import recursive
from tekit.ir.stmt import Program
from tekit.passes.manager import Pass
from tekit.runtime.function import Function
from tekit.runtime.interrupts import Stopped
from tekit.runtime.target import Target
from tekit.viz import cells
from tekit.viz.background import Drawing, LimitCheck, Painter, Runner, log_failure
from tekit.viz.code import ir_html, source_html
from tekit.viz.knobs import caption_of
from tekit.viz.markup import asset, error_html, note
from tekit.viz.runs import RunRecord
from tekit.viz.scene import AnyTarget, Argument, Scene
from tekit.viz.session import Nothing, Session
from tekit.viz.subjects import Called, Plain, as_made
from tekit.viz.views import VIEWS, View, check_options

_SHORTEST_POLL, _LONGEST_POLL = 0.01, 0.2  # seconds


@recursive
def explore(
    template: Any,
    /,
    *args: object,
    target: AnyTarget = "cpu",
    passes: Sequence[Pass] = (),
    constants: Mapping[Any, Any] | None = None,
    **ranges: object,
) -> Explorer:
    """Sliders for a schedule, with views that follow them: its IR and loops, its memory, its code and its speed.

        tekit.explore(s, [A, B, C])                    # controls for each call that the schedule made
        tekit.explore(matmul, 512)                     # a template's knobs, from tune.get_config()
        tekit.explore(blur, tile=(1, 64), fuse=True)   # keywords with ranges, as for ipywidgets' interact

    A function returns `(schedule, args)`. `target`, `passes` and `constants` are as for `tekit.build`; a
    function makes its own tensors, so give its constants by name.
    """
    target = _as_target(target)
    frame = sys._getframe(2)  # the caller, beyond `recursive`
    namespace = frame.f_globals | frame.f_locals
    if callable(template):
        subject = Called(template, args, ranges, target, namespace, is_template=hasattr(template, "task_name"))
        session = Session(subject, target, passes, constants)
        if subject.ranges and len(subject.knobs) > len(subject.ranges):  # only running it shows that it has knobs
            session = Session(
                Called(template, args, ranges, target, namespace, is_template=True), target, passes, constants
            )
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
    return Explorer(Session(Plain(schedule, arguments, namespace), target, passes, constants), VIEWS)


@recursive
def alone(view: View | str, schedule: Schedule, args: Iterable[Argument], target: AnyTarget = "cpu") -> Explorer:
    """One view of one schedule, with its own controls working but no knobs or tabs: `alone("Passes", s, args)`."""
    shown = view if isinstance(view, View) else _view_called(view, VIEWS)
    subject = Plain(*as_made((schedule, args), "alone was given"), {})
    return Explorer(Session(subject, _as_target(target)), [shown], framed=False)


def live(view: View) -> Explorer:
    """A view that needs no scene, with its own controls working. It must take refusals."""
    session = Session(Nothing(), "cpu")
    session.scene = Scene()  # nothing was refused
    return Explorer(session, [view], framed=False)


def _as_target(target: AnyTarget) -> AnyTarget:
    return target if is_back_end(target) else Target.of(cast(Target | str, target))


def _view_called(title: str, views: Sequence[View]) -> View:
    for view in views:
        if view.title == title:
            return view
    raise ArgumentError(f"there is no view called {title!r} here.", f"Use {', '.join(each.title for each in views)}.")


class Explorer(anywidget.AnyWidget):
    """Made by `tekit.explore`. `set` moves its knobs; `schedule`, `args` and `function` are the current setting's."""

    _esm = "\n".join(map(asset, ("morph.js", "links.js", "order.js", "explorer.js")))
    _css = "\n".join(map(asset, ("colours.css", "parts.css", "explorer.css")))
    # Each is sent only when it changes. The browser paints when `_frame` does, which is every time.
    _knobs = traitlets.Unicode().tag(sync=True)
    _view = traitlets.Unicode().tag(sync=True)
    _script = traitlets.Unicode().tag(sync=True)
    _frame = traitlets.Dict().tag(sync=True)

    def __init__(self, session: Session, views: Sequence[View], framed: bool = True) -> None:
        super().__init__()
        self._session, self._framed = session, framed
        self._painter, self._runner, self._limits = Painter(), Runner(), LimitCheck()
        self._results = View("Results", self._runner.history.draw, refusals=True)
        self._views = [*views, self._results] if framed else list(views)
        self._tab = self._views[0]
        self._options: dict[View, dict[str, str]] = {view: {} for view in self._views}
        self._wanted: list[View] = []
        self._seen = session.scene  # the one that the fleeting options were chosen for
        self._lock = threading.RLock()  # ipykernel 7 can answer the page in one thread while a cell runs in another
        self._copied = ""
        self._stopped: Scene | None = None  # the status says "Stopped" while this is the scene
        self._ticket: str | None = None
        self._changed_at = time.monotonic()
        self._refresh()
        self.on_msg(Explorer._answer)
        cells.close_with_cell(self)

    def set(self, values: Mapping[str, object] | None = None, /, **knobs: object) -> None:
        """Move knobs, as in `set(tile=8)`, and wait for the visible view. `values` lists their names."""
        self._change(lambda: self._session.set({**(values or {}), **knobs}))

    def replay(self, count: int | None = None) -> None:
        """Move the step slider: take only the schedule's first `count` calls, or all of them again."""
        if count is not None and (not isinstance(count, int) or count < 0):
            raise ArgumentError(f"cannot take {count!r} steps.", "Give a count from 0 up, or None for all.")
        self._change(lambda: self._take_steps(count))

    def show(self, title: str, **options: object) -> None:
        """Bring a tab to the front, as in `show("Code", kind="asm")`, and wait until it is drawn."""
        view = self._tab = _view_called(title, self._tabs())
        chosen = {name: str(value) for name, value in options.items()}
        self._change(lambda: self._choose(view, chosen))
        check_options(view, chosen, self._view)

    def run(self) -> RunRecord:
        """Press Run, and wait: check the current setting against its definition, and measure it. Interrupt stops it."""
        job = self._start_run()
        try:
            while not job.done():
                self._refresh()  # the page's polls may have to wait for this cell to end
                wait([job], _LONGEST_POLL)
        except KeyboardInterrupt:
            self._stop_run()
            raise
        finally:
            self._refresh()
        if job.cancelled():
            raise Stopped
        return job.result()

    @property
    def values(self) -> dict[str, Any]:
        """Each knob's value, under the name that `set` takes."""
        return self._session.values

    @property
    def error(self) -> Exception | None:
        """Why the current setting is refused, or does not fit its device; else None."""
        return self._session.scene.error or self._session.scene.misfit

    @property
    def ir(self) -> str:
        """The text of the current IR; empty while the setting is refused."""
        return "\n".join(map(str, self._session.scene.lines))

    @property
    def schedule(self) -> Schedule:
        """The current schedule. Like `args`, `program` and `function`, it raises the refusal if there is none."""
        schedule: Schedule = self._made("schedule")
        return schedule

    @property
    def args(self) -> list[Argument]:
        """The arguments that go with `schedule`."""
        return list(self._made("args"))

    @property
    def program(self) -> Program:
        """The current schedule, lowered."""
        program: Program = self._made("program")
        return program

    @property
    def function(self) -> Function:
        """The current schedule, built for the explorer's target."""
        return self._session.scene.function

    @property
    @recursive
    def code(self) -> str:
        """Python that makes the current setting with no explorer: what "Copy as code" gives."""
        subject, taken = self._session.subject, self._session.scene.steps_taken
        code = subject.code(self.schedule)
        if isinstance(subject, Called) and taken is not None:
            code += f"\ns = s.replay({taken})"
        return code

    @property
    def runs(self) -> list[RunRecord]:
        """The history of Run, oldest first."""
        return list(self._runner.history.runs)

    @property
    def tabs(self) -> list[str]:
        """The titles of the views that apply now."""
        return [view.title for view in self._tabs()]

    @property
    def html(self) -> str:
        """The HTML of the visible view."""
        self._refresh()
        return self._painter.html

    def close(self) -> None:
        """Take the widget off the page and let go of its pictures, and stop its run. Its methods still work."""
        self._runner.stop()
        if self.comm is not None:
            self.layout.close()
        super().close()
        self._limits.cancel()
        self._painter.clear()
        self._view = self._knobs = self._script = ""

    def _made(self, name: str) -> Any:
        scene = self._session.scene
        if scene.error and not getattr(scene, name):
            raise scene.error
        return getattr(scene, name)

    def _choose(self, view: View, options: Mapping[str, str]) -> None:
        kept = {name: value for name, value in self._options[view].items() if name not in view.fleeting}
        self._options[view] = {**kept, **options}

    def _take_steps(self, count: int | None) -> None:
        session = self._session
        session.count = None if count is None or count >= len(session.scene.steps) else count
        session.update(session.values)

    @recursive
    def _change(self, action: Callable[[], None]) -> None:
        with self._lock:
            self._copied, self._changed_at = "", time.monotonic()
            action()
            self._refresh()
        if self._painter.busy:
            self._painter.wait()
            self._refresh()

    @recursive
    def _answer(self, message: Mapping[str, Any], buffers: object) -> None:
        """Every message from the page gets a frame. One with no requests is a poll."""
        with self._lock:
            try:
                if "requests" in message:
                    self._ticket, self._copied, self._changed_at = message["ticket"], "", time.monotonic()
                    self._obey(message["requests"])
            finally:  # the browser sends nothing more until it hears back
                self._refresh()

    def _obey(self, requests: Sequence[Mapping[str, Any]]) -> None:
        session = self._session
        for request in requests:
            match request:
                case {"do": "move", "knob": name, "part": part, "position": position}:
                    session.update(session.values | session.moved(name, part, position))
                case {"do": "replay", "count": count}:
                    self._take_steps(count)
                case {"do": "tab", "tab": title}:
                    self._tab = _view_called(title, self._views)
                case {"do": "option", "tab": title, "option": option, "value": value}:
                    self._choose(_view_called(title, self._views), {option: value})
                case {"do": "restore", "number": number} if run := self._runner.history.find(number):
                    session.count = run.steps
                    session.update(run.values)
                case {"do": "run"} if not self._runner.progress and session.scene.program:
                    self._tab = self._results
                    self._start_run().add_done_callback(log_failure)
                case {"do": "stop"}:
                    self._stop_run()
                case {"do": "copy"} if session.scene.schedule:
                    self._copied = self.code
                    self.send({"copy": self._copied})

    def _start_run(self) -> Future[RunRecord]:
        self._made("program")
        self._stopped = None
        return self._runner.start(self._session.scene)

    def _stop_run(self) -> None:
        if self._runner.progress:
            self._stopped = self._session.scene
            self._runner.stop()

    def _tabs(self) -> list[View]:
        return [view for view in self._views if not self._framed or view.applies(self._scene_for(view))]

    def _scene_for(self, view: View) -> Scene:
        return self._session.scene if view.refusals else self._session.good or self._session.scene

    @recursive
    def _refresh(self) -> None:
        """Draw the visible view if what it shows has changed, collect finished work, and send the page a frame."""
        with self._lock:
            scene = self._session.scene
            self._limits.follow(scene)
            # Asked before the results are, or work that ended in between would never be polled for.
            progress, is_checking = self._runner.progress, self._limits.busy
            self._choose_tab()
            view = self._tab
            version = self._runner.history.version if view is self._results else 0
            self._painter.draw(Drawing(view, self._scene_for(view), self._options[view], version))
            is_drawing, html = self._painter.busy, self._painter.html
            with self.hold_sync():
                self._knobs = self._session.knobs_html() if self._framed else ""
                self._view = html
                self._script = asset(view.script) if view.script and html else ""
                self._frame = {
                    "serial": self._frame.get("serial", 0) + 1,
                    "ticket": self._ticket,
                    "tab": view.title,
                    "bar": self._bar_html(progress) if self._framed else "",
                    "notice": self._notice_html(),
                    "stale": is_drawing or (scene.error is not None and not view.refusals),
                    "poll": self._poll_seconds() if is_drawing or progress or is_checking else None,
                }

    def _choose_tab(self) -> None:
        """Stay on the same tab while it applies, unless another has just asked for the front."""
        if self._seen is not self._session.scene:
            self._seen = self._session.scene
            for view in self._views:
                self._choose(view, {})  # drops its fleeting options
        tabs = self._tabs()
        wanted = [view for view in tabs if view.wanted(self._scene_for(view))]
        newly_wanted = [view for view in wanted if view not in self._wanted]
        self._wanted = wanted
        if newly_wanted:
            self._tab = newly_wanted[0]
        elif self._tab not in tabs:
            self._tab = tabs[0]

    def _poll_seconds(self) -> float:
        """When the page should ask again. A picture is late by a small share of the time that it took to draw."""
        if not self._painter.busy:
            return _LONGEST_POLL
        return min(_SHORTEST_POLL + (time.monotonic() - self._changed_at) / 10, _LONGEST_POLL)

    def _notice_html(self) -> str:
        refusal = self._session.scene.error or self._limits.misfit
        notice = error_html(refusal) if refusal else ""
        if self._copied:
            notice += note("This setting as code, also sent to the clipboard:") + source_html(self._copied)
        return notice

    def _bar_html(self, progress: str) -> str:
        tabs = "".join(_tab_html(view.title, selected=view is self._tab) for view in self._tabs())
        if progress or self._painter.busy:
            status = f'<span role="status" class="tk-working">{escape(progress or "Drawing")}…</span>'
        elif self._stopped is self._session.scene:
            status = '<span role="status">Stopped</span>'
        else:
            run = self._runner.history.of(self._session.scene)
            status = f'<span role="status">{escape(run.summary) if run else ""}</span>'
        disabled = " disabled" if self._session.scene.error else ""
        stop_button = '<button type="button" data-action="stop">Stop</button>'
        run_button = f'<button type="button" data-action="run"{disabled}>Run</button>'
        return (
            f'<div role="tablist">{tabs}</div>{status}'
            f'<button type="button" data-action="copy"{disabled}>Copy as code</button>'
            f"{stop_button if progress else run_button}"
        )

    def _setting(self) -> str:
        return ", ".join([f"{name}={caption_of(value)}" for name, value in self.values.items()])

    def __repr__(self) -> str:
        return f"Explorer({self._setting()})"

    # ipywidgets 7 defines this, and IPython would then never ask for the bundle below.
    _ipython_display_ = None

    @recursive
    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        """The widget, and for where widgets cannot run, as on GitHub, its setting and IR."""
        data, metadata = super()._repr_mimebundle_(**kwargs) or ({}, {})
        scene = self._session.scene
        if self._tab.saved and not self._painter.busy and (self._tab.refusals or not scene.error):
            body = self._painter.html
        else:
            body = error_html(scene.error) if scene.error else ir_html(self.program)
        caption = f"Run this cell for sliders and views. {self._setting()}".strip()
        static = f"<p><small>{escape(caption)}</small></p>{body}"
        return data | {"text/html": static, "text/plain": repr(self)}, metadata


def _tab_html(title: str, selected: bool) -> str:
    """The Tab key stops at the selected one alone, and the arrow keys reach the others."""
    state = 'tabindex="0" aria-selected="true"' if selected else 'tabindex="-1" aria-selected="false"'
    return f'<button type="button" role="tab" data-tab="{escape(title)}" {state}>{escape(title)}</button>'
