"""The IR beside its loop nest and the schedule's calls, each tied to the others: point at one to light the rest."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from html import escape

from tekit.dsl.schedule import Schedule
from tekit.dsl.steps import Step
from tekit.dsl.tensor import PlaceholderOp
from tekit.errors import Location
from tekit.ir.printer import Line
from tekit.ir.stmt import For, Store
from tekit.viz.code import MAX_LINES, changes, highlight, line_html, listing
from tekit.viz.markup import Html, styled, with_code
from tekit.viz.nest import boxes
from tekit.viz.scene import Scene
from tekit.viz.views import Options


def draw(scene: Scene, options: Options) -> Html:
    """The explorer's first view. A line's `data-made-by` names the `data-call` of each call that made it."""
    assert scene.program is not None
    assert scene.schedule is not None
    lines = scene.lines
    changed = changes(scene.previous, lines) if scene.previous else {}
    stages = {stage.name: number for number, stage in enumerate(scene.schedule.stages)}
    links = [f' data-line="{at}" data-made-by="{_makers(line, stages)}"' for at, line in enumerate(lines[:MAX_LINES])]
    rows = [
        line_html(line, highlight(line.text, changed.get(at)), "tk-changed" if at in changed else "", links[at])
        for at, line in enumerate(lines[:MAX_LINES])
    ]
    code = listing(rows, len(lines), ' tabindex="0" data-walk aria-label="Lowered IR"')
    sunk = "".join(f'<p class="tk-note">{with_code(text)}</p>' for text in _sunk_vectors(scene.schedule, lines))
    calls = "".join(_calls(scene.schedule, scene.steps, stages))
    return styled(
        f'<div class="tk-provenance"><section class="tk-ir"><h6>Lowered IR</h6>{sunk}{code}</section>'
        f'<section class="tk-loops"><h6>Loop nest</h6>{boxes(scene.program, lines, links.__getitem__)}</section>'
        '<section class="tk-schedule"><h6>Schedule <span>point at a call or a line to see what made what</span></h6>'
        f'<div class="tk-calls" tabindex="0" data-walk aria-label="Schedule calls"><ol>{calls}</ol></div>'
        "</section></div>",
        *("parts", "code", "lines", "nest", "provenance"),
    )


def _sunk_vectors(schedule: Schedule, lines: Sequence[Line]) -> Iterable[str]:
    """A sentence for each vectorized loop that the IR has further in than the schedule's order does."""
    written = {line.origin.axis for line in lines if isinstance(line.node, For)}
    for stage in schedule.stages:
        vectors = [axis for axis, each in stage.annotations.items() if each.kind == "vectorized"]
        loops = [axis for axis in stage.leaf_iter_vars if axis in written] if vectors else []
        for at, axis in enumerate(loops):
            passed = [f"`{each.name}`" for each in loops[at:] if each not in vectors]
            if axis in vectors and passed:
                yield (
                    f"`{axis.name}` is ordered outside {', '.join(passed)}, but a vectorized loop always moves inward: "
                    "its steps are the lanes of one instruction. It stays where it is put only without `vectorize`."
                )


def _makers(line: Line, stages: dict[str, int]) -> str:
    origin = line.origin
    makers = [f"s{step.number}" for step in origin.steps]
    if origin.stage in stages and (isinstance(line.node, Store) or not makers):
        makers.append(f"d{stages[origin.stage]}")
    return " ".join(makers)


def _calls(schedule: Schedule, steps: Sequence[Step], stages: dict[str, int]) -> Iterable[str]:
    added = {made for step in schedule.steps for made in step.made}
    for stage in schedule.stages[:MAX_LINES]:
        op = stage.origin_op
        if stage not in added and not isinstance(op, PlaceholderOp):
            yield _call(f"d{stages[stage.name]}", "", f"definition of {op.name}", op.location, "tk-definition")
    for step in steps[:MAX_LINES]:
        later = step.number >= len(schedule.steps)
        latest = len(schedule.steps) < len(steps) and step.number == len(schedule.steps) - 1
        classes = "tk-later" if later else "tk-latest" if latest else ""
        yield _call(f"s{step.number}", str(step.number + 1), repr(step), step.location, classes)


def _call(key: str, number: str, text: str, location: Location | None, classes: str) -> str:
    where = escape(location.place) if location else ""
    reveal = " data-reveal" if classes == "tk-latest" else ""
    return (
        f'<li data-call="{key}" class="{classes}"{reveal} title="{escape(str(location or text))}">'
        f"<i>{number}</i> <code>{escape(text)}</code> <small>{where}</small></li>"
    )
