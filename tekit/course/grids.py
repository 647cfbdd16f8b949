"""Small tensors as grids, drawn from a trace: when each element is finished, and how often it is computed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from tekit.backends.sim import trace
from tekit.backends.sim.accesses import Accesses
from tekit.course.pictures import show_figure
from tekit.dsl.schedule import Schedule
from tekit.dsl.tensor import Tensor
from tekit.errors import ArgumentError, LimitError

Grid = NDArray[np.int64]  # a number for each element of a tensor
Scheduled = tuple[Schedule, Sequence[Tensor]]
_Stores = tuple[NDArray[np.bool_], tuple[int, int]]  # which accesses write a stage, and its grid's shape

_MOST_ELEMENTS = 1024
_CELL = 0.27  # inches
_PAGE = 9.0


def show_order(schedules: Mapping[str, Scheduled]) -> None:
    """Number each element by the step that finishes it, for each `(schedule, args)` by name. Lanes share a step."""
    _draw(
        {name: order_of(*made) for name, made in schedules.items()}, "viridis", lambda grids: _highest(grids.values())
    )


def show_work(schedules: Mapping[str, Scheduled]) -> None:
    """Number each element by how many times it is computed, for each `(schedule, args)` by name."""
    panels = {name: work_of(*made) for name, made in schedules.items()}
    most = _highest([grid for grids in panels.values() for grid in grids.values()])
    _draw(panels, "YlOrBr", lambda grids: max(most, 4))


def _highest(grids: Iterable[Grid]) -> int:
    return max(int(grid.max()) for grid in grids)


def _written(schedule: Schedule, args: Sequence[Tensor]) -> tuple[Accesses, dict[str, _Stores]]:
    """The accesses, and each stage's stores. The stage that is first written comes first."""
    accesses = trace(schedule, args).accesses
    stages: dict[str, _Stores] = {}
    for number in dict.fromkeys(accesses.buffer[accesses.writes].tolist()):
        buffer = accesses.buffers[number]
        shape = accesses.shape_of(buffer)
        if math.prod(shape) > _MOST_ELEMENTS:
            raise LimitError(f"`{buffer.name}` has over {_MOST_ELEMENTS:,} elements.", "Draw a smaller size.")
        name = buffer.name if buffer.name not in stages else f"{buffer.name} ({len(stages) + 1})"
        stages[name] = accesses.writes & (accesses.buffer == number), (math.prod(shape[:-1]), math.prod(shape[-1:]))
    return accesses, stages


def order_of(schedule: Schedule, args: Sequence[Tensor]) -> dict[str, Grid]:
    """For each stage, the step that finishes each element, from 1; 0 if none does."""
    accesses, stages = _written(schedule, args)
    finished = {name: np.zeros(shape, np.int64) for name, (_, shape) in stages.items()}
    for name, (rows, _) in stages.items():
        np.maximum.at(finished[name].reshape(-1), accesses.element[rows], accesses.order[rows] + 1)
    steps = np.unique(np.concatenate([[0], *[grid.ravel() for grid in finished.values()]]))
    return {name: np.searchsorted(steps, grid) for name, grid in finished.items()}


def work_of(schedule: Schedule, args: Sequence[Tensor]) -> dict[str, Grid]:
    """For each stage, how many times each element is computed."""
    accesses, stages = _written(schedule, args)
    return {
        name: np.bincount(accesses.element[rows & accesses.computes], minlength=math.prod(shape)).reshape(shape)
        for name, (rows, shape) in stages.items()
    }


def _draw(panels: Mapping[str, Mapping[str, Grid]], colours: str, top: Callable[[Mapping[str, Grid]], int]) -> None:
    """A group of grids for each schedule: side by side if they fit the page, and else one under another."""
    from matplotlib.figure import Figure

    if not panels:
        raise ArgumentError("there is nothing to draw.", 'Give schedules by name: {"plain": (s, [A, B])}.')
    width = max(sum(grid.shape[1] * _CELL + 0.3 for grid in grids.values()) for grids in panels.values())
    height = max(grid.shape[0] for grids in panels.values() for grid in grids.values()) * _CELL + 0.7
    across = min(len(panels), max(int(_PAGE // width), 1))
    down = math.ceil(len(panels) / across)
    figure = Figure(figsize=(across * width, down * height), layout="constrained")
    for group, (title, grids) in zip(figure.subfigures(down, across, squeeze=False).flat, panels.items(), strict=False):
        group.suptitle(title, fontsize=10, fontweight="bold", parse_math=False)
        widths = [grid.shape[1] for grid in grids.values()]
        row = group.subplots(1, len(grids), squeeze=False, width_ratios=widths)[0]
        for axes, (name, grid) in zip(row, grids.items(), strict=True):
            mesh = axes.pcolormesh(np.ma.masked_equal(grid, 0), cmap=colours, vmin=0, vmax=top(grids), ec="white")
            axes.set(aspect="equal", anchor="N", ylim=(len(grid), 0))
            axes.set_title(name, fontsize=9, parse_math=False)
            axes.set_axis_off()
            for (y, x), value in np.ndenumerate(grid):
                ink = "black" if value == 0 or np.dot(mesh.to_rgba(value), (0.3, 0.6, 0.1, 0)) > 0.5 else "white"
                label = axes.text(x + 0.5, y + 0.5, value or "·", ha="center", va="center", size=8, color=ink)
                label.set_in_layout(False)
    show_figure(figure)
