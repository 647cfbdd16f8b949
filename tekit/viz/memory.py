"""Order and memory: which elements are read and written when, as a film that the browser plays and as heat maps."""

from __future__ import annotations

import base64
import json
import zlib
from collections.abc import Iterable

import numpy as np

from tekit.backends.sim import Model, Trace
from tekit.backends.sim.models import changes
from tekit.dsl.schedule import Schedule
from tekit.errors import ArgumentError
from tekit.ir import printer
from tekit.ir.depth import recursive
from tekit.ir.stmt import Buffer
from tekit.runtime.sizes import shape_of
from tekit.viz import grids, rings
from tekit.viz.code import highlight
from tekit.viz.grids import CellGrid, Inputs, count_text, shape_text
from tekit.viz.maps import COUNTED, cell_map
from tekit.viz.markup import Html, bytes_text, chooser, escape, figures, note, styled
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
# An access's flags, as memory.js reads them. The last two begin and end a row's stay in a ring.
_WRITES, _RECOMPUTES, _MISSES, _NEW_REGION, _NEW_STEP, _ARRIVES, _LEAVES = 1, 2, 4, 8, 16, 32, 64
_FLAG_BITS = 7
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
def memory_html(
    schedule: Schedule,
    args: Iterable[Argument],
    show: str = "order",
    *,
    inputs: Inputs = None,
    model: Model | str | None = None,
) -> Html:
    """A still picture of a schedule's accesses: their "order", "loads", "stores", "recomputed" or "misses".

    To play them, use `viz.alone("Order and memory", s, args)`.
    """
    if show not in MAPS or show == "play":
        raise ArgumentError(f"there is no map of {show!r:.60}.", f"Use {', '.join(list(MAPS)[1:])}.")
    return draw(grids.still_scene(schedule, args, inputs, model), {"show": show}, still=True)


def draw(scene: Scene, options: Options, still: bool = False) -> Html:
    run = grids.traced(scene, scene.model)
    show = options["show"] if options.get("show") in MAPS else "play"
    # A sample adds nothing to a map that is exact, and takes far longer.
    needs_run = not run.sampled or show not in COUNTED or any(site.times is None for site in run.sites)
    shown = _buffers_in_order(run)
    if not shown:
        return styled(grids.remarks(scene, run) + note("This program reads and writes nothing."), "parts")
    wholes = {buffer: grids.fold(run.tracer.known.shape_of(buffer)) for buffer in shown[:_MOST_GRIDS]}
    is_large = any(max(whole) > _SUMMARY for whole in wholes.values())
    zoom = options.get("zoom", "window" if run.sampled and show in ("play", "order") else "whole") if is_large else ""
    layout = {
        buffer: CellGrid.window(whole, _first_element(run, buffer) if needs_run else 0, _WINDOW)
        if zoom == "window"
        else CellGrid.summary(whole, _SUMMARY)
        for buffer, whole in wholes.items()
    }
    stage = _maps(run, layout, "order" if show == "play" else show)
    if show in ("play", "order"):
        stage += rings.charts(run, _rings(run, layout))
    if show == "play":
        swatches = "".join(f'<span><i class="tk-{name}"></i>{text}</span>' for name, text in _KEY.items())
        swatches += "<span>A number in a cell is its slot in the ring.</span>" if _rings(run, layout) else ""
        swatches += "" if run.tracer.run.is_whole else grids.UNSEEN_KEY
        film = escape(json.dumps(_film(run, layout)))
        stage = f'<div data-film="{film}">{_CONTROLS}{stage}<div class="tk-key tk-moving">{swatches}</div></div>'
    choices = chooser("show", MAPS, show)
    if is_large:
        choices += chooser("zoom", {"window": "A window", "whole": "Whole"}, zoom)
    parts = [_figures(run, needs_run), grids.remarks(scene, run, needs_run)]
    parts += ["" if still else f'<div class="tk-choices">{choices}</div>', stage]
    if len(shown) > _MOST_GRIDS:
        parts.append(note(f"The first {_MOST_GRIDS} of {len(shown)} tensors are drawn."))
    return styled("".join([*parts, _tally(run, shown, needs_run)]), "parts", "code", "traces")


def _buffers_in_order(run: Trace) -> list[Buffer]:
    """The buffers that are touched: inputs first, then the rest by where each is first written."""
    sites = [site for site in run.sites if site.times != 0]
    written = dict.fromkeys(site.buffer for site in sites if site.writes)
    read = {site.buffer for site in sites}.difference(written)
    return [*[buffer for buffer in run.tracer.buffers if buffer in read], *written]


def _rings(run: Trace, buffers: Iterable[Buffer]) -> dict[Buffer, rings.Ring]:
    return {buffer: ring for buffer in buffers if (ring := rings.ring_of(run.program, buffer))}


def _first_element(run: Trace, buffer: Buffer) -> int:
    elements = run.accesses.element[run.of(buffer).rows]
    return int(elements[elements >= 0][:1].sum())


def _about(run: Trace, buffer: Buffer) -> list[str]:
    shape, region = shape_text(run.tracer.known.shape_of(buffer)), shape_text(shape_of(buffer, run.tracer.sizes))
    kept = "in a ring" if rings.ring_of(run.program, buffer) else "in regions"
    return [shape, f"{kept} of {region}" if region != shape else ""]


def _figures(run: Trace, needs_run: bool) -> str:
    counts = [grids.figure(getattr(run, name), name) for name in COUNTED]
    counts.append(grids.figure(run.footprint, "footprint", bytes_text))
    if needs_run:
        counts.append(grids.figure(run.cache_misses, "cache misses"))
    return figures(counts)


def _maps(run: Trace, layout: dict[Buffer, CellGrid], show: str) -> str:
    """The grids, coloured on one scale, and the key to it."""
    maps = {buffer: cell_map(run, buffer, grid, show) for buffer, grid in layout.items()}
    is_partial = any(each.unseen is not None for each in maps.values())
    if show == "order":
        shares = {buffer: each.values for buffer, each in maps.items()}
        among = ", among the steps that ran" if is_partial else ""
        key = f"When each element is first written, or an input's first read{among}: {grids.scale('early', 'late')}"
    else:
        most = max(int(np.nan_to_num(each.values).max()) for each in maps.values())
        shares = {buffer: (each.values - 1) / max(most - 1, 1) for buffer, each in maps.items()}
        key = f"{MAPS[show]} in each cell{' (an estimate, from the steps that ran)' if is_partial else ''}: "
        key += grids.scale("1", f"{most:,}") if most else "none"
    room = 340 if len(layout) <= 2 else 240 if len(layout) <= 3 else 180
    pictures = [
        grids.picture(grid, shares[buffer], room, buffer.name, _about(run, buffer), unseen=maps[buffer].unseen)
        for buffer, grid in layout.items()
    ]
    key += grids.UNSEEN_KEY if is_partial else ""
    return f'<div class="tk-tensors">{"".join(pictures)}</div><div class="tk-key tk-still">{key}</div>'


def _film(run: Trace, layout: dict[Buffer, CellGrid]) -> dict[str, object]:
    """What memory.js plays. A step is one run of a statement, by all the threads or lanes that run it together."""
    accesses = run.accesses
    starts = changes(accesses.order) & (np.roll(accesses.writes, 1) | changes(accesses.line))
    flags = accesses.writes * _WRITES | accesses.recomputes * _RECOMPUTES | accesses.cache_miss * _MISSES
    flags |= starts * _NEW_STEP
    turning: dict[Buffer, dict[str, object]] = {}
    for buffer, ring in _rings(run, layout).items():
        stays = rings.stays_in(run, buffer, ring)
        flags[stays.first] |= _ARRIVES
        flags[stays.last] |= _LEAVES
        turning[buffer] = {
            **ring._asdict(),
            "stride": rings.row_stride(run, buffer, ring),
            "noun": rings.noun(run, buffer, ring),
        }
    for buffer in layout.keys() - turning.keys():
        fills = (accesses.computes & run.of(buffer).rows).nonzero()[0]
        if buffer in accesses.regions and len(fills):  # each is filled from the same place first
            again = fills[accesses.offset[fills] == accesses.offset[fills[0]]]
            flags[again[changes(accesses.order[again])]] |= _NEW_REGION
    # Loops make each site's elements advance by a few constant strides, which compress to almost nothing.
    by_site = np.argsort(accesses.site.astype(np.min_scalar_type(len(accesses.sites))), kind="stable")
    strides = np.diff(accesses.element[by_site], prepend=0)
    columns = np.concatenate(
        [accesses.site.astype(np.int32) << _FLAG_BITS | flags.astype(np.int32), strides.astype(np.int32)]
    ).astype("<i4")
    places = {buffer: place for place, buffer in enumerate(layout)}
    lines = np.zeros(len(accesses.sites), np.int64)
    lines[accesses.site] = accesses.line
    listing = printer.lines(run.program)
    return {
        "isPartial": not run.tracer.run.is_whole,
        "accesses": base64.b64encode(zlib.compress(columns.tobytes())).decode(),
        "sites": [
            [places.get(site.buffer, -1), line] for site, line in zip(accesses.sites, lines.tolist(), strict=True)
        ],
        "lines": {line: highlight(listing[line - 1].text) for line in set(lines.tolist()) if line},
        "grids": [
            {"name": buffer.name, "shape": accesses.shape_of(buffer), "whole": grid.whole, "ring": turning.get(buffer)}
            | {"corner": grid.corner, "step": grid.step, "rows": grid.rows, "columns": grid.columns}
            for buffer, grid in zip(places, layout.values(), strict=True)
        ],
    }


def _tally(run: Trace, shown: list[Buffer], needs_run: bool) -> str:
    heads = ["tensor", "scope", *COUNTED, "footprint", *(["cache misses"] if needs_run else [])]
    rows = []
    for buffer in shown[: 2 * _MOST_GRIDS]:
        part = run.of(buffer)
        counts = [getattr(part, name.replace(" ", "_")) for name in heads[2:]]
        spellings = [bytes_text if name == "footprint" else "{:,}".format for name in heads[2:]]
        rows.append([escape(buffer.name), escape(buffer.scope), *map(count_text, counts, spellings)])
    model = run.model
    cache = (
        f"The cache is a model: {bytes_text(model.cache_bytes)} in lines of {model.line_bytes} bytes, {model.ways:,} "
        f"to a set{'; each block starts with it empty' if run.launches else ''}."
    )
    return grids.table(heads, rows, "tk-numbers") + (note(cache) if needs_run else "")
