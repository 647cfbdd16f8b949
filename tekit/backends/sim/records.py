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
        self.singles: list[Any] = []  # flat: a row's columns, then the next row's
        self.batches: list[tuple[Any, ...]] = []
        self.launches: list[tuple[Kernel, Grid, float]] = []  # each with its weight
        self.barriers: defaultdict[int, float] = defaultdict(float)  # by launch: how often a block passed one

    def add(self, site: Site, lanes: Lanes, offset: Any, element: Any) -> None:
        row = self.clock, site.number, offset, element, lanes[LAUNCH], lanes[BLOCK], lanes[THREAD], lanes[WEIGHT], lanes
        if lanes.count == 1:
            self.singles += row
        else:
            self.batches.append(row)
        self.clock += 1
        self.count += lanes.count
        if self.count > MOST_RECORDS:
            raise too_many(f"more than {MOST_RECORDS:,}")

    def columns(self) -> dict[str, Any]:
        """An array for each column, sorted by time and then by thread."""
        width = len(_COLUMNS) + 1
        columns = {name: np.empty(self.count, dtype) for name, dtype in _COLUMNS.items()}
        start = len(self.singles) // width
        for number, column in enumerate(columns.values()):
            column[:start] = self.singles[number::width]
        columns["time"][:start] += np.array([lanes.delay() for lanes in self.singles[width - 1 :: width]], np.int64)
        for clock, *row, lanes in self.batches:
            for column, values in zip(columns.values(), (clock + lanes.delay(), *row), strict=True):
                column[start : start + lanes.count] = values
            start += lanes.count
        self.singles, self.batches = [], []
        order = np.argsort(columns["time"], kind="stable")
        return {name: columns.pop(name)[order] for name in _COLUMNS}
