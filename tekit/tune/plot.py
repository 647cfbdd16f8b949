"""The picture of a search: each trial, and the best so far."""

from __future__ import annotations

import base64
import io
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from tekit.tune.results import SECONDS, Record

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import FigureBase


def plot(records: Sequence[Record], axes: Axes | None = None, label: str = "") -> FigureBase:
    """Draw a search on matplotlib `axes`, or on a new figure, and return the figure. Label several to compare them."""
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

    axes = axes or Figure(figsize=(6.4, 2.8), layout="constrained").subplots()
    costs = np.array([result.cost for _, result in records])
    numbers, worked = np.arange(1, len(costs) + 1), np.isfinite(costs)
    metric, flop = (records[0][1].metric, records[0][0].task.flop) if records else ("", 0)
    is_speed = metric.startswith(SECONDS) and flop > 0
    each, best = costs, np.minimum.accumulate(costs)
    if is_speed:
        with np.errstate(divide="ignore"):
            each, best = flop / 1e9 / each, flop / 1e9 / best
    found = np.logical_or.accumulate(worked)
    (line,) = axes.step(numbers[found], best[found], where="post", label=label or "best so far")
    style: dict[str, Any] = {"color": line.get_color(), "linestyle": "none", "markersize": 4, "alpha": 0.5}
    axes.plot(numbers[worked], each[worked], marker="o", label=None if label else "a trial", **style)
    if not worked.all():
        failed = numbers[~worked]
        if not label:
            style |= {"color": "tab:red", "alpha": 1, "label": "failed"}
        # A failure has no cost, so it sits just above the axis, whatever the scale.
        axes.plot(failed, np.full(len(failed), 0.03), marker="x", transform=axes.get_xaxis_transform(), **style)
    axes.set_xlabel("trial")
    axes.set_ylabel("GFLOP/s" if is_speed else metric and f"{metric}\n(lower is better)", parse_math=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.autoscale()
    axes.set_xlim(left=0)
    axes.set_ylim(bottom=0)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(loc="lower left", bbox_to_anchor=(0, 1), ncols=3, frameon=False)
    return axes.figure


def plot_html(records: Sequence[Record]) -> str:
    """The plot as an image in HTML."""
    image = io.BytesIO()
    figure = plot(records).get_figure(root=True)
    assert figure is not None
    figure.savefig(image, format="png", dpi=150)
    source = f"data:image/png;base64,{base64.b64encode(image.getvalue()).decode()}"
    return f'<img width="640" alt="The cost of each trial, and the best so far" src="{source}">'
