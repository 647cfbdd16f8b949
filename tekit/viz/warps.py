"""The GPU view's pictures: which thread touches which element, and what one request of a warp costs."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from tekit.backends.sim.accesses import WORD, Accesses
from tekit.backends.sim.models import Integers
from tekit.ir.builtins import WARP
from tekit.ir.stmt import Buffer
from tekit.runtime import texture
from tekit.runtime.sizes import shape_of, value_of
from tekit.viz import grids
from tekit.viz.grids import CellGrid, shape_text
from tekit.viz.markup import plural

Rows = NDArray[np.intp]
_ROOM, _WINDOW = 290, 36
_CELL, _LABEL, _MOST_STRIPS = 13, 62, 32  # a strip's cell and its label, in pixels


def owners(accesses: Accesses, buffer: Buffer, rows: Rows, warp: Rows, threads: int, is_partial: bool) -> str:
    """The buffer as it lies in memory, each element in the colour of the block's first thread to touch it."""
    shape = shape_of(buffer, accesses.sizes)
    places, whole, about = accesses.offset[rows], grids.fold(shape), [shape_text(shape)]
    if texture.is_texture(buffer):
        height, width = (value_of(side, accesses.sizes) for side in texture.sides(buffer))
        cut, places, whole = texture.height_axes(buffer), places // texture.LANES, (height, width)
        down, across = (" × ".join(map(str, part)) or "1" for part in (shape[:cut], shape[cut:-1]))
        about.append(f"folds into an image {down} high and {across} wide; a cell is a texel of 4")
    elif buffer.strides:  # the gaps that `storage_align` leaves are part of the picture
        size, steps = value_of(buffer.size, accesses.sizes), [value_of(each, accesses.sizes) for each in buffer.strides]
        width = min(steps, key=lambda step: max(step, size / step))
        whole = -(-size // width), width
        about.append(f"with rows {width} apart")
    if max(whole) > _WINDOW:  # a block touches little of a large tensor, and that little lies scattered
        (used_rows, row), (used_columns, column) = (
            np.unique(at, return_inverse=True) for at in divmod(places, whole[1])
        )
        if (len(used_rows), len(used_columns)) != whole:
            touching = "the traced steps touch" if is_partial else "this block touches"
            about.append(f"only the rows and columns that {touching} are drawn")
        places, whole = row * len(used_columns) + column, (len(used_rows), len(used_columns))
    requested = places[np.searchsorted(rows, warp)]
    grid = CellGrid.window(whole, int(requested[0]), _WINDOW)
    cells, shares = grid.cells(places), np.full(grid.size, np.nan)
    touched, first = np.unique(cells[cells >= 0], return_index=True)
    shares[touched] = accesses.thread[rows[cells >= 0][first]] / max(threads - 1, 1)
    marks = [
        f"M{cell % grid.columns} {cell // grid.columns}h1v1h-1z" for cell in set(grid.cells(requested).tolist()) - {-1}
    ]
    overlay = f'<svg viewBox="0 0 {grid.columns} {grid.rows}"><path d="{"".join(sorted(marks))}"/></svg>'
    return grids.picture(grid, shares, _ROOM, buffer.name, about, overlay, np.isnan(shares) & is_partial)


def request(accesses: Accesses, buffer: Buffer, warp: Rows, threads: int) -> str:
    """One request, as a strip for each transaction, each pass through the banks, or the hits and the misses."""
    model, byte = accesses.model, accesses.offset[warp] * accesses.bytes[warp]
    if accesses.is_texture[warp[0]]:
        warp = warp[accesses.fetch[warp]]
        strip, column, width = accesses.texture_miss[warp].astype(int), accesses.thread[warp] % model.warp, model.warp
        labels, title = ["hits", "misses"], f"{len(warp) - strip.sum()} of {len(warp)} texels are in the cache"
        about = f"a miss brings in a square of {model.texture_tile} × {model.texture_tile} texels"
    elif buffer.scope == "shared":
        words, which = np.unique(byte // WORD, return_inverse=True)
        if accesses.sites[accesses.site[warp[0]]].is_atomic:  # threads that update one word take turns
            words, which = byte // WORD, np.arange(len(warp))
        # A word waits for each earlier word in its bank.
        queue = np.tril(words[:, None] % model.banks == words % model.banks, -1).sum(axis=1)
        strip, column, width = queue[which], accesses.bank[warp], model.banks
        labels = [f"pass {number + 1}" for number in range(strip.max() + 1)]
        title, about = plural(len(labels), "pass", "es"), "a column is a bank, which serves a word a pass"
    else:
        segments, strip = np.unique(byte // model.segment_bytes, return_inverse=True)
        column, width = byte % model.segment_bytes // WORD, model.segment_bytes // WORD
        labels = [f"{segment * model.segment_bytes:,}" for segment in segments.tolist()]
        title = plural(len(labels), "transaction")
        about = f"each carries the {model.segment_bytes} bytes from the offset on its left"
    cells: dict[tuple[int, int], dict[int, None]] = {}
    for y, x, thread in zip(strip.tolist(), column.tolist(), accesses.thread[warp].tolist(), strict=True):
        cells.setdefault((y, x), {})[thread] = None
    about += "; numbers are places in the warp"
    if len(labels) > _MOST_STRIPS:
        about += f"; the first {_MOST_STRIPS} are drawn"
    drawing = _strips(labels[:_MOST_STRIPS], width, cells, threads, model.warp)
    return _figure(title, drawing, about)


def shuffle(sources: Integers) -> str:
    """The lanes of a warp, and below each the lane whose value it gets."""
    lanes = {
        (y, x): {lane: None} for y, row in enumerate((range(WARP), sources.tolist())) for x, lane in enumerate(row)
    }
    about = "from register to register, with no memory and no barrier"
    return _figure("the first warp's first shuffle", _strips(["lane", "gets from"], WARP, lanes, WARP, WARP), about)


def _figure(title: str, drawing: str, about: str) -> str:
    return f'<figure class="tk-tensor"><figcaption><b>{title}</b></figcaption>{drawing}<p>{about}</p></figure>'


def _strips(
    labels: list[str], width: int, cells: dict[tuple[int, int], dict[int, None]], threads: int, warp: int
) -> str:
    pitch = _CELL + 2
    parts = [
        f'<text class="tk-label" x="-5" y="{y * pitch + 10}">{label}</text>'
        f'<rect class="tk-strip" y="{y * pitch}" width="{width * _CELL}" height="{_CELL}"/>'
        for y, label in enumerate(labels)
    ]
    for (y, x), (thread, *others) in cells.items():
        if y < len(labels):
            share = thread / max(threads - 1, 1)
            parts.append(
                f'<g transform="translate({x * _CELL} {y * pitch})">'
                f"<title>{'threads' if others else 'thread'} {', '.join(map(str, [thread, *others]))}</title>"
                f'<rect width="{_CELL - 1}" height="{_CELL}" fill="{grids.css(share)}"/>'
                f'<text x="6" y="10" fill="{"white" if share < 0.3 else "black"}">{thread % warp}</text></g>'
            )
    across, down = width * _CELL + _LABEL, len(labels) * pitch
    frame = f'width="{across}" height="{down}" viewBox="{-_LABEL} 0 {across} {down}"'
    return f'<svg class="tk-strips" {frame}>{"".join(parts)}</svg>'
