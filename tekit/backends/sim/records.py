"""Write down each access as the program runs, and put them in the program's own order afterwards."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from tekit.backends.sim.faults import LaunchGrid
from tekit.backends.sim.lanes import BLOCK, LAUNCH, THREAD, WEIGHT, LaneIndex, Lanes, LaneValue
from tekit.errors import LimitError
from tekit.ir.stmt import Buffer, Kernel, Stmt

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
    writes: bool
    is_atomic: bool = False  # it is one half of an atomic update


class RecordedLaunch(NamedTuple):
    kernel: Kernel
    grid: LaunchGrid
    weight: float  # how many launches of the whole run it stands for


def too_many(count: str) -> LimitError:
    return LimitError(
        f"this trace would record {count} accesses, and the limit is {MOST_RECORDS:,}.",
        "Use smaller sizes, or choose a part to trace with blocks=[...] or iterations={...}.",
    )


class Recorder:
    """The accesses so far. The clock ticks once for each load or store that a group of lanes makes."""

    def __init__(self) -> None:
        self.clock = 0
        self.count = 0
        self.halted = False
        self.launches: list[RecordedLaunch] = []
        self.barriers: defaultdict[int, float] = defaultdict(float)  # by launch: how often a block passed one
        # Each batch has its lanes, how many rows they made, and the values of each of `_COLUMNS`.
        self._batches: list[tuple[Lanes, int, tuple[LaneValue, ...]]] = []
        # A serial loop runs a single lane. A batch for each of its accesses would be slow, so they gather here.
        self._single_lane: Lanes | None = None
        self._single_rows: list[LaneIndex] = []  # time, site, offset and element, over and over
        self._who: tuple[LaneValue, ...] = ()  # the latest lanes' launch, block, thread and weight

    def add(self, site: AccessSite, lanes: Lanes, offset: LaneIndex, element: LaneIndex) -> None:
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
