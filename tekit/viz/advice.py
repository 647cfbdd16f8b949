"""The Advice view: what limits the schedule, the line of IR where that shows, and the calls that would help."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from tekit.auto.advice.record import Advice
from tekit.viz.code import MAX_LINES, highlight, line_html, listing
from tekit.viz.markup import Html, note, seconds_text, styled, with_code
from tekit.viz.scene import Scene
from tekit.viz.views import Options


def draw(scene: Scene, options: Options) -> Html:
    advice = scene.advice
    cards = "".join(_card(number, each) for number, each in enumerate(advice))
    if advice:
        where = "the simulator's GPU" if scene.has_kernels or str(scene.target) in ("sim", "opencl") else "this CPU"
        about = f"From a cost model of {where}, which estimates {seconds_text(advice[0].before)} now. Run measures it."
    else:
        about = "No advice: none of the changes that were tried would help, by the cost model."
    return styled(
        f'{_applied(scene)}<div class="tk-advice"><section><h6>Advice <span>best first</span></h6>{note(about)}'
        f'<div class="tk-calls">{cards}</div></section>'
        f"<section><h6>Lowered IR <span>a number marks each limit</span></h6>{_marked_ir(scene, advice)}</section>"
        "</div>",
        *("parts", "code", "lines", "advice"),
    )


def _applied(scene: Scene) -> str:
    if scene.applied is None:
        return ""
    taken = scene.applied.advice
    text = f"Applied: {taken.title}, {taken.prediction}. Press Run to see what the measurement says."
    button = '<button type="button" data-action="undo">Undo</button>'
    return f'<p class="tk-applied"><span>{escape(text)}</span>{button}</p>'


def _card(number: int, advice: Advice) -> str:
    """The button names the advice itself, since a slider may have moved by the time that its press arrives."""
    calls = [("tk-removed", call) for call in advice.removed] + [("tk-added", call) for call in advice.calls]
    code = [f'<span class="tk-line {kind}" style="--depth:0">{highlight(call)}\n</span>' for kind, call in calls]
    label = escape(f"Apply {number + 1}: {advice.title}")
    return (
        f'<article data-call="a{number}"><header><i>{number + 1}</i><b>{escape(advice.title)}</b>'
        f"<span>{escape(advice.prediction)}</span>"
        f'<button type="button" data-action="apply" value="{id(advice)}" aria-label="{label}">Apply</button></header>'
        f"<p><b>Limit: {escape(advice.limit)}.</b> {with_code(advice.reason[:1].upper() + advice.reason[1:])}.</p>"
        f"<p>{with_code(advice.remedy)}</p>{listing(code)}</article>"
    )


def _marked_ir(scene: Scene, advice: Sequence[Advice]) -> str:
    rows = []
    for at, line in enumerate(scene.lines[:MAX_LINES]):
        numbers = [number for number, each in enumerate(advice) if each.line == at + 1]
        text = highlight(line.text) + "".join(f"<i>{number + 1}</i>" for number in numbers)
        links = f' data-line="{at}" data-made-by="{" ".join(f"a{number}" for number in numbers)}"' if numbers else ""
        rows.append(
            line_html(line, text, "tk-hot" if numbers else "", links + (" data-reveal" if 0 in numbers else ""))
        )
    return listing(rows, len(scene.lines), ' tabindex="0" data-walk aria-label="Lowered IR"')
