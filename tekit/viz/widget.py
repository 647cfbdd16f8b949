"""The explorer: the widget that ties knobs to views.

Python writes all the HTML. The browser sends what the person did, one request at a time, and paints the answer.
Lowering happens at once; building, timing and slow views happen in `background`, and the page polls for them.
"""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from typing import Any

import anywidget
import traitlets

from tekit.auto.advice.record import Advice
from tekit.dsl.schedule import Schedule
from tekit.errors import ArgumentError, TekitError
from tekit.ir.depth import recursive
from tekit.ir.stmt import Program
from tekit.runtime.function import Function
from tekit.runtime.interrupts import Stopped, uninterrupted
from tekit.viz import cells
from tekit.viz.background import Drawing, LimitCheck, Painter, Runner, log_failure
from tekit.viz.bar import bar_html, copied_html
from tekit.viz.code import ir_html
from tekit.viz.copying import setting_code
from tekit.viz.knobs import caption_of
from tekit.viz.markup import asset, error_html, note
from tekit.viz.runs import RunRecord
from tekit.viz.saved import still_picture
from tekit.viz.scene import Argument, Scene
from tekit.viz.session import Session
from tekit.viz.views import View, check_options, view_called
from tekit.viz.workers import catch_up

_SHORTEST_POLL, _LONGEST_POLL = 0.01, 0.2  # seconds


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
        self._copied = self._remark = ""  # the code and the HTML that the latest request left under the bar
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
        view = self._tab = view_called(title, self._tabs())
        chosen = {name: str(value) for name, value in options.items()}
        self._change(lambda: self._choose(view, chosen))
        check_options(view, chosen, self._view)

    def apply(self, number: int = 0) -> None:
        """Press Apply on `advice[number]`. The controls become those of the schedule that it makes."""
        advice = self.advice
        if not isinstance(number, int) or not 0 <= number < len(advice):
            raise ArgumentError(f"there is no advice[{number!r}]: this setting has {len(advice)} pieces of advice.")
        self._change(lambda: self._session.apply(advice[number]))

    def undo(self) -> None:
        """Take back the latest advice."""
        self._change(self._session.undo)

    def run(self) -> RunRecord:
        """Press Run, and wait: check the current setting against its definition, and measure it. Interrupt stops it."""
        job = self._start_run()
        try:
            while not job.done():
                self._refresh()  # the page's polls may have to wait for this cell to end
                catch_up()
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
    def code(self) -> str:
        """Python that makes the current setting with no explorer: what "Copy as code" gives."""
        self._made("schedule")
        return setting_code(self._session.subject, self._session.scene)

    @property
    def advice(self) -> Sequence[Advice]:
        """`tekit.advise` of the current setting."""
        return self._session.scene.advice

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
        self._act(action)
        if self._painter.busy:
            self._painter.wait()
            self._refresh()

    @recursive
    def _answer(self, message: Mapping[str, Any], buffers: object) -> None:
        """Every message from the page gets a frame. One with no requests is a poll."""

        def obey() -> None:
            self._ticket = message["ticket"]
            self._obey(message["requests"])

        if "requests" in message:
            self._act(obey)
        else:
            catch_up()
            self._refresh()

    def _act(self, action: Callable[[], None]) -> None:
        """However an action ends, the page gets a frame that agrees with itself: it sends nothing more until then."""
        with self._lock:
            try:
                self._copied, self._remark, self._changed_at = "", "", time.monotonic()
                with self._session.all_or_nothing():
                    action()
            except KeyboardInterrupt:
                self._remark = note("Interrupted, so the controls are back at the setting that is shown.")
                raise
            finally:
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
                    self._tab = view_called(title, self._views)
                case {"do": "option", "tab": title, "option": option, "value": value}:
                    self._choose(view_called(title, self._views), {option: value})
                case {"do": "restore", "number": number} if run := self._runner.history.find(number):
                    session.restore(run.applied, run.values, run.steps)
                    self._runner.history.choose(run)
                case {"do": "run"} if session.scene.program:
                    self._tab = self._results
                    self._start_run().add_done_callback(log_failure)
                case {"do": "apply", "value": chosen}:
                    self._apply(chosen)
                case {"do": "undo"}:
                    session.undo()
                case {"do": "stop"}:
                    self._stop_run()
                case {"do": "copy"} if session.scene.schedule:
                    self._copy()

    def _apply(self, chosen: str) -> None:
        for advice in self._session.scene.advice_so_far:
            if str(id(advice)) == chosen:
                self._session.apply(advice)
                return
        self._remark = note("That advice was for an earlier setting, so it was not applied.")

    def _copy(self) -> None:
        try:
            self._copied = self.code
            self._remark = copied_html(self._copied)
        except TekitError as error:
            self._remark = error_html(error)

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
            # Asked before the results are, or work that ended in between would never be polled for.
            progress, is_checking = self._runner.progress, False
            try:
                self._limits.follow(self._session.scene)
                is_checking = self._limits.busy
                self._choose_tab()
                view = self._tab
                version = self._runner.history.version if view is self._results else 0
                self._painter.draw(Drawing(view, self._scene_for(view), self._options[view], version))
            finally:
                self._send_frame(progress, is_checking)

    def _send_frame(self, progress: str, is_checking: bool) -> None:
        view, is_drawing, html = self._tab, self._painter.busy, self._painter.html
        with uninterrupted(), self.hold_sync():
            self._knobs = self._session.knobs_html() if self._framed else ""
            self._view = html
            self._script = asset(view.script) if view.script and html else ""
            self._frame = {
                "serial": self._frame.get("serial", 0) + 1,
                "ticket": self._ticket,
                "tab": view.title,
                "bar": self._bar_html(progress) if self._framed else "",
                "notice": self._notice_html(html),
                "copied": self._copied,
                "stale": is_drawing or (self._session.scene.error is not None and not view.refusals),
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

    def _notice_html(self, view_html: str) -> str:
        refusal = self._session.scene.error or self._limits.misfit
        notice = error_html(refusal) if refusal else ""
        if not self._session.scene.error and notice in view_html:  # a view that builds has met the same limit
            notice = ""
        return notice + self._remark

    def _bar_html(self, progress: str) -> str:
        scene = self._session.scene
        work = progress or ("Drawing" if self._painter.busy else "")
        run = self._runner.history.of(scene)
        status = work or ("Stopped" if self._stopped is scene else run.summary if run else "")
        return bar_html(
            self.tabs, self._tab.title, status, working=bool(work), running=bool(progress), refused=bool(scene.error)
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
        return data | {"text/html": still_picture(self._setting(), body), "text/plain": repr(self)}, metadata
