"""GPU: which thread touches which element, and what one warp's request costs in transactions, banks or texels."""

from __future__ import annotations

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tekit.backends.sim import Counts, Trace
from tekit.backends.sim.accesses import WORD, Accesses
from tekit.backends.sim.models import firsts, pairs
from tekit.dsl.schedule import Schedule
from tekit.errors import ArgumentError
from tekit.ir.depth import recursive
from tekit.ir.stmt import Buffer
from tekit.runtime import texture
from tekit.runtime.sizes import shape_of, value_of
from tekit.viz import grids
from tekit.viz.code import highlight
from tekit.viz.grids import CellGrid, count_text, shape_text
from tekit.viz.markup import Html, escape, note, plural, seconds_text, styled
from tekit.viz.scene import Argument, Scene
from tekit.viz.views import Options

_ROOM, _WINDOW = 290, 36
_CELL, _LABEL, _MOST_STRIPS = 13, 62, 32  # a strip's cell and its label, in pixels


@dataclass(frozen=True, slots=True)
class _LineUse:
    """The loads, or the stores, that one line of a kernel makes of one buffer."""

    line: int
    buffer: Buffer
    writes: bool

    def rows(self, accesses: Accesses) -> NDArray[np.bool_]:
        mine = accesses.by_site(lambda site: site.buffer is self.buffer and site.writes == self.writes, bool)
        return np.asarray(mine & (accesses.line == self.line))

    @property
    def title(self) -> str:
        return f"{'writes' if self.writes else 'reads'} {self.buffer.name}"

    @property
    def samples(self) -> bool:
        return texture.is_texture(self.buffer) and not self.writes


@recursive
def gpu_html(schedule: Schedule, args: Iterable[Argument], access: str = "", block: int = 0, request: int = 0) -> Html:
    """A still picture of a GPU schedule: each access's cost, and one warp's request, by default of the most wasteful.

    `access` is as the table has it, such as "reads A.shared". To browse, use `viz.alone("GPU", s, args)`.
    """
    return draw(Scene.of(schedule, args), {"access": access, "block": str(block), "request": str(request)}, still=True)


def draw(scene: Scene, options: Options, still: bool = False) -> Html:
    run = grids.traced(scene)
    uses = _uses(run.accesses)
    if not uses:
        advice = note("No GPU thread touches global, shared or texture memory. Bind loops to blockIdx and threadIdx.")
        return styled(grids.remarks(run) + advice, "parts")
    costs = {name: _cost(run, use) for name, use in uses.items()}
    if still and options["access"] and options["access"] not in uses:
        raise ArgumentError(f"there is no access {options['access']!r:.60}.", f"Use {', '.join(map(repr, uses))}.")
    chosen = options.get("access", "")
    chosen = chosen if chosen in uses else max(uses, key=lambda name: (costs[name].waste, costs[name].requests))
    rows = [
        [
            f'<button type="button" data-option="access" value="{escape(name)}" '
            f'aria-pressed="{str(name == chosen).lower()}"{" disabled" if still else ""}>{escape(name)}</button>',
            str(use.line),
            escape(use.buffer.scope),
            count_text(costs[name].requests),
            f'<span class="{"tk-wasteful" if costs[name].waste > 1 else ""}">{costs[name].text}</span>',
        ]
        for name, use in uses.items()
    ]
    listing = grids.table(["access", "IR line", "scope", "warp requests", "cost"], rows, "tk-uses")
    detail = _detail(scene, run, uses[chosen], options, still)
    return styled(_figures(run) + grids.remarks(run) + listing + detail, "parts", "code", "traces")


def _uses(accesses: Accesses) -> dict[str, _LineUse]:
    rows = (accesses.is_global | accesses.is_shared | accesses.is_texture).nonzero()[0]
    uses: dict[str, _LineUse] = {}
    for row in sorted(rows[firsts(accesses.site[rows])].tolist(), key=lambda row: accesses.line[row]):
        site = accesses.sites[accesses.site[row]]
        use = _LineUse(int(accesses.line[row]), site.buffer, site.writes)
        if use not in uses.values():
            name = use.title
            while name in uses:
                name += "′"
            uses[name] = use
    return uses


def _figures(run: Trace) -> str:
    largest = max(run.gpu_cost, key=run.gpu_cost.__getitem__)
    shown = [(seconds_text(run.gpu_time), f"on a model GPU; the largest part is {largest}")]
    shown.append((count_text(run.transactions), "transactions"))
    if run.accesses.is_shared.any():
        shown.append((count_text(run.bank_conflicts), "bank conflicts"))
    if fetches := run.texture_hits + run.texture_misses:
        shown.append((f"{run.texture_hits / fetches:.1%}", "texture cache hits"))
    return grids.trace_figures(run, shown)


class _Cost(NamedTuple):
    waste: float  # its transactions or bank passes, over the fewest possible
    requests: float
    text: str


def _cost(run: Trace, use: _LineUse) -> _Cost:
    accesses, rows = run.accesses, use.rows(run.accesses)
    counts, requests = Counts(accesses, rows), float(accesses.weight[rows & accesses.opens_request].sum())
    if use.samples:
        hits = counts.texture_hits / max(counts.texture_hits + counts.texture_misses, 1)
        return _Cost(1.0, requests, f"{hits:.1%} hits in the texture cache")
    if use.buffer.scope == "shared":
        ways = counts.conflict_ways
        return _Cost(ways, requests, f"{ways}-way bank conflict" if ways > 1 else "no bank conflict")
    # Perfectly coalesced, a request's distinct elements would lie side by side.
    own = rows.nonzero()[0]
    own = own[firsts(pairs(accesses.request[own], accesses.offset[own]))]
    _, head, elements = np.unique(accesses.request[own], return_index=True, return_counts=True)
    fewest = np.ceil(elements * int(accesses.bytes[own[0]]) / run.model.segment_bytes) @ accesses.weight[own[head]]
    each, least = counts.transactions / requests, float(fewest) / requests
    text = plural(f"{each:.3g}", "transaction") + " a request"
    if each > least * 1.01:
        return _Cost(each / least, requests, f"{text}; {least:.3g} could do")
    return _Cost(1.0, requests, f"{text}, coalesced")


def _position(options: Options, name: str, count: int, still: bool) -> int:
    """A slider's position, which may be left over from a larger schedule."""
    text = options.get(name, "0")
    if still and not (text.isdecimal() and int(text) < count):
        raise ArgumentError(f"{name} must be a whole number from 0 to {count - 1}, not {text}.")
    return min(int(text), count - 1) if text.isdecimal() else 0


def _slider(name: str, position: int, count: int, text: str, still: bool) -> str:
    control = f'<input type="range" data-option="{name}" min="0" max="{count - 1}" value="{position}">'
    if still or count < 2:
        control = ""
    return f'<label class="tk-pick">{control}<span>{escape(text)}</span></label>'


def _detail(scene: Scene, run: Trace, use: _LineUse, options: Options, still: bool) -> str:
    accesses = run.accesses
    _, sides, _ = accesses.launches[accesses.launch[use.rows(accesses).argmax()]]
    blocks, threads = math.prod(sides.blocks.values()), math.prod(sides.threads.values())
    block = _position(options, "block", blocks, still)
    accesses = (grids.traced(scene, block) if run.sampled else run).accesses
    rows = (use.rows(accesses) & (accesses.block == block)).nonzero()[0]
    heading = f'<div class="tk-now"><code>{highlight(scene.lines[use.line - 1].text)}</code></div>'
    picks = _slider("block", block, blocks, f"{sides.block(block)} of {blocks:,}", still)
    if not len(rows):
        return f'{heading}<div class="tk-choices">{picks}</div>{note("No thread of this block makes this access.")}'
    requests = np.unique(accesses.request[rows])
    request = _position(options, "request", len(requests), still)
    warp = rows[accesses.request[rows] == requests[request]]
    first, last = accesses.thread[warp[[0, -1]]]
    picks += _slider(
        "request", request, len(requests), f"request {request} of {len(requests):,}: threads {first}–{last}", still
    )
    pictures = _owners(accesses, use, rows, warp, threads) + _request(accesses, use, warp, threads)
    key = f"The first thread to touch each: {grids.scale('thread 0', str(threads - 1))} Outlined: this request."
    if len(sides.threads) > 1:
        key += f" Threads count along x first ({shape_text(list(sides.threads.values()))})."
    parts = {"choices": picks, "tensors": pictures, "key": key}
    return heading + "".join(f'<div class="tk-{name}">{part}</div>' for name, part in parts.items())


def _owners(accesses: Accesses, use: _LineUse, rows: NDArray[np.intp], warp: NDArray[np.intp], threads: int) -> str:
    """The buffer as it lies in memory, each element in the colour of the block's first thread to touch it."""
    buffer, shape = use.buffer, shape_of(use.buffer, accesses.sizes)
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
            about.append("only the rows and columns that this block touches are drawn")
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
    return grids.picture(grid, shares, _ROOM, buffer.name, about, overlay)


def _request(accesses: Accesses, use: _LineUse, warp: NDArray[np.intp], threads: int) -> str:
    """One request, as a strip for each transaction, each pass through the banks, or the hits and the misses."""
    model, byte = accesses.model, accesses.offset[warp] * accesses.bytes[warp]
    if use.samples:
        warp = warp[accesses.fetch[warp]]
        strip, column, width = accesses.texture_miss[warp].astype(int), accesses.thread[warp] % model.warp, model.warp
        labels, title = ["hits", "misses"], f"{len(warp) - strip.sum()} of {len(warp)} texels are in the cache"
        about = f"a miss brings in a square of {model.texture_tile} × {model.texture_tile} texels"
    elif use.buffer.scope == "shared":
        words, which = np.unique(byte // WORD, return_inverse=True)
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
    owners: dict[tuple[int, int], dict[int, None]] = {}
    for y, x, thread in zip(strip.tolist(), column.tolist(), accesses.thread[warp].tolist(), strict=True):
        owners.setdefault((y, x), {})[thread] = None
    about += "; numbers are places in the warp"
    if len(labels) > _MOST_STRIPS:
        about += f"; the first {_MOST_STRIPS} are drawn"
    drawing = _strips(labels[:_MOST_STRIPS], width, owners, threads, model.warp)
    return f'<figure class="tk-tensor"><figcaption><b>{title}</b></figcaption>{drawing}<p>{about}</p></figure>'


def _strips(
    labels: list[str], width: int, owners: dict[tuple[int, int], dict[int, None]], threads: int, warp: int
) -> str:
    pitch = _CELL + 2
    parts = [
        f'<text class="tk-label" x="-5" y="{y * pitch + 10}">{label}</text>'
        f'<rect class="tk-strip" y="{y * pitch}" width="{width * _CELL}" height="{_CELL}"/>'
        for y, label in enumerate(labels)
    ]
    for (y, x), (thread, *others) in owners.items():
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
