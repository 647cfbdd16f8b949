"""Two programs as one listing: the lines that went and came, with what is unchanged or repeated left out."""

from __future__ import annotations

import difflib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from html import escape
from typing import Literal

from tekit.ir import printer
from tekit.ir.depth import recursive
from tekit.ir.printer import Line
from tekit.ir.stmt import For, Program
from tekit.viz.code import MAX_LINES, counterparts, highlight, line_html, listing, lowered
from tekit.viz.markup import Html, styled

MAX_ROWS = 400
_CONTEXT = 5  # unchanged lines that stay on each side of a change
_SHORTEST_GAP = 4  # fewer lines than this are easier to read than a remark that they are missing
_COPIES_SHOWN = 2  # of an unrolled body: enough to see what differs from one to the next
_LONGEST_COPY = 24  # lines
_NUMBERS = re.compile(r" [-+] \d+\b(?! \*)|\d+")  # so that `A[k]` and `A[k + 16]` are alike without them

Change = Literal["kept", "removed", "added"]


@dataclass(frozen=True, slots=True)
class DiffLine:
    line: Line
    change: Change
    counterpart: str | None = None  # the text that it replaced, or that replaced it


@dataclass(frozen=True, slots=True)
class Gap:
    """Stands for rows that are left out."""

    line: Line  # the first of them
    change: Change
    remark: str


@recursive
def diff_html(before: Program, after: Program) -> Html:
    """Two programs as one listing, with `-` on the lines that went and `+` on those that came."""
    return diff_of_lines(comparable_lines(lowered(before)), comparable_lines(lowered(after)))


def comparable_lines(program: Program) -> list[Line]:
    """With every index written out. The printer names one that enough lines use, which would look like a change."""
    return printer.lines(replace(program, index_names={}))


def diff_of_lines(old: Sequence[Line], new: Sequence[Line]) -> Html:
    shown: list[DiffLine | Gap] = []
    for is_kept, group in itertools.groupby(_without_copies(list(_rows(old, new))), key=_is_kept):
        run = list(group)
        shown += _without_middle(run) if is_kept else run
    first_change = next((each for each in shown if each.change != "kept"), None)
    rows = [_html(each, " data-reveal" if each is first_change else "") for each in shown[:MAX_ROWS]]
    if len(shown) > MAX_ROWS:
        rows.append('<span class="tk-c">… and more, which is too long to show</span>')
    return styled(listing(rows), "code", "lines", "diff")


def _is_kept(row: DiffLine | Gap) -> bool:
    return isinstance(row, DiffLine) and row.change == "kept"


def _html(row: DiffLine | Gap, attributes: str) -> str:
    if isinstance(row, Gap):
        return line_html(row.line, escape(f"⋮ {row.remark}"), f"tk-gap tk-{row.change}", attributes)
    return line_html(row.line, highlight(row.line.text, row.counterpart), f"tk-{row.change}", attributes)


def _rows(old: Sequence[Line], new: Sequence[Line]) -> Iterator[DiffLine]:
    # A new loop or function indents its body, which is no change. With no new lines, a change of depth is a move.
    depth_matters = len(old) == len(new)
    for verb, old_start, old_end, start, end in _edits(_keys(old, depth_matters), _keys(new, depth_matters)):
        went, came = old[old_start:old_end], new[start:end]
        if verb == "equal":
            yield from [DiffLine(line, "kept") for line in came]
        else:
            placed = [*_by_block(went, came, "removed"), *_by_block(came, went, "added")]
            yield from [row for _, row in sorted(placed, key=lambda pair: pair[0])]


def _by_block(lines: Sequence[Line], others: Sequence[Line], change: Change) -> Iterator[tuple[int, DiffLine]]:
    """Each line, with how many blocks have ended before it: a loop's new body goes next to its old one, not past it."""
    ended = 0
    for line, other in zip(lines, _paired(lines, others), strict=True):
        ended = max(ended, lines[0].depth - line.depth)
        yield ended, DiffLine(line, change, other)


def _keys(lines: Sequence[Line], depth_matters: bool) -> list[str]:
    """What lines are compared by. It names the loop around each, so that none is paired with its like in another."""
    loops: dict[int, str] = {}
    keys = []
    for line in lines:
        around = loops.get(line.depth - 1, "")
        loops[line.depth] = line.node.var.name if isinstance(line.node, For) else around
        keys.append(f"{around}: {line if depth_matters else line.text}")
    return keys


def _edits(old: Sequence[str], new: Sequence[str]) -> Iterator[tuple[str, int, int, int, int]]:
    """difflib's opcodes. Its time is quadratic, so it gets at most `MAX_LINES` of each side at once."""
    old_at = new_at = 0
    while old_at < len(old) or new_at < len(new):
        matcher = difflib.SequenceMatcher(None, old[old_at : old_at + MAX_LINES], new[new_at : new_at + MAX_LINES])
        edits = matcher.get_opcodes()
        if len(edits) > 1 and edits[-1][0] != "equal":  # it may be there only because the sides were cut
            edits.pop()
        for verb, old_start, old_end, start, end in edits:
            yield verb, old_at + old_start, old_at + old_end, new_at + start, new_at + end
        old_at += edits[-1][2]
        new_at += edits[-1][4]


def _paired(lines: Sequence[Line], others: Sequence[Line]) -> Sequence[str | None]:
    """For each line, the text among `others` that it is a new or an old form of."""
    if len(lines) == len(others):
        return [other.text for other in others]
    return counterparts(lines, others)


def _without_middle(rows: list[DiffLine | Gap]) -> Sequence[DiffLine | Gap]:
    hidden = rows[_CONTEXT:-_CONTEXT]
    if len(hidden) < _SHORTEST_GAP:
        return rows
    gap = Gap(hidden[0].line, "kept", f"{len(hidden):,} lines that did not change")
    return [*rows[:_CONTEXT], gap, *rows[-_CONTEXT:]]


def _without_copies(rows: list[DiffLine]) -> Iterator[DiffLine | Gap]:
    """Where a change repeats with only their numbers changed, as after unrolling, the first copies stand for all."""
    shapes = [(row.change, _NUMBERS.sub("", str(row.line))) for row in rows]
    at = 0
    while at < len(rows):
        length, copies = _repetition(shapes, at)
        hidden = rows[at + _COPIES_SHOWN * length : at + copies * length]
        if len(hidden) < _SHORTEST_GAP:
            yield rows[at]
            at += 1
            continue
        yield from rows[at : at + _COPIES_SHOWN * length]
        yield Gap(hidden[0].line, hidden[0].change, f"{copies:,} like this in all, which differ only in their numbers")
        at += copies * length


def _repetition(shapes: Sequence[tuple[Change, str]], start: int) -> tuple[int, int]:
    """The length of the block at `start` whose copies reach furthest, and how many there are."""
    best_length, best_copies = 1, 1
    for length in range(1, _LONGEST_COPY + 1):
        block, copies = shapes[start : start + length], 1
        if all(change == "kept" for change, _ in block):
            continue
        while shapes[start + copies * length : start + (copies + 1) * length] == block:
            copies += 1
        if copies > _COPIES_SHOWN and length * copies > best_length * best_copies:
            best_length, best_copies = length, copies
    return best_length, best_copies
