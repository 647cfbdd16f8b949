"""Tensors as grids of cells, and what the two views of a trace share."""

from __future__ import annotations

import base64
import math
import struct
import zlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tekit.backends.inputs.sizes import by_key
from tekit.backends.npu import Environment
from tekit.backends.sim import Estimate, Model, Trace, trace
from tekit.dsl.schedule import Schedule
from tekit.dsl.tensor import Tensor
from tekit.ir.stmt import Program
from tekit.passes.lower import lower
from tekit.viz.invented import invented_note
from tekit.viz.markup import error_html, escape, note
from tekit.viz.scene import Argument, Scene

ACCESSES = 600_000  # what a view traces: about a quarter of a second
_WRAP = 64  # cells in each row of a long vector
# Dark to light, so that it reads in grey too; each colour shows on a white page and on a black one.
_RAMP = np.array([(74, 84, 170), (33, 145, 170), (60, 180, 125), (170, 210, 70), (245, 200, 50)])
_traces: WeakKeyDictionary[Scene, tuple[Model | str | None, Trace]] = WeakKeyDictionary()
Inputs = Mapping[Any, ArrayLike] | None  # arrays by tensor or name
UNSEEN_KEY = '<span><i class="tk-unseen"></i>not looked at</span>'


def still_scene(schedule: Schedule, args: Iterable[Argument], inputs: Inputs, model: Model | str | None) -> Scene:
    scene = Scene.of(schedule, args)
    tensors = [arg for arg in scene.args if isinstance(arg, Tensor)]
    return replace(scene, inputs=by_key(inputs, tensors, "inputs="), model=model)


def traced(scene: Scene, model: Model | str | None = None) -> Trace:
    """The scene's trace. Only the latest is kept, as its record is large."""
    kept = _traces.get(scene)
    if kept is None or kept[0] != model:
        _traces.clear()
        kept = _traces[scene] = model, trace(_runnable(scene), inputs=scene.given, limit=ACCESSES, model=model)
    return kept[1]


def _runnable(scene: Scene) -> Program:
    """The scene's program. The simulator has no NPU instructions, so it runs the loops that they stand for."""
    assert scene.program is not None and scene.schedule is not None
    if not isinstance(scene.target, Environment):
        return scene.program
    left_out = {step.number: None for step in scene.schedule.steps if step.primitive == "tensorize"}
    return lower(scene.schedule.replay(None, left_out), scene.args, passes=scene.passes)


def remarks(scene: Scene, run: Trace, has_run: bool = True) -> str:
    """What a trace assumed; and if it `has_run`, its faults and how much of the program that was."""
    parts = [error_html(fault.error()) for fault in run.faults[:3]] if has_run else []
    parts.append(invented_note(scene))
    if run.sizes:
        parts.append(note(f"Shown with {', '.join(f'{name} = {value}' for name, value in run.sizes.items())}."))
    if not has_run:
        parts.append(note("These are counted from the loops, with no run, so nothing was searched for faults."))
    elif run.sampled:
        listed = list(dict.fromkeys(run.sampled))
        part = ", ".join(listed[:4]) + (" and more" if len(listed) > 4 else "")
        text = f"This is too large to run whole here. Counts marked ≈ are estimates, from {part}. {run.coverage}"
        parts.append(note(text.replace("`", "")))
    elif run.stopped:
        parts.append(note("The run ended at that fault. Counts marked ≈ are estimates that go only so far."))
    return "".join(parts)


def fold(shape: Sequence[int]) -> tuple[int, int]:
    """Rows and columns for a tensor. The first axes make the rows, and as many of them as leaves it squarest."""
    sides, size = [side for side in shape if side != 1], max(math.prod(shape), 1)
    if len(shape) == 2 and size > 1:
        return shape[0], shape[1]
    if len(sides) < 2:
        width = min(size, max(_WRAP, 1 << size.bit_length() // 2))
        return -(-size // width), width
    width = min((math.prod(sides[cut:]) for cut in range(1, len(sides))), key=lambda n: max(n, size / max(n, 1)))
    return size // max(width, 1), max(width, 1)


@dataclass(frozen=True, slots=True)
class CellGrid:
    """The part of a folded tensor that is drawn. Each cell covers `step` rows and columns of it."""

    whole: tuple[int, int]
    corner: tuple[int, int]
    rows: int
    columns: int
    step: tuple[int, int] = (1, 1)

    @staticmethod
    def window(whole: tuple[int, int], position: int, side: int) -> CellGrid:
        """At most `side` rows and columns, around a flat position."""
        top, left = (
            max(min(at // side * side, n - side), 0) for at, n in zip(divmod(position, whole[1]), whole, strict=True)
        )
        return CellGrid(whole, (top, left), min(whole[0], side), min(whole[1], side))

    @staticmethod
    def summary(whole: tuple[int, int], side: int) -> CellGrid:
        """All of it, in at most `side` rows and columns."""
        down, across = (-(-extent // side) for extent in whole)
        return CellGrid(whole, (0, 0), -(-whole[0] // down), -(-whole[1] // across), (down, across))

    @property
    def size(self) -> int:
        return self.rows * self.columns

    def cells(self, positions: NDArray[np.integer]) -> NDArray[np.integer]:
        """The cell of each flat position, or -1 if it is not drawn."""
        row, column = np.divmod(positions, self.whole[1])
        row, column = (row - self.corner[0]) // self.step[0], (column - self.corner[1]) // self.step[1]
        inside = (row >= 0) & (row < self.rows) & (column >= 0) & (column < self.columns)
        return np.where(inside, row * self.columns + column, -1)

    def caption(self) -> str:
        """How this differs from one cell for each element; "" if it does not."""
        if self.step != (1, 1):
            return f"a cell is {self.step[0]} × {self.step[1]} elements"
        spans = zip(("rows", "columns"), self.corner, (self.rows, self.columns), self.whole, strict=True)
        return ", ".join(f"{name} {start}–{start + n - 1} of {whole:,}" for name, start, n, whole in spans if n < whole)

    def pixels(self, room: int) -> int:
        """The side of a cell, for a picture that fits a square of side `room`."""
        return max(min(room // max(self.rows, self.columns), 20), 1)


def colours(shares: float | NDArray[np.floating]) -> NDArray[np.uint8]:
    """Red, green and blue for numbers from 0 to 1."""
    stops = np.linspace(0, 1, len(_RAMP))
    return np.stack([np.interp(shares, stops, channel) for channel in _RAMP.T], axis=-1).astype(np.uint8)


def css(share: float) -> str:
    return f"#{colours(share).tobytes().hex()}"


def scale(low: str, high: str) -> str:
    """The key to `colours`."""
    stops = ", ".join(css(share) for share in np.linspace(0, 1, len(_RAMP)))
    bar = f'<i style="background: linear-gradient(to right, {stops})"></i>'
    return f'<span class="tk-scale">{escape(low)}{bar}{escape(high)}</span>'


def picture(
    grid: CellGrid,
    shares: NDArray[np.floating],
    room: int,
    name: str,
    about: Iterable[str],
    overlay: str = "",
    unseen: NDArray[np.bool_] | None = None,
) -> str:
    """A captioned grid, each cell coloured by its share; NaN leaves it blank. `overlay` is HTML to lay on top.

    The `unseen` cells, which were not looked at, are hatched.
    """
    image = _png(grid, colours(np.nan_to_num(shares)), ~np.isnan(shares))
    if unseen is not None and unseen.any():
        mask = _png(grid, np.zeros((grid.size, 3), np.uint8), unseen)
        overlay = f'<div class="tk-unseen" style="mask-image: url({mask})"></div>{overlay}'
    side, (shape, *others) = grid.pixels(room), about
    details = "; ".join(filter(None, [*others, grid.caption()]))
    return (
        f'<figure class="tk-tensor"><figcaption><b>{escape(name)}</b><span>{escape(shape)}</span></figcaption>'
        f'<div class="tk-grid{" tk-ruled" if side >= 5 else ""}" style="--cell:{side}px">'
        f'<img alt="{escape(name)}" width="{grid.columns * side}" height="{grid.rows * side}" '
        f'src="{image}">{overlay}</div><p>{escape(details)}</p></figure>'
    )


def _png(grid: CellGrid, colour: NDArray[np.uint8], is_opaque: NDArray[np.bool_]) -> str:
    """A data URL with a pixel for each cell. The views need NumPy at most, so this does without Pillow."""
    pixels = np.column_stack([colour, is_opaque.astype(np.uint8) * 255]).reshape(grid.rows, -1)
    rows = np.pad(pixels, [(0, 0), (1, 0)])  # a row starts with its filter, and 0 is none
    header = struct.pack(">2I5B", grid.columns, grid.rows, 8, 6, 0, 0, 0)  # 8 bits each of red, green, blue and alpha
    chunks = _chunk(b"IHDR", header) + _chunk(b"IDAT", zlib.compress(rows.tobytes())) + _chunk(b"IEND", b"")
    return "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" + chunks).decode()


def _chunk(kind: bytes, data: bytes) -> bytes:
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def shape_text(shape: Sequence[int]) -> str:
    return " × ".join(map(str, shape)) or "one element"


def _short(count: int) -> str:
    for scale, unit in (1e12, "T"), (1e9, "G"), (1e6, "M"):
        if count >= scale:
            return f"{count / scale:.3g} {unit}"
    return f"{count:,}"


def count_text(count: int, spell: Callable[[int], str] = _short) -> str:
    """For example "98,304", "1.07 G" or, for an estimate, "≈ 512"."""
    return f"≈ {spell(count)}" if isinstance(count, Estimate) else spell(count)


def figure(count: int, caption: str, spell: Callable[[int], str] = _short) -> tuple[str, str]:
    """A count and its caption, for a row of `markup.figures`."""
    return count_text(count, spell), f"{caption} (estimate)" if isinstance(count, Estimate) else caption


def table(heads: Sequence[str], rows: Iterable[Sequence[str]], classes: str) -> str:
    """A table whose cells are already HTML."""
    body = "".join(f"<tr>{''.join(f'<td>{cell}</td>' for cell in row)}</tr>" for row in rows)
    head = "".join(f"<th>{escape(each)}</th>" for each in heads)
    return f'<div class="tk-tally {classes}"><table><thead><tr>{head}</tr></thead><tbody>{body}</tbody></table></div>'
