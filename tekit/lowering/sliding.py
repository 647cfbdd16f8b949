"""Sliding windows and storage folding: a stage that is stored further out than it is computed.

    P = allocate(float32[3, 64])                    a ring: row y is kept at y % 3
    for y in range(62):
        for row in range(3):
            if y < 1 or 2 <= row:  P[(y + row) % 3, :] = ...
        C[y, :] = P[y % 3, :] + P[(y + 1) % 3, :] + P[(y + 2) % 3, :]

An element is old if it was needed one step ago, of any loop between the two levels. It was then computed, or
old already, so this needs no proof that the region moves steadily or in one direction.

An old element has been needed at every step since it was computed, of the outermost loop that keeps any. A ring as
large as what one such step needs has therefore not been written over it.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from tekit.dsl.legality import listed
from tekit.errors import ScheduleError
from tekit.ir import index, values
from tekit.ir.dtypes import Bound
from tekit.ir.expr import Expr, Var, is_static
from tekit.ir.index import ZERO
from tekit.ir.prove import least, most
from tekit.ir.rewrite import substituter
from tekit.ir.spans import Span, relax
from tekit.lowering.bounds import clipped
from tekit.lowering.plan import Loop, Placement, Plan, Region, SlidingWindow

_AT_ONCE = {"parallel": "is parallel", "vectorized": "is vectorized", "vthread": "is a virtual thread"}


def sliding_window(placement: Placement, region: Region, scan: Plan | None) -> SlidingWindow | None:
    """None unless the stage's memory outlives some loop around it. The stage may follow from the state of a `scan`."""
    loops = [loop for loop in _loops_outlived(placement, scan) if loop.var is not None]
    if not loops:
        return None
    is_new: list[Expr] = []
    held, rings = region, frozenset[int]()
    for group in reversed(_moving_together(loops, region)):
        inner = loops[loops.index(group[-1]) + 1 :]
        steps_differ = any(loop.extent.reads or loop.extent.free & _counters(group) for loop in inner)
        if not steps_differ and (condition := _is_new(placement, _swept(region, inner) or region, group)) is not None:
            is_new.insert(0, condition)
            held = _needed_in_one_step(placement, region, _counters(inner))
            rings = frozenset(side for side, start in enumerate(held.start) if start.free & _counters(group))
    return SlidingWindow(tuple(loops), held, rings, is_new)


def _counters(loops: Sequence[Loop]) -> set[Var]:
    return {loop.var for loop in loops if loop.var is not None}


def _loops_outlived(placement: Placement, scan: Plan | None) -> Sequence[Loop]:
    level, outer, name = placement.stage.storage, placement.outer, placement.name
    if level is None:
        return ()
    problems = {loop: problem for loop in outer if (problem := _why_not_outlived(loop, placement))}
    if scan is not None:
        problems[scan.loops[0]] = "has another state at each step"
    if level.site is not None:
        parent, axis = level.site.parent, level.site.parent.follow(level.site.axis)
        start = next((at + 1 for at, loop in enumerate(outer) if loop.stage is parent and loop.axis is axis), None)
    elif level.is_rolling:
        # If the innermost loop itself is such a one, it is refused below.
        start = min(max([outer.index(loop) + 1 for loop in problems], default=0), len(outer) - 1) if outer else None
    else:
        start = 0
    if start is None:
        where = f"inside {listed([loop.axis for loop in outer])}" if outer else "whole, outside every loop"
        raise ScheduleError(
            f"cannot follow `{level.step}`: `{name}` is computed {where}, and must be stored there or further out.",
            f"Call s[{name}].compute_at(...) with a loop inside the one where it is stored.",
            level.step.location,
        )
    if between := [loop for loop in outer[start:] if loop in problems]:
        loop = between[-1]
        raise ScheduleError(
            f"cannot store `{name}` outside `{loop.axis.name}` and compute it inside: that loop {problems[loop]}, "
            "so one step cannot count on what another has left.",
            f"Store `{name}` at that loop or further in, and compute it at a serial loop inside. "
            "For one, split the loop, and keep its inner part serial.",
            level.step.location,
        )
    if placement.stage.double_buffered and _counters(outer[start:]):
        raise ScheduleError(f"`{name}` cannot both slide and be double-buffered.", "Drop one.", level.step.location)
    return outer[start:]


def _why_not_outlived(loop: Loop, placement: Placement) -> str | None:
    if loop.tag:
        return f"is bound to {loop.tag}"
    launches = all(each.kind == "time" for each in placement.outer[: placement.outer.index(loop) + 1])
    return "launches a kernel at each step" if launches and placement.grid else _AT_ONCE.get(loop.kind)


def _moving_together(loops: Sequence[Loop], region: Region) -> list[list[Loop]]:
    """Neighbouring loops that take the region on along the same sides, as a split's two parts do, count as one."""

    def sides_moved(loop: Loop) -> object:
        sides = [side for side, start in enumerate(region.start) if loop.var in start.free]
        return sides if sides and is_static(loop.extent) else loop

    groups = []
    for group in [list(group) for _, group in groupby(loops, sides_moved)]:
        goes_back = any(move.least < 0 < move.most for move in _moves(region, group))
        groups += [[loop] for loop in group] if goes_back else [group]
    return groups


class _Move(NamedTuple):
    """Where a side of the region started one step ago, and the least and the most that it can have advanced since."""

    before: Expr
    least: Bound
    most: Bound


def _step_number(group: Sequence[Loop]) -> Expr:
    step: Expr = ZERO
    for loop in group:
        step = index.add(index.mul(step, loop.extent), loop.value)
    return step


def _moves(region: Region, group: Sequence[Loop]) -> list[_Move]:
    earlier = index.unravel(index.shift(_step_number(group), -1), [loop.extent for loop in group])
    one_step_ago = substituter({loop.value: value for loop, value in zip(group, earlier, strict=True)})
    advances = [index.sub(start, one_step_ago(start)) for start in region.start]
    return [_Move(one_step_ago(start), least(by), most(by)) for start, by in zip(region.start, advances, strict=True)]


def _is_new(placement: Placement, region: Region, group: Sequence[Loop]) -> Expr | None:
    """The condition that an element was not in `region` one step of `group` ago; None if none ever was."""
    reasons = [index.less_equal(_step_number(group), ZERO)]
    for axis, size, move in zip(placement.stage.op.axis, region.shape, _moves(region, group), strict=True):
        if size.hi <= max(move.least, -move.most):
            return None
        if move.most > 0:
            reasons.append(index.less_equal(index.add(move.before, size), axis.var))
        if move.least < 0:
            reasons.append(index.less(axis.var, move.before))
    return values.any_of(reasons)


def _swept(region: Region, loops: Sequence[Loop]) -> Region | None:
    """All that the region covers while `loops` run, if that is a box with no gaps."""
    start, shape = list(region.start), list(region.shape)
    for loop in reversed(loops):
        sides = [side for side, at in enumerate(start) if loop.var in at.free]
        if not is_static(loop.extent) or len(sides) > 1:
            return None
        for side in sides:
            stride = index.terms_of(start[side])[0].get(loop.value, 0)
            start[side] = index.combine([(start[side], 1), (loop.value, -stride)])
            if loop.var in start[side].free or not 0 < stride <= shape[side].lo:
                return None
            shape[side] = index.combine([(shape[side], 1), (loop.extent, stride)], -stride)
    return Region(tuple(start), tuple(shape))


def _needed_in_one_step(placement: Placement, region: Region, inner: set[Var]) -> Region:
    """The region, as far as it moves while the `inner` loops run."""
    sides = []
    for start, size, extent in zip(region.start, region.shape, placement.stage.op.shape, strict=True):
        if start.free.isdisjoint(inner):
            sides.append((start, size))
        else:
            moves = relax(start, inner)
            sides.append(clipped(moves and Span(moves.base, index.shift(index.add(moves.width, size), -1)), extent))
    return Region(tuple([start for start, _ in sides]), tuple([size for _, size in sides]))
