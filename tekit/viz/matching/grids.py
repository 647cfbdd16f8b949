"""One operand of one tile as a grid: the elements that the loops touch, against the intrinsic's window.

The buffer is drawn as it lies in memory, a row after a row, so a window that runs off one row starts the next.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tekit.ir.stmt import Buffer
from tekit.lowering.tensorize.record import Match, OperandMatch, example_extent
from tekit.viz.markup import note
from tekit.viz.matching.tiles import Mismatch, Point, Touched, footprint, value

CELL, GAP, LETTER = 11, 7, 6  # pixels: an element, a run of hidden ones, and a letter of a label
MOST_ROWS, MOST_COLUMNS, MOST_LANES = 9, 40, 12


@dataclass(frozen=True, slots=True)
class Sheet:
    """A buffer as rows. The last `folded` dimensions run along a row, and the others number the rows."""

    shape: Sequence[int]
    steps: Sequence[int]
    folded: int

    @staticmethod
    def of(buffer: Buffer) -> Sheet:
        shape, steps = ([max(int(value(each, {})), 1) for each in side] or [1] for side in (buffer.shape, buffer.steps))
        folded = 1
        while folded < len(shape) - 1 and math.prod(shape[-folded:]) < 4 and not buffer.strides:
            folded += 1
        return Sheet(shape, steps, folded)

    @property
    def width(self) -> int:
        return math.prod(self.shape[-self.folded :])

    @property
    def pitch(self) -> int:
        """From one row to the next: the width, and any gap that `storage_align` left."""
        return self.steps[-self.folded - 1] if self.folded < len(self.shape) else self.width

    @property
    def height(self) -> int:
        return -(-self.shape[0] * self.steps[0] // self.pitch)

    def label(self, row: int) -> str:
        if not 0 <= row < self.height:
            return "outside"
        rest, indices = row * self.pitch, []
        for step in self.steps[: -self.folded]:
            at, rest = divmod(rest, step)
            indices.append(str(at))
        return ",".join([*indices, *":" * self.folded]) if indices else ""


def _distinct(values: NDArray[np.integer]) -> NDArray[np.integer]:
    """As `np.unique`, which takes several times as long on many repeats."""
    ordered = np.sort(values, axis=None)
    return ordered[np.diff(ordered, prepend=ordered[0] - 1) > 0]


def _places(
    used: NDArray[np.integer], extent: int, focus: NDArray[np.integer], most: int, margin: int
) -> dict[int, int]:
    """The rows or columns to draw, each with its pixel: the used ones nearest to `focus`, and their neighbours."""
    used = _distinct(used)
    around = np.arange(extent) if extent <= most else np.add.outer(used, np.arange(-margin, margin + 1))
    candidates = _distinct(np.append(used, around[(around >= 0) & (around < extent)]))
    distance = np.abs(np.subtract.outer(np.arange(len(candidates)), np.searchsorted(candidates, focus))).min(axis=1)
    shown = np.sort(candidates[np.argsort(distance, kind="stable")[:most]])
    pixels = np.arange(len(shown)) * CELL + np.cumsum(np.diff(shown, prepend=shown[0]) > 1) * GAP
    return dict(zip(shown.tolist(), pixels.tolist(), strict=True))


def _picture(sheet: Sheet, touched: Touched, marked: Sequence[int]) -> tuple[str, bool]:
    """The grid, and whether it holds all that is touched. `marked` has the offsets at which the two sides part."""
    everything = np.concatenate([touched.loops, touched.intrinsic])
    (used_rows, used_columns), focus = divmod(everything, sheet.pitch), np.array(marked or everything[:1])
    rows = _places(used_rows, sheet.height, focus // sheet.pitch, MOST_ROWS, 1)
    columns = _places(used_columns, sheet.pitch, focus % sheet.pitch, MOST_COLUMNS, 3)
    cells = {row * sheet.pitch + column: (x, y) for row, y in rows.items() for column, x in columns.items()}
    shown = np.array(list(cells))

    def squares(kind: str, offsets: ArrayLike) -> str:
        corners = [cells[offset] for offset in shown[np.isin(shown, offsets)].tolist()]
        path = "".join([f"M{x + 1} {y + 1}h9v9h-9z" for x, y in corners])
        return f'<path class="tk-{kind}" d="{path}"/>' if path else ""

    real = shown[(shown >= 0) & (shown < sheet.height * sheet.pitch) & (shown % sheet.pitch < sheet.width)]
    astray = touched.loops[touched.loops != touched.intrinsic] if touched.mismatch else []
    parts = [squares("cell", real), squares("touched", shown[np.isin(shown, touched.loops) & ~np.isin(shown, astray)])]
    parts += [squares("astray", astray), squares("window", touched.intrinsic)]
    if marked:
        (x, y), (u, v) = (cells[offset] for offset in marked)
        parts.append(f'<circle cx="{x + 5.5}" cy="{y + 5.5}" r="3"/>')
        parts.append(f'<path class="tk-cross" d="M{u + 2} {v + 2}l7 7m0-7l-7 7"/>')
    labels = {y: sheet.label(row) for row, y in rows.items()}
    parts += [f'<text x="-4" y="{y + 9}" text-anchor="end">{label}</text>' for y, label in labels.items()]
    free = 0
    for column, x in columns.items():
        if x >= free and (column % 4 == 0 or column - 1 not in columns):
            parts.append(f'<text x="{x + 2}" y="-3">{column}</text>')
            free = x + LETTER * len(str(column)) + GAP
    if max(columns) < sheet.width - 1:
        parts.append(f'<text x="{max(columns.values()) + CELL + 1}" y="7">…</text>')
    left = LETTER * max(map(len, labels.values())) + 6
    width, height = left + max(max(columns.values()) + CELL + GAP, free) + 1, max(rows.values()) + CELL + 14
    frame = f'width="{width}" viewBox="{-left} -13 {width} {height}" role="img" aria-label="elements of one tile"'
    return f"<svg {frame}>{''.join(parts)}</svg>", bool(np.isin(everything, shown).all())


def _lane_table(match: Match, mismatch: Mismatch, tile: Point) -> str:
    """The offsets that each side takes along the loop on which they part."""
    along = next((var for var, at in reversed(mismatch.lane.items()) if at), next(iter(mismatch.lane), None))
    if along is None:
        return ""
    first = max(mismatch.lane[along] - MOST_LANES // 2, 0)
    lanes = np.arange(first, min(first + MOST_LANES, example_extent(along)))
    point = {**tile, **mismatch.lane, along: lanes}
    mine, theirs = (
        np.broadcast_to(value(offset, point), lanes.shape) for offset in (mismatch.loops, mismatch.intrinsic)
    )
    classes = [' class="tk-differs"' if differs else "" for differs in mine != theirs]
    name = next(pair.loop for pair in match.pairs if pair.lane is along)
    rows = [f"<tr><th>{escape(name)}</th>{''.join([f'<td>{lane}</td>' for lane in lanes])}</tr>"]
    for caption, offsets in ("● loops' offset", mine), ("✕ window's offset", theirs):
        cells = [f"<td{mark}>{offset}</td>" for mark, offset in zip(classes, offsets, strict=True)]
        rows.append(f"<tr><th>{caption}</th>{''.join(cells)}</tr>")
    return f'<div class="tk-lanes"><table>{"".join(rows)}</table></div>'


def operand_html(match: Match, operand: OperandMatch, tile: Point) -> str:
    """A caption and a grid; and if the window goes wrong in this tile, the offsets lane by lane."""
    touched, buffer = footprint(match, operand, tile), operand.window.buffer
    mismatch, sheet = touched.mismatch, Sheet.of(buffer)
    start, factor = int(value(operand.offset, tile)), max(operand.declared.offset_factor, 1)
    facts = f"{'written' if operand.is_output else 'read'}, {'×'.join(map(str, sheet.shape))}"
    if buffer.scope != "global":
        facts += f", {escape(buffer.scope)}"
    if len(touched.intrinsic) and start % factor:
        facts += f", <mark>starts at {start}, not a multiple of {factor}</mark>"
    body = note("This tile touches none of it.")
    if len(touched.loops):
        marked = (
            [int(value(side, {**tile, **mismatch.lane})) for side in (mismatch.loops, mismatch.intrinsic)]
            if mismatch
            else []
        )
        body, is_all = _picture(sheet, touched, marked)
        if not touched.is_complete:
            facts += ", a sample of its lanes"
        elif not is_all:
            facts += ", in part"
        body += _lane_table(match, mismatch, tile) if mismatch else ""
    names = f"<b>{escape(operand.tensor.name)}</b> as <b>{escape(operand.declared.name)}</b>"
    return f"<figure><figcaption>{names} <span>{facts}</span></figcaption>{body}</figure>"
