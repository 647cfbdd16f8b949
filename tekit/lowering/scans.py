"""Bounds inference for a scan: how many steps it runs, for which elements, and how many rows it keeps.

A step may read any element of the row before, so in general a row is computed whole. But along a dimension that every
read in the cell passes on unchanged, as `i` in `state[t, i] = state[t - 1, i] + X[t, i]`, elements are independent,
and only those that are read are needed. The steps end with the last row that is read.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping

from tekit.dsl.scan import ScanOp, cell_of
from tekit.dsl.stage import Stage
from tekit.dsl.tensor import Operation
from tekit.errors import ScheduleError
from tekit.ir import index, values
from tekit.ir.expr import Expr, Var
from tekit.ir.index import ONE, ZERO
from tekit.ir.prove import most
from tekit.ir.rewrite import loads, substitute
from tekit.ir.spans import Span
from tekit.lowering.bounds import clipped, hull_of_all, relaxed_loops, spans_read
from tekit.lowering.inline import inlined_body
from tekit.lowering.plan import SUNK, Consumers, Placement, Plan, Region, ScanRegion

Side = tuple[Operation, int]  # one dimension of an operation's results


def scan_region(placement: Placement, consumers: Consumers, is_wanted_whole: bool) -> ScanRegion:
    scan, depth = placement.stage.op, len(placement.outer)
    assert isinstance(scan, ScanOp)
    groups = _independent_sides(placement.stage, scan)
    first_sides = {(update.op, 0) for update in scan.update}
    times = frozenset(side for group in groups if not first_sides.isdisjoint(group) for side in group)
    if is_wanted_whole or _parts_have_other_uses(placement.stage, scan):
        if placement.outer:
            raise ScheduleError(
                f"`{placement.name}` cannot be computed a part at a time: it is wanted whole, or its init is.",
                "Leave it out of the arguments, and let nothing else read its init; or use compute_root.",
                placement.origin.location,
            )
        return ScanRegion(scan.rows, None, {}, times)
    read: dict[Side, list[Span | None]] = defaultdict(list)
    rows: list[Span | None] = []
    for consumer, its_loads in consumers.items():
        for result, update in zip(scan.outputs, scan.update, strict=True):
            own = [load for load in its_loads if load.source is result]
            for side, spans in enumerate(spans_read(consumer, own, relaxed_loops(consumer, depth, placement.audience))):
                read[update.op, side] += spans
            rows += [span for spans in spans_read(consumer, own, _in_step(placement, consumer))[:1] for span in spans]
    sides: dict[Side, tuple[Expr, Expr]] = {}
    for group in [group for group in groups if times.isdisjoint(group)]:
        op, side = group[0]
        start, size = clipped(hull_of_all([span for each in group for span in read[each]]), op.shape[side])
        if start is not ZERO or size is not op.shape[side]:
            sides |= dict.fromkeys(group, (start, size))
    if (last_rows := hull_of_all(rows)) is None:
        return ScanRegion(scan.rows, None, sides, times)
    steps = index.minimum(index.sub(index.shift(last_rows.last, 1), scan.first_row), scan.rows)
    return ScanRegion(steps, index.shift(last_rows.width, 1), sides, times)


def _in_step(placement: Placement, consumer: Plan) -> set[Var]:
    """The counters that one run of the steps serves. Lanes run them together, and so do a block's threads."""
    scope = "global" if placement.is_top else "shared"
    lanes = {loop.var for loop in placement.outer if loop.kind in SUNK and loop.var is not None}
    return relaxed_loops(consumer, len(placement.outer), scope) | lanes


def _parts_have_other_uses(stage: Stage, scan: ScanOp) -> bool:
    """Whether an init, which lives in the scan's first rows, is also a tensor in its own right."""
    inits = {tensor for each in scan.init for tensor in each.op.outputs}
    is_read = any(not inits.isdisjoint(other.op.input_tensors) for other in stage.siblings if other is not stage)
    return is_read or inits != set(scan.init) or any(stage.schedule[each].is_output for each in scan.stored)


def _independent_sides(stage: Stage, scan: ScanOp) -> list[list[Side]]:
    """Groups of dimensions, among the scan's tensors, that are one and the same index all through the cell."""
    schedule = stage.schedule
    cell = [schedule[op] for op in cell_of(scan, [each.op for each in schedule.stages])]
    inside = {each.origin_op for each in cell} | {state.op for state in scan.state_placeholder}
    groups: dict[Side, list[Side]] = {}
    dependent: set[Side] = {(state.op, 0) for state in scan.state_placeholder}

    def join(first: Side, second: Side) -> None:
        merged = list(dict.fromkeys([*groups.get(first, [first]), *groups.get(second, [second])]))
        groups.update(dict.fromkeys(merged, merged))

    for init, update, state in zip(scan.init, scan.update, scan.state_placeholder, strict=True):
        for side in range(1, state.ndim):
            join((update.op, side), (init.op, side))
            join((update.op, side), (state.op, side))
    for reader in [each for each in cell if not each.inlined]:
        own = {axis.var: side for side, axis in enumerate(reader.op.axis)}
        for load in [load for load in loads(inlined_body(reader)) if load.source.op in inside]:
            for side, at in enumerate(load.args):
                if isinstance(at, Var) and at in own:
                    join((reader.origin_op, own[at]), (load.source.op, side))
                else:
                    dependent.add((load.source.op, side))
    distinct = {group[0]: group for group in groups.values() if dependent.isdisjoint(group)}
    return [group for group in distinct.values() if len({op.shape[side] for op, side in group}) == 1]


def region_of_part(part: Placement, scan: Plan) -> Region:
    """What an init computes, or an update in each step."""
    op = scan.stage.op
    assert isinstance(op, ScanOp) and scan.scan is not None
    if scan.loops[0] is part.site:
        return scan.scan.of(part.stage.origin_op, _row(scan), ONE)
    return scan.scan.of(part.stage.origin_op, ZERO, op.first_row)


def stays_in_region(stage: Stage, scan: Plan) -> list[Expr]:
    """Conditions on the axes of a stage of the cell. Its own region may hang over the state's, where nothing is."""
    assert scan.scan is not None
    limits = {**scan.scan.sides, **dict.fromkeys(scan.scan.times, (_row(scan), ONE))}
    conditions = []
    for side, axis in enumerate(stage.op.axis):
        if known := limits.get((stage.origin_op, side)):
            conditions += values.conjuncts(values.within(index.sub(axis.var, known[0]), known[1]))
    return conditions


def _row(scan: Plan) -> Expr:
    """The row that a step computes."""
    assert isinstance(scan.stage.op, ScanOp)
    return index.add(scan.stage.op.first_row, scan.loops[0].value)


def rows_alive(scan: Plan, plans: Mapping[Stage, Plan]) -> Expr | None:
    """How many rows a ring must hold, if fewer than all: for the cell to look back, and for the readers afterwards."""
    op, time = scan.stage.op, scan.loops[0]
    assert isinstance(op, ScanOp) and scan.scan is not None
    needs = [op.first_row.hi, math.inf if scan.scan.rows_read is None else scan.scan.rows_read.hi]
    for plan in [plan for plan in plans.values() if time in plan.outer]:
        for load in [load for load in loads(plan.body) if load.source in op.state_placeholder]:
            needs.append(most(index.sub(_row(scan), substitute(load.args[0], plan.bindings))) + 1)
    return index.number(max(needs)) if max(needs) < op.shape[0].hi else None
