"""Small matrices with their numbers written in, side by side."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from tekit.course.pictures import show_figure
from tekit.errors import ArgumentError

_CELL = 0.38  # inches
_PAGE = 9.0
_MOST_ELEMENTS = 1024


def show_tables(tables: Mapping[str, Any], lit: Mapping[str, Any] | None = None) -> None:
    """Draw matrices by name. `lit` gives an index of the part to colour: `lit={"image": np.s_[1:4, 2:5]}`."""
    from matplotlib.colors import ListedColormap
    from matplotlib.figure import Figure

    arrays, lit = {name: np.atleast_2d(table) for name, table in tables.items()}, lit or {}
    if not arrays or any(array.ndim > 2 or not 0 < array.size <= _MOST_ELEMENTS for array in arrays.values()):
        raise ArgumentError(f"show_tables draws matrices of 1 to {_MOST_ELEMENTS:,} elements.", "Give it a slice.")
    if unknown := lit.keys() - arrays.keys():
        raise ArgumentError(f"there is no table `{min(unknown)}` to light.", f"Use {', '.join(arrays)}.")
    widths = [array.shape[1] for array in arrays.values()]
    size = min(sum(widths) * _CELL + 0.4 * len(widths), _PAGE), max(map(len, arrays.values())) * _CELL + 0.6
    figure = Figure(figsize=size, layout="constrained")
    panels = figure.subplots(1, len(arrays), squeeze=False, width_ratios=widths, gridspec_kw={"wspace": 0.08})[0]
    for axes, (name, array) in zip(panels, arrays.items(), strict=True):
        is_lit = np.zeros(array.shape)
        is_lit[lit.get(name, np.s_[:0])] = 1
        axes.pcolormesh(is_lit, cmap=ListedColormap(["#eeeeee", "#f5c766"]), vmin=0, vmax=1, ec="white")
        axes.set(aspect="equal", anchor="N", ylim=(len(array), 0))
        axes.set_title(name, fontsize=10, parse_math=False)
        axes.set_axis_off()
        for (y, x), value in np.ndenumerate(array):
            axes.text(x + 0.5, y + 0.5, f"{value + 0:.4g}", ha="center", va="center", size=9).set_in_layout(False)
    show_figure(figure)
