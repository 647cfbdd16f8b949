"""Give a stage its loops: an extent and a counter for each leaf, a value for each axis, and the guards.

i in a box of 10 from `base`, split by 4
i.outer < 3, i.inner < 4;  i = base + i.outer * 4 + i.inner;  guard i.outer * 4 + i.inner < 10
"""

from __future__ import annotations

from collections.abc import Mapping

from tekit.dsl.axes import IterVar
from tekit.dsl.dataflow import widest_extents
from tekit.dsl.relations import Fuse, ancestors, descendants, extents_down, tail_guards, values_up
from tekit.errors import ScheduleError
from tekit.ir import index, values
from tekit.ir.expr import Const, Expr, Reduce, is_static, loop_variable
from tekit.ir.index import ONE, TRUE, ZERO
from tekit.ir.prove import facts_inside, holds
from tekit.ir.rewrite import substitute
from tekit.ir.stmt import TEXTURE_SCOPES
from tekit.lowering import threads
from tekit.lowering.plan import SUNK, Loop, Plan, origin_of


def lay_out(plan: Plan, has_producers: bool) -> None:
    """Fill in the loops of a plan that has its box."""
    op = plan.stage.op
    loops: dict[IterVar, Loop] = {}
    rootless = {relation.results[0]: ONE for relation in plan.stage.relations if not relation.sources}
    guards = _make_loops(plan, dict(zip(op.axis, plan.shape, strict=True)) | rootless, loops)
    for axis, base, size, extent in zip(op.axis, plan.base, plan.shape, op.shape, strict=True):
        position = plan.bindings[axis.var] = index.add(base, plan.values[axis])
        # Inside the box is inside the tensor, unless the box itself sticks out.
        if base.lo < 0:
            guards.append(index.not_negative(position))
        if not (base is ZERO and size is extent) and not holds(index.less_equal(index.add(base, size), extent)):
            guards.append(index.less(position, extent))
    plan.spatial_guards = _unproved(guards, plan, loops)
    if (reduce := plan.reduction) is not None:
        _lay_out_reduction(plan, reduce, loops, has_producers)
    plan.loops = tuple([loops[leaf] for leaf in plan.stage.leaf_iter_vars])
    threads.check_threads(plan)


def _unproved(guards: list[Expr], plan: Plan, loops: Mapping[IterVar, Loop]) -> list[Expr]:
    open_guards = [guard for guard in dict.fromkeys(guards) if guard is not TRUE]
    if not open_guards:
        return []
    facts = facts_inside([loop.extent for loop in (*plan.outer, *loops.values()) if loop.kind != "thread"])
    return [guard for guard in open_guards if not holds(guard, facts)]


def _make_loops(plan: Plan, roots: Mapping[IterVar, Expr], loops: dict[IterVar, Loop]) -> list[Expr]:
    """Add the loops that come from `roots`, and return their guards."""
    stage = plan.stage
    family = descendants(stage.relations, roots)
    relations = [relation for relation in stage.relations if relation.results[0] in family]
    # A thread's or an intrinsic's loops keep the extents asked for, however small the tensor.
    given = [axis for axis, mark in stage.marks.items() if mark.target is not None]
    fixed = ancestors(relations, stage.claimed_loops + given)
    extents = extents_down(relations, roots, fixed)
    made = [_loop(plan, leaf, extents[leaf]) for leaf in stage.leaf_iter_vars if leaf in family]
    found = values_up(relations, extents, {loop.axis: loop.value for loop in made})
    tails = tail_guards(relations, extents, found)
    loops.update({loop.axis: loop for loop in made})
    plan.extents |= extents
    plan.values |= found
    plan.ragged += tails
    idle = [index.less(loop.value, extents[loop.axis]) for loop in made if loop.extent is not extents[loop.axis]]
    return [*idle, *tails.values()]


def _loop(plan: Plan, axis: IterVar, extent: Expr) -> Loop:
    stage = plan.stage
    mark = stage.marks.get(axis)
    if mark and mark.kind in ("thread", "vthread"):
        return threads.bound_loop(plan, axis, extent, mark)
    # An image is written a whole texel at a time, so a texture's lanes are a vector unless told otherwise.
    is_texel = plan.scope in TEXTURE_SCOPES and axis is stage.op.axis[-1]
    kind = mark.kind if mark else "vectorized" if is_texel else "serial"
    if mark and kind in ("vectorized", "unrolled") and type(extent) is not Const:
        raise ScheduleError(
            f"`{axis.name}` of `{plan.name}` cannot be {kind}: its extent, `{extent}`, is not a constant.",
            "Split it by a constant factor, and mark the inner part instead.",
            mark.step.location,
        )
    return Loop(stage, axis, extent, kind, None if extent is ONE else loop_variable(axis.name, extent))


def _lay_out_reduction(plan: Plan, reduce: Reduce, loops: dict[IterVar, Loop], has_producers: bool) -> None:
    """An axis whose extent varies runs just that far if it can, and else as far as it ever does, under a guard."""
    stage = plan.stage
    varying = [axis for axis, extent in zip(reduce.axis, reduce.extents, strict=True) if not is_static(extent)]
    widest = widest_extents(stage.op, reduce) if varying else dict(zip(reduce.axis, reduce.extents, strict=True))
    fused = ancestors(stage.relations, [each.fused for each in stage.relations if isinstance(each, Fuse)])
    alone = [axis for axis in varying if axis not in fused]
    together = {axis: _widest(plan, axis, widest) for axis in reduce.axis if axis not in alone}
    guards = _make_loops(plan, together, loops) if together else []
    for axis, start, extent in zip(reduce.axis, reduce.starts, reduce.extents, strict=True):
        length = substitute(extent, plan.bindings)
        if axis in alone:
            exact = _exact_extent(plan, axis, length, loops, plan.spatial_guards + guards, has_producers)
            guards += _make_loops(plan, {axis: _widest(plan, axis, widest) if exact is None else exact}, loops)
            length = length if exact is None else exact
        if plan.extents[axis] is not length:
            guards.append(index.less(plan.values[axis], length))
        plan.bindings[axis.var] = index.add(substitute(start, plan.bindings), plan.values[axis])
    plan.reduction_guards = _unproved(guards, plan, loops)


def _widest(plan: Plan, axis: IterVar, widest: Mapping[IterVar, Expr]) -> Expr:
    if axis not in widest:
        raise ScheduleError(
            f"data decides how long `{axis.name}` of `{plan.name}` runs, but the schedule needs that too early.",
            f"Keep `{axis.name}` unfused, inside the loops that its range depends on, and those not vectorized.",
            origin_of(plan.stage, plan.stage.axis_steps.get(plan.stage.follow(axis), ())).location,
        )
    return widest[axis]


def _exact_extent(
    plan: Plan, axis: IterVar, length: Expr, loops: Mapping[IterVar, Loop], guards: list[Expr], has_producers: bool
) -> Expr | None:
    """`length`, made safe to evaluate, if all that it depends on is settled where the axis's loops begin."""
    stage = plan.stage
    family = descendants(stage.relations, [axis])
    first = next(at for at, leaf in enumerate(stage.leaf_iter_vars) if leaf in family)
    outside = [*plan.outer, *[loops[leaf] for leaf in stage.leaf_iter_vars[:first] if leaf in loops]]
    settled = {loop.var for loop in outside if loop.kind not in (*SUNK, "thread")}
    # The barriers of an attached stage must be reached by every thread alike.
    settled |= {each.var for each in (plan.threads or {}).values() if each.is_block or not has_producers}
    sizes = extents_down([each for each in stage.relations if each.results[0] in family], {axis: length})
    if any(not is_static(sizes[leaf]) for leaf in family if leaf in stage.marks):
        return None

    def is_settled(expr: Expr) -> bool:
        return all(var.role == "size" or var in settled for var in expr.free)

    needed = [
        guard for guard in guards if length.reads and (is_settled(guard) or not guard.free.isdisjoint(length.free))
    ]
    safe = values.select(values.all_of(needed), length, ZERO)
    return safe if is_settled(safe) else None
