"""The loop nest as boxes within boxes: each loop's extent and kind, and where each buffer lives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from html import escape

from tekit.ir import printer
from tekit.ir.depth import recursive
from tekit.ir.expr import Call, Const, Expr
from tekit.ir.printer import Line
from tekit.ir.stmt import (
    Allocate,
    Barrier,
    Buffer,
    Evaluate,
    For,
    If,
    Intrinsic,
    Kernel,
    Pragma,
    Prefetch,
    Program,
    Store,
    Thread,
    While,
)
from tekit.viz.code import MAX_LINES, lowered
from tekit.viz.markup import Html, bytes_text, styled

_CAPTIONS = {"serial": "", "vectorized": "vector"}
_STORAGE = ("store_at", "store_root", "rolling_buffer")  # these put memory outside the loop that computes it


@recursive
def nest_html(program: Program) -> Html:
    """A program's loops as nested boxes, which fold on a click, with each buffer's scope and size."""
    return styled(boxes(program, printer.lines(lowered(program))), "nest")


def boxes(program: Program, lines: Sequence[Line], attributes: Callable[[int], str] = lambda at: "") -> str:
    """The boxes for printed `lines`. `attributes(n)` goes on whatever stands for line n."""
    parts = [_buffer(param, "argument", "") for param in program.params if isinstance(param, Buffer)]
    around: list[Line] = []
    for at, line in enumerate(lines[:MAX_LINES]):
        while around and around[-1].depth >= line.depth:
            around.pop()
            parts.append("</details>")
        if heading := _heading(line):
            kind, text = heading
            parts.append(f'<details open class="tk-box-{kind}"><summary{attributes(at)}>{text}</summary>')
            around.append(line)
        elif isinstance(line.node, Allocate):
            attached = any(isinstance(each.node, For | Thread) for each in around)
            is_stored = any(step.primitive in _STORAGE for step in line.origin.steps)
            role = "stored here" if is_stored else "computed here" if attached else ""
            parts.append(_buffer(line.node.buffer, role, attributes(at)))
        elif text := _leaf(line):
            parts.append(f'<div class="tk-leaf"{attributes(at)}>{text}</div>')
    return f'<div class="tk-nest">{"".join(parts)}{"</details>" * len(around)}</div>'


def _heading(line: Line) -> tuple[str, str] | None:
    """The kind and caption of the box that a line opens, if it opens one."""
    if not line.text.endswith(":"):
        return None
    match line.node:
        case For(var, extent, kind):
            return kind, _loop(var.name, extent, _CAPTIONS.get(kind, kind))
        case Thread(tag, _, extent) as thread:
            level = "block" if thread.is_block else "thread"
            return level, _loop(tag, extent, level)
        case Kernel(name):
            return "kernel", f"<b>{escape(name)}</b> <em>kernel</em>"
        case Intrinsic(name):
            return "intrinsic", f"<b>{escape(name)}</b> <em>intrinsic</em>"
        case Pragma(name):
            return "guard", f"<span>pragma {escape(name)}</span>"
        case If() | While():
            return "guard", f'<span title="{escape(line.text)}">{escape(line.text[:-1])}</span>'
    return None


def _loop(name: str, extent: Expr, kind: str) -> str:
    return f"<b>{escape(name)}</b> <span>× {escape(str(extent))}</span>" + (f" <em>{kind}</em>" if kind else "")


def _leaf(line: Line) -> str:
    match line.node:
        case Store(buffer):
            return f"write <b>{escape(buffer.name)}</b>"
        case Evaluate(Call(name)):
            return f"call <b>{escape(name)}</b>"
        case Prefetch(buffer):
            return f"prefetch <b>{escape(buffer.name)}</b>"
        case Barrier():
            return "<i>barrier</i>"
    return ""


def _buffer(buffer: Buffer, role: str, attributes: str) -> str:
    size = bytes_text(count.value) if isinstance(count := buffer.bytes, Const) else f"{count} B"
    facts = ["×".join(map(str, buffer.shape)) or "scalar", size]
    role = role if role == "argument" and buffer.scope == "global" else ", ".join(filter(None, [buffer.scope, role]))
    return (
        f'<div class="tk-buffer"{attributes}><b>{escape(buffer.name)}</b> '
        f"<span>{escape(' · '.join(facts))}</span> <em>{escape(role)}</em></div>"
    )
