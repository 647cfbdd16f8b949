"""Ring buffers: which row of its tensor each slot holds, and for how long."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from tekit.backends.sim import Trace
from tekit.backends.sim.models import Integers, changes
from tekit.ir import index
from tekit.ir.expr import Const
from tekit.ir.stmt import Allocate, Buffer, For, Program, Store
from tekit.ir.visit import walk
from tekit.viz.markup import escape, note

_MOST_STAYS, _MOST_SLOTS = 30, 16  # in the charts
_WIDTH, _LABELS, _LANE = 640, 46, 18  # pixels


class Ring(NamedTuple):
    """A buffer that keeps index `r` of its tensor's dimension `side` in slot `r % slots`. We call that a row."""

    side: int
    slots: int


class Stays(NamedTuple):
    """Each time that a row is in a slot, in the order of their arrival: its first and its last access in the trace."""

    row: Integers
    first: Integers
    last: Integers


def ring_of(program: Program, buffer: Buffer) -> Ring | None:
    """None unless an index wraps around while the buffer lives. A region that is allocated afresh does not."""
    statements = list(walk(program))
    for store in statements:
        if not isinstance(store, Store) or store.buffer is not buffer or len(store.element) != len(store.indices):
            continue
        for side, (element, at, slots) in enumerate(zip(store.element, store.indices, buffer.shape, strict=True)):
            if type(slots) is Const and int(slots) > 1 and at is index.floormod(element, slots):
                moving = index.sub(element, at).free
                loops = [loop for loop in statements if isinstance(loop, For) and loop.var in moving]
                if not all(_allocates(loop, buffer) for loop in loops):
                    return Ring(side, int(slots))
    return None


def _allocates(loop: For, buffer: Buffer) -> bool:
    return any(isinstance(stmt, Allocate) and stmt.buffer is buffer for stmt in walk(loop.body))


def row_stride(run: Trace, buffer: Buffer, ring: Ring) -> int:
    """How many of the tensor's elements lie between one row and the next."""
    return math.prod(run.accesses.shape_of(buffer)[ring.side + 1 :])


def stays_in(run: Trace, buffer: Buffer, ring: Ring) -> Stays:
    """A stay lasts from a row's first store to its last use, after which the slot is free."""
    accesses = run.accesses
    own = (run.of(buffer).rows & (accesses.element >= 0)).nonzero()[0]
    rows = accesses.element[own] // row_stride(run, buffer, ring) % accesses.shape_of(buffer)[ring.side]
    by_slot = np.argsort(rows % ring.slots, kind="stable")
    own, rows = own[by_slot], rows[by_slot]
    arrives = changes(rows)
    # A ring that starts again may put the same row in the same slot: it then begins the same place a second time.
    places, begins = accesses.offset[own], accesses.computes[own]
    arrival = np.maximum.accumulate(np.where(arrives, np.arange(len(own)), 0))
    again = (arrives | (begins & (places == places[arrival]))).nonzero()[0]
    is_new_step = arrives[again] | changes(accesses.order[own[again]])  # a block's threads arrive together
    starts = again[is_new_step]
    ends = np.append(starts, len(own))[1:] - 1
    in_time = np.argsort(own[starts])
    return Stays(rows[starts][in_time], own[starts][in_time], own[ends][in_time])


def charts(run: Trace, rings: Mapping[Buffer, Ring]) -> str:
    """The first stays in each ring, on one axis of time."""
    stays = {buffer: stays_in(run, buffer, ring) for buffer, ring in rings.items()}
    if not any(len(each.row) for each in stays.values()):
        return ""
    arrivals = np.sort(np.concatenate([each.first for each in stays.values()]))
    until = arrivals[:_MOST_STAYS][-1]
    drawn = {buffer: Stays(*[column[each.first <= until] for column in each]) for buffer, each in stays.items()}
    # Arrivals and departures are evenly spaced, so that the shortest stay has room for its number.
    events = np.unique(np.concatenate([column for each in drawn.values() for column in (each.first, each.last)]))
    about = "Each bar runs from a first store to the last use, and time goes to the right."
    if len(arrivals) > _MOST_STAYS:
        about += f" These are the first {_MOST_STAYS} of {len(arrivals):,}."
    if not run.tracer.run.is_whole:
        about += " Only the steps that ran are drawn."
    parts = []
    for buffer, ring in rings.items():
        limit = f" (the first {_MOST_SLOTS} of {ring.slots:,})" if ring.slots > _MOST_SLOTS else ""
        parts.append(
            f"<div>The ring of <b>{escape(buffer.name)}</b>: the {noun(run, buffer, ring)} in each slot{limit}</div>"
        )
        parts.append(_lanes(ring, drawn[buffer], events))
    return f'<div class="tk-ring tk-still">{"".join(parts)}{note(about)}</div>'


def _lanes(ring: Ring, stays: Stays, events: Integers) -> str:
    """A lane for each slot, and a bar for each stay."""
    unit, lanes = min((_WIDTH - _LABELS) / len(events), 24), min(ring.slots, _MOST_SLOTS)
    shapes = [
        f'<text class="tk-label" x="{_LABELS - 6}" y="{slot * _LANE + 12}">slot {slot}</text>' for slot in range(lanes)
    ]
    firsts, lasts = np.searchsorted(events, stays.first), np.searchsorted(events, stays.last)
    for row, first, last in zip(stays.row, firsts, lasts, strict=True):
        x, y, width = _LABELS + first * unit, row % ring.slots * _LANE, (last - first + 1) * unit - 2
        if row % ring.slots < lanes:
            shapes.append(f'<rect x="{x:.1f}" y="{y}" width="{width:.1f}" height="{_LANE - 2}" rx="3"/>')
            shapes.append(f'<text x="{x + width / 2:.1f}" y="{y + 12}">{row}</text>')
    height = lanes * _LANE
    return f'<svg width="{_WIDTH}" height="{height}" viewBox="0 0 {_WIDTH} {height}">{"".join(shapes)}</svg>'


def noun(run: Trace, buffer: Buffer, ring: Ring) -> str:
    """What a slot holds."""
    dimensions = len(run.accesses.shape_of(buffer))
    if ring.side == 0:
        return "row" if dimensions > 1 else "element"
    return "column" if ring.side == dimensions - 1 else f"slice of axis {ring.side}"
