"""The explorer's tabs. A view is a function from a scene to HTML, and a few facts about when to call it."""

from __future__ import annotations

import importlib
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from html import unescape

from tekit.backends.build import is_back_end
from tekit.backends.npu import Environment
from tekit.errors import ArgumentError, TensorizeError
from tekit.viz.scene import Scene

# What the person chose inside a view: the latest value of each `data-option` element, as text.
Options = Mapping[str, str]


@dataclass(frozen=True, slots=True, eq=False)
class View:
    """A tab of the explorer. Only the visible one is drawn, each time that a slider or one of its options moves."""

    title: str
    draw: Callable[[Scene, Options], str]  # gives HTML; whatever it raises is shown in its place
    _: KW_ONLY
    applies: Callable[[Scene], bool] = lambda scene: True  # whether it has a tab; asked at every move, so be quick
    wanted: Callable[[Scene], bool] = lambda scene: False  # its tab comes to the front when this turns true
    slow: bool = False  # draw it in the background, skipping the settings that a drag has passed
    refusals: bool = False  # it also takes scenes with an error; the others keep the last good one, dimmed
    fleeting: tuple[str, ...] = ()  # options that it forgets when a knob or another option moves
    saved: bool = False  # a saved notebook shows it in place of the IR, so it is small and the same on any machine
    script: str = ""  # a file in static/ that exports `mount(element, {state, signal, setOption})`


def view_called(title: str, views: Sequence[View]) -> View:
    """The one of `views` with this title."""
    for view in views:
        if view.title == title:
            return view
    raise ArgumentError(f"there is no view called {title!r} here.", f"Use {', '.join(each.title for each in views)}.")


def check_options(view: View, options: Options, html: str) -> None:
    """Refuse an option that the view's `html` has no control for, or a value that none of its buttons has."""
    offered: dict[str, list[str]] = {}
    for name, value in re.findall(r'data-option="([^"]*)"(?: value="([^"]*)" aria-pressed)?', html):
        offered.setdefault(unescape(name), []).extend([unescape(value)] if value else [])
    for name, value in options.items():
        if name not in offered and offered and not view.script:
            raise ArgumentError(f"the {view.title} view has no option `{name}`.", f"Use {', '.join(offered)}.")
        if offered.get(name) and value not in offered[name]:
            raise ArgumentError(f"`{name}` cannot be {value!r} here.", f"Use {', '.join(offered[name])}.")


def whole_option(options: Options, name: str, default: int, count: int | None = None) -> int:
    """The position of a view's slider, which has `count` of them."""
    text = options.get(name, str(default))
    if not text.isdecimal() or (count is not None and int(text) >= count):
        limit = "up" if count is None else f"to {count - 1}"
        raise ArgumentError(f"`{name}` cannot be {text!r} here.", f"Give a whole number from 0 {limit}.")
    return int(text)


def later(module: str, name: str) -> Callable[[Scene, Options], str]:
    """The function `name` of `tekit.viz.<module>`, which is imported when its tab is first opened."""
    return lambda scene, options: str(getattr(importlib.import_module(f"tekit.viz.{module}"), name)(scene, options))


# In the order of their tabs. Each explorer adds Results, which shows its own history.
VIEWS: list[View] = [
    View("IR", later("provenance", "draw")),
    View(
        "Matcher",
        later("matching.view", "draw"),
        applies=lambda scene: bool(scene.tensorized),
        wanted=lambda scene: isinstance(scene.error, TensorizeError),
        refusals=True,
        fleeting=("tile",),
        saved=True,
    ),
    View(
        "Timeline",
        later("pipelines", "draw"),
        applies=lambda scene: isinstance(scene.target, Environment),
        slow=True,
        saved=True,
    ),
    View("Order and memory", later("memory", "draw"), slow=True, script="memory.js"),
    View("GPU", later("gpu", "draw"), applies=lambda scene: scene.has_kernels, slow=True),
    View(
        "Advice",
        later("advice", "draw"),
        applies=lambda scene: scene.takes_advice and not is_back_end(scene.target),
        slow=True,
    ),
    View("Passes", later("passes", "draw"), slow=True, refusals=True),
    View("Code", later("sources", "draw"), slow=True),
    View("Graphs", later("graphs.schedules", "draw"), slow=True),
]


def register_view(view: View) -> None:
    """Give explorers made from now on one more tab, or replace the one with the same title.

    viz.register_view(viz.View("Lines", lambda scene, options: f"{len(scene.lines)} lines of IR"))
    """
    titles = [each.title for each in VIEWS]
    if view.title in titles:
        VIEWS[titles.index(view.title)] = view
    else:
        VIEWS.append(view)
