"""Ask for a match without lowering, and for one that fails, try changes and keep those that then match."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from itertools import combinations
from typing import Any

from tekit.dsl.axes import IterVar
from tekit.dsl.intrinsics import TensorIntrin
from tekit.dsl.legality import listed
from tekit.dsl.relations import Fuse, Split, descendants
from tekit.dsl.schedule import Schedule
from tekit.dsl.scopes import SCOPES
from tekit.dsl.stage import Stage
from tekit.dsl.steps import Step
from tekit.dsl.tensor import PlaceholderOp
from tekit.errors import ScheduleError, TekitError
from tekit.ir.depth import recursive
from tekit.ir.dtypes import holds_all_of
from tekit.ir.expr import Const, Load
from tekit.lowering.planner import plan_stages
from tekit.lowering.storage import place_tensors
from tekit.lowering.tensorize import variants
from tekit.lowering.tensorize.matcher import match_stage
from tekit.lowering.tensorize.record import Condition, Match, Remedy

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
    if swap := _swapped_factors(failed, stage):  # whatever else fails follows from that
        reducer = [each for each in failed.conditions if each.name == "reducer"]
        return replace(failed, conditions=(swap[0], *reducer), remedies=(swap[1],))
    searches = (
        _other_widths,
        _without_fusing,
        _other_factors,
        _other_loops,
        _other_intrinsics,
        _copies,
        _wider_copies,
        _other_scope,
    )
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
            width
            for width, twin in twins.items()
            if twin and _works(twin, variants.resized(failed.intrinsic, pair, width))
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


def _swapped_factors(failed: Match, stage: Stage) -> tuple[Condition, Remedy] | None:
    """The loops have the intrinsic's extents, but on each other's axes."""
    for first, second in combinations(_splits_of_claimed(failed, stage), 2):
        one, other = first[0], second[0]
        if one.factor is other.factor:
            continue
        changes: dict[int, Any] = {}
        for (_, step, parameter), factor in (first, other.factor), (second, one.factor):
            changes.setdefault(step.number, {})[parameter] = factor
        if (twin := _changed(stage, changes)) and _works(twin):
            a, b = one.parent.name, other.parent.name
            detail = f"the factors are swapped: `{a}` is split by {one.factor} and `{b}` by {other.factor}."
            remedy = f"Split `{a}` by {other.factor} and `{b}` by {one.factor}, which matches."
            return Condition("axes", False, detail), Remedy(remedy, _schedule_of(twin))
    return None


def _other_intrinsics(failed: Match, stage: Stage) -> Iterator[Remedy]:
    for text, intrinsic in variants.of(failed):
        if _works(stage, intrinsic):
            yield Remedy(f"{text}: that matches.")


def _copies(failed: Match, stage: Stage) -> Iterator[Remedy]:
    """A cache of just one tile is compact, and can have any scope and any order of dimensions."""
    unfit = failed.failing("strides") + failed.failing("scope") + failed.failing("offset") + list(failed.misread)
    inputs = {operand.tensor: operand for operand in unfit if not operand.is_output}
    own = [loop for loop in failed.outer if loop.stage is stage]
    if not inputs or not own or (twin := _changed(stage)) is None:
        return
    schedule = _schedule_of(twin)
    try:
        for tensor, operand in inputs.items():
            cache = schedule.cache_read(schedule.twin(tensor), operand.declared.scope or "local", [twin.op])
            if operand in failed.misread and tensor.ndim > 1:
                schedule[cache].reorder(*cache.op.axis[:-3:-1])
                copy, cache = cache, schedule.cache_write(cache, schedule[cache].scope)
                schedule[copy].compute_inline()
            schedule[cache].compute_at(twin, schedule.twin(own[-1].axis))
    except TekitError:
        return
    if _works(twin):
        how = ", transposed" if failed.misread else ""
        yield Remedy(f"Copy each tile of {listed(inputs)}{how}, which matches: {_added(twin, stage)}.", schedule)


def _wider_copies(failed: Match, stage: Stage) -> Iterator[Remedy]:
    """An operand of a narrower type than the intrinsic's can be widened as it is copied."""
    attempt, twin = failed, None
    for _ in failed.intrinsic.inputs:
        match attempt.difference:
            case (Load(narrow), Load(wide)) if narrow.dtype != wide.dtype and holds_all_of(wide.dtype, narrow.dtype):
                if (twin := twin or _changed(stage)) is None:
                    return
                schedule = _schedule_of(twin)
                try:
                    schedule.cache_read(schedule.twin(narrow), "global", [twin.op], wide.dtype)
                    attempt = _compare(twin)
                except TekitError:
                    return
    if twin is not None and attempt.ok:
        yield Remedy(f"Read wider copies, which matches: {_added(twin, stage)}.", _schedule_of(twin))


def _added(twin: Stage, stage: Stage) -> str:
    return "; ".join(f"`{step}`" for step in twin.schedule.steps[len(stage.schedule.steps) :])


def _other_scope(failed: Match, stage: Stage) -> Iterator[Remedy]:
    for operand in failed.failing("scope") if not stage.is_output else ():
        if operand.is_output and operand.declared.scope in SCOPES and (twin := _changed(stage)):
            twin.set_scope(operand.declared.scope)
            if _works(twin):
                yield Remedy(f"Add {_added(twin, stage)}, which matches.", _schedule_of(twin))
