"""Ask for a match without lowering, and for one that fails, try changes and keep those that then match."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from tekit.dsl.axes import Array, IterVar, Range
from tekit.dsl.intrinsics import TensorIntrin
from tekit.dsl.relations import Fuse, Split, descendants
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage
from tekit.dsl.steps import Step
from tekit.dsl.tensor import ComputeOp, PlaceholderOp
from tekit.errors import ScheduleError, TekitError
from tekit.ir import index
from tekit.ir.depth import recursive
from tekit.ir.expr import Const, Expr, variable
from tekit.ir.rewrite import loads, rebuild, substitute
from tekit.lowering.planner import plan_stages
from tekit.lowering.storage import place_tensors
from tekit.lowering.tensorize.matcher import match_stage
from tekit.lowering.tensorize.record import Match, Pair, Remedy

_MOST_WIDTHS = 12


@recursive
def match(schedule: Schedule, tensor: Any, axis: IterVar | None = None, intrinsic: TensorIntrin | None = None) -> Match:
    """The record behind `tekit.match`."""
    stage = tensor if isinstance(tensor, Stage) else schedule[tensor]
    if axis is not None or intrinsic is not None:
        done = _tensorize_step(stage)
        schedule = schedule.replay(changes={done.number: None} if done else None)
        stage = schedule.twin(stage)
        stage.tensorize(schedule.twin(axis), intrinsic)
    if _tensorize_step(stage) is None or stage.inlined:
        raise ScheduleError(f"`{stage.name}` is not tensorized.", "Give an axis and an intrinsic to compare it with.")
    return with_remedies(_compare(stage), stage)


def _schedule_of(stage: Stage) -> Schedule:
    assert isinstance(stage.schedule, Schedule)
    return stage.schedule


def _tensorize_step(stage: Stage) -> Step | None:
    axis = stage.tensorized_axis
    return None if axis is None else stage.annotations[axis].step


def _compare(stage: Stage, intrinsic: TensorIntrin | None = None) -> Match:
    stages = stage.schedule.stages
    plans = plan_stages(stage.schedule)
    inputs = [each.op.output(0) for each in stages if isinstance(each.op, PlaceholderOp)]
    return match_stage(plans[stage], place_tensors(plans, inputs), intrinsic)


def _works(stage: Stage, intrinsic: TensorIntrin | None = None) -> bool:
    try:
        return _compare(stage, intrinsic).ok
    except TekitError:
        return False


def with_remedies(failed: Match, stage: Stage) -> Match:
    if failed.ok:
        return failed
    searches = _other_widths, _without_fusing, _other_factors, _other_loops, _strided_buffers, _compact_copies
    return replace(failed, remedies=tuple(remedy for search in searches for remedy in search(failed, stage)))


def _changed(stage: Stage, changes: dict[int, Any] | None = None) -> Stage | None:
    """The stage in a replayed schedule, if that is legal."""
    try:
        twin: Stage = _schedule_of(stage).replay(changes=changes).twin(stage)
    except TekitError:
        return None
    return twin


def _maker(stage: Stage, axis: IterVar) -> Step:
    return next(step for step in stage.schedule.steps if any(made is axis for made in step.made))


def _splits_of_claimed(failed: Match, stage: Stage) -> Iterator[tuple[Split, Step, str]]:
    """Each split whose inner part is a claimed loop, with its step and the parameter that sets its factor."""
    for split in stage.relations:
        if (
            isinstance(split, Split)
            and split.factor is not None
            and any(loop.axis is split.inner for loop in failed.claimed)
        ):
            step = _maker(stage, split.inner)
            yield (
                split,
                step,
                "factor" if step.primitive == "split" else "x_factor" if step.made[1] is split.inner else "y_factor",
            )


def _fused_stripes(failed: Match, stage: Stage) -> Iterator[tuple[Fuse, Split, Step, str]]:
    for split, step, parameter in _splits_of_claimed(failed, stage):
        for fuse in stage.relations:
            if isinstance(fuse, Fuse) and fuse.fused is split.parent and fuse.sources:
                yield fuse, split, step, parameter


def _resized(intrinsic: TensorIntrin, pair: Pair, width: int) -> TensorIntrin:
    """The declaration with one axis of another extent, and its buffers grown or shrunk to suit."""
    op = intrinsic.op
    axis = next(
        each for each in op.axis + op.reduce_axis if each.name == pair.axis and each.is_reduction == pair.is_reduction
    )
    growth = index.sub(index.number(width), pair.extent)
    if op.reduction is not None and axis.is_reduction:
        at = 1 + len(op.reduce_axis) + op.reduce_axis.index(axis)
        body = [rebuild(value, [*value.args[:at], index.number(width), *value.args[at + 1 :]]) for value in op.body]
        axes = list(op.axis)
    else:
        wider = IterVar(Range(index.ZERO, index.number(width)), axis.name)
        body = [substitute(value, {axis.var: wider.var}) for value in op.body]
        axes = [wider if each is axis else each for each in op.axis]
    touched = {read.source: read.args for read in loads(op.body)} | dict.fromkeys(
        op.outputs, tuple(each.var for each in op.axis)
    )

    def grown(size: Expr, at: Expr) -> Expr:
        return index.add(size, index.scale(growth, abs(index.terms_of(at)[0].get(axis.var, 0))))

    buffers = [
        replace(buffer, shape=tuple(map(grown, buffer.shape, touched[tensor])))
        for buffer, tensor in zip(intrinsic.buffers, intrinsic.tensors, strict=True)
    ]
    return replace(intrinsic, op=ComputeOp(op.name, "", None, axes, body), buffers=Array(buffers))


def _other_widths(failed: Match, stage: Stage) -> Iterator[Remedy]:
    """A stripe of fused rows stays inside one row if its width divides the row's."""
    for fuse, split, step, parameter in _fused_stripes(failed, stage):
        row = plan_stages(stage.schedule)[stage].extents[fuse.sources[-1]]
        pair = next((pair for pair in failed.pairs if pair.loop == split.inner.name), None)
        if pair is None or not isinstance(row, Const):
            continue
        divisors = [width for width in range(2, min(row.value, 1024) + 1) if row.value % width == 0]
        nearest = sorted(divisors, key=lambda width: abs(width - pair.extent.hi))[:_MOST_WIDTHS]
        twins = {width: _changed(stage, {step.number: {parameter: width}}) for width in sorted(nearest)}
        if good := [
            width for width, twin in twins.items() if twin and _works(twin, _resized(failed.intrinsic, pair, width))
        ]:
            widths = f"{', '.join(map(str, good[:-1]))} or {good[-1]}" if len(good) > 1 else str(good[0])
            which = "any divisor" if good == divisors else "divisors"
            yield Remedy(
                f"Stripes of {widths} ({which} of {row}) stay inside a row, and would match an intrinsic of that width."
            )


def _without_fusing(failed: Match, stage: Stage) -> Iterator[Remedy]:
    """Hardware has one width: split the row itself, and its tail runs as loops."""
    for fuse, split, step, parameter in _fused_stripes(failed, stage):
        *rows, column = fuse.sources
        on_row = {parameter.replace("factor", "parent"): column}
        if (twin := _changed(stage, {_maker(stage, fuse.fused).number: None, step.number: on_row})) is None:
            continue
        rows = _schedule_of(twin).twin(rows)
        order = [leaf for leaf in twin.leaf_iter_vars if leaf not in rows]
        stripes = descendants(twin.relations, [_schedule_of(twin).twin(column)])
        at = next(at for at, leaf in enumerate(order) if leaf in stripes)
        twin.reorder(*order[:at], *rows, *order[at:])
        if _works(twin):
            yield Remedy(
                f"To keep the width of {split.factor}, do not fuse: split the row with "
                f"s[{stage.name}].split({column.name}, factor={split.factor}), "
                "and each row's tail runs as ordinary loops.",
                _schedule_of(twin),
            )


def _other_factors(failed: Match, stage: Stage) -> Iterator[Remedy]:
    """Split by the intrinsic's extents."""
    if failed.pairs:
        return
    op = failed.intrinsic.op
    spare = [
        (axis.is_reduction, axis.range.extent)
        for axis in op.axis + op.reduce_axis
        if isinstance(axis.range.extent, Const) and axis.range.extent.value > 1
    ]
    splits = {split.inner: (step, parameter) for split, step, parameter in _splits_of_claimed(failed, stage)}
    wrong = []
    for loop in failed.claimed:
        same = next((each for each in spare if each[0] == loop.axis.is_reduction and each[1] is loop.extent), None)
        spare = [each for each in spare if each is not same]
        wrong += [loop.axis] if same is None and loop.var is not None else []
    changes: dict[int, Any] = {}
    unsplit: dict[IterVar, int] = {}
    advice = []
    for axis in wrong:
        if fit := next((each for each in spare if each[0] == axis.is_reduction), None):
            spare = [each for each in spare if each is not fit]
            if axis in splits:
                step, parameter = splits[axis]
                changes.setdefault(step.number, {})[parameter] = fit[1].value
            else:
                unsplit[axis] = fit[1].value
            advice.append(f"`{axis.name.removesuffix('.inner')}` by {fit[1]}")
    done = _tensorize_step(stage)
    if not done or not advice or (twin := _changed(stage, changes | {done.number: None})) is None:
        return
    try:
        _claim(
            twin,
            _schedule_of(twin).twin(stage.tensorized_loops),
            {_schedule_of(twin).twin(axis): n for axis, n in unsplit.items()},
        )
        twin.tensorize(twin.leaf_iter_vars[-len(stage.tensorized_loops)], failed.intrinsic)
    except TekitError:
        return
    if _works(twin):
        moved = ", with each outer part reordered ahead of the claimed loops" if unsplit else ""
        yield Remedy(f"Split {' and '.join(advice)}{moved}, which matches.", _schedule_of(twin))


def _claim(stage: Stage, claimed: list[IterVar], factors: dict[IterVar, int]) -> None:
    parts = {axis: stage.split(axis, factor) for axis, factor in factors.items()}
    if parts:
        stage.reorder(*[outer for outer, _ in parts.values()], *[parts.get(axis, [axis])[-1] for axis in claimed])


def _other_loops(failed: Match, stage: Stage) -> Iterator[Remedy]:
    step = _tensorize_step(stage)
    assert step is not None
    for leaf in stage.leaf_iter_vars if not failed.pairs else ():
        if (twin := _changed(stage, {step.number: {"var": leaf}})) and _works(twin):
            yield Remedy(f"Tensorize at `{leaf.name}` instead, which matches.", _schedule_of(twin))
            return


def _badly_strided(failed: Match) -> list[Any]:
    names = {condition.name for condition in failed.failures}
    return [operand for operand in failed.operands if f"strides of {operand.declared.name}" in names]


def _strided_buffers(failed: Match, stage: Stage) -> Iterator[Remedy]:
    rigid = [operand.declared for operand in _badly_strided(failed)]
    buffers = [
        replace(each, strides=tuple(variable("stride") for _ in each.shape)) if each in rigid else each
        for each in failed.intrinsic.buffers
    ]
    if rigid and _works(stage, replace(failed.intrinsic, buffers=Array(buffers))):
        names = ", ".join(f"`{buffer.name}`" for buffer in rigid)
        yield Remedy(
            f"Declare {names} with tir.decl_buffer(..., strides=[te.var(), ...]), "
            "and use those strides in the body: that matches."
        )


def _compact_copies(failed: Match, stage: Stage) -> Iterator[Remedy]:
    """A cache of just one tile is compact."""
    tensors = list(dict.fromkeys(operand.tensor for operand in _badly_strided(failed) if not operand.is_output))
    own = [loop for loop in failed.outer if loop.stage is stage]
    if not tensors or not own or (twin := _changed(stage)) is None:
        return
    schedule = _schedule_of(twin)
    try:
        for tensor in tensors:
            cache = schedule.cache_read(schedule.twin(tensor), "local", [twin.op])
            schedule[cache].compute_at(twin, schedule.twin(own[-1].axis))
    except TekitError:
        return
    if _works(twin):
        names = " and ".join(f"`{tensor.name}`" for tensor in tensors)
        yield Remedy(
            f'Copy each tile of {names} with s.cache_read(..., "local", [{stage.name}]), '
            f"computed at `{own[-1].axis.name}`: that is compact, and matches.",
            schedule,
        )
