"""Boxes on the photograph: a detector's and made-up ones, pictures of them, and an explorer that redraws them."""

from __future__ import annotations

import base64
import io
from collections.abc import Callable, Mapping
from importlib import resources
from typing import TYPE_CHECKING, Any

import numpy as np

from tekit.backends.inputs.sizes import Data
from tekit.course.pictures import photograph, show_figure
from tekit.viz.markup import note, styled
from tekit.viz.scene import Scene
from tekit.viz.views import Options, View, register_view

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from tekit.viz.explorer import Explorer

Panels = Mapping[str, Data | tuple[Data, Data]]

DROPPED, WAITING, KEPT = 0, 1, 2
_STYLES: dict[int, dict[str, Any]] = {
    DROPPED: {"edgecolor": "#ff7a29", "linewidth": 1.2, "linestyle": "--"},
    WAITING: {"edgecolor": "white", "linewidth": 0.9},
    KEPT: {"edgecolor": "#f0e442", "linewidth": 2.5},
}
# The face, the cap, the ribbons and the name tag, in pixels.
_OBJECTS = np.array([[160, 125, 372, 335], [145, 25, 372, 185], [318, 480, 458, 534], [72, 476, 174, 526]])


def detected_faces() -> tuple[Data, Data]:
    """The 24 best boxes `[x1, y1, x2, y2]` of Google's BlazeFace on the photograph, and their scores, best first."""
    lines = resources.files("tekit.course").joinpath("faces.csv").read_text("utf-8").splitlines()
    rows = np.loadtxt(lines, np.float32, delimiter=",")
    return rows[:, 1:].copy(), rows[:, 0].copy()


def guesses(count: int = 24) -> tuple[Data, Data]:
    """Made-up boxes `[x1, y1, x2, y2]` around four things in the photograph, and their scores, best first.

    As with a real detector, each thing is found several times, and the closer guesses tend to score higher.
    """
    rng = np.random.default_rng(0)
    objects = _OBJECTS[np.arange(count) % len(_OBJECTS)] / [512, 600, 512, 600]
    jitter = rng.uniform(-0.13, 0.13, (count, 4))
    boxes = objects + jitter * np.tile(objects[:, 2:] - objects[:, :2], 2)
    scores = 1 - 4 * np.abs(jitter).mean(axis=1)
    order = np.argsort(-scores)
    return boxes[order].astype(np.float32), scores[order].astype(np.float32)


def show_boxes(panels: Panels) -> None:
    """The photograph once for each name, with `boxes` or `(boxes, states)` on it. Corners run from 0 to 1.

    A state is 0 for dropped (dashed orange), 1 for waiting (white) or 2 for kept (thick yellow).
    """
    show_figure(_figure(panels, min(3.6, 10.5 / max(len(panels), 1))), photographic=True)


def explore_boxes(template: Callable[..., object], boxes: Data, **ranges: Any) -> Explorer:
    """`tekit.explore`, opened on a tab that runs a program from `boxes` to an int32 state for each, and draws them."""
    from tekit.viz.explorer import explore

    register_view(View("Boxes", _draw, applies=_takes_boxes, slow=True))
    explorer = explore(template, inputs={"boxes": boxes}, **ranges)
    explorer.show("Boxes")
    return explorer


def _takes_boxes(scene: Scene) -> bool:
    return [arg.name for arg in scene.args] == ["boxes", "state"] and bool(scene.inputs)


def _draw(scene: Scene, options: Options) -> str:
    (boxes,) = map(np.asarray, scene.inputs.values())
    states, picture = np.zeros(len(boxes), np.int32), io.BytesIO()
    scene.function(boxes, states)
    kept, waiting, dropped = (np.count_nonzero(states == state) for state in (KEPT, WAITING, DROPPED))
    title = f"{kept} kept, {waiting} waiting, {dropped} dropped"
    _figure({title: (boxes, states)}, 4).savefig(picture, format="jpeg", dpi=100)
    image = f'<img alt="{title}" src="data:image/jpeg;base64,{base64.b64encode(picture.getvalue()).decode()}">'
    return styled(image + note("Each move compiles the program anew, and runs it on the boxes."), "parts")


def _figure(panels: Panels, height: float) -> Figure:
    from matplotlib.figure import Figure
    from matplotlib.patches import Rectangle

    dimmed = photograph(colour=True) * 0.6
    rows, columns, _ = dimmed.shape
    figure = Figure(figsize=(len(panels) * height * columns / rows, height + 0.3), layout="constrained")
    for axes, (name, panel) in zip(figure.subplots(1, len(panels), squeeze=False)[0], panels.items(), strict=True):
        boxes, states = panel if isinstance(panel, tuple) else (panel, [WAITING] * len(panel))
        if np.max(boxes, initial=0) < 2:
            axes.imshow(dimmed, extent=(0, 1, 1, 0), aspect=rows / columns)
        else:  # these are in other units, and not of the photograph
            (left, top), (right, bottom) = boxes[:, :2].min(axis=0) - 1, boxes[:, 2:].max(axis=0) + 1
            axes.imshow([[0.2]], cmap="gray", vmin=0, vmax=1, extent=(left, right, bottom, top))
        for (x1, y1, x2, y2), state in zip(boxes, states, strict=True):
            axes.add_patch(Rectangle((x1, y1), x2 - x1, y2 - y1, fill=False, zorder=1 + state, **_STYLES[state]))
        axes.set_title(name, fontsize=10, parse_math=False)
        axes.set_axis_off()
    return figure
