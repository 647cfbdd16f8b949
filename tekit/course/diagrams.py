"""A few plain drawings: bars, values in groups, and what a tile of a matrix product reads."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tekit.course.pictures import show_figure
from tekit.viz.markup import number_text

# Okabe and Ito's, which colour-blind readers can tell apart.
COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00")


def _figure(width: float, height: float) -> Any:
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def show_bars(values: Mapping[str, float], unit: str) -> None:
    """A bar for each name, from the top down."""
    figure = _figure(7, 0.7 + 0.33 * len(values))
    axes = figure.subplots()
    bars = axes.barh(range(len(values)), list(values.values()), color=COLOURS[0])
    axes.bar_label(bars, [number_text(value) for value in values.values()], padding=3)
    axes.set_yticks(range(len(values)), list(values), parse_math=False)
    axes.set_xlabel(unit, parse_math=False)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    show_figure(figure)


def show_groups(rows: Mapping[str, Sequence[int]]) -> None:
    """For each name a row of squares, each coloured and numbered by the group that it is in."""
    figure = _figure(0.45 * max(map(len, rows.values())), 0.8 * len(rows))
    for axes, (name, groups) in zip(figure.subplots(len(rows), squeeze=False).flat, rows.items(), strict=True):
        squares = axes.bar(range(len(groups)), 1, 0.92, color=[COLOURS[group % len(COLOURS)] for group in groups])
        axes.bar_label(squares, list(map(str, groups)), label_type="center", color="white", weight="bold")
        axes.set_title(name, fontsize=10, parse_math=False)
        axes.set_axis_off()
    show_figure(figure)


def show_tile(size: int, rows: int, columns: int) -> None:
    """The parts of A and B that one tile of C = A @ B reads: pale for all steps of k, and dark for one of them."""
    from matplotlib.colors import LinearSegmentedColormap

    a, b, c = np.zeros((3, size, size))
    down, across, k = slice(rows, 2 * rows), slice(size - columns, size), size // 3
    a[down], b[:, across] = 0.3, 0.3
    a[down, k] = b[k, across] = c[down, across] = 1
    parts = {f"A: {rows} values a step": a, f"B: {columns} values a step": b, f"C: {rows * columns} multiply-adds": c}
    figure = _figure(7.5, 2.7)
    for axes, (name, part), colour in zip(figure.subplots(1, 3), parts.items(), COLOURS, strict=False):
        shades = LinearSegmentedColormap.from_list(name, ["#eeeeee", colour])
        axes.pcolormesh(part[::-1], cmap=shades, vmin=0, vmax=1, edgecolor="white", linewidth=0.3)
        axes.set_title(name, fontsize=10)
        axes.set_aspect("equal")
        axes.set_axis_off()
    show_figure(figure)
