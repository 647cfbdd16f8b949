"""Order and memory: which elements are read and written when, as a film that the browser plays and as heat maps."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Iterable

import numpy as np
from numpy.typing import NDArray

from tekit.backends.sim import Trace
from tekit.backends.sim.accesses import Accesses
from tekit.backends.sim.models import changes, firsts
from tekit.dsl.schedule import Schedule
from tekit.errors import ArgumentError
from tekit.ir import printer
from tekit.ir.depth import recursive
from tekit.runtime.sizes import shape_of
from tekit.viz import grids
from tekit.viz.code import highlight
from tekit.viz.grids import CellGrid, count_text, shape_text
from tekit.viz.markup import Html, bytes_text, chooser, escape, note, styled
from tekit.viz.scene import Argument, Scene
from tekit.viz.views import Options

MAPS = {
    "play": "Animation",
    "order": "Order",
    "loads": "Loads",
    "stores": "Stores",
    "recomputed": "Recomputed",
    "misses": "Cache misses",
}
_MOST_GRIDS, _WINDOW, _SUMMARY = 12, 36, 80
_WRITES, _RECOMPUTES, _MISSES, _NEW_REGION, _NEW_STEP = 1, 2, 4, 8, 16  # an access's flags, as memory.js reads them
_KEY = {
    "writing": "written now",
    "reading": "read now",
    "written": "written",
    "read": "read",
    "again": "recomputed",
    "region": "the region in memory",
}
_CONTROLS = """<div class="tk-player">
<button type="button" data-do="play">Play</button>
<button type="button" data-do="back" aria-label="One step back">‹</button>
<button type="button" data-do="next" aria-label="One step on">›</button>
<input type="range" min="0" value="0" aria-label="Step">
<select aria-label="Speed"></select></div>
<div class="tk-now"><code></code><div></div><div></div></div>"""


@recursive
def memory_html(schedule: Schedule, args: Iterable[Argument], show: str = "order") -> Html:
    """A still picture of a schedule's accesses: their "order", "loads", "stores", "recomputed" or "misses".

    To play them, use `viz.alone("Order and memory", s, args)`.
    """
    if show not in MAPS or show == "play":
        raise ArgumentError(f"there is no map of {show!r:.60}.", f"Use {', '.join(list(MAPS)[1:])}.")
    return draw(Scene.of(schedule, args), {"show": show}, still=True)


def draw(scene: Scene, options: Options, still: bool = False) -> Html:
    run = grids.traced(scene)
    accesses, show = run.accesses, options.get("show", "play")
    shown = _buffers_in_order(accesses)
    if not shown:
        return styled(grids.remarks(run) + note("This program reads and writes nothing."), "parts")
    rows = {
        number: ((accesses.buffer == number) & (accesses.element >= 0)).nonzero()[0] for number in shown[:_MOST_GRIDS]
    }
    wholes = {number: grids.fold(accesses.shape_of(accesses.buffers[number])) for number in rows}
    is_large = any(max(whole) > _SUMMARY for whole in wholes.values())
    zoom = options.get("zoom", "window" if run.sampled else "whole") if is_large else "whole"
    layout = {
        number: CellGrid.window(whole, int(accesses.element[rows[number][:1]].sum()), _WINDOW)
        if zoom == "window"
        else CellGrid.summary(whole, _SUMMARY)
        for number, whole in wholes.items()
    }
    cells = np.full(len(accesses), -1)
    for number, grid in layout.items():
        cells[rows[number]] = grid.cells(accesses.element[rows[number]])
    maps, key = _maps(accesses, show, layout, {number: own[cells[own] >= 0] for number, own in rows.items()}, cells)
    room = 340 if len(layout) <= 2 else 240 if len(layout) <= 3 else 180
    pictures = [
        grids.picture(grid, maps[number], room, accesses.buffers[number].name, _about(accesses, number))
        for number, grid in layout.items()
    ]
    choices = chooser("show", MAPS, show)
    if is_large:
        choices += chooser("zoom", {"window": "A window", "whole": "Whole"}, zoom)
    parts = [_figures(run), grids.remarks(run), "" if still else f'<div class="tk-choices">{choices}</div>']
    stage = f'<div class="tk-tensors">{"".join(pictures)}</div><div class="tk-key tk-still">{key}</div>'
    if show == "play":
        swatches = "".join(f'<span><i class="tk-{name}"></i>{text}</span>' for name, text in _KEY.items())
        film = escape(json.dumps(_film(run, layout)))
        stage = f'<div data-film="{film}">{_CONTROLS}{stage}<div class="tk-key tk-moving">{swatches}</div></div>'
    more = note(f"The first {_MOST_GRIDS} of {len(shown)} tensors are drawn.") if len(shown) > _MOST_GRIDS else ""
    return styled("".join([*parts, stage, more, _tally(run, shown)]), "parts", "code", "traces")


def _buffers_in_order(accesses: Accesses) -> list[int]:
    """The numbers of the buffers that are touched: inputs first, then the rest by when each is first written."""
    stores = accesses.writes.nonzero()[0]
    first_stores = stores[firsts(accesses.buffer[stores])]
    first_written = np.full(len(accesses.buffers), -1)
    first_written[accesses.buffer[first_stores]] = first_stores
    touched: list[int] = np.bincount(accesses.buffer).nonzero()[0].tolist()
    return sorted(touched, key=lambda number: first_written[number])


def _about(accesses: Accesses, number: int) -> list[str]:
    buffer = accesses.buffers[number]
    shape, region = shape_text(accesses.shape_of(buffer)), shape_text(shape_of(buffer, accesses.sizes))
    return [shape, f"in regions of {region}" if region != shape else ""]


def _figures(run: Trace) -> str:
    counts = [(count_text(getattr(run, name)), name) for name in ("loads", "stores", "recomputed")]
    counts += [(bytes_text(run.footprint), "footprint"), (count_text(run.cache_misses), "cache misses")]
    return grids.trace_figures(run, counts)


def _maps(
    accesses: Accesses,
    show: str,
    layout: dict[int, CellGrid],
    rows: dict[int, NDArray[np.intp]],
    cells: NDArray[np.intp],
) -> tuple[dict[int, NDArray[np.float64]], str]:
    """Each grid's cells as shares of one scale, and the key to it."""
    if show in ("play", "order"):
        maps = {number: np.full(grid.size, np.nan) for number, grid in layout.items()}
        for number, own in rows.items():
            own = own[accesses.writes[own]] if accesses.writes[own].any() else own
            touched, first = np.unique(cells[own], return_index=True)
            ranks = np.unique(accesses.order[own[first]], return_inverse=True)[1]
            maps[number][touched] = ranks / max(ranks.max(initial=0), 1)
        return maps, f"When each element is first written, or an input's first read: {grids.scale('early', 'late')}"
    counted = {"loads": ~accesses.writes, "stores": accesses.writes, "recomputed": accesses.recomputes}
    column = counted.get(show, accesses.cache_miss)
    totals = {number: np.bincount(cells[own], column[own], layout[number].size) for number, own in rows.items()}
    most = max(int(each.max()) for each in totals.values())
    maps = {number: np.where(each > 0, (each - 1) / max(most - 1, 1), np.nan) for number, each in totals.items()}
    key = f"{MAPS.get(show, MAPS['misses'])} in each cell: "
    return maps, key + (grids.scale("1", f"{most:,}") if most else "none")


def _film(run: Trace, layout: dict[int, CellGrid]) -> dict[str, object]:
    """What memory.js plays. A step is one run of a statement, by all the threads or lanes that run it together."""
    accesses = run.accesses
    starts = changes(accesses.order) & (np.roll(accesses.writes, 1) | changes(accesses.line))
    flags = accesses.writes * _WRITES | accesses.recomputes * _RECOMPUTES | accesses.cache_miss * _MISSES
    flags |= starts * _NEW_STEP
    for number in layout:
        fills = (accesses.computes & (accesses.buffer == number)).nonzero()[0]
        if accesses.buffers[number] in accesses.regions and len(fills):  # each is filled from the same place first
            again = fills[accesses.offset[fills] == accesses.offset[fills[0]]]
            flags[again[changes(accesses.order[again])]] |= _NEW_REGION
    # Loops make each site's elements advance by a few constant strides, which compress to almost nothing.
    by_site = np.argsort(accesses.site.astype(np.min_scalar_type(len(accesses.sites))), kind="stable")
    strides = np.diff(accesses.element[by_site], prepend=0)
    columns = np.concatenate([accesses.site << 5 | flags.astype(np.int32), strides.astype(np.int32)]).astype("<i4")
    places = {accesses.buffers[number]: place for place, number in enumerate(layout)}
    lines = np.zeros(len(accesses.sites), np.int64)
    lines[accesses.site] = accesses.line
    listing = printer.lines(run.program)
    return {
        "accesses": base64.b64encode(zlib.compress(columns.tobytes())).decode(),
        "sites": [
            [places.get(site.buffer, -1), line] for site, line in zip(accesses.sites, lines.tolist(), strict=True)
        ],
        "lines": {line: highlight(listing[line - 1].text) for line in set(lines.tolist()) if line},
        "grids": [
            {"name": buffer.name, "shape": accesses.shape_of(buffer), "whole": grid.whole}
            | {"corner": grid.corner, "step": grid.step, "rows": grid.rows, "columns": grid.columns}
            for buffer, grid in zip(places, layout.values(), strict=True)
        ],
    }


def _tally(run: Trace, shown: list[int]) -> str:
    rows = []
    for buffer in [run.accesses.buffers[number] for number in shown[: 2 * _MOST_GRIDS]]:
        part = run.of(buffer)
        counts = [f"{count:,}" for count in (part.loads, part.stores, part.recomputed)]
        rows.append(
            [escape(buffer.name), escape(buffer.scope), *counts, bytes_text(part.footprint), f"{part.cache_misses:,}"]
        )
    model = run.model
    cache = (
        f"The cache is a model: {bytes_text(model.cache_bytes)} in lines of {model.line_bytes} bytes, {model.ways} "
        f"to a set{'; each block starts with it empty' if run.accesses.launches else ''}."
    )
    heads = ["tensor", "scope", "loads", "stores", "recomputed", "footprint", "cache misses"]
    return grids.table(heads, rows, "tk-numbers") + note(cache)
