"""Plan every stage, consumers first: where it stands, and the box of it that its readers need there.

C[i.outer * 4 + i.inner] reads P[i] and P[i + 2]
P at i.outer computes the 6 elements from i.outer * 4
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Sequence

from tekit.dsl.axes import IterVar, Range
from tekit.dsl.extern import ExternOp
from tekit.dsl.relations import Split, descendants, values_up
from tekit.dsl.scan import ScanOp, cell
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage
from tekit.dsl.tensor import ComputeOp, Operation, PlaceholderOp
from tekit.ir import index
from tekit.ir.expr import Const, Expr, Load, Var, is_static, loop_variable, make_room
from tekit.ir.index import ONE, ZERO
from tekit.ir.prove import holds
from tekit.ir.rewrite import Rewriter, loads, substitute, substituter
from tekit.ir.spans import Span, hull, relax
from tekit.ir.stmt import TEXTURE_SCOPES
from tekit.lowering import checks, threads
from tekit.lowering.inline import inlined_body
from tekit.lowering.loops import lay_out
from tekit.lowering.plan import Loop, Plan

Readers = dict[Plan, list[Load]]
Box = tuple[tuple[Expr, ...], tuple[Expr, ...]]


def plan_stages(schedule: Schedule, arguments: Collection[Operation] = ()) -> dict[Stage, Plan]:
    """A plan for each stage that has loops, inputs first. The `arguments` are computed whole."""
    plans: dict[Stage, Plan] = {}
    readers: dict[Operation, Readers] = defaultdict(dict)
    scans = _scans_around(schedule)
    kernels = threads.stages_starting_kernels(schedule)
    hosts = {stage.attachment.subject for stage in schedule.stages if stage.attachment}
    for stage in reversed(schedule.stages):
        op, its_readers = stage.op, readers[stage.origin_op]
        wanted_whole = stage.is_output or stage.origin_op in arguments or any(not plan.body for plan in its_readers)
        if isinstance(op, PlaceholderOp) or (stage.inlined and not wanted_whole) or not (its_readers or wanted_whole):
            continue
        outer = _loops_around(stage, plans, scans.get(stage), its_readers)
        make_room(len(outer))
        body = inlined_body(stage) if isinstance(op, ComputeOp) else ()
        plan = plans[stage] = Plan(stage, body, outer, stage.scope, None)
        threads.enter_kernel(plan, plans, kernels)
        if plan.site:
            plan.site.producers.insert(0, plan)
        if isinstance(op, ComputeOp):
            plan.base, plan.shape = _box(plan, its_readers, wanted_whole)
            if wanted_whole and not plan.is_top:
                checks.tiles_cover_the_tensor(plan)
            lay_out(plan, stage in hosts)
            for load in loads(body):
                readers[load.source.op].setdefault(plan, []).append(load)
        else:
            plan.base, plan.shape = (), ()
            if isinstance(op, ScanOp):
                time = None if op.rows is ONE else loop_variable(op.scan_axis.name, op.rows)
                plan.loops = (Loop(stage, op.scan_axis, op.rows, "time", time),)
            assert isinstance(op, ScanOp | ExternOp)
            for tensor in op.input_tensors:
                readers[tensor.op][plan] = []
    return dict(reversed(plans.items()))


def _scans_around(schedule: Schedule) -> dict[Stage, Stage]:
    """For each stage that runs once for each row of a scan, that scan."""
    scans = [stage for stage in schedule.stages if isinstance(stage.op, ScanOp)]
    ops = [stage.op for stage in schedule.stages]
    for scan in scans:
        checks.scan_parts_stay_put(scan)
    return {schedule[op]: scan for scan in scans for op in cell(scan.op, ops)}


def _loops_around(stage: Stage, plans: dict[Stage, Plan], scan: Stage | None, readers: Readers) -> tuple[Loop, ...]:
    if stage.attachment:
        parent = plans.get(stage.attachment.subject)
        axis = stage.attachment.subject.follow(stage.attachment.axis)
        place = next((at for at, loop in enumerate(parent.loops) if loop.axis is axis), None) if parent else None
        outer = None if parent is None or place is None else parent.outer + parent.loops[: place + 1]
    else:
        outer = plans[scan].loops if scan in plans and scan else ()
    if outer != ():
        checks.readers_are_inside(stage, outer, readers)
    assert outer is not None
    return outer


def _box(plan: Plan, readers: Readers, wanted_whole: bool) -> Box:
    shape, site = tuple(plan.stage.op.shape), plan.site
    whole = (ZERO,) * len(shape), shape
    if site and site.kind == "time" and any(tensor in site.stage.op.update for tensor in plan.stage.op.outputs):
        return (index.add(site.stage.op.first_row, site.value), *whole[0][1:]), (ONE, *shape[1:])
    if (wanted_whole and plan.is_top) or plan.scope in TEXTURE_SCOPES:
        return whole
    base, sizes = needed_box(shape, readers, len(plan.outer), "global" if plan.is_top else plan.scope)
    return base, sizes if wanted_whole else _in_whole_tiles(plan.stage, base, sizes)


def _in_whole_tiles(stage: Stage, base: Sequence[Expr], sizes: tuple[Expr, ...]) -> tuple[Expr, ...]:
    """Grow a tensorized stage's box to whole tiles where the tensor has room, or cropping would undo its padding."""
    if not (claimed := stage.claimed_loops):
        return sizes
    grown = []
    for axis, start, size, extent in zip(stage.op.axis, base, sizes, stage.op.shape, strict=True):
        family = descendants(stage.relations, [axis])
        factors = [
            split.factor
            for split in stage.relations
            if isinstance(split, Split)
            and split.parent in family
            and split.inner in claimed
            and split.factor is not None
        ]
        whole = index.mul(index.ceildiv(size, factors[0]), factors[0]) if factors else size
        grown.append(whole if holds(index.less_equal(index.add(start, whole), extent)) else size)
    return tuple(grown)


def needed_box(shape: Sequence[Expr], readers: Readers, depth: int, scope: str) -> Box:
    """What `readers` read of a tensor in `scope`, during one step of their outermost `depth` loops."""
    spans: list[list[Span | None]] = [[] for _ in shape]
    for reader, reads in readers.items():
        relaxed = _relaxed(reader, depth, scope)
        bind = _in_loops(reader, relaxed)
        for found, places in zip(spans, zip(*[read.args for read in reads], strict=True), strict=False):
            found += [None if at.reads else relax(at, relaxed) for at in map(bind, dict.fromkeys(places))]
    sides = [_clip(found, extent) for found, extent in zip(spans, shape, strict=True)]
    return tuple([base for base, _ in sides]), tuple([extent for _, extent in sides])


def _relaxed(reader: Plan, depth: int, scope: str) -> set[Var]:
    """The loops that one copy of a buffer must serve: those inside it, and the threads that share it."""
    path = reader.path
    relaxed = {loop.var for loop in path[depth:] if loop.var is not None and loop.kind != "thread"}
    if reader.threads is not None and scope != "local":
        relaxed |= {loop.var for loop in path if loop.var is not None and loop.kind == "vthread"}
        relaxed |= {thread.var for thread in reader.threads.values() if scope != "shared" or not thread.is_block}
    return relaxed


def _in_loops(reader: Plan, relaxed: set[Var]) -> Rewriter:
    """Writes the reader's axes in its loops. An axis that runs whole counts as one loop, which has no tail."""
    stage = reader.stage
    whole = {loop.axis for loop in reader.loops if loop.var is None or loop.var in relaxed} if reader.ragged else set()
    for relation in reversed(stage.relations if whole else []):
        if whole.issuperset(relation.results):
            whole.update(relation.sources)
    exact = {
        axis: loop_variable(axis.name, reader.extents[axis])
        for axis in reader.ragged
        if axis in whole and is_static(reader.extents[axis])
    }
    if not exact:
        return substituter(reader.bindings)
    relaxed.update(exact.values())
    known = {axis: ZERO if var.extent is ONE else var for axis, var in exact.items()}
    found = values_up(stage.relations, reader.extents, {loop.axis: loop.value for loop in reader.loops} | known)
    reduce = reader.reduction
    starts = reader.base + (() if reduce is None else reduce.starts)
    bindings: dict[Var, Expr] = {}
    for axis, start in zip(stage.op.axis + stage.op.reduce_axis, starts, strict=True):
        bindings[axis.var] = index.add(substitute(start, bindings), found[axis])
    return substituter(bindings)


def _clip(spans: list[Span | None], extent: Expr) -> tuple[Expr, Expr]:
    """The start and size of one side of a box, no larger than the tensor's own `extent`."""
    known = [span for span in spans if span]
    span = hull(known) if known and len(known) == len(spans) else None
    if span is None:
        return ZERO, extent
    size = index.shift(span.width, 1)
    if type(extent) is Const:
        first, last = max(span.base.lo, 0), min(span.last.hi, extent.value - 1)
        if last - first < size.lo or type(size) is not Const:
            return index.number(first if last >= first else 0), index.number(max(last - first + 1, 0))
    elif holds(index.less_equal(extent, size)):
        return ZERO, extent
    elif is_static(span.base) and type(size) is not Const:
        start, end = index.maximum(span.base, ZERO), index.shift(span.last, 1)
        return start, index.sub(end if holds(index.less_equal(end, extent)) else index.minimum(end, extent), start)
    return span.base, size


def InferBound(schedule: Schedule) -> dict[IterVar, Range]:
    """The range that each axis of each stage runs through, where the stage stands."""
    ranges: dict[IterVar, Range] = {}
    plans = plan_stages(schedule)
    for stage in schedule.stages:
        ranges |= {axis: axis.dom for axis in stage.op.axis + stage.op.reduce_axis}
    for plan in plans.values():
        reduce, op = plan.reduction, plan.stage.op
        roots = plan.base + (() if reduce is None else tuple(substitute(at, plan.bindings) for at in reduce.starts))
        starts = dict(zip(op.axis + op.reduce_axis, roots, strict=False))
        ranges |= {axis: Range(starts.get(axis, ZERO), extent) for axis, extent in plan.extents.items()}
        for axis, mark in plan.stage.marks.items():
            if isinstance(mark.target, IterVar):
                ranges[mark.target] = mark.target.dom or ranges[axis]
    return ranges
