"""Speed as matplotlib figures: a roofline, and GFLOP/s against the size of the problem."""

from __future__ import annotations

import io
import itertools
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullFormatter
from tqdm import tqdm

from tekit.backends.oracle import telling_arguments
from tekit.dsl.tensor import PlaceholderOp, Tensor
from tekit.errors import ArgumentError
from tekit.ir.depth import recursive
from tekit.runtime.browser import refuse_in_browser
from tekit.runtime.target import Target
from tekit.viz.markup import Html, number_text
from tekit.viz.measuring import Measurement, Roof, best_seconds, measure
from tekit.viz.scene import Scene
from tekit.viz.subjects import as_made

_INK = "#010101"  # as good as black, and easy to find in an SVG, where it becomes the page's text colour
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
_MARKERS = "os^Dv"
_MOST_LABELS, _LABEL_HEIGHT = 12, 0.06  # of the roofline's latest dots; the height is a share of the plot's


@dataclass(frozen=True, slots=True)
class Plot:
    """A matplotlib `figure`, which a notebook shows, and the GFLOP/s in it by name."""

    figure: Figure
    gflops: Mapping[str, Any] = field(default_factory=dict)

    def svg(self) -> Html:
        """The figure in the colours of the page that holds it."""
        text = io.StringIO()
        self.figure.savefig(
            text, format="svg", transparent=True, metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))
        )
        picture = text.getvalue().replace(_INK, "currentColor")
        # Its one style rule is for `*`, and would reach the whole page.
        head, _, rest = picture[picture.index("<svg") :].partition("<style")
        return Html(head + rest.partition("</style>")[2])

    def _repr_png_(self) -> bytes:
        picture = io.BytesIO()
        self.figure.savefig(picture, format="png", dpi=110)
        return picture.getvalue()

    def __repr__(self) -> str:
        return "<a tekit plot>"


def _figure(size: tuple[float, float], across: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.subplots()
    axes.set_xlabel(across, color=_INK, fontsize=9, parse_math=False)
    axes.set_ylabel("GFLOP/s", color=_INK, fontsize=9)
    axes.tick_params(which="both", colors=_INK, labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(_INK)
    axes.grid(color=_INK, alpha=0.12)
    return figure, axes


@recursive
def roofline(measurements: Mapping[str, Measurement], roof: Roof) -> Plot:
    """Each measurement, by name, under the most that the device can do at its arithmetic intensity.

    viz.roofline({"tiled": viz.measure(viz.Scene.of(s, args))}, viz.measure_roof("cpu"))
    """
    points = {name: (each.flop / each.traffic, each.gflops) for name, each in measurements.items() if each.gflops}
    if not points:
        raise ArgumentError("none of these has GFLOP/s to plot.", 'Measure some arithmetic on "cpu" or "opencl".')
    return under_the_roof(points, roof, list(points)[-_MOST_LABELS:])


def under_the_roof(points: Mapping[str, tuple[float, float]], roof: Roof, labelled: Iterable[str]) -> Plot:
    """The roofline of points by name, each (operations for each byte, GFLOP/s)."""
    figure, axes = _figure((4.4, 2.9), "operations for each byte of memory traffic")
    ridge = roof.gflops / roof.gigabytes
    intensities, rates = zip(*points.values(), strict=True)
    left, right = min(*intensities, ridge / 8) / 3, max(*intensities, ridge * 8) * 4
    axes.loglog([left, ridge, right], [left * roof.gigabytes, roof.gflops, roof.gflops], color=_INK, linewidth=1.5)
    axes.set(xlim=(left, right), ylim=(min(*rates, left * roof.gigabytes) / 1.5, max(*rates, roof.gflops) * 2.2))
    for axis in axes.xaxis, axes.yaxis:
        axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}"))
        axis.set_minor_formatter(NullFormatter())

    def label(text: str, at: tuple[float, float], offset: tuple[int, int], side: str) -> None:
        style: dict[str, Any] = {"color": _INK, "fontsize": 8, "parse_math": False, "textcoords": "offset points"}
        axes.annotate(text, at, offset, ha=side, va="center", **style)

    label(f"peak: {number_text(roof.gflops)} GFLOP/s", (ridge, roof.gflops), (0, 9), "left")
    slope = ridge / 1.5  # this label stands over the slope, since the dots' labels go under it
    label(f"memory: {number_text(roof.gigabytes)} GB/s", (slope, slope * roof.gigabytes), (-8, 2), "right")
    for name, point in points.items():
        axes.plot(*point, "o", color=_COLOURS[0], markeredgecolor="none", zorder=3, gid=f"dot {name}")
    _label_dots(axes, {name: points[name] for name in labelled}, roof.gflops)
    return Plot(figure, {name: rate for name, (_, rate) in points.items()})


def _label_dots(axes: Axes, points: Mapping[str, tuple[float, float]], peak: float) -> None:
    """Labels go under the peak and never overlap, so each has a line to its dot."""
    to_fraction = (axes.transScale + axes.transLimits).transform  # of the axes' width and height
    places = {name: to_fraction(point) for name, point in points.items()}
    ceiling = to_fraction((1, peak))[1]
    for rank, name in enumerate(sorted(places, key=lambda name: -places[name][1])):
        across, up = places[name]
        floor = _LABEL_HEIGHT * (len(places) - rank - 0.5)  # leaves room for those below
        ceiling = max(min(up, ceiling - _LABEL_HEIGHT), floor)
        is_left = across > 0.75
        line = {"arrowstyle": "-", "color": _INK, "alpha": 0.5, "linewidth": 0.6, "relpos": (int(is_left), 0.5)}
        axes.annotate(
            name,
            points[name],
            (across + (-0.1 if is_left else 0.1), ceiling),
            textcoords="axes fraction",
            arrowprops=line | {"patchA": None, "shrinkA": 2, "shrinkB": 2},
            ha="right" if is_left else "left",
            va="center",
            color=_INK,
            fontsize=8,
            parse_math=False,
            gid=f"label {name}",
        )


@recursive
def scaling(
    schedules: Mapping[str, Callable[[Any], Any]],
    sizes: Iterable[Any],
    baselines: Mapping[str, Callable[..., Any]] | None = None,
    target: Target | str = "cpu",
) -> Plot:
    """GFLOP/s against size. Each of `schedules` takes a size and returns `(schedule, args)`; each is checked first.

        viz.scaling({"naive": naive, "tiled": tiled}, [64, 128, 256], {"NumPy": np.matmul})

    A baseline is called with the input arrays of the first schedule, and is credited with the same arithmetic.
    """
    refuse_in_browser("Timing")
    sizes, baselines = list(sizes), baselines or {}
    if not isinstance(schedules, Mapping) or not isinstance(baselines, Mapping) or not schedules or not sizes:
        raise ArgumentError("scaling needs functions by name, and sizes.", 'Write scaling({"tiled": f}, [64, 128]).')
    rates: dict[str, list[float]] = {name: [] for name in (*schedules, *baselines)}
    if len(rates) < len(schedules) + len(baselines):
        raise ArgumentError("a schedule and a baseline have the same name.", "Rename one.")
    firsts = []
    with tqdm(total=len(rates) * len(sizes), desc="Timing", leave=False, disable=None) as bar:
        for size, (name, make) in itertools.product(sizes, schedules.items()):
            with Target.of(target):
                scene = Scene.of(*as_made(make(size), f"`{name}` returned"), target)
            measured = measure(scene)
            if measured.gflops is None:
                raise ArgumentError(f"`{name}` has no GFLOP/s on {target}.", 'Time arithmetic on "cpu" or "opencl".')
            rates[name].append(measured.gflops)
            if name == next(iter(schedules)):
                firsts.append((scene.args, measured))
            bar.update()
        # Last, because a library's threads go on spinning after a call and would slow whatever came next.
        for (args, measured), (name, baseline) in itertools.product(firsts, baselines.items()):
            assert measured.report is not None
            arrays = zip(args, telling_arguments(args, dict(measured.report.sizes)), strict=True)
            inputs = [array for arg, array in arrays if isinstance(arg, Tensor) and isinstance(arg.op, PlaceholderOp)]
            rates[name].append(measured.flop / _python_seconds(baseline, inputs) / 1e9)
            bar.update()
    return _scaling_plot(sizes, rates, baselines)


def _python_seconds(function: Callable[..., Any], inputs: Sequence[Any]) -> float:
    def repeat(number: int) -> float:
        start = time.perf_counter()
        for _ in range(number):
            function(*inputs)
        return time.perf_counter() - start

    repeat(1)
    return best_seconds(repeat)


def _scaling_plot(sizes: Sequence[Any], rates: Mapping[str, list[float]], dashed: Iterable[str]) -> Plot:
    figure, axes = _figure((6.4, 3.2), "size")
    styles = zip(rates.items(), itertools.cycle(_COLOURS), itertools.cycle(_MARKERS), strict=False)
    curves = [
        axes.plot(values, color=colour, marker=marker, linestyle="--" if name in dashed else "-")[0]
        for (name, values), colour, marker in styles
    ]
    axes.set_xticks(range(len(sizes)), [*map(str, sizes)], parse_math=False)
    axes.set_ylim(bottom=0)
    legend = figure.legend(curves, [*map(str, rates)], loc="outside right upper", frameon=False, fontsize=9)
    for text in legend.get_texts():
        text.set(color=_INK, parse_math=False)
    return Plot(figure, rates)
