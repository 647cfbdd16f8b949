"""An NPU's timeline: its pipelines over the whole run, and a few micro-ops close up, each with why it waited."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape
from weakref import WeakKeyDictionary

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from tekit.backends.npu.function import NpuFunction
from tekit.backends.npu.timeline import PIPELINES, Timeline
from tekit.errors import ArgumentError
from tekit.ir.depth import recursive
from tekit.ir.stmt import Buffer
from tekit.viz.explorer import Explorer, live
from tekit.viz.knobs import slider
from tekit.viz.markup import Html, chooser, figures, note, styled
from tekit.viz.scene import Scene
from tekit.viz.views import Options, View, whole_option

LEFT, WIDTH, BAND, ROW = 200, 560, 20, 14  # pixels: the labels, the time axis, a pipeline, and a micro-op
CLOSE_UP = 14  # micro-ops
_ZOOMS = ("1", "8", "64", "512")
_LEGEND = {
    "issue": "issuing",
    "latency": "result on its way",
    "stall": "stall: needs a result of its own pipeline",
    "wait": "wait: needs another pipeline",
}

_timelines: WeakKeyDictionary[Scene, Timeline] = WeakKeyDictionary()


@recursive
def timeline(what: NpuFunction | Timeline) -> Explorer:
    """When each micro-op of a function built for the NPU runs, with a slider through them and a zoom."""
    record = _record(what)
    return live(View("Timeline", lambda scene, options: _page(record, options), refusals=True, saved=True))


@recursive
def timeline_html(what: NpuFunction | Timeline | Mapping[str, NpuFunction | Timeline]) -> Html:
    """The timeline as a still picture. Several, as in `{"before": f, "after": g}`, are drawn on one scale."""
    if not isinstance(what, Mapping):
        return _page(_record(what), {}, still=True)
    records = {name: _record(each) for name, each in what.items()}
    end = max([1, *[record.cycles for record in records.values()]])
    parts = [
        f"<p><b>{escape(str(name))}</b>: {each.cycles:,} cycles, {each.stalls:,} stalled</p>{_bands(each, 0, end)}"
        for name, each in records.items()
    ]
    return _framed(_legend("issue", "stall", "wait") + "".join(parts))


def _record(what: object) -> Timeline:
    if not isinstance(what, NpuFunction | Timeline):
        raise ArgumentError(
            f"{what!r:.60} has no timeline.", "Give a function built for an npu.Environment, or its f.timeline()."
        )
    return what if isinstance(what, Timeline) else what.timeline()


def draw(scene: Scene, options: Options) -> Html:
    """The explorer's tab. Symbolic sizes get examples."""
    function, arguments = scene.function, []
    assert isinstance(function, NpuFunction)
    if any(not isinstance(param, Buffer) or param.size.free for param in function.program.params):
        arguments = scene.arguments()
    if scene not in _timelines:
        _timelines[scene] = function.timeline(*arguments)
    sizes = [f"{var.name} = {size}" for var, size in function.bind(arguments).sizes.items()] if arguments else []
    return _page(_timelines[scene], options, f"Drawn with {', '.join(sizes)}." if sizes else "")


def _framed(body: str) -> Html:
    return styled(f'<div class="tk-timeline">{body}</div>', "parts", "timeline")


def _legend(*kinds: str) -> str:
    keys = [f'<span><i class="tk-{kind}"></i>{_LEGEND[kind]}</span>' for kind in kinds]
    return f'<p class="tk-keys">{" ".join(keys)}</p>'


def _page(record: Timeline, options: Options, remark: str = "", still: bool = False) -> Html:
    count, cycles = len(record.sites), record.cycles
    if not count:
        return _framed(note("This function issues no micro-ops."))
    order = np.argsort(record.start, kind="stable")
    positions = max(count - CLOSE_UP, 0) + 1
    first = min(whole_option(options, "first", _typical(record, order) if positions > 1 else 0), positions - 1)
    near = order[first : first + CLOSE_UP]
    begin, end = int(record.start[near[0]]), int(record.ready[near].max())
    if not first or record.stall[near[0]]:
        begin -= int(record.stall[near[0]] + record.wait[near[0]])
    zooms = {zoom: f"{zoom}×" for zoom in _ZOOMS if zoom == "1" or cycles // int(zoom) >= WIDTH // 8}
    zoom = options["zoom"] if options.get("zoom") in zooms else "1"
    span = -(-cycles // int(zoom))
    left = min(max((begin + end - span) // 2, 0), cycles - span)
    numbers = [(f"{cycles:,}", "cycles"), (f"{record.stalls:,}", "stalled"), (f"{count:,}", "micro-ops")]
    numbers += [(f"{busy / cycles:.0%}", f"{name} busy") for name, busy in record.busy.items() if busy]
    caption = f"micro-ops {first:,} to {first + len(near) - 1:,}, in the order that they start"
    if positions > 1:
        bands = _bands(record, left, left + span, framed=(begin, end))
    else:  # the close-up shows all of it, so the two charts line up
        bands = _bands(record, left, left + span, left=LEFT)
    control = zoom_buttons = ""
    if positions > 1 and not still:
        control = slider('data-option="first" aria-label="first micro-op"', positions, first, caption)
    if len(zooms) > 1 and not still:
        zoom_buttons = chooser("zoom", zooms, zoom)
    return _framed(
        f"{figures(numbers)}{_legend(*_LEGEND)}"
        f"<header><h6>Pipelines <span>cycles {left:,} to {left + span:,}</span></h6>{zoom_buttons}</header>"
        f"{bands}<header><h6>Close up <span>{caption}</span></h6>{control}</header>"
        f"{_close_up(record, near, begin, end)}{note(remark) if remark else ''}"
    )


def _typical(record: Timeline, order: NDArray[np.intp]) -> int:
    """Where a close-up shows the steady state: among the stalls if there are any, and of middling length."""
    lengths = sliding_window_view(record.ready[order], CLOSE_UP).max(axis=1) - record.start[order][: 1 - CLOSE_UP]
    stalled = np.flatnonzero(record.stall[order][1 : len(lengths) + 1])
    places = stalled if len(stalled) else np.arange(len(lengths))
    return int(places[np.argsort(lengths[places], kind="stable")[len(places) // 2]])


def _covered(starts: NDArray[np.intp], lengths: NDArray[np.intp], edges: NDArray[np.float64]) -> NDArray[np.float64]:
    """What share of each bin between `edges` lies under some spans, which are in order and do not overlap."""
    corners = np.column_stack([starts, starts + lengths]).ravel()
    so_far = np.column_stack([np.cumsum(lengths) - lengths, np.cumsum(lengths)]).ravel()
    return np.diff(np.interp(edges, corners, so_far)) / np.diff(edges)


def _bands(record: Timeline, begin: int, end: int, framed: tuple[int, int] | None = None, left: int = 56) -> str:
    """A band for each pipeline. Where a column stands for many cycles, each colour is as tall as its share of them."""
    bins = min(end - begin, WIDTH // 2)
    edges, pixels = np.linspace(begin, end, bins + 1), np.linspace(0, WIDTH, bins + 1)
    parts, bottom = [], 0
    for number in np.unique(record.pipeline):
        start, slots, stall, wait = (
            column[record.pipeline == number] for column in (record.start, record.slots, record.stall, record.wait)
        )
        bottom += BAND + 3
        parts.append(f'<text x="-6" y="{bottom - 6}" text-anchor="end">{PIPELINES[number]}</text>')
        parts.append(f'<rect class="tk-idle" y="{bottom - BAND}" width="{WIDTH}" height="{BAND}"/>')
        # Stacked bars, painted tallest first: issuing lies over stalling, which lies over waiting.
        for kind, idle in ("wait", stall + wait), ("stall", stall), ("issue", 0):
            tops = bottom - np.rint(_covered(start - idle, slots + idle, edges) * BAND + 1e-6).astype(int)
            steps = [f"H{pixels[at]:.4g}V{tops[at]}" for at in np.flatnonzero(np.diff(tops, prepend=bottom))]
            if kind == "issue" or (wait if kind == "wait" else stall).any():
                parts.append(f'<path class="tk-{kind}" d="M0 {bottom}{"".join(steps)}H{WIDTH}V{bottom}z"/>')
    if framed:
        x, right = np.interp(framed, (begin, end), (0, WIDTH))
        parts.append(
            f'<rect class="tk-frame" x="{x:.4g}" y="1" width="{max(right - x, 2):.4g}" height="{bottom + 1}"/>'
        )
    return _chart(parts, bottom + 2, begin, end, left, "how busy each pipeline is")


def _close_up(record: Timeline, near: NDArray[np.intp], begin: int, end: int) -> str:
    """A row for each micro-op: what held it back, its issue slots, and the time until its result is ready."""
    scale, parts = WIDTH / max(end - begin, 1), []
    for row, at in enumerate(near.tolist()):
        site, start, slots, ready = record.sites[at], record.start[at], record.slots[at], record.ready[at]
        stall, wait, top = record.stall[at], record.wait[at], row * ROW
        result = f"{site.buffers[0].name}[{record.result[at]}]"
        story = f"{site.name} to {result}, on {PIPELINES[record.pipeline[at]]}: "
        if stall or wait:
            story += f"{'stalls' if stall else 'waits'} for {stall + wait:,}, "
        parts.append(f"<g><title>{escape(story)}starts at {start:,}, ready at {ready:,}</title>")
        label = result if len(result) <= 23 else f"{result[:7]}…{result[-15:]}"
        parts.append(f'<text x="{2 - LEFT}" y="{top + 11}"><tspan>{site.name}</tspan> {escape(label)}</text>')
        spans = {"stall": (start - stall, start), "wait": (start - wait, start), "issue": (start, start + slots)}
        for kind, (since, until) in (spans | {"latency": (start + slots, ready)}).items():
            since = max(since, begin)
            if until > since:
                x, width = (since - begin) * scale, max((until - since) * scale - 0.5, 1)
                y, height = (top + 2, ROW - 3) if kind in ("issue", "stall") else (top + 5, ROW - 9)
                parts.append(f'<rect class="tk-{kind}" x="{x:.4g}" y="{y}" width="{width:.4g}" height="{height}"/>')
        parts.append("</g>")
    return _chart(parts, len(near) * ROW + 2, begin, end, LEFT, "when each micro-op waits, issues and is ready")


def _chart(parts: list[str], height: int, begin: int, end: int, left: int, about: str) -> str:
    """`parts` over a time axis with round ticks."""
    span = max(end - begin, 1)
    round_steps = (digit * 10**power for power in range(19) for digit in (1, 2, 5))
    step = next(step for step in round_steps if span <= 8 * step)
    ticks = {tick: (tick - begin) * WIDTH / span for tick in range(-(-begin // step) * step, end + 1, step)}
    rules = "".join([f"M{x:.4g} 0V{height + 3}" for x in ticks.values()])
    labels = [f'<text x="{x:.4g}" y="{height + 13}" text-anchor="middle">{tick:,}</text>' for tick, x in ticks.items()]
    return (
        f'<svg viewBox="{-left} 0 {left + WIDTH + 28} {height + 16}" role="img" aria-label="{about}">'
        f'<path class="tk-rules" d="{rules}"/>{"".join(parts)}{"".join(labels)}</svg>'
    )
