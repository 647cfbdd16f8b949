"""Call a registered Python function, one lane at a time, and account for the memory that it is given."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tekit.backends.sim.lanes import Getter, LaneIndex, Lanes, LaneValue
from tekit.backends.sim.memory import differ
from tekit.backends.sim.models import Integers
from tekit.backends.sim.state import RunState
from tekit.ir.expr import Call, Window
from tekit.ir.stmt import Stmt
from tekit.runtime import externs


class WindowArgument:
    """A window that a call is given. The call counts as reading or writing all of it, unless it is a bare pointer."""

    def __init__(self, state: RunState, stmt: Stmt, window: Window, getters: Sequence[Getter]) -> None:
        self.stmt = stmt
        self.window = window
        self.getters = getters  # of its offset, and then of each dimension's extent and stride
        self.memory = state.memory(window.source)
        self.sites = {
            access: state.new_site(window.source, stmt, window.offset, access == "w") for access in window.access
        }

    def open(self, lane: Lanes) -> NDArray[Any]:
        """The array that the function gets."""
        memory, access = self.memory, self.window.access
        offset, *dimensions = [int(getter(lane)) for getter in self.getters]
        shape, strides = dimensions[::2], dimensions[1::2]
        along_each = [np.arange(extent) * stride for extent, stride in zip(shape, strides, strict=True)]
        offsets = np.ravel(offset + sum(np.ix_(*along_each)))
        if offsets.size and (offsets.min() < 0 or offset > memory.size):
            memory.report_out_of_range(self.stmt, lane, 0, (int(offsets.min()),))
        if not dimensions:  # nothing says which elements a bare pointer reaches
            offsets = offsets[:0]

        start = int(memory.address(lane, 0))
        self.own = memory.data[start : start + memory.size]  # this lane's copy of the buffer
        self.reachable = slice(start + offset, start + memory.size)
        # An intrinsic may declare more than it touches. It then works on a longer copy, so that it can harm nothing.
        beyond = int(offsets.max(initial=-1)) + 1 - memory.size
        self.given = np.pad(self.own, (0, beyond)) if beyond > 0 else self.own
        self.offsets: Integers = offsets[offsets < memory.size]
        self.before = self.own[self.offsets] if access == "rw" else None
        if access == "r" and self.offsets.size:
            memory.note_read(self.sites["r"], *_lane_for_each(lane, self.offsets), must_be_written=False)
        view: NDArray[Any] = externs.window_of(self.given, offset, shape, strides, access)
        return view

    def close(self, lane: Lanes) -> None:
        """Account for what the function wrote."""
        memory, offsets = self.memory, self.offsets
        if "w" not in self.sites:
            return
        if self.given is not self.own:
            self.own[:] = self.given[: memory.size]
        if memory.written is not None:
            written = self.reachable if self.window.is_pointer else memory.address(lane, offsets)
            memory.written[written] = True
        if self.before is not None:  # a call may use any part of such a window: only its changes can be seen
            offsets = offsets[differ(self.before, self.own[offsets])]
        if offsets.size:
            memory.note_write(self.sites["w"], *_lane_for_each(lane, offsets))


def _lane_for_each(lane: Lanes, offsets: Integers) -> tuple[Lanes, LaneIndex]:
    return lane.widen(len(offsets)), offsets if len(offsets) > 1 else offsets[0]


def compile_call(
    state: RunState, stmt: Stmt, node: Call, arguments: Sequence[Getter], windows: Sequence[WindowArgument]
) -> Getter:
    """`arguments` has a getter for each argument. Those that open `windows` are among them."""
    location = stmt.origin.location
    function = state.lookup(node.name, location)

    def call_in(lane: Lanes) -> LaneValue:
        operands = [getter(lane) for getter in arguments]
        result = externs.run(node, function, operands, location)
        for window in windows:
            window.close(lane)
        return result

    def call(lanes: Lanes) -> LaneValue:
        if lanes.count == 1:
            return call_in(lanes)
        results = np.empty(lanes.count, node.type)
        whole, places = lanes.within or (lanes, np.arange(lanes.count))
        for number in range(lanes.count):
            lane = Lanes(lanes, number)
            lane.within = whole, places[number : number + 1]
            results[number] = call_in(lane)
        return results

    return call
