"""GPU kernels: which stages start one, its threads, and the schedules that would race or lose data."""

from __future__ import annotations

from collections.abc import Mapping, Set

from tekit.dsl.axes import IterVar
from tekit.dsl.relations import Split
from tekit.dsl.scan import ScanOp
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Mark, Stage
from tekit.errors import ScheduleError
from tekit.ir import index
from tekit.ir.evaluate import find_point, grid
from tekit.ir.expr import Const, Expr, Var, is_static, loop_variable
from tekit.ir.index import ONE, ZERO
from tekit.ir.prove import holds
from tekit.ir.rewrite import substitute
from tekit.ir.stmt import TEXTURE_SCOPES, Thread
from tekit.lowering.plan import Loop, Plan, origin_of


def _binds(stage: Stage) -> bool:
    return any(mark.kind == "thread" for mark in stage.marks.values())


def stages_starting_kernels(schedule: Schedule) -> set[Stage]:
    """The outermost stages that bind a thread, or that hold a stage which does."""
    tops: dict[Stage, Stage] = {}
    for stage in reversed(schedule.stages):
        parent = stage.attachment.subject if stage.attachment else None
        tops[stage] = stage if parent is None or isinstance(parent.op, ScanOp) else tops.get(parent, stage)
    return {top for stage, top in tops.items() if _binds(stage) and not stage.inlined}


def enter_kernel(plan: Plan, plans: Mapping[Stage, Plan], kernels: Set[Stage]) -> None:
    """Settle a plan's kernel, and its scope if the schedule left that open."""
    stage = plan.stage
    if plan.is_top:
        plan.threads = {} if stage in kernels else None
        plan.scope = plan.scope or "global"
        if kernels and plan.scope in ("shared", "local"):
            raise ScheduleError(
                f"`{plan.name}` is in {plan.scope} memory but stands alone, so its kernel would end, "
                "and lose it, before any reader starts.",
                f"Put it inside its reader with s[{plan.name}].compute_at(...).",
                plan.origin.location,
            )
    else:
        plan.threads = plans[plan.outer[-1].stage].threads
        if plan.threads is not None and not plan.scope:
            inside_thread = any(loop.kind == "vthread" or loop.tag.startswith("thread") for loop in plan.outer)
            plan.scope = "local" if inside_thread and not _binds(stage) else "shared"
        plan.scope = plan.scope or "global"
        if plan.scope in TEXTURE_SCOPES or (plan.threads is not None and plan.scope not in ("shared", "local")):
            raise ScheduleError(
                f"`{plan.name}` is in {plan.scope} memory, which cannot be made inside another stage's kernel.",
                'Give it the scope "shared" or "local", or its own kernel with compute_root.',
                plan.origin.location,
            )
    shape, dtypes = stage.op.output(0).shape, {tensor.dtype for tensor in stage.op.outputs}
    if plan.scope in TEXTURE_SCOPES and (len(shape) < 2 or shape[-1:] != [4] or not dtypes <= {"float16", "float32"}):
        raise ScheduleError(
            f"`{stage.op.output(0)}` cannot be a texture, whose texels are 4 lanes of float32 or float16.",
            "Give it at least two dimensions, the last of extent 4.",
            plan.origin.location,
        )


def bound_loop(plan: Plan, axis: IterVar, extent: Expr, mark: Mark) -> Loop:
    """The loop for an axis on a thread. All of a kernel's loops on one thread share its counter."""
    stage, tag = plan.stage, mark.target.thread_tag
    count = mark.target.dom.extent if mark.target.dom else extent
    refusal = f"cannot bind `{axis.name}` of `{plan.name}`, of extent {extent}, to {tag}"
    if not is_static(count) or (mark.kind == "vthread" and type(count) is not Const):
        raise ScheduleError(
            f"{refusal}: that is not a fixed number.", "Split it, and bind the fixed part.", mark.step.location
        )
    if not holds(index.less_equal(extent, count)):
        raise ScheduleError(
            f"{refusal}, which has only {count}: the rest would never run.",
            f"Split it by {count} and bind the inner part, or widen the thread_axis.",
            mark.step.location,
        )
    if mark.kind == "vthread":
        return Loop(stage, axis, count, "vthread", None if count is ONE else loop_variable(axis.name, count))
    assert plan.threads is not None
    _readers_can_see_it(plan, axis, count, mark)
    if tag not in plan.threads:
        origin = origin_of(stage, stage.axis_steps[axis])
        plan.threads[tag] = Thread(tag, loop_variable(tag, count), count, origin)
    thread = plan.threads[tag]
    # A count that the schedule did not ask for comes from the box, which a small tensor clips. Spare threads idle.
    asked = mark.target.dom or any(isinstance(each, Split) and each.given is axis for each in stage.relations)
    if not asked and holds(index.less_equal(count, thread.extent)):
        count = thread.extent
    if thread.extent is not count:
        raise ScheduleError(
            f"{refusal}: `{thread.origin.stage}`, in the same kernel, gives {tag} the extent {thread.extent}, "
            "and the thread extents clash.",
            f"Split `{axis.name}` with factor={thread.extent} or nparts={thread.extent}, and bind that part.",
            mark.step.location,
        )
    return Loop(stage, axis, count, "thread", None if count is ONE else thread.var, tag)


def _readers_can_see_it(plan: Plan, axis: IterVar, count: Expr, mark: Mark) -> None:
    """Whatever a stage's threads write is in memory that all of its readers share."""
    tag = mark.target.thread_tag
    thread = (plan.threads or {}).get(tag)
    spread = f"`{plan.name}` is in {plan.scope} memory, but `{axis.name}` spreads it over {tag}"
    box_differs = thread is not None and any(thread.var in start.free for start in plan.base)
    is_single = count is ONE and (thread is None or thread.extent is ONE)
    if tag.startswith("block") and not plan.is_top:
        cause = f"{spread}, so each block would hold only a part of what it reads."
        remedy = f"Bind only threadIdx inside another stage, or give `{plan.name}` its own kernel with compute_root."
    elif plan.scope == "local" and not is_single and (box_differs or not axis.is_reduction):
        cause = f"{spread}, so each thread would hold only a part of what it reads."
        remedy = 'Set its scope to "shared", or leave the loop unbound.'
    elif axis.is_reduction and type(count) is not Const:
        cause = f"`{plan.name}` reduces over {tag}, whose extent `{count}` is not a constant."
        remedy = "Split the axis by a constant factor, and bind the inner part."
    else:
        return
    raise ScheduleError(cause, remedy, mark.step.location)


def check_threads(plan: Plan) -> None:
    """What is meant for GPU threads is in a kernel, and what is meant for the CPU's is not."""
    if plan.stage.store_predicate and plan.threads is None:
        raise ScheduleError(
            f"`{plan.name}` has a store predicate, but runs on no GPU threads.",
            "Bind its loops, or drop the predicate.",
            plan.stage.store_predicate[1].location,
        )
    for loop in plan.loops if plan.threads is not None else ():
        if loop.kind == "parallel":
            raise ScheduleError(
                f"`{loop.axis.name}` of `{plan.name}` is parallel on the CPU, but inside a GPU kernel.",
                "Bind it to a thread instead.",
                loop.location,
            )


def writers(plan: Plan, alone: bool) -> list[Expr]:
    """Conditions that pick which threads store an element, among all that work it out alike.

    Just one may, if the store adds to what is there (`alone`); else any that the schedule's predicate allows.
    """
    if plan.threads is None:
        return []
    busy = {loop.tag for loop in plan.loops if not loop.axis.is_reduction}
    spare = [each for each in plan.threads.values() if not each.is_block and each.tag not in busy]
    chosen = {thread.var: 0 for thread in spare if thread.extent is not ONE}
    if plan.stage.store_predicate:
        predicate, point = _store_predicate(plan, spare)
        chosen |= point
        if not alone:
            return [predicate]
    return [index.equal(var, index.number(at)) for var, at in chosen.items()] if alone and plan.scope != "local" else []


def _store_predicate(plan: Plan, spare: list[Thread]) -> tuple[Expr, dict[Var, int]]:
    """The predicate in the kernel's counters, and one thread that it lets through."""
    assert plan.stage.store_predicate
    given, step = plan.stage.store_predicate
    marks = [mark for stage in plan.stage.schedule.stages for mark in stage.marks.values()]
    tags = {mark.target.var: mark.target.thread_tag for mark in marks if mark.kind == "thread"}
    counters = {thread.tag: ZERO if thread.extent is ONE else thread.var for thread in spare}
    known = {var: counters[tag] for var in given.free if (tag := tags.get(var, var.name)) in counters}
    predicate = substitute(given, known)
    extents = {
        each.var: int(each.extent) for each in spare if each.var in predicate.free and type(each.extent) is Const
    }
    decidable = not predicate.reads and predicate.free == extents.keys()
    point = find_point(predicate, grid(extents)[0]) if decidable else None
    if point is None or (plan.scope == "local" and predicate is not index.TRUE):
        raise ScheduleError(
            f"the store predicate `{given}` of `{plan.name}` could leave elements unwritten.",
            "It may only choose among threads that hold the same result, and not in local memory, "
            "where each needs its own copy.",
            step.location,
        )
    return predicate, point
