"""IR and generated code as highlighted HTML, alone or against an earlier version."""

from __future__ import annotations

import difflib
import functools
import re
from collections.abc import Sequence
from html import escape
from typing import ClassVar

from pygments import token
from pygments.lexer import RegexLexer
from pygments.lexers import get_lexer_by_name

from tekit.errors import ArgumentError
from tekit.ir import printer
from tekit.ir.depth import recursive
from tekit.ir.printer import Line
from tekit.ir.stmt import Program
from tekit.viz.markup import Html, styled

# A browser stalls on much more. Printing a program, or `get_source`, still gives all of it.
MAX_LINES = 3000
_MOST_PIECES = 300  # of two lines, to compare them word by word, which takes quadratic time

_LOOP = token.Name.Loop
_CLASSES = {
    _LOOP.Parallel: "parallel",
    _LOOP.Vectorized: "vectorized",
    _LOOP.Unrolled: "unrolled",
    _LOOP.Vthread: "vthread",
    _LOOP.Blocks: "block",
    _LOOP.Threads: "thread",
    token.Keyword: "k",
    token.Name.Function: "k",
    token.Name.Label: "f",
    token.Name.Builtin: "f",
    token.Number: "n",
    token.String: "s",
    token.Comment: "c",
}
_NUMBER = re.compile(r"\d+")
_LEXERS = {"asm": "gas", "cuda": "cuda", "llvm": "llvm", "opencl": "c", "python": "python"}


class _IrLexer(RegexLexer):
    """Python's lexer would part `i.outer` at the dot, and takes five times as long."""

    tokens: ClassVar[dict[str, list[tuple[str, token._TokenType]]]] = {
        "root": [
            (r"(?:def|for|in|if|else|while|with|assert|and|or|not|pass)(?![\w.\[])", token.Keyword),
            *[(rf"{kind[-1].lower()}(?=\()", kind) for kind in _CLASSES if kind in _LOOP],
            (r"\w+(?=\()", token.Name.Builtin),
            (r"\d[\d.]*(?:e[-+]\d+)?\b", token.Number),
            (r"\w[\w.]*", token.Name),
            (r"\"[^\"]*\"|'[^']*'", token.String),
            (r"  # .*", token.Comment),
            (r"(?:(?!  # )[^\w\"'])+|.", token.Text),
        ]
    }


_IR = _IrLexer()


@functools.cache
def _class_of(kind: token._TokenType) -> str:
    return _CLASSES.get(kind) or (_class_of(kind.parent) if kind.parent else "")


def _span(kind: token._TokenType, text: str) -> str:
    name = _class_of(kind)
    return f'<span class="tk-{name}">{escape(text, False)}</span>' if name else escape(text, False)


@functools.lru_cache(maxsize=1024)
def _pieces(text: str) -> tuple[str, ...]:
    return tuple([_span(kind, piece) for _, kind, piece in _IR.get_tokens_unprocessed(text)])


def highlight(text: str, before: str | None = None) -> str:
    """One line of IR. The words that differ from those of the line `before` are lit."""
    pieces = _pieces(text)
    if before is None:
        return "".join(pieces)
    old = _pieces(before)
    if len(old) == len(pieces):
        return "".join([new if new == was else f"<mark>{new}</mark>" for new, was in zip(pieces, old, strict=True)])
    if len(old) + len(pieces) > _MOST_PIECES:
        return "".join(pieces)
    parts = []
    for verb, _, _, start, end in difflib.SequenceMatcher(None, old, pieces, autojunk=False).get_opcodes():
        part = "".join(pieces[start:end])
        parts.append(part if verb == "equal" or not part else f"<mark>{part}</mark>")
    return "".join(parts)


def changes(before: Sequence[Line], after: Sequence[Line]) -> dict[int, str | None]:
    """The places in `after` of the lines that changed, each with the text that it replaced, if one did."""
    # A new loop indents its body, which is no change. But with no new lines, a change of depth is a reorder.
    depth_matters = len(before) == len(after)

    def keys(lines: Sequence[Line]) -> list[tuple[int, str]]:
        return [(line.depth if depth_matters else 0, line.text) for line in lines[:MAX_LINES]]

    old, new = keys(before), keys(after)
    found: dict[int, str | None] = {}
    for verb, old_start, old_end, start, end in difflib.SequenceMatcher(None, old, new).get_opcodes():
        if verb != "equal":
            found |= dict(enumerate(counterparts(after[start:end], before[old_start:old_end]), start))
    return found


def counterparts(lines: Sequence[Line], others: Sequence[Line]) -> list[str | None]:
    """For each line, the text of the next of `others` that differs from it only in its numbers."""
    shapes: dict[str, list[str]] = {}
    for other in reversed(others):
        shapes.setdefault(_NUMBER.sub("", other.text), []).append(other.text)
    return [alike.pop() if (alike := shapes.get(_NUMBER.sub("", line.text))) else None for line in lines]


def line_html(line: Line, text: str, classes: str = "", attributes: str = "") -> str:
    """A line as a block of its own, which wraps under its own start. `text` is its HTML."""
    return (
        f'<span class="tk-line {classes}" style="--depth:{line.depth}"{attributes}>'
        f'<span class="tk-indent">{"    " * line.depth}</span>{text}\n</span>'
    )


def listing(rows: Sequence[str], total: int = 0, attributes: str = "") -> str:
    """Rows of HTML as a block of code, which says so if they are only the first of `total`."""
    rest = f'<span class="tk-c">… and {total - len(rows):,} more lines</span>' if total > len(rows) else ""
    return f'<pre class="tk-code"{attributes}>{"".join(rows)}{rest}</pre>'


def lowered(program: object) -> Program:
    """`program`, if it is one. A schedule is the usual slip."""
    if not isinstance(program, Program):
        raise ArgumentError(
            f"this draws a lowered program, not a {type(program).__name__}.", "Give it tekit.lower(s, [A, B, C])."
        )
    return program


@recursive
def ir_html(program: Program, previous: Program | None = None) -> Html:
    """A lowered program, highlighted. The lines that differ from those of `previous` are lit."""
    lines = printer.lines(lowered(program))
    if previous is not None:
        return lines_html(lines, printer.lines(previous))
    rows = [f"{'    ' * line.depth}{highlight(line.text)}\n" for line in lines[:MAX_LINES]]
    return styled(listing(rows, len(lines)), "code")


def lines_html(lines: Sequence[Line], previous: Sequence[Line] = ()) -> Html:
    """Printed IR whose long lines wrap. Those that differ from `previous` are lit."""
    changed = changes(previous, lines) if previous else {}
    rows = [
        line_html(line, highlight(line.text, changed.get(at)), "tk-changed" if at in changed else "")
        for at, line in enumerate(lines[:MAX_LINES])
    ]
    return styled(listing(rows, len(lines)), "code", "lines")


def highlight_source(lines: Sequence[str], kind: str) -> list[str]:
    """Lines of generated code, each as HTML. `kind` is as for `get_source`."""
    if kind not in _LEXERS:
        return [highlight(line) for line in lines]
    rows: list[list[str]] = [[]]
    for _, name, text in get_lexer_by_name(_LEXERS[kind]).get_tokens_unprocessed("\n".join([*lines, ""])):
        first, *others = text.split("\n")
        rows[-1].append(_span(name, first))
        rows += [[_span(name, other)] for other in others]
    return ["".join(row) for row in rows[: len(lines)]]


def source_html(source: str, kind: str = "python") -> Html:
    """Generated code, highlighted: `source_html(f.get_source("llvm"), "llvm")`."""
    lines = source.splitlines()
    return styled(listing([f"{row}\n" for row in highlight_source(lines[:MAX_LINES], kind)], len(lines)), "code")
