"""Plan every stage: where it is computed, the region that is needed there, and the loops that cover that region.

Consumers come first, since what a producer must compute follows from the loops of the stages that read it.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection

from tekit.dsl.axes import IterVar, Range
from tekit.dsl.scan import ScanOp
from tekit.dsl.stage import Stage, StageGraph
from tekit.dsl.tensor import Operation, PlaceholderOp
from tekit.ir.builtins import FRAGMENT_SCOPES, WARP
from tekit.ir.depth import recursive
from tekit.ir.expr import Load
from tekit.ir.index import ZERO, number
from tekit.ir.rewrite import loads, substitute
from tekit.lowering import checks, scans
from tekit.lowering.bounds import infer_region
from tekit.lowering.fused_runs import is_read, run_served
from tekit.lowering.loops import lay_out, lay_out_opaque
from tekit.lowering.placement import Placer
from tekit.lowering.plan import Consumers, Placement, Plan, Plans
from tekit.lowering.sliding import sliding_window


@recursive
def plan_stages(schedule: StageGraph, arguments: Collection[Operation] = ()) -> Plans:
    """A plan for each stage that has loops. The `arguments` are computed whole."""
    plans: dict[Stage, Plan] = {}
    consumers_of: dict[Operation, dict[Plan, list[Load]]] = defaultdict(dict)
    placer = Placer(schedule)
    parents = {stage.attachment.parent for stage in schedule.stages if stage.attachment}
    for stage in reversed(schedule.stages):
        consumers = consumers_of[stage.origin_op]
        has_opaque_consumer = any(not consumer.body for consumer in consumers)  # a scan or an extern
        is_wanted_whole = stage.is_output or stage.origin_op in arguments or has_opaque_consumer
        is_needed = is_wanted_whole or (consumers and not stage.inlined)
        if isinstance(stage.op, PlaceholderOp) or not is_needed:
            checks.inlined_stages_store_nothing(stage)
            continue
        placement = placer.place(stage, consumers, plans)
        if placement.body:
            scan = plans.get(placer.scan_of[stage]) if stage in placer.scan_of else None
            plan = _plan_computed(placement, consumers, is_wanted_whole, scan, has_producers=stage in parents)
            for load in loads(plan.body):
                consumers_of[load.source.op].setdefault(plan, []).append(load)
        else:
            is_scan = isinstance(stage.op, ScanOp)
            plan = lay_out_opaque(
                placement, scans.scan_region(placement, consumers, is_wanted_whole) if is_scan else None
            )
            for tensor in stage.op.input_tensors:
                consumers_of[tensor.op][plan] = []
        plans[stage] = plan
    for plan in plans.values():
        if plan.scope in FRAGMENT_SCOPES and plan.grid is not None:  # a schedule need not name the lanes of its warps
            plan.grid.thread("threadIdx.x", number(WARP), plan.origin)
    return Plans(dict(reversed(plans.items())))


def _plan_computed(
    placement: Placement, consumers: Consumers, is_wanted_whole: bool, scan: Plan | None, has_producers: bool
) -> Plan:
    """The plan of a stage from te.compute, which may be a part of a `scan`."""
    if scan is not None and scan in consumers:
        return lay_out(placement, scans.region_of_part(placement, scan), has_producers)
    region = infer_region(placement, consumers, is_wanted_whole)
    if is_wanted_whole and not placement.is_top:
        checks.regions_tile_the_tensor(placement, region)
    # Three things can leave out some of the region. A window relies on all of it being there, so it excludes a run.
    window = sliding_window(placement, region, scan)
    run = None if window or is_wanted_whole else run_served(placement, consumers)
    conditions = window.is_new if window else is_read(run) if run else []
    if scan is not None:
        conditions = conditions + scans.stays_in_region(placement.stage, scan)
    return lay_out(placement, region, has_producers, conditions, window, run)


def InferBound(schedule: StageGraph) -> dict[IterVar, Range]:
    """The range that each axis of each stage runs through, where the stage stands."""
    ranges = {axis: axis.range for stage in schedule.stages for axis in stage.op.axis + stage.op.reduce_axis}
    for plan in plan_stages(schedule).values():
        op = plan.stage.op
        starts = dict(zip(op.axis, plan.region.start, strict=False))
        if plan.reduction is not None:
            for axis, start in zip(op.reduce_axis, plan.reduction.starts, strict=True):
                starts[axis] = substitute(start, plan.bindings)
        for axis, extent in plan.extents.items():
            ranges[axis] = Range(starts.get(axis, ZERO), extent)
        for axis, annotation in plan.stage.annotations.items():
            if annotation.thread is not None:
                ranges[annotation.thread] = annotation.thread.dom or ranges[axis]
    return ranges
