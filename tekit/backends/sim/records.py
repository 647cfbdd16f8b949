"""Write down each access as the machine runs, and put them in the program's own order afterwards."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from tekit.backends.sim.faults import Grid
from tekit.backends.sim.lanes import BLOCK, LAUNCH, THREAD, WEIGHT, Lanes
from tekit.backends.sim.memory import Site
from tekit.errors import LimitError
from tekit.ir.stmt import Kernel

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


def too_many(count: str) -> LimitError:
    return LimitError(
        f"this trace would record {count} accesses, and the limit is {MOST_RECORDS:,}.",
        "Use smaller sizes, or choose a part to trace with blocks=[...] or iterations={...}.",
    )


class Recorder:
    """The accesses so far. The clock ticks once for each load or store that a group of lanes makes."""

    def __init__(self) -> None:
        self.clock = self.count = 0
        self.halted = False
        self.batches: list[tuple[Any, ...]] = []  # the lanes, how many rows they made, and each column's values
        # A lone lane, as in a serial loop, gathers its rows here, flat, until other lanes have a turn.
        self.lone: Lanes | None = None
        self.rows: list[Any] = []
        self.who: tuple[Any, ...] = ()  # the latest lanes' launch, block, thread and weight
        self.launches: list[tuple[Kernel, Grid, float]] = []  # each with its weight
        self.barriers: defaultdict[int, float] = defaultdict(float)  # by launch: how often a block passed one

    def add(self, site: Site, lanes: Lanes, offset: Any, element: Any) -> None:
        if lanes is not self.lone:
            self._end_lone_rows()
            self.who = lanes[LAUNCH], lanes[BLOCK], lanes[THREAD], lanes[WEIGHT]
        if lanes.count == 1:
            self.lone = lanes
            self.rows += self.clock, site.number, offset, element
        else:
            self.batches.append((lanes, lanes.count, self.clock, site.number, offset, element, *self.who))
        self.clock += 1
        self.count += lanes.count
        if self.count > MOST_RECORDS:
            raise too_many(f"more than {MOST_RECORDS:,}")

    def _end_lone_rows(self) -> None:
        if self.lone is not None:
            table = np.array(self.rows, np.int64).reshape(-1, 4)
            self.batches.append((self.lone, len(table), *table.T, *self.who))
            self.lone, self.rows = None, []

    def columns(self) -> dict[str, Any]:
        """An array for each column, sorted by time and then by thread."""
        self._end_lone_rows()
        columns, start = {name: np.empty(self.count, dtype) for name, dtype in _COLUMNS.items()}, 0
        for lanes, count, clock, *others in self.batches:
            for column, values in zip(columns.values(), (clock + lanes.delay(), *others), strict=True):
                column[start : start + count] = values
            start += count
        self.batches = []
        order = np.argsort(columns["time"], kind="stable")
        return {name: columns.pop(name)[order] for name in _COLUMNS}
