"""The Results view: every press of Run joins a history, to click back to, plot and compare."""

from __future__ import annotations

import itertools
import re
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import TYPE_CHECKING

from tekit.ir.depth import recursive
from tekit.ir.stmt import Program
from tekit.runtime.browser import IN_BROWSER
from tekit.viz.code import ir_html
from tekit.viz.invented import invented_note
from tekit.viz.knobs import caption_of, position_of
from tekit.viz.markup import Html, chooser, error_html, figures, note, number_text, seconds_text, styled
from tekit.viz.scene import Applied, Scene
from tekit.viz.views import Options

if TYPE_CHECKING:
    from tekit.viz.measuring import Measurement, Roof

MAX_RUNS = 100


@dataclass(frozen=True, slots=True, eq=False)
class RunRecord:
    """One press of Run: the setting, and either its `measurement` or the `error` that stopped it."""

    number: int
    values: Mapping[str, object]
    steps: int | None  # where the step slider stood; None is the whole schedule
    program: Program = field(repr=False)
    measurement: Measurement | None = None
    error: Exception | None = None
    caution: str = field(default="", repr=False)  # as HTML, if invented data decided the result
    applied: Applied | None = field(default=None, repr=False)  # the latest advice that its schedule had taken
    predicted: float | None = None  # that advice's seconds, if no control had moved since

    @property
    def summary(self) -> str:
        """The result in a few words."""
        if self.measurement is None:
            return f"✗ {type(self.error).__name__}"
        (cost, unit), *others = self.measurement.figures()
        if self.measurement.report is None:
            return f"{cost} {unit}, unchecked"
        return f"✓ {cost}, {' '.join(others[0])}" if self.measurement.unit == "seconds" else f"✓ {cost} {unit}"

    def __repr__(self) -> str:
        return f"Run {self.number}: {self.summary}"


class RunHistory:
    """The latest runs of one explorer. `version` counts the changes to what `draw` shows."""

    def __init__(self) -> None:
        self.runs: deque[RunRecord] = deque(maxlen=MAX_RUNS)
        self.version = 0
        self.plot = ""
        self.numbers = itertools.count(1)
        self.chosen: RunRecord | None = None  # by a click, among runs of one setting

    def add(self, scene: Scene, measurement: Measurement | None = None, error: Exception | None = None) -> RunRecord:
        assert scene.program is not None
        predicted = scene.applied.advice.after if scene.applied and scene.is_as_advised else None
        setting, caution = (scene.values, scene.steps_taken, scene.program), invented_note(scene)
        run = RunRecord(next(self.numbers), *setting, measurement, error, caution, scene.applied, predicted)
        self.runs.append(run)
        self.choose(run)
        return run

    def choose(self, run: RunRecord) -> None:
        self.chosen = run
        self.version += 1

    def plot_under(self, roof: Roof) -> None:
        """Draw the roofline again, with every run so far."""
        from tekit.viz.plots import roofline

        plot = roofline({f"run {run.number}": run.measurement for run in list(self.runs) if run.measurement}, roof)
        about = note("Under the slope, memory is the limit. A run above it found its data in a cache.")
        self.set_plot(f"<h6>Roofline <span>measured on {escape(roof.device)}</span></h6>{plot.svg()}{about}")

    def set_plot(self, html: str) -> None:
        self.plot = html
        self.version += 1

    def find(self, number: int) -> RunRecord | None:
        return next((run for run in list(self.runs) if run.number == number), None)

    def of(self, scene: Scene) -> RunRecord | None:
        """The run of a scene's setting that was chosen, or else the latest."""
        return self._of(scene.applied, scene.values, scene.steps_taken)

    def _of(self, applied: Applied | None, values: Mapping[str, object], steps: int | None) -> RunRecord | None:
        setting, runs = [steps, *values.items()], [run for run in list(self.runs) if run.applied is applied]
        alike = [run for run in runs if position_of([run.steps, *run.values.items()], [setting]) == 0]
        return self.chosen if self.chosen in alike else alike[-1] if alike else None

    def _prediction(self, run: RunRecord | None) -> str:
        """What the advice foretold of a run, beside what was measured."""
        if run is None or run.applied is None or run.predicted is None or run.measurement is None:
            return ""
        advice, now = run.applied.advice, run.measurement
        if now.unit == "cache misses":  # a CPU's program on the simulator, which has no time to compare
            return ""
        measured = "measured" if now.unit == "seconds" else "simulated"
        times = [(seconds_text(run.predicted), "predicted time"), (now.figures()[0][0], f"{measured} time")]
        gains = [(f"{advice.rough_speedup}×", "predicted gain")]
        before = self._of(run.applied.earlier, run.applied.values, run.applied.steps)
        if before and before.measurement and before.measurement.unit == now.unit and now.cost:
            gain = number_text(before.measurement.cost / now.cost)
            gains.append((f"{gain}×", f"{measured} gain on run {before.number}"))
        about = f"<h6>Advice <span>{escape(advice.title)}</span></h6>{figures(times)}{figures(gains)}"
        return about if before else about + note("To measure the gain too, run the setting before the advice.")

    def draw(self, scene: Scene, options: Options) -> Html:
        runs = list(self.runs)
        if not runs:
            where = "the simulator" if IN_BROWSER else scene.target
            return styled(
                note(f"No results yet. Run checks a setting against its definition, and measures it on {where}.")
            )
        mode = options.get("show", "history") if len(runs) > 1 else "history"
        modes = chooser("show", {"history": "History", "compare": "Side by side"}, mode) if len(runs) > 1 else ""
        if mode == "compare":
            by_number = {str(run.number): run for run in runs}
            pair = by_number.get(options.get("left", ""), runs[-2]), by_number.get(options.get("right", ""), runs[-1])
            return styled(modes + _side_by_side(*pair, runs), "parts", "results")
        current = self.of(scene)
        table = f"<h6>History <span>click a run to go back to it</span></h6>{_table(runs, current)}"
        plot = self.plot
        if current:  # drawing it again would take matplotlib a good part of a second
            plot = re.sub(rf'id="(dot|label) run {current.number}"', r'class="tk-current-\1"', plot)
        result = _result(current) + self._prediction(current)
        body = f'<div class="tk-results"><section>{result}{table}</section><section>{plot}</section></div>'
        return styled(modes + body, "parts", "results")


@recursive
def compare_html(left: RunRecord, right: RunRecord) -> Html:
    """Two of an explorer's `runs` side by side: their settings, their costs, and their IR with the differences lit."""
    return styled(_side_by_side(left, right), "parts", "results")


def _result(run: RunRecord | None) -> str:
    if run is None:
        return figures([("–", "this setting has not been run")])
    if run.measurement is None:
        assert run.error is not None
        return error_html(run.error)
    return figures(run.measurement.figures()) + note(_how_it_was_checked(run.measurement)) + run.caution


def _how_it_was_checked(measurement: Measurement) -> str:
    report = measurement.report
    where = "In the browser, Run uses the simulator, which counts and does not time. " if IN_BROWSER else ""
    if report is None:
        return f"{where}The results were not checked: at this size, that needs the native CPU."
    sizes = "".join(f", with {name} = {value}" for name, value in report.sizes)
    return f"{where}✓ Matches its definition on {report.kinds[0]}{sizes}. {'; '.join(map(str, report.outputs))}."


def _setting(run: RunRecord, among: Sequence[RunRecord]) -> str:
    """The advice that `run` had taken, and the knobs in which it may differ from the others."""
    if run.applied and run.predicted is not None:
        return f"advice {run.applied.count}: {run.applied.advice.title}"
    among = [each for each in among if each.applied is run.applied]
    varied = [name for name in run.values if len({caption_of(each.values.get(name)) for each in among}) > 1]
    parts = [f"{name}={caption_of(run.values[name])}" for name in varied or [*run.values][:3]]
    if not varied and len(run.values) > 3:
        parts.append("…")
    if run.steps is not None:
        parts.append(f"first {run.steps} calls")
    if run.applied:
        parts.insert(0, f"after advice {run.applied.count}")
    return ", ".join(parts) or "as written"


def _speed(run: RunRecord) -> float:
    """Greater is better. A rate also compares problems of different sizes."""
    return (run.measurement.gflops or 1 / max(run.measurement.cost, 1e-12)) if run.measurement else 0.0


def _table(runs: Sequence[RunRecord], current: RunRecord | None) -> str:
    best = max(map(_speed, runs)) or 1.0
    rows = [
        f'<button type="button" data-restore="{run.number}" aria-current="{str(run is current).lower()}">'
        f"<i>{run.number}</i><span>{escape(_setting(run, runs))}</span>"
        f'<b style="--share:{_speed(run) / best:.0%}">{escape(run.summary.removeprefix("✓ "))}</b></button>'
        for run in reversed(runs)
    ]
    return f'<div class="tk-history">{"".join(rows)}</div>'


def _side_by_side(left: RunRecord, right: RunRecord, runs: Sequence[RunRecord] = ()) -> str:
    """With `runs`, each side has a menu of them."""
    sides = []
    for side, run, other in ("left", left, right), ("right", right, left):
        items = [
            f'<option value="{each.number}"{" selected" if each is run else ""}>'
            f"Run {each.number}: {escape(_setting(each, runs))}</option>"
            for each in runs
        ]
        menu = f'<select data-option="{side}" aria-label="The run on the {side}">{"".join(items)}</select>'
        title = menu if runs else f"<h6>Run {run.number} <span>{escape(_setting(run, [left, right]))}</span></h6>"
        result = _result(run)
        if run.measurement and other.measurement:
            shown = run.measurement.figures()[:3]
            is_time = run.measurement.unit == other.measurement.unit != "cache misses"
            if is_time and _speed(run) > 1.02 * _speed(other):
                shown.append((f"{number_text(_speed(run) / _speed(other))}×", "as fast"))
            result = figures(shown) + run.caution
        sides.append(f"<section>{title}{result}{ir_html(run.program, other.program)}</section>")
    return f'<div class="tk-results tk-compare">{"".join(sides)}</div>'
