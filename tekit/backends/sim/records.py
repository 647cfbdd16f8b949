"""Write down each access as the program runs, and put them in the program's own order afterwards."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tekit.backends.sim.faults import LaunchGrid
from tekit.backends.sim.lanes import BLOCK, LAUNCH, THREAD, WEIGHT, LaneIndex, Lanes, LaneValue
from tekit.backends.sim.models import Integers
from tekit.errors import LimitError
from tekit.ir.expr import Expr
from tekit.ir.stmt import Buffer, For, Kernel, Stmt

MOST_RECORDS = 8_000_000
_COLUMNS = {
    "time": "int64",
    "site": "int32",
    "offset": "int64",
    "element": "int64",
    "launch": "int32",
    "block": "int64",
    "thread": "int32",
    "weight": "float64",
}


@dataclass(frozen=True, slots=True, eq=False)
class AccessSite:
    """One load or store in the program's text."""

    number: int
    buffer: Buffer
    stmt: Stmt
    offset: Expr
    writes: bool
    is_atomic: bool = False  # it is one half of an atomic update


class RecordedLaunch(NamedTuple):
    kernel: Kernel
    grid: LaunchGrid
    weight: float  # how many launches of the whole run it stands for


class Gap(NamedTuple):
    """Steps of a loop that a sample left out at `time`, and a neighbouring `step` that ran from `start` to `stop`."""

    loop: For
    skipped: range
    time: int
    step: int
    start: int
    stop: int


def too_many(count: str) -> LimitError:
    return LimitError(
        f"this trace would record {count} accesses, and the limit is {MOST_RECORDS:,}.",
        "Use smaller sizes, or choose a part to trace with blocks=[...] or iterations={...}.",
    )


class Recorder:
    """The accesses so far. The clock ticks once for each load or store that a group of lanes makes."""

    def __init__(self, wanted: Callable[[AccessSite], bool] | None = None) -> None:
        self.wanted = wanted
        self.clock = 0
        self.count = 0
        self.launches: list[RecordedLaunch] = []
        self.operations: defaultdict[Stmt, float] = defaultdict(float)
        self.reached: defaultdict[Stmt, float] = defaultdict(float)  # threads, at each barrier and shuffle
        self.shuffles: dict[Stmt, Integers] = {}  # the lanes that the first warp took its values from
        # A lane's delay is known only when the run is over, so these keep lanes and the clock's reading.
        self._barriers: list[tuple[Lanes, int]] = []
        self._steps: defaultdict[For, list[tuple[Lanes, int, int]]] = defaultdict(list)  # with each step's ticks
        # Each batch has its lanes, how many rows they made, and the values of each of `_COLUMNS`.
        self._batches: list[tuple[Lanes, int, tuple[LaneValue, ...]]] = []
        # A serial loop runs a single lane. A batch for each of its accesses would be slow, so they gather here.
        self._single_lane: Lanes | None = None
        self._single_rows: list[LaneIndex] = []  # time, site, offset and element, over and over
        self._who: tuple[LaneValue, ...] = ()  # the latest lanes' launch, block, thread and weight

    def add(self, site: AccessSite, lanes: Lanes, offset: LaneIndex, element: LaneIndex) -> None:
        if self.wanted and not self.wanted(site):
            return
        if lanes is not self._single_lane:
            self._batch_single_rows()
            self._who = lanes[LAUNCH], lanes[BLOCK], lanes[THREAD], lanes[WEIGHT]
        row = self.clock, site.number, offset, element
        if lanes.count == 1:
            self._single_lane = lanes
            self._single_rows += row
        else:
            self._batches.append((lanes, lanes.count, row + self._who))
        self.clock += 1
        self.count += lanes.count
        if self.count > MOST_RECORDS:
            raise too_many(f"more than {MOST_RECORDS:,}")

    def add_barrier(self, stmt: Stmt, lanes: Lanes) -> None:
        self.reached[stmt] += lanes.weight()
        self._barriers.append((lanes, self.clock))

    def add_steps(self, loop: For, batch: Lanes, start: int, turns: int) -> None:
        """Some steps of a sampled loop have just run."""
        self._steps[loop].append((batch, start, (self.clock - start) // turns))

    def barrier_times(self) -> Integers:
        times = [np.unique(clock + lanes.delay()) for lanes, clock in self._barriers]
        return np.unique(np.concatenate([np.zeros(0, np.int64), *times]))

    def gaps(self) -> list[Gap]:
        found = []
        for loop, batches in self._steps.items():
            steps: list[tuple[int, int, int]] = []  # that did anything, as (start, stop, step)
            for batch, clock, ticks in batches:
                starts, lanes = np.unique(clock + batch.spread(batch.delay()), return_index=True)
                numbers = batch.spread(batch[loop.var])[lanes]
                steps += zip(starts.tolist(), (starts + ticks).tolist(), numbers.tolist(), strict=True) if ticks else ()
            for before, after in itertools.pairwise(sorted(steps)):
                if before[1] == after[0] and after[2] > before[2] + 1:
                    start, stop, step = max(before, after, key=lambda each: each[1] - each[0])  # not a ragged one
                    found.append(Gap(loop, range(before[2] + 1, after[2]), after[0], step, start, stop))
        return found

    def _batch_single_rows(self) -> None:
        if self._single_lane is not None:
            table = np.array(self._single_rows, np.int64).reshape(-1, 4)
            self._batches.append((self._single_lane, len(table), (*table.T, *self._who)))
            self._single_lane = None
            self._single_rows = []

    def columns(self) -> dict[str, NDArray[Any]]:
        """An array for each column, sorted by time and then by thread."""
        self._batch_single_rows()
        columns = {name: np.empty(self.count, dtype) for name, dtype in _COLUMNS.items()}
        start = 0
        for lanes, count, (clock, *others) in self._batches:
            time = clock + lanes.delay()
            for column, values in zip(columns.values(), (time, *others), strict=True):
                column[start : start + count] = values
            start += count
        self._batches = []
        order = np.argsort(columns["time"], kind="stable")
        return {name: columns.pop(name)[order] for name in _COLUMNS}  # popped, so that only one is held twice
