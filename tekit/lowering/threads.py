"""Loops on GPU threads, and the schedules that would race or lose data."""

from __future__ import annotations

from tekit.dsl.axes import IterVar
from tekit.dsl.relations import Split
from tekit.dsl.requests import Annotation
from tekit.errors import ScheduleError
from tekit.ir import index
from tekit.ir.evaluate import find_point, grid
from tekit.ir.expr import Const, Expr, Var, is_static, loop_variable
from tekit.ir.index import ONE, ZERO
from tekit.ir.prove import holds
from tekit.ir.rewrite import substitute
from tekit.ir.stmt import Thread
from tekit.lowering.plan import Loop, Placement, Plan, Region, origin_of


def bound_loop(plan: Placement, axis: IterVar, extent: Expr, annotation: Annotation, region: Region) -> Loop:
    """The loop for an axis on a thread. All of a kernel's loops on one thread share its counter."""
    assert annotation.thread is not None
    stage, tag, given = plan.stage, annotation.tag, annotation.thread.dom
    count = given.extent if given else extent
    refusal = f"cannot bind `{axis.name}` of `{plan.name}`, of extent {extent}, to {tag}"
    if not is_static(count) or (annotation.kind == "vthread" and type(count) is not Const):
        raise ScheduleError(
            f"{refusal}: that is not a fixed number.", "Split it, and bind the fixed part.", annotation.step.location
        )
    if not holds(index.less_equal(extent, count)):
        raise ScheduleError(
            f"{refusal}, which has only {count}: the rest would never run.",
            f"Split it by {count} and bind the inner part, or widen the thread_axis.",
            annotation.step.location,
        )
    if annotation.kind == "vthread":
        return Loop(stage, axis, count, "vthread", None if count is ONE else loop_variable(axis.name, count))
    assert plan.grid is not None
    _readers_can_see_it(plan, axis, count, annotation, region)
    thread = plan.grid.thread(tag, count, origin_of(stage, stage.axis_steps[axis]))
    # A count that the schedule did not ask for comes from the region, which a small tensor clips. Spare threads idle.
    asked = given or any(isinstance(each, Split) and each.given is axis for each in stage.relations)
    if not asked and holds(index.less_equal(count, thread.extent)):
        count = thread.extent
    if thread.extent is not count:
        raise ScheduleError(
            f"{refusal}: `{thread.origin.stage}`, in the same kernel, gives {tag} the extent {thread.extent}, "
            "and the thread extents clash.",
            f"Split `{axis.name}` with factor={thread.extent} or nparts={thread.extent}, and bind that part.",
            annotation.step.location,
        )
    return Loop(stage, axis, count, "thread", None if count is ONE else thread.var, tag)


def _readers_can_see_it(plan: Placement, axis: IterVar, count: Expr, annotation: Annotation, region: Region) -> None:
    """Whatever a stage's threads write is in memory that all of its readers share."""
    tag = annotation.tag
    thread = plan.grid.find(tag) if plan.grid else None
    spread = f"`{plan.name}` is in {plan.scope} memory, but `{axis.name}` spreads it over {tag}"
    region_differs = thread is not None and any(thread.var in start.free for start in region.start)
    is_single = count is ONE and (thread is None or thread.extent is ONE)
    if tag.startswith("block") and not plan.is_top:
        cause = f"{spread}, so each block would hold only a part of what it reads."
        remedy = f"Bind only threadIdx inside another stage, or give `{plan.name}` its own kernel with compute_root."
    elif plan.is_private and not is_single and (region_differs or not axis.is_reduction):
        cause = f"{spread}, so each thread would hold only a part of what it reads."
        remedy = 'Set its scope to "shared", or leave the loop unbound.'
    elif axis.is_reduction and type(count) is not Const:
        cause = f"`{plan.name}` reduces over {tag}, whose extent `{count}` is not a constant."
        remedy = "Split the axis by a constant factor, and bind the inner part."
    else:
        return
    raise ScheduleError(cause, remedy, annotation.step.location)


def check_threads(plan: Plan) -> None:
    """What is meant for GPU threads is in a kernel, and what is meant for the CPU's is not."""
    if plan.stage.store_predicate and plan.grid is None:
        raise ScheduleError(
            f"`{plan.name}` has a store predicate, but runs on no GPU threads.",
            "Bind its loops, or drop the predicate.",
            plan.stage.store_predicate.step.location,
        )
    for loop in plan.loops if plan.grid is not None else ():
        if loop.kind == "parallel":
            raise ScheduleError(
                f"`{loop.axis.name}` of `{plan.name}` is parallel on the CPU, but inside a GPU kernel.",
                "Bind it to a thread instead.",
                loop.location,
            )


def writers(plan: Plan, alone: bool, by_warps: bool = False) -> list[Expr]:
    """Conditions that pick which threads store an element, among all that work it out alike.

    Just one may, if the store adds to what is there (`alone`); else any that the schedule's predicate allows.
    If it is stored `by_warps`, all the threads of a warp must take part.
    """
    if plan.grid is None:
        return []
    busy = {loop.tag for loop in plan.loops if not loop.axis.is_reduction} | ({"threadIdx.x"} if by_warps else set())
    spare = [each for each in plan.grid if not each.is_block and each.tag not in busy]
    chosen = {thread.var: 0 for thread in spare if thread.extent is not ONE}
    if plan.stage.store_predicate:
        predicate, point = _store_predicate(plan, spare)
        chosen |= point
        if not alone:
            return [predicate]
    if not alone or plan.is_private:
        return []
    return [index.equal(var, index.number(at)) for var, at in chosen.items()]


def _store_predicate(plan: Plan, spare: list[Thread]) -> tuple[Expr, dict[Var, int]]:
    """The predicate in the kernel's counters, and one thread that it lets through."""
    assert plan.stage.store_predicate
    given, step = plan.stage.store_predicate.condition, plan.stage.store_predicate.step
    annotations = [each for stage in plan.stage.siblings for each in stage.annotations.values()]
    tags = {each.thread.var: each.tag for each in annotations if each.thread is not None and each.kind == "thread"}
    counters = {thread.tag: ZERO if thread.extent is ONE else thread.var for thread in spare}
    known = {var: counters[tag] for var in given.free if (tag := tags.get(var, var.name)) in counters}
    predicate = substitute(given, known)
    extents = {
        each.var: int(each.extent) for each in spare if each.var in predicate.free and type(each.extent) is Const
    }
    decidable = not predicate.reads and predicate.free == extents.keys()
    point = find_point(predicate, grid(extents)[0]) if decidable else None
    if point is None or (plan.is_private and predicate is not index.TRUE):
        raise ScheduleError(
            f"the store predicate `{given}` of `{plan.name}` could leave elements unwritten.",
            "It may only choose among threads that hold the same result, and not in local memory, "
            "where each needs its own copy.",
            step.location,
        )
    return predicate, point
