"""The Passes view: the IR after each pass, as a diff against the one before."""

from __future__ import annotations

from dataclasses import replace
from html import escape

from tekit.errors import ArgumentError
from tekit.ir.stmt import Program
from tekit.passes.unroll import written_out as expand
from tekit.viz.code import diff_html, ir_html, lowered
from tekit.viz.markup import Html, chooser, note, styled
from tekit.viz.scene import Scene
from tekit.viz.views import Options

_PURPOSES = {
    "loop nest": "The schedule's loops, with bounds, guards, memory and barriers in place.",
    "check intrinsics": "Each access in an intrinsic's body is proved in range, or checked as it runs.",
    "unroll pragmas": "Loops under an auto_unroll_max_step pragma are marked as unrolled.",
    "expansion": "As code is emitted, unrolled loops and virtual threads are written out.",
}


def passes_html(program: Program) -> Html:
    """Every pass that made `program`, your own too, each as a diff that folds."""
    if not lowered(program).passes:
        raise ArgumentError("this program has no record of its passes.", "Give passes_html what tekit.lower returns.")
    folds = [
        f"<details open><summary>{number + 1}. {escape(title)}</summary>{_one_pass(program, number)}</details>"
        for number, (title, _) in enumerate(program.passes)
    ]
    return styled("".join(folds), "parts")


def draw(scene: Scene, options: Options) -> Html:
    program = scene.program
    assert program is not None
    numbers: dict[str, int] = {}
    for title in [*[title for title, _ in program.passes], "expansion"]:
        numbers[f"{title} ({len(numbers) + 1})" if title in numbers else title] = len(numbers)
    chosen = options.get("after", "") if options.get("after") in numbers else next(iter(numbers))
    if numbers[chosen] == len(program.passes):
        expanded = replace(program, body=expand(program.body))
        program = replace(program, passes=(*program.passes, ("expansion", expanded)))
    buttons = chooser("after", {title: f"{number + 1}. {title}" for title, number in numbers.items()}, chosen)
    return styled(buttons + _one_pass(program, numbers[chosen]), "parts")


def _one_pass(program: Program, number: int) -> str:
    title, after = program.passes[number]
    purpose = _PURPOSES.get(title, "")
    if number == 0:
        return note(purpose) + ir_html(after, after)
    before = program.passes[number - 1][1]
    if str(before) == str(after):
        return note(f"{purpose} It changes nothing in this program.".strip())
    return note(purpose) + diff_html(before, after)
