"""The explorer's slow work: drawing slow views, runs, and finding out whether a setting fits its device.

A worker thread only leaves its result behind, and never touches the widget, since Colab drops what a thread sends.
While anything is pending the page polls, and the explorer collects the results as it answers.
"""

from __future__ import annotations

import time
import traceback
from collections import deque
from concurrent.futures import Future, wait
from dataclasses import dataclass, field

from tekit.errors import LimitError, TekitError
from tekit.ir.depth import recursive
from tekit.runtime.interrupts import Stop, Stopped
from tekit.viz.markup import error_html, note, plural
from tekit.viz.runs import RunHistory, RunRecord
from tekit.viz.scene import Scene
from tekit.viz.views import Options, View
from tekit.viz.workers import catch_up, worker

# Shared by all explorers, so that there are three threads however many there are, and timings never overlap.
_drawing = worker("tekit-views")
_running = worker("tekit-runs")
_checking = worker("tekit-limits")

_REST_SECONDS = 0.25


@dataclass(frozen=True, slots=True)
class Drawing:
    """All that a view's HTML depends on."""

    view: View
    scene: Scene
    options: Options
    version: int  # of the history, for the view that shows it

    @recursive
    def html(self) -> str:
        if self.scene.program is None and not self.view.refusals:
            return ""
        try:
            return self.view.draw(self.scene, self.options)
        except Exception as error:
            _log_fault(error)
            return error_html(error)


class Painter:
    """Keeps the visible view's `html` up to date: at once for a quick view, and in the background for a slow one."""

    def __init__(self) -> None:
        self.html = ""
        self._wanted: Drawing | None = None
        self._jobs: deque[Future[str]] = deque()  # oldest first

    @property
    def busy(self) -> bool:
        """Whether `html` was out of date at the last `draw`."""
        return bool(self._jobs)

    def draw(self, drawing: Drawing) -> None:
        """Start on a drawing unless it is the one already asked for, and collect what has been finished."""
        if drawing != self._wanted:
            if self._wanted is None or drawing.view is not self._wanted.view:
                self.clear()
            self._wanted = drawing
            if drawing.view.slow:
                self._skip_waiting_job()
                self._jobs.append(_drawing.submit(drawing.html))
            else:
                self.html = note("Interrupted before this was drawn.")  # what stays, if it is
                self.html = drawing.html()
        # An earlier setting's picture is shown too: in a long drag, that beats a frozen one.
        while self._jobs and self._jobs[0].done():
            self.html = self._jobs.popleft().result()

    def wait(self) -> None:
        catch_up()
        wait(list(self._jobs))

    def clear(self) -> None:
        self._skip_waiting_job()
        self._jobs.clear()
        self.html, self._wanted = "", None

    def _skip_waiting_job(self) -> None:
        if self._jobs and self._jobs[-1].cancel():
            self._jobs.pop()


@dataclass(eq=False)
class _Press:
    """One press of Run."""

    scene: Scene
    stop: Stop = field(default_factory=Stop)
    step: str = "Waiting for its turn"

    def report(self, step: str) -> None:
        self.step = step


class Runner:
    """One explorer's runs, which wait their turn and then join its `history`."""

    def __init__(self) -> None:
        self.history = RunHistory()
        self._jobs: dict[Future[RunRecord], _Press] = {}

    @property
    def progress(self) -> str:
        """What the oldest unfinished run is doing, and how many wait behind it; empty once all have ended."""
        presses = [press for job, press in self._jobs.items() if not job.done()]
        if not presses:
            return ""
        first, *waiting = presses
        step = "Stopping" if first.stop.requested else first.step
        return f"{step} ({plural(len(waiting), 'more run')} to come)" if waiting else step

    def start(self, scene: Scene) -> Future[RunRecord]:
        """The future raises what went wrong, or `Stopped`, or is cancelled if it was stopped before its turn."""
        press = _Press(scene)
        job = _running.submit(self._run, press)
        self._jobs = {each: its_press for each, its_press in self._jobs.items() if not each.done()} | {job: press}
        return job

    def stop(self) -> None:
        for job, press in reversed(self._jobs.items()):  # those that wait first, or the next would start
            if not job.cancel():
                press.stop.request()

    def _run(self, press: _Press) -> RunRecord:
        """Only measuring can be stopped. Imports, the history and matplotlib are never left half way."""
        from tekit.viz import measuring

        scene, stop = press.scene, press.stop
        try:
            measurement = stop.run(measuring.measure, scene, press.report)
        except Exception as error:
            if stop.requested:  # a library may turn the interrupt into an error of its own
                raise Stopped from error
            self.history.add(scene, error=error)
            raise
        run = self.history.add(scene, measurement)
        if measurement.gflops:
            press.report("Drawing the roofline")
            try:
                self.history.plot_under(stop.run(measuring.measure_roof, scene.target, measurement.gflops))
            except TekitError as error:  # a device too small for the probes still runs schedules
                self.history.set_plot(error_html(error))
            except Stopped:  # the run itself is whole, so it stays, without a plot that lacks it
                self.history.set_plot("")
        return run


class LimitCheck:
    """Finds out whether the latest scene fits its device. That takes a build, so it waits until the sliders rest."""

    def __init__(self) -> None:
        self._scene: Scene | None = None
        self._too_large: Scene | None = None  # the latest that did not fit
        self._job: Future[None] | None = None

    @property
    def busy(self) -> bool:
        return self._job is not None and not self._job.done()

    @property
    def misfit(self) -> LimitError | None:
        """The limit that the scene is past, if that is known by now."""
        return self._scene.misfit if self._scene and self._scene is self._too_large else None

    def follow(self, scene: Scene) -> None:
        if scene is not self._scene and scene.has_limits:
            self.cancel()
            self._scene = scene
            self._job = _checking.submit(self._check, scene, time.monotonic() + _REST_SECONDS)

    def cancel(self) -> None:
        if self._job:
            self._job.cancel()

    def _check(self, scene: Scene, at_rest: float) -> None:
        time.sleep(max(at_rest - time.monotonic(), 0))
        if scene is self._scene and scene.misfit and scene is self._scene:
            self._too_large = scene


def log_failure(job: Future[RunRecord]) -> None:
    """For a run that nobody waits for."""
    if not job.cancelled():
        _log_fault(job.exception())


def _log_fault(error: BaseException | None) -> None:
    """A refusal explains itself. Anything else is a fault in the code, and Jupyter's log gets the whole story."""
    if error and not isinstance(error, TekitError | Stopped):
        traceback.print_exception(error)
