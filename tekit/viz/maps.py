"""A number for each cell of a tensor's picture: from the loop structure where it tells, and else from the run."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tekit.analysis.elimination import Numbers
from tekit.backends.sim import Trace
from tekit.backends.sim.models import Integers, Mask
from tekit.ir.stmt import Buffer
from tekit.viz.grids import CellGrid

COUNTED = ("loads", "stores", "recomputed")  # the maps that need no run, unless data decides them


class CellMap(NamedTuple):
    values: NDArray[np.float64]  # NaN where there is nothing to draw
    unseen: Mask | None = None  # if it comes from a part of the run: the cells that this part never came to


def cell_map(run: Trace, buffer: Buffer, grid: CellGrid, show: str) -> CellMap:
    """`show` is one of `COUNTED`, "misses", or "order", whose values are shares of the way from first to last."""
    if show in COUNTED and (known := _known(run, buffer, grid, show)) is not None:
        return CellMap(np.where(known > 0, known, np.nan).ravel())
    accesses = run.accesses
    rows = (run.of(buffer).rows & (accesses.element >= 0)).nonzero()[0]
    if show == "order" and accesses.writes[rows].any():
        rows = rows[accesses.writes[rows]]
    cells = grid.cells(accesses.element[rows])
    rows, cells = rows[cells >= 0], cells[cells >= 0]
    if show == "order":
        values = np.full(grid.size, np.nan)
        touched, first = np.unique(cells, return_index=True)
        ranks = np.unique(accesses.order[rows[first]], return_inverse=True)[1]
        values[touched] = ranks / max(ranks.max(initial=0), 1)
    else:
        totals = _totals(run, buffer, grid, show, rows, cells)
        values = np.where(totals >= 0.5, np.round(totals), np.nan)
    is_whole = run.tracer.run.is_whole and (accesses.element[run.of(buffer).rows] >= 0).all()
    return CellMap(values, None if is_whole else np.bincount(cells, minlength=grid.size) == 0)


def _known(run: Trace, buffer: Buffer, grid: CellGrid, show: str) -> Numbers | None:
    known, sites = run.tracer.known, run.of(buffer).sites
    if show == "recomputed":
        if run.tracer.recomputed(buffer) == 0:
            return np.zeros((grid.rows, grid.columns), np.int64)
        return known.recomputed_per_cell(buffer, grid)
    return known.per_cell([site for site in sites if show in ("misses", "stores" if site.writes else "loads")], grid)


def _totals(
    run: Trace, buffer: Buffer, grid: CellGrid, show: str, rows: Integers, cells: Integers
) -> NDArray[np.float64]:
    accesses = run.accesses
    columns = {"loads": ~accesses.writes, "stores": accesses.writes, "recomputed": accesses.recomputes}
    column = accesses.cache_miss[rows] if show == "misses" else columns[show][rows]
    if show == "misses" and run.sampled and (touches := _known(run, buffer, grid, show)) is not None:
        # The share of a cell's accesses that missed in the sample, times all that it has.
        missed, made = (np.bincount(cells, accesses.weight[rows] * each, grid.size) for each in (column, 1))
        return np.asarray(touches.ravel() * missed / np.maximum(made, 1e-9))
    return np.bincount(cells, column, grid.size).astype(np.float64)
