"""Give a stage its loops: an extent and a counter for each leaf axis, a value for every axis, and the guards.

A region of 10 from `start`, with i split by 4:

    loops    i.outer < 3,  i.inner < 4
    values   i = start + i.outer * 4 + i.inner
    guards   i.outer * 4 + i.inner < 10
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from tekit.dsl.axes import IterVar
from tekit.dsl.dataflow import widest_extents
from tekit.dsl.relations import Fuse, Relation, ancestors, descendants, extents_down, tail_guards, values_up
from tekit.dsl.scan import ScanOp
from tekit.errors import ScheduleError
from tekit.ir import index, values
from tekit.ir.expr import Const, Expr, Reduce, Var, is_static, loop_variable
from tekit.ir.index import ONE, TRUE, ZERO
from tekit.ir.prove import facts_inside, holds
from tekit.ir.rewrite import substitute
from tekit.ir.stmt import TEXTURE_SCOPES
from tekit.lowering import threads
from tekit.lowering.plan import SUNK, FusedRun, Loop, Placement, Plan, Region, ScanRegion, SlidingWindow, origin_of


def lay_out(
    placement: Placement,
    region: Region,
    has_producers: bool,
    conditions: Sequence[Expr] = (),
    window: SlidingWindow | None = None,
    run: FusedRun | None = None,
) -> Plan:
    """The plan of a stage from te.compute. It `has_producers` if stages are attached to its loops.

    Of its region, it computes the elements that meet `conditions`, which are in its axes.
    """
    layout = _Layout(placement, region, has_producers)
    spatial_guards = layout.add_spatial_loops()
    skips = layout.unproved([substitute(condition, layout.bindings) for condition in conditions])
    spatial_guards += skips
    reduce = placement.reduction
    reduction_guards = [] if reduce is None else layout.add_reduction_loops(reduce, spatial_guards)
    loops = tuple([layout.loops[leaf] for leaf in placement.stage.leaf_iter_vars])
    plan = layout.plan(loops, spatial_guards, reduction_guards)
    if skips or window or run:
        plan = replace(plan, skips=frozenset(skips if _may_skip_producers(plan) else ()), window=window, run=run)
    threads.check_threads(plan)
    return plan


def _may_skip_producers(plan: Plan) -> bool:
    """Not on a GPU, where they hold barriers; and not if one of them leaves something for its next step."""
    inside = {plan.stage}
    for stage in reversed(plan.stage.siblings):
        if stage.attachment and stage.attachment.parent in inside:
            inside.add(stage)
            if stage.storage or stage.double_buffered or isinstance(stage.op, ScanOp):
                return False
    return plan.grid is None


def lay_out_opaque(placement: Placement, scan: ScanRegion | None) -> Plan:
    """The plan of an extern, which brings its own loops, or of a scan, which has one over its steps."""
    stage = placement.stage
    loops = [Loop(stage, axis, scan.steps, "time", _counter(axis, scan.steps)) for axis in stage.op.axis if scan]
    return replace(_Layout(placement, Region((), ()), has_producers=False).plan(tuple(loops), [], []), scan=scan)


def _counter(axis: IterVar, extent: Expr) -> Var | None:
    return None if extent is ONE else loop_variable(axis.name, extent)


class _Layout:
    """The loops of one stage so far."""

    def __init__(self, placement: Placement, region: Region, has_producers: bool) -> None:
        self.placement = placement
        self.region = region
        self.stage = placement.stage
        self.has_producers = has_producers
        self.loops: dict[IterVar, Loop] = {}
        self.extents: dict[IterVar, Expr] = {}
        self.values: dict[IterVar, Expr] = {}
        self.bindings: dict[Var, Expr] = {}
        self.ragged: list[IterVar] = []
        self.tails_of_terms: list[Expr] = []  # guards of reduction axes that were laid out with the spatial ones

    def plan(self, loops: tuple[Loop, ...], spatial: list[Expr], reduction: list[Expr]) -> Plan:
        at = self.placement
        placed = at.stage, at.body, at.outer, at.scope, at.grid, self.region
        return Plan(*placed, loops, self.extents, self.values, self.bindings, spatial, reduction, self.ragged)

    def add_spatial_loops(self) -> list[Expr]:
        """Add the loops that run through the region, and return their guards."""
        op, region = self.stage.op, self.region
        roots = dict(zip(op.axis, region.shape, strict=True))
        roots |= {relation.results[0]: ONE for relation in self.stage.relations if not relation.sources}
        reduce = self.placement.reduction
        if reduce is not None and self.stage.mixed_loops:  # then the reduction's loops cannot be laid out apart
            widest = widest_extents(self.stage.compute_op, reduce)
            roots |= {
                axis: index.maximum(self._widest(axis, widest), ONE) for axis in reduce.axis
            }  # even an empty sum begins
        guards = self._add_loops(roots)
        for axis, start, size, extent in zip(op.axis, region.start, region.shape, op.shape, strict=True):
            position = self.bindings[axis.var] = index.add(start, self.values[axis])
            # Inside the region is inside the tensor, unless the region itself hangs over an edge.
            if start.lo < 0:
                guards.append(index.not_negative(position))
            is_whole = start is ZERO and size is extent
            if not is_whole and not holds(index.less_equal(index.add(start, size), extent)):
                guards.append(index.less(position, extent))
        return self.unproved(guards)

    def add_reduction_loops(self, reduce: Reduce, spatial_guards: list[Expr]) -> list[Expr]:
        """Add the loops of the reduction axes, and return their guards.

        An axis whose extent varies, as `(0, i + 1)` does, runs just that far if `i` is settled where its loops begin.
        Otherwise it runs as far as it ever does, under a guard.
        """
        relations = self.stage.relations
        widest = dict(zip(reduce.axis, reduce.extents, strict=True))
        varying = [axis for axis, extent in widest.items() if not is_static(extent)]
        if varying:
            widest = widest_extents(self.stage.compute_op, reduce)
        fused = ancestors(relations, [each.fused for each in relations if isinstance(each, Fuse)])
        waiting = [axis for axis in reduce.axis if axis not in self.extents]
        alone = [axis for axis in waiting if axis in varying and axis not in fused]
        together = {axis: self._widest(axis, widest) for axis in waiting if axis not in alone}
        guards = self._add_loops(together) if together else []
        guards += self.tails_of_terms
        for axis, start, extent in zip(reduce.axis, reduce.starts, reduce.extents, strict=True):
            length = substitute(extent, self.bindings)
            if axis in alone:
                exact = self._exact_extent(axis, length, spatial_guards + guards)
                if exact is not None:
                    length = exact
                guards += self._add_loops({axis: self._widest(axis, widest) if exact is None else exact})
            if self.extents[axis] is not length:
                guards.append(index.less(self.values[axis], length))
            self.bindings[axis.var] = index.add(substitute(start, self.bindings), self.values[axis])
        return self.unproved(guards)

    def _add_loops(self, roots: Mapping[IterVar, Expr]) -> list[Expr]:
        """Add the loops that come from axes of these extents, and return their guards."""
        stage = self.stage
        family = descendants(stage.relations, roots)
        relations = [relation for relation in stage.relations if relation.results[0] in family]
        # A thread's or an intrinsic's loops keep the extents asked for, however small the tensor.
        owned = [axis for axis, annotation in stage.annotations.items() if annotation.owner is not None]
        alone = self._already_each_threads(relations, roots, owned) if owned and self.placement.is_private else []
        owned = [axis for axis in owned if axis not in alone]
        extents = extents_down(relations, roots, fixed=ancestors(relations, stage.tensorized_loops + owned))
        leaves = [leaf for leaf in stage.leaf_iter_vars if leaf in family]
        loops = [
            Loop(stage, leaf, ONE, "serial", None) if leaf in alone else self._loop(leaf, extents[leaf])
            for leaf in leaves
        ]
        found = values_up(relations, extents, {loop.axis: loop.value for loop in loops})
        tails = tail_guards(relations, extents, found)
        self.loops |= {loop.axis: loop for loop in loops}
        self.extents |= extents
        self.values |= found
        self.ragged += tails
        # A loop on more threads than it has steps leaves the rest idle.
        idle = [index.less(loop.value, extents[loop.axis]) for loop in loops if loop.extent is not extents[loop.axis]]
        if any(not root.is_reduction for root in roots) and any(root.is_reduction for root in roots):
            of_elements = descendants(relations, [root for root in roots if not root.is_reduction])
            self.tails_of_terms = [tails.pop(axis) for axis in list(tails) if axis not in of_elements]
        return [*idle, *tails.values()]

    def _already_each_threads(
        self, relations: Sequence[Relation], roots: Mapping[IterVar, Expr], owned: Sequence[IterVar]
    ) -> list[IterVar]:
        """A private stage's loops of one step that are bound to the very thread which its region follows."""
        grid, natural = self.placement.grid, extents_down(relations, roots)
        moving = frozenset().union(*[start.free for start in self.region.start])
        threads = {
            axis: grid.find(self.stage.annotations[axis].tag) for axis in owned if grid and not axis.is_reduction
        }
        return [
            axis for axis, thread in threads.items() if thread and thread.var in moving and natural.get(axis) is ONE
        ]

    def _loop(self, axis: IterVar, extent: Expr) -> Loop:
        stage, annotation = self.stage, self.stage.annotations.get(axis)
        if annotation is None:
            # An image is written a whole texel at a time, so a texture's lanes are a vector unless told otherwise.
            is_texel = self.placement.scope in TEXTURE_SCOPES and axis is stage.op.axis[-1]
            return Loop(stage, axis, extent, "vectorized" if is_texel else "serial", _counter(axis, extent))
        if annotation.thread is not None:
            return threads.bound_loop(self.placement, axis, extent, annotation, self.region)
        if annotation.kind in ("vectorized", "unrolled") and type(extent) is not Const:
            raise ScheduleError(
                f"`{axis.name}` of `{stage.name}` cannot be {annotation.kind}: "
                f"its extent, `{extent}`, is not a constant.",
                "Split it by a constant factor, and annotate the inner part instead.",
                annotation.step.location,
            )
        return Loop(stage, axis, extent, annotation.kind, _counter(axis, extent))

    def unproved(self, guards: list[Expr]) -> list[Expr]:
        open_guards = [guard for guard in dict.fromkeys(guards) if guard is not TRUE]
        if not open_guards:
            return []
        around = [*self.placement.outer, *self.loops.values()]
        facts = facts_inside([loop.extent for loop in around if loop.kind != "thread"])
        return [guard for guard in open_guards if not holds(guard, facts)]

    def _widest(self, axis: IterVar, widest: Mapping[IterVar, Expr]) -> Expr:
        stage = self.stage
        if axis not in widest:
            raise ScheduleError(
                f"data decides how long `{axis.name}` of `{stage.name}` runs, but the schedule needs that too early.",
                f"Keep `{axis.name}` unfused, inside the loops that its range depends on, and those not vectorized.",
                origin_of(stage, stage.axis_steps.get(stage.follow(axis), ())).location,
            )
        return widest[axis]

    def _exact_extent(self, axis: IterVar, length: Expr, guards: list[Expr]) -> Expr | None:
        """`length`, made safe to evaluate, if all that it depends on is settled where the axis's loops begin."""
        stage = self.stage
        family = descendants(stage.relations, [axis])
        sizes = extents_down([each for each in stage.relations if each.results[0] in family], {axis: length})
        if any(not is_static(sizes[leaf]) for leaf in family if leaf in stage.annotations):
            return None
        first = next(at for at, leaf in enumerate(stage.leaf_iter_vars) if leaf in family)
        own = [self.loops[leaf] for leaf in stage.leaf_iter_vars[:first] if leaf in self.loops]
        settled = {loop.var for loop in (*self.placement.outer, *own) if loop.kind not in (*SUNK, "thread")}
        # An attached stage has barriers, which every thread of a block must reach equally often.
        settled |= {thread.var for thread in self.placement.grid or () if thread.is_block or not self.has_producers}

        def is_settled(expr: Expr) -> bool:
            return all(var.role == "size" or var in settled for var in expr.free)

        if length.reads:  # its loads are in range only where the guards hold
            needed = [guard for guard in guards if is_settled(guard) or not guard.free.isdisjoint(length.free)]
            length = values.select(values.all_of(needed), length, ZERO)
        return length if is_settled(length) else None
