"""Searches: which settings to try next, and the loop that tries them."""

from __future__ import annotations

import copy
import math
import random
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from numbers import Integral

from tekit.errors import ArgumentError
from tekit.tune.config import Config
from tekit.tune.history import records_in
from tekit.tune.measure import Bench
from tekit.tune.model import GaussianProcess
from tekit.tune.options import MeasureOption, require_positive
from tekit.tune.options import measure_option as default_option
from tekit.tune.plain import workload_key
from tekit.tune.results import SI_PREFIXES, MeasureErrorNo, MeasureInput, MeasureResult, Record
from tekit.tune.task import Task

Callback = Callable[["Tuner", Sequence[MeasureInput], Sequence[MeasureResult]], None]


class Tuner:
    """Tries settings of a task, each at most once. A search of your own overrides `proposals`."""

    def __init__(self, task: Task, seed: int | None = None) -> None:
        if not isinstance(task, Task):
            raise ArgumentError(f"a tuner needs a task, not {task!r:.60}.", "Make one with tune.task.create.")
        self.task, self.space = task, task.config_space
        self.rng = random.Random(seed)
        self.si_prefix = "G"
        self._history: list[Record] = []
        self._experiment: tuple[str, str, str] | None = None  # the device, metric and method of `records`
        self._bench: Bench | None = None  # while `tune` runs
        self._start_afresh()

    def _start_afresh(self) -> None:
        self.records: list[Record] = []
        self.costs: dict[int, float] = {}  # by point
        self.best_measure_pair: Record | None = None
        self.best_iter = 0
        self._taken: set[int] = set()  # measured, or about to be
        self._source: Iterator[int] | None = None
        self._next: list[int] = []

    def proposals(self) -> Iterator[int]:
        """Points of the space, in the order to try them. Those that are already taken, or invalid, are passed over."""
        raise NotImplementedError

    def is_open(self, point: int) -> bool:
        """Whether a point is valid and has not been tried."""
        return point not in self._taken and self.space.is_index_valid(point)

    def has_next(self) -> bool:
        """Whether any setting is left."""
        self._source = self._source or self.proposals()
        while not (self._next and self.is_open(self._next[0])):
            if (point := next(self._source, None)) is None:
                return False
            self._next = [point]
        return True

    def next_batch(self, batch_size: int) -> list[Config]:
        """Up to this many new settings."""
        configs: list[Config] = []
        while len(configs) < batch_size and self.has_next():
            self._taken.add(self._next[0])
            configs.append(self.space.get(self._next.pop()))
        return configs

    def update(self, inputs: Sequence[MeasureInput], results: Sequence[MeasureResult]) -> None:
        """Learn how these settings went."""
        for inp, result in zip(inputs, results, strict=True):
            if result.cost < self.best_cost:
                self.best_measure_pair, self.best_iter = (inp, result), len(self.records)
            self.records.append((inp, result))
            if inp.config.index is not None and 0 <= inp.config.index < self.space.range_length:
                self._taken.add(inp.config.index)
                self.costs[inp.config.index] = result.cost

    @property
    def best_cost(self) -> float:
        return self.best_measure_pair[1].cost if self.best_measure_pair else math.inf

    @property
    def best_config(self) -> Config | None:
        return self.best_measure_pair[0].config if self.best_measure_pair else None

    @property
    def best_flops(self) -> float:
        return self.task.flop / self.best_cost if self.best_cost else math.inf

    def load_history(self, data_set: object) -> None:
        """Resume from a log: its trials of this very task, on the device that `tune` uses, count as already made."""
        mine = workload_key(self.task.workload), self.task.revision
        for inp, result in records_in(data_set):
            is_edited = inp.task.code not in ("", self.task.code)
            if (workload_key(inp.task.workload), inp.task.revision) == mine and not is_edited:
                config = copy.copy(inp.config)
                config.index = self.space.index_of(config)
                self._history.append((inp._replace(config=config), result))

    def _adopt_history(self, option: MeasureOption, experiment: tuple[str, str, str]) -> None:
        """Count the earlier trials that were measured in this way, and set aside those that were not."""
        if self._experiment not in (None, experiment):
            self._history += self.records
            self._start_afresh()
        self._experiment = experiment
        # A timeout deserves another try under a longer limit, and so does an error that may have been mended since.
        patience = {
            MeasureErrorNo.BUILD_TIMEOUT: option.builder.timeout,
            MeasureErrorNo.RUN_TIMEOUT: option.runner.timeout,
            MeasureErrorNo.UNKNOWN_ERROR: math.inf,
        }
        latest = {
            inp.config.index: (inp, result)
            for inp, result in self._history
            if (result.device, result.metric, result.method) == experiment
        }
        for inp, result in latest.values():
            if inp.config.index not in self.costs and result.all_cost >= patience.get(result.error_no, 0):
                self.update([inp._replace(target=self.task.target, task=self.task)], [result])

    def tune(
        self,
        n_trial: int,
        measure_option: MeasureOption | None = None,
        early_stopping: int | None = None,
        callbacks: Iterable[Callback] = (),
        si_prefix: str = "G",
        *,
        total: bool = False,
    ) -> None:
        """Measure `n_trial` more settings, or stop once `early_stopping` in a row are no better.

        With `total`, earlier trials count towards `n_trial`. Each of `callbacks` is called after every trial, as
        `callback(tuner, inputs, results)`. After an interrupt, the tuner and the log have all that was measured.
        """
        option, callbacks = measure_option or default_option(), list(callbacks)
        require_positive(Integral, n_trial=n_trial, early_stopping=1 if early_stopping is None else early_stopping)
        if not isinstance(option, MeasureOption) or si_prefix not in SI_PREFIXES:
            raise ArgumentError("measure_option must come from tune.measure_option, and si_prefix be k, M, G, T or P.")
        self.si_prefix = si_prefix
        with ExitStack() as stack:
            bench = self._bench = stack.enter_context(Bench(self.task, option))
            stack.callback(setattr, self, "_bench", None)
            stack.callback(self._forget_unmeasured)
            self._adopt_history(option, (bench.start(), bench.metric, bench.method))
            start = len(self.records)
            end = n_trial if total else start + n_trial
            for callback in callbacks:
                if hasattr(callback, "watching"):
                    stack.enter_context(callback.watching(self, start if total else 0))

            elsewhere: list[Record] = []  # measured on another kind of device, so not to be compared with the rest

            def left() -> float:
                since = max(start, self.best_iter + 1)
                return min(end, since + (early_stopping or math.inf)) - len(self.records) - len(elsewhere)

            while left() > 0 and (configs := self.next_batch(int(min(bench.width, left())))):
                for inp, result in bench.measure(configs):
                    if result.device == bench.device:
                        self.update([inp], [result])
                    else:
                        elsewhere.append((inp, result))
                    for callback in callbacks:
                        callback(self, [inp], [result])
        if elsewhere:
            others = "; ".join(sorted({result.device for _, result in elsewhere}))
            warnings.warn(
                f"this search is of {bench.device}, so it leaves out {len(elsewhere)} trials that the executor ran on "
                f"{others}. A log has them under that name. Give an executor whose workers are alike.",
                stacklevel=2,
            )
        if self.records and self.best_measure_pair is None:
            warnings.warn(
                f"every trial of `{self.task.name}` failed. The last: {self.records[-1][1].message}", stacklevel=2
            )

    def _forget_unmeasured(self) -> None:
        if len(self._taken) > len(self.costs):
            self._taken, self._source = set(self.costs), None

    def shuffled(self, begin: int, end: int) -> Iterator[int]:
        """Each point of `range(begin, end)` once: a Fisher-Yates shuffle that stores only the entries it swapped."""
        moved: dict[int, int] = {}
        for place in range(begin, end):
            other = self.rng.randrange(place, end)
            point, moved[other] = moved.get(other, other), moved.get(place, place)
            moved.pop(place, None)
            yield point


class GridSearchTuner(Tuner):
    """Every setting in order, or those numbered from `range_idx[0]` to `range_idx[1]` inclusive."""

    def __init__(self, task: Task, range_idx: tuple[int, int] | None = None, seed: int | None = None) -> None:
        super().__init__(task, seed)
        self.begin, last = range_idx or (0, self.space.range_length - 1)
        self.end = last + 1
        if not 0 <= self.begin < self.end <= self.space.range_length:
            raise ArgumentError(f"range_idx is {range_idx}, but the space has {self.space.range_length:,} settings.")

    def proposals(self) -> Iterator[int]:
        return iter(range(self.begin, self.end))


class RandomTuner(GridSearchTuner):
    """Settings in random order."""

    def proposals(self) -> Iterator[int]:
        return self.shuffled(self.begin, self.end)


class GuidedTuner(Tuner):
    """The template's fallback and a few more settings, and from then on whichever a model of the costs likes best.

    This is Bayesian optimisation. The model scores random settings and mutations of the best ones, and the next trial
    is the one with the highest upper confidence bound: its predicted score plus one standard deviation.

    That model sees only knobs' values. For times on a CPU the static cost model, which sees the loops, chooses the
    first few settings, and later passes over those that it expects to be slow. Otherwise the first few are random.
    """

    WARM_UP = 8  # trials before the model is used
    PARENTS = 5  # how many of the best settings are mutated
    MUTATIONS = 60  # of each
    RANDOM_SAMPLES = 100
    TRAINING_SIZE = 150  # the most trials that the model is fitted to
    SURVEY = 64  # settings in each round of the static model's own search
    ROUNDS = 4
    SHORTLIST = 8  # the most that it is asked about for one later trial
    TOLERANCE = 1.3  # how much slower than the best trial it may expect one of those to be

    def __init__(self, task: Task, seed: int | None = None, **options: object) -> None:
        super().__init__(task, seed)
        self.predicted: dict[int, float] = {}  # the static model's seconds, by point
        if options:
            warnings.warn(f"tekit has one guided search, which has no use for {', '.join(options)}.", stacklevel=2)

    def proposals(self) -> Iterator[int]:
        yield from self._fallback()
        yield from self._favourites()
        model = GaussianProcess(list(self.space.space_map.values()))
        unseen = self.shuffled(0, self.space.range_length)
        while True:
            ranked = sorted(self.costs, key=self.costs.__getitem__)
            informed = len(ranked) >= self.WARM_UP and self.costs[ranked[0]] < self.costs[ranked[-1]]
            if informed and (pool := self._pool(ranked[: self.PARENTS])):
                if len(ranked) > self.TRAINING_SIZE:  # so that a step costs the same however long the search
                    half = self.TRAINING_SIZE // 2
                    ranked = ranked[:half] + self.rng.sample(ranked[half:], half)
                tried, rows = ([self.space.point2knob(point) for point in each] for each in (ranked, pool))
                mean, deviation = model.predict(tried, [self.costs[point] for point in ranked], rows)
                shortlist = [pool[at] for at in (-mean - deviation).argsort(kind="stable")[: self.SHORTLIST]]
                yield self._first_plausible(shortlist, ranked[0])
            elif (point := next(unseen, None)) is not None:
                yield point
            else:
                return

    def _predict(self, points: Sequence[int]) -> bool:
        """Ask the static model about these points, and return whether it answered."""
        new = [point for point in dict.fromkeys(points) if point not in self.predicted]
        if new and self._bench and (found := self._bench.predict([self.space.get(point) for point in new])):
            self.predicted.update(zip(new, found, strict=True))
        return all(point in self.predicted for point in points)

    def _favourites(self) -> list[int]:
        """The settings that the static model likes best, by evolution: it takes milliseconds to ask."""
        for _ in range(self.ROUNDS if self._bench and self._bench.predict([]) is not None else 0):
            parents = self._best_predicted(self.PARENTS)
            pool = [point for point in self._pool(parents) if point not in self.predicted]
            if not self._predict(self.rng.sample(pool, min(len(pool), self.SURVEY))):
                self.predicted.clear()  # the template is not safe to run on settings that nobody will measure
                break
        return self._best_predicted(max(self.WARM_UP - len(self.costs), 0))

    def _best_predicted(self, count: int) -> list[int]:
        """Settings with the same prediction mostly make the same program, so one stands for them all."""
        by_seconds = {seconds: point for point, seconds in self.predicted.items() if seconds < math.inf}
        return [by_seconds[seconds] for seconds in sorted(by_seconds)[:count]]

    def _first_plausible(self, shortlist: Sequence[int], best: int) -> int:
        if not self.predicted or not self._predict([best, *shortlist]):
            self.predicted.clear()
            return shortlist[0]
        enough = self.TOLERANCE * self.predicted[best]
        return min(shortlist, key=lambda point: max(self.predicted[point], enough))

    def _fallback(self) -> list[int]:
        config = Config()
        try:
            self.task.instantiate(config)
        except Exception:  # the trials will show what is wrong
            return []
        knobs = self.space.space_map
        return [
            self.space.knob2point([knobs[name].nearest(config[name].value) if name in config else 0 for name in knobs])
        ]

    def _pool(self, parents: Sequence[int]) -> list[int]:
        points = [self.rng.randrange(self.space.range_length) for _ in range(self.RANDOM_SAMPLES)]
        movable = [column for column, count in enumerate(self.space.dims) if count > 1]
        for parent in parents if movable else ():
            for _ in range(self.MUTATIONS):
                positions = self.space.point2knob(parent)
                for column in self.rng.choices(movable, k=self.rng.choice((1, 1, 2, 3))):
                    positions[column] = self.rng.randrange(self.space.dims[column])
                points.append(self.space.knob2point(positions))
        return [point for point in dict.fromkeys(points) if self.is_open(point)]


XGBTuner = GATuner = GuidedTuner
