"""`tune.search`: the whole of tuning in one call."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, cast

from tekit.dsl.schedule import Schedule
from tekit.dsl.tensor import Tensor
from tekit.errors import ArgumentError, ScheduleError
from tekit.files import File
from tekit.tune import callback, definitions, task
from tekit.tune.config import Config
from tekit.tune.dispatch import Template
from tekit.tune.options import CostFunction, LocalBuilder, LocalRunner, measure_option, require_positive
from tekit.tune.plot import plot
from tekit.tune.results import MeasureErrorNo, Record, describe_cost
from tekit.tune.space import ListedSpace
from tekit.tune.targets import AnyTarget
from tekit.tune.task import Task
from tekit.tune.tuner import Callback, GridSearchTuner, GuidedTuner, RandomTuner

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import FigureBase

_STRATEGIES = {"guided": GuidedTuner, "random": RandomTuner, "grid": GridSearchTuner}
_FAILURES = {
    MeasureErrorNo.INSTANTIATION_ERROR: "refused",
    MeasureErrorNo.COMPILE_HOST: "not built",
    MeasureErrorNo.COMPILE_DEVICE: "past a limit",
    MeasureErrorNo.RUNTIME_DEVICE: "failed to run",
    MeasureErrorNo.WRONG_ANSWER: "wrong",
    MeasureErrorNo.BUILD_TIMEOUT: "too slow to build",
    MeasureErrorNo.RUN_TIMEOUT: "too slow to run",
    MeasureErrorNo.UNKNOWN_ERROR: "raised an error",
}


@dataclass(frozen=True, repr=False)
class Search:
    """What a search found. `records` has every trial, as `(MeasureInput, MeasureResult)`."""

    task: Task
    records: list[Record]
    interrupted: bool

    @property
    def _best(self) -> Record:
        worked = [record for record in self.records if not record[1].error_no]
        if not worked:
            raise ScheduleError(f"no trial worked, so there is no best one.\n{self}")
        return min(worked, key=lambda record: record[1].cost)

    @property
    def config(self) -> Config:
        """The best setting."""
        return self._best[0].config

    @property
    def cost(self) -> float:
        """Its seconds, or whatever `cost=` counts."""
        return self._best[1].cost

    def instantiate(self) -> tuple[Schedule, list[Tensor]]:
        """The best schedule and its arguments, ready for `tekit.build`."""
        return self.task.instantiate(self.config)

    def plot(self, axes: Axes | None = None, label: str = "") -> FigureBase:
        """A matplotlib figure of each trial and the best so far. To compare searches, give the same axes and labels."""
        return plot(self.records, axes, label)

    def __repr__(self) -> str:
        counts = Counter(result.error_no for _, result in self.records)
        tried = f"{len(self.records):,} of {self.task.config_space.range_length:,} settings"
        lines = [f"{'Interrupted after' if self.interrupted else 'Tried'} {tried} of {self.task.name}."]
        if counts[MeasureErrorNo.NO_ERROR]:
            lines += [f"Best: {describe_cost(self.cost, self._best[1].metric, self.task.flop)}"]
            lines += [f"  {name} = {value}" for name, value in self.config.values.items()]
        for kind, words in _FAILURES.items():
            if counts[kind]:
                example = next(result.message for _, result in self.records if result.error_no == kind)
                lead = f"{words}, such as" if counts[kind] > 1 else words
                lines.append(f"{counts[kind]} {lead}: {example}")
        return "\n".join(lines)


class Interrupted(KeyboardInterrupt):
    """An interrupt during `search`. It ends the cell like any other, and `found` is the search so far."""

    def __init__(self, found: Search) -> None:
        super().__init__(found)
        self.found = found

    def _render_traceback_(self) -> list[str]:
        """What IPython shows in place of a traceback through the tuner."""
        return [repr(self.found), "That is not the final result. To keep it: import sys; found = sys.last_value.found"]


def search(
    template: Template | Tensor | Sequence[Tensor],
    *args: object,
    target: AnyTarget | str | None = None,
    trials: int = 48,
    log: File | None = None,
    strategy: str = "guided",
    timeout: float = 10,
    constants: Sequence[str] = (),
    cost: CostFunction | None = None,
    executor: Executor | None = None,
    seed: int = 0,
    progress: bool = True,
) -> Search:
    """Look for the fastest setting of a template's knobs, checking each candidate against its definition.

        found = tune.search(matmul, 512, log="matmul.log")
        s, args = found.instantiate()

    In place of a template, give a tensor, or all the arguments as `[A, B, C]`, to measure the automatic scheduler's
    best candidates. Under `tune.apply_history_best(log)`, `ops.schedule` then gives it the winner.

    `strategy` is "guided", "random" or "grid". Those of the `trials` that `log` already holds are not repeated.
    A candidate gets `timeout` seconds to build, and again to run. `constants` names inputs that never change, such as
    weights. `cost(schedule, args)` replaces the clock. An interrupt raises `Interrupted`, with the trials so far.
    """
    require_positive(Integral, trials=trials)
    if strategy not in _STRATEGIES:
        raise ArgumentError(f"there is no strategy {strategy!r}.", f"Use one of {', '.join(map(repr, _STRATEGIES))}.")
    runner = LocalRunner(timeout, number=1, repeat=3, min_repeat_ms=10)
    option = measure_option(LocalBuilder(timeout, constants=constants), runner, executor=executor, cost=cost)
    if definitions.is_definition(template):
        if args:
            raise ArgumentError("a tensor takes no arguments.", "Name the options, as in search(C, trials=20).")
        made = definitions.task_of(template, target, trials, constants)
    else:
        made = task.create(cast(Template, template), args, target)
        if not made.config_space.dims:
            raise ArgumentError(f"`{made.name}` has no knobs to search.", "Declare some on tune.get_config().")
    if strategy == "guided" and isinstance(made.config_space, ListedSpace):
        strategy = "grid"  # the cost model has put them in order already
    tuner = _STRATEGIES[strategy](made, seed=seed)
    callbacks: list[Callback] = [] if log is None else [callback.log_to_file(log)]
    tuner.load_history(log)
    if progress:
        callbacks += [
            callback.progress_bar(min(trials, made.config_space.range_length), made.name),
            callback.live_plot(),
        ]
    try:
        tuner.tune(trials, option, callbacks=callbacks, total=True)
    except KeyboardInterrupt:
        raise Interrupted(Search(made, tuner.records, True)) from None
    return Search(made, tuner.records, False)
