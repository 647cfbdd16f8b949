"""GPU: a kernel's estimated time, each of its accesses with its cost, and a picture of the chosen one."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from tekit.backends.sim import CARDS, Counts, Model, Trace, cost
from tekit.backends.sim.faults import LaunchGrid
from tekit.backends.sim.models import firsts, pairs
from tekit.dsl.schedule import Schedule
from tekit.errors import ArgumentError
from tekit.ir import builtins
from tekit.ir.depth import recursive
from tekit.ir.stmt import Buffer, Kernel, Stmt
from tekit.ir.visit import walk
from tekit.runtime import texture
from tekit.viz import grids, warps
from tekit.viz.code import highlight
from tekit.viz.grids import Inputs, count_text, shape_text
from tekit.viz.markup import Html, chooser, error_html, escape, figures, note, plural, seconds_text, styled
from tekit.viz.scene import Argument, Scene
from tekit.viz.views import Options


@dataclass(frozen=True, slots=True)
class _Use:
    """The loads, or the stores, that one statement of a kernel makes of one buffer. A shuffle has none."""

    kernel: Kernel
    stmt: Stmt
    buffer: Buffer | None = None
    writes: bool = False

    def is_made_by(self, stmt: Stmt, buffer: Buffer | None, writes: bool) -> bool:
        return stmt is self.stmt and buffer is self.buffer and writes == self.writes

    @property
    def builtin(self) -> str:
        call = builtins.call_in(self.stmt)
        return "" if call is None else call.name

    @property
    def title(self) -> str:
        if self.buffer is None:
            return self.builtin.removeprefix("warp.")
        if self.builtin == builtins.MMA:
            return f"multiplies into {self.buffer.name}"
        verb = "reads" if not self.writes else "atomically updates" if self.builtin in builtins.ATOMICS else "writes"
        return f"{verb} {self.buffer.name}"


@recursive
def gpu_html(
    schedule: Schedule,
    args: Iterable[Argument],
    access: str = "",
    block: int = 0,
    request: int = 0,
    *,
    inputs: Inputs = None,
    model: Model | str | None = None,
) -> Html:
    """A still picture of a GPU schedule: each access's cost, and one warp's request, by default of the most wasteful.

    `access` is as the table has it, such as "reads A.shared". To browse, use `viz.alone("GPU", s, args)`.
    """
    options = {"access": access, "block": str(block), "request": str(request)}
    return draw(grids.still_scene(schedule, args, inputs, model), options, still=True)


def draw(scene: Scene, options: Options, still: bool = False) -> Html:
    own = scene.model if isinstance(scene.model, str) else "default"
    card = options["card"] if options.get("card") in ("default", *CARDS) else own
    run = grids.traced(scene, scene.model if card == own else None if card == "default" else card)
    cards = {"default": "Your model" if isinstance(scene.model, Model) else "Made-up GPU"} | {
        name: name for name in CARDS
    }
    top = ("" if still else chooser("card", cards, card)) + _figures(run) + grids.remarks(scene, run)
    found = {use: each for use in _uses(run) if (each := _cost(run, use)).requests or run.sampled}
    if not found:
        advice = note("No GPU thread touches global, shared or texture memory. Bind loops to blockIdx and threadIdx.")
        return styled(top + advice, "parts")
    uses = _named(run, found)
    if still and options["access"] and options["access"] not in uses:
        raise ArgumentError(f"there is no access {options['access']!r:.60}.", f"Use {', '.join(map(repr, uses))}.")
    chosen = options.get("access", "")
    chosen = chosen if chosen in uses else max(uses, key=lambda name: found[uses[name]][:2])
    rows = [
        [
            f'<button type="button" data-option="access" value="{escape(name)}" '
            f'aria-pressed="{str(name == chosen).lower()}"{" disabled" if still else ""}>{escape(name)}</button>',
            str(run.tracer.lines[use.stmt][0]),
            escape(use.buffer.scope if use.buffer else "registers"),
            count_text(found[use].requests),
            f'<span class="{"tk-wasteful" if found[use].waste > 1 else ""}">{found[use].text}</span>',
        ]
        for name, use in uses.items()
    ]
    heads = ["access", "IR line", "scope", "warp requests", "cost (estimate)" if run.sampled else "cost"]
    listing = grids.table(heads, rows, "tk-uses")
    return styled(top + listing + _detail(run, uses[chosen], options, still), "parts", "code", "traces")


def _uses(run: Trace) -> list[_Use]:
    """What the kernels do to global, shared and texture memory, and their shuffles and matrix products."""
    kernels = {stmt: kernel for kernel in run.launches for stmt in walk(kernel.body)}
    uses = [_Use(kernels[stmt], stmt) for stmt in run.tracer.run.shuffles]
    for site in run.sites:
        if site.stmt in kernels and site.times != 0:
            use = _Use(kernels[site.stmt], site.stmt, site.buffer, site.writes)
            is_memory = site.buffer.scope.startswith(("global", "shared"))
            if is_memory or (use.builtin == builtins.MMA and site.writes):
                uses.append(use)
    # An atomic's read goes with its write.
    updates = {replace(use, writes=False) for use in uses if use.writes and use.builtin in builtins.ATOMICS}
    return sorted(
        dict.fromkeys(use for use in uses if use not in updates), key=lambda use: run.tracer.lines[use.stmt][0]
    )


def _named(run: Trace, uses: Iterable[_Use]) -> dict[str, _Use]:
    """Each by its title, and a later one with the same title by its line too."""
    named: dict[str, _Use] = {}
    seen: Counter[str] = Counter()
    for use in uses:
        name = use.title if use.title not in named else f"{use.title}, line {run.tracer.lines[use.stmt][0]}"
        seen[name] += 1
        named[name if seen[name] == 1 else f"{name} ({seen[name]})"] = use  # two buffers may share a name
    return named


def _figures(run: Trace) -> str:
    card, shown = run.model.card, []
    if run.launches and not run.misfit and not run.stopped:
        largest = max(run.gpu_cost, key=run.gpu_cost.__getitem__)
        shown.append(
            (f"≈ {seconds_text(run.gpu_time)}", f"estimate for the {card.name}; the largest part is {largest}")
        )
        *_, last = run.launches.values()
        whose = "occupancy" if len(run.launches) == 1 else "occupancy of the last kernel"
        shown.append(
            (f"{cost.occupancy(card, last):.0%}", f"{whose}, limited by {cost.resident_blocks(card, last)[1]}")
        )
    shown.append(grids.figure(run.transactions, f"transactions of {run.model.segment_bytes} bytes"))
    if run.accesses.is_shared.any():
        shown.append(grids.figure(run.bank_conflicts, "bank conflicts"))
    if fetches := run.texture_hits + run.texture_misses:
        shown.append(grids.figure(run.texture_hits, "texture cache hits", lambda hits: f"{hits / fetches:.1%}"))
    refusal = error_html(run.misfit) + note("It could not be launched, so it gets no estimate.") if run.misfit else ""
    return refusal + figures(shown)


class _Cost(NamedTuple):
    waste: float  # its transactions or bank passes, over the fewest possible
    requests: int
    text: str


def _cost(run: Trace, use: _Use) -> _Cost:
    accesses, counts = run.accesses, run.where(use.is_made_by)
    if use.buffer is None:
        return _Cost(0, run.from_run(run.tracer.run.reached[use.stmt] / builtins.WARP), "from register to register")
    requests = counts.total(accesses.opens_request)
    if not requests:
        return _Cost(0, requests, "not looked at")
    if use.builtin == builtins.MMA:
        call = builtins.call_in(use.stmt)
        assert call is not None
        m, n, k = builtins.matrix_shape(builtins.fragments_of(call)[0]) or (1, 1, 1)
        return _Cost(0, type(counts.stores)(counts.stores // (m * n)), f"{m} × {n} × {k} products on the tensor cores")
    if texture.is_texture(use.buffer) and not use.writes:
        hits = counts.texture_hits / max(counts.texture_hits + counts.texture_misses, 1)
        return _Cost(1.0, requests, f"{hits:.1%} hits in the texture cache")
    if use.buffer.scope == "shared":
        ways = counts.conflict_ways
        return _Cost(ways, requests, f"{ways}-way bank conflict" if ways > 1 else "no bank conflict")
    each, least = counts.transactions / requests, _fewest_transactions(counts) / requests
    text = plural(f"{each:.3g}", "transaction") + " a request"
    if each > least * 1.01:
        return _Cost(each / least, requests, f"{text}; {least:.3g} could do")
    return _Cost(1.0, requests, f"{text}, coalesced")


def _fewest_transactions(counts: Counts) -> float:
    """Perfectly coalesced, a request's distinct elements would lie side by side."""
    accesses, own = counts.accesses, counts.rows.nonzero()[0]
    own = own[firsts(pairs(accesses.request[own], accesses.offset[own]))]
    _, head, elements = np.unique(accesses.request[own], return_index=True, return_counts=True)
    segments = np.ceil(elements * int(accesses.bytes[own[0]]) / accesses.model.segment_bytes)
    return float(segments @ accesses.weight[own[head]])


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


def _detail(run: Trace, use: _Use, options: Options, still: bool) -> str:
    heading = f'<div class="tk-now"><code>{highlight(run.tracer.lines[use.stmt][1])}</code></div>'
    if use.buffer is None:
        return f'{heading}<div class="tk-tensors">{warps.shuffle(run.tracer.run.shuffles[use.stmt])}</div>'
    sides = LaunchGrid(dict(run.launches[use.kernel].extents))
    blocks, threads = sides.block_count, sides.thread_count
    block = _position(options, "block", blocks, still)
    accesses, is_partial = run.tracer.one_block(use.kernel, block, use.stmt)
    is_used = accesses.by_site(lambda site: use.is_made_by(site.stmt, site.buffer, site.writes), bool)
    rows = (is_used & (accesses.block == block)).nonzero()[0]
    picks = _slider("block", block, blocks, f"{sides.block(block)} of {blocks:,}", still)
    if not len(rows):
        nothing = f"No thread of this block makes this access{' in the steps that were traced' if is_partial else ''}."
        return f'{heading}<div class="tk-choices">{picks}</div>{note(nothing)}'
    requests = np.unique(accesses.request[rows])
    request = _position(options, "request", len(requests), still)
    warp = rows[accesses.request[rows] == requests[request]]
    first, last = accesses.thread[warp[[0, -1]]]
    count = f"the {len(requests):,} that were traced" if is_partial else f"{len(requests):,}"
    noun = "part" if use.builtin == builtins.MMA else "request"
    picks += _slider("request", request, len(requests), f"{noun} {request} of {count}: threads {first}–{last}", still)
    key = f"The first thread to touch each: {grids.scale('thread 0', str(threads - 1))} Outlined: this {noun}."
    if use.builtin == builtins.MMA:  # each warp has fragments of its own
        rows = rows[accesses.thread[rows] // builtins.WARP == first // builtins.WARP]
        pictures = warps.owners(accesses, use.buffer, rows, warp, threads, is_partial)
        key += " These are one warp's fragments, spread over the registers of its threads."
    else:
        pictures = warps.owners(accesses, use.buffer, rows, warp, threads, is_partial)
        pictures += warps.request(accesses, use.buffer, warp, threads)
    if use.builtin in builtins.MATRIX_CALLS:
        key += " A warp takes a matrix in squares of 8 × 8."
    if len(sides.threads) > 1:
        key += f" Threads count along x first ({shape_text(list(sides.threads.values()))})."
    parts = {"choices": picks, "tensors": pictures, "key": key + (grids.UNSEEN_KEY if is_partial else "")}
    return heading + "".join(f'<div class="tk-{name}">{part}</div>' for name, part in parts.items())
