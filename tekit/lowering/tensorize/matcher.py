"""Match by meaning: pair the claimed loops with the intrinsic's axes, walk both bodies, and check each operand.

Every pairing of equally long axes is tried. The first that passes is the match; if none does, the best explains.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tekit.dsl.axes import IterVar
from tekit.dsl.intrinsics import TensorIntrin
from tekit.dsl.relations import Fuse, values_down
from tekit.dsl.tensor import Tensor
from tekit.ir import index, values
from tekit.ir.expr import Expr, Load, Var, is_static, loop_variable
from tekit.ir.index import FALSE, ONE, TRUE, ZERO
from tekit.ir.rewrite import Rewriter, substitute, substituter
from tekit.ir.spans import relax
from tekit.lowering.plan import Plan
from tekit.lowering.storage import Place
from tekit.lowering.tensorize import rules, windows
from tekit.lowering.tensorize.bodies import Comparison, Pairing
from tekit.lowering.tensorize.misreading import misreading
from tekit.lowering.tensorize.record import Access, Condition, Match, Pair

_MAX_ATTEMPTS = 200


@dataclass(frozen=True, slots=True, eq=False)
class _AxisToPair:
    """An axis to pair: the stage's or the intrinsic's."""

    axis: IterVar
    extent: Expr

    def __str__(self) -> str:
        kind = ", reduced" if self.axis.is_reduction else ""
        return f"`{self.axis.name}` ({self.extent}{kind})"


def match_stage(plan: Plan, places: Mapping[Tensor, Place], intrinsic: TensorIntrin | None = None) -> Match:
    """Compare a tensorized stage with its intrinsic, or with another."""
    claimed = plan.loops[plan.first_tensorized :]
    annotation = plan.stage.annotations[claimed[0].axis]
    intrinsic = intrinsic or annotation.intrinsic
    assert intrinsic is not None
    around = plan.outer + plan.loops[: plan.first_tensorized]
    blank = Match(plan.name, intrinsic, annotation.step.location, around, claimed, ())
    if not (plain := _plain_loops(plan)).passed:
        return replace(blank, conditions=(plain,))
    best: Match | None = None
    for attempt in itertools.islice(_attempts(plan, places, blank), _MAX_ATTEMPTS):
        if attempt.ok:
            return attempt
        if best is None or _merit(attempt) > _merit(best):
            best = attempt
    return best or replace(blank, conditions=(_unpaired(plan, blank.intrinsic),))


def _merit(match: Match) -> tuple[int, int, int, int]:
    """The attempt that got furthest explains best: one that fails in the very first tile has the wrong pairing."""
    at_once = [each for each in match.failures if each.counterexample and not any(each.counterexample.tile.values())]
    return bool(match.operands), -len(match.misread), -len(match.failures), -len(at_once)


def _plain_loops(plan: Plan) -> Condition:
    shared = [loop for loop in plan.loops if loop.tag and loop.axis.is_reduction]
    for loop in [*plan.loops[plan.first_tensorized :], *shared]:
        if loop.kind in ("thread", "vthread", "parallel") or not is_static(loop.extent):
            what = "has an extent that varies" if loop.kind in ("serial", "tensorized") else "is spread over threads"
            return Condition("loops", False, f"`{loop.axis.name}` {what}, so no one call can stand for it.")
    return Condition("loops", True, "")


def _tilings(plan: Plan) -> Iterator[list[_AxisToPair]]:
    """The claimed loops as they are, and as the axes that they run through whole."""
    leaves = [loop.axis for loop in plan.loops[plan.first_tensorized :]]
    seen: list[list[IterVar]] = []
    for undo_fuses in (None, False, True):
        axes = list(leaves)
        for relation in reversed(plan.stage.relations) if undo_fuses is not None else ():
            if all(result in axes for result in relation.results) and (undo_fuses or not isinstance(relation, Fuse)):
                at = axes.index(relation.results[0])
                axes[at : at + 1] = relation.sources
                axes = [axis for axis in axes if axis not in relation.results]
        if axes not in seen:
            seen.append(axes)
            yield [_AxisToPair(axis, plan.extents[axis]) for axis in axes]


def _wanted(intrinsic: TensorIntrin) -> list[_AxisToPair]:
    op = intrinsic.op
    extents = op.shape + (() if op.reduction is None else op.reduction.extents)
    return [_AxisToPair(axis, extent) for axis, extent in zip(op.axis + op.reduce_axis, extents, strict=True)]


def _unpaired(plan: Plan, intrinsic: TensorIntrin) -> Condition:
    have, want = (
        [str(side) for side in sides if side.extent is not ONE] for sides in (next(_tilings(plan)), _wanted(intrinsic))
    )
    loops, axes = (", ".join(sides) or "all of extent 1" for sides in (have, want))
    detail = f"the claimed loops are {loops}, but its axes are {axes}."
    return Condition("axes", False, detail)


def _attempts(plan: Plan, places: Mapping[Tensor, Place], blank: Match) -> Iterator[Match]:
    wanted = [side for side in _wanted(blank.intrinsic) if side.extent is not ONE]
    for tiling in _tilings(plan):
        for order, sizes in _orders([side for side in tiling if side.extent is not ONE], wanted, {}):
            yield from _compare(plan, places, blank, tiling, list(zip(order, wanted, strict=True)), sizes)


def _orders(
    have: Sequence[_AxisToPair], want: Sequence[_AxisToPair], sizes: dict[Var, Expr]
) -> Iterator[tuple[list[_AxisToPair], dict[Var, Expr]]]:
    """Each order of `have` that fits `want`, with the values that this gives the intrinsic's symbolic sizes."""
    if len(have) != len(want) or not want:
        yield from [([], sizes)] if len(have) == len(want) else []
        return
    for side in have:
        bound = ({want[0].extent: side.extent} if isinstance(want[0].extent, Var) else {}) | sizes
        if side.axis.is_reduction == want[0].axis.is_reduction and substitute(want[0].extent, bound) is side.extent:
            for rest, found in _orders([other for other in have if other is not side], want[1:], bound):
                yield [side, *rest], found


def _compare(
    plan: Plan,
    places: Mapping[Tensor, Place],
    blank: Match,
    tiling: Sequence[_AxisToPair],
    paired: Sequence[tuple[_AxisToPair, _AxisToPair]],
    sizes: dict[Var, Expr],
) -> Iterator[Match]:
    """The attempts under one pairing of axes."""
    intrinsic, op = blank.intrinsic, blank.intrinsic.op
    pairs = tuple(
        Pair(
            have.axis.name,
            want.axis.name,
            have.extent,
            have.axis.is_reduction,
            loop_variable(want.axis.name, have.extent),
        )
        for have, want in paired
    )
    lanes = {pair.lane for pair in pairs}
    known = {side.axis: ZERO for side in tiling} | {
        have.axis: pair.lane for (have, _), pair in zip(paired, pairs, strict=True)
    }
    leaves = _leaf_values(plan, known)
    in_lanes = substituter({loop.var: leaves[loop.axis] for loop in blank.claimed if loop.var is not None})
    stage_side = substituter({var: in_lanes(at) for var, at in plan.bindings.items()})
    counted = {want.axis.var: pair.lane for (_, want), pair in zip(paired, pairs, strict=True)}
    starts = [ZERO] * len(op.axis) + list(() if op.reduction is None else op.reduction.starts)
    axes = zip(op.axis + op.reduce_axis, starts, strict=True)
    own_side = substituter(sizes | {axis.var: index.add(start, counted.get(axis.var, ZERO)) for axis, start in axes})
    have, want, tails = rules.parts_to_compare(plan, intrinsic)
    have, want = [stage_side(value) for value in have], [own_side(value) for value in want]
    counters = {loop.var for loop in blank.claimed}
    reduced = plan.reduction_guards + [substitute(each, plan.bindings) for each in tails]
    rows, rest = (
        values.all_of(_whole_tile(in_lanes(guard), lanes) for guard in guards if guard.reads or guard.free & counters)
        for guards in (plan.spatial_guards, reduced)
    )
    shown = ", ".join(f"`{pair.loop}` as `{pair.axis}` ({pair.extent})" for pair in pairs) or "a single element"
    conditions = [Condition("axes", True, shown), *rules.reduction_conditions(plan, intrinsic)]
    match = replace(blank, pairs=pairs, stage_body=tuple(have), intrinsic_body=tuple(want), scalars=sizes)
    active = values.all_of(in_lanes(guard) for guard in plan.spatial_guards + reduced if not guard.reads)
    match = replace(match, full=values.all_of([rows, rest]), full_rows=rows, active=active)
    if len(have) != len(want) or not all(condition.passed for condition in conditions[1:2]):
        yield replace(
            match,
            conditions=tuple(
                conditions if len(conditions) > 1 else [*conditions, rules.results_differ(plan, intrinsic)]
            ),
        )
        return
    comparison = Comparison(set(intrinsic.scalar_params), lanes)
    found = False
    for aligned, pairing in comparison.all(want, have, Pairing()):
        found = True
        same = Condition("rule", True, f"both compute `{want[0]}`")
        attempt = replace(match, stage_body=tuple(aligned), scalars={**sizes, **pairing.scalars})
        outputs = [
            (
                values.load(mine, [own_side(axis.var) for axis in op.axis]),
                values.load(theirs, map(in_lanes, plan.element)),
            )
            for mine, theirs in zip(op.outputs, plan.stage.op.outputs, strict=True)
        ]
        yield _with_operands(attempt, [*conditions, same], [*pairing.reads, *outputs], places)
    if not found:
        difference = comparison.difference or (have[0], want[0])
        yield replace(match, conditions=(*conditions, rules.rules_differ(*difference)), difference=difference)


def _leaf_values(plan: Plan, known: Mapping[IterVar, Expr]) -> dict[IterVar, Expr]:
    """The claimed loops' counters, from the values of axes that they make up."""
    found = dict(known)
    for relation in plan.stage.relations:
        if relation.sources and all(source in found for source in relation.sources):
            found = values_down([relation], plan.extents, found)
    return found


def _whole_tile(guard: Expr, lanes: set[Var]) -> Expr:
    """A condition under which `guard` holds in every lane."""
    if guard.free.isdisjoint(lanes):
        return guard
    slack = index.slack_of(guard)
    span = relax(slack, lanes) if slack is not None and not guard.reads else None
    return index.not_negative(span.base) if span else FALSE


def _with_operands(
    match: Match, conditions: list[Condition], reads: Sequence[tuple[Load, Load]], places: Mapping[Tensor, Place]
) -> Match:
    intrinsic, lanes = match.intrinsic, {pair.lane for pair in match.pairs}
    resolve: Rewriter = substituter(match.scalars)
    operands = []
    for tensor, declared in zip(intrinsic.tensors, intrinsic.buffers, strict=True):
        uses = list(dict.fromkeys((mine, theirs) for mine, theirs in reads if mine.source is tensor))
        if uses:
            actual = uses[0][1].source
            place = places[actual]
            accesses = [
                Access(tuple(map(resolve, mine.args)), theirs.args, place.indices(theirs.args)) for mine, theirs in uses
            ]
            operands.append(
                windows.infer_window(declared, actual, place.buffer, accesses, lanes, tensor in intrinsic.op.outputs)
            )
    scalars = dict(match.scalars)
    for stepped, operand in itertools.product((True, False), operands):
        scalars = windows.bind_strides(operand, scalars, stepped)
    for operand in operands:  # a size that no axis settles is as large as the tile needs
        for size, at in zip(operand.declared.shape, operand.accesses[0].declared, strict=True):
            if isinstance(size, Var) and size not in scalars and (span := relax(at, lanes)):
                scalars[size] = index.shift(span.last, 1)
    match = replace(match, operands=tuple(operands), scalars=scalars)
    for operand in operands:
        fit = [windows.window_condition(match, operand)]
        if fit[-1].passed:
            fit.append(windows.stride_condition(match, operand))
        if not fit[-1].passed and (words := misreading(match, operand)):
            # Then the two bodies do not compute the same after all, and offsets would only hide that.
            conditions = [each for each in conditions if not (each.name == "rule" and each.passed)]
            fit = [Condition("rule", False, words, fit[-1].counterexample)]
            match = replace(match, misread=(*match.misread, operand))
        elif fit[0].passed and operand.declared.offset_factor > 1:
            fit.append(windows.alignment_condition(match, operand))
        conditions += fit
        if not (scope := windows.scope_condition(operand)).passed or operand.declared.scope:
            conditions.append(scope)
    if loose := [var for var in intrinsic.scalar_params if var not in scalars]:
        detail = f"nothing in its compute body gives the scalar `{loose[0].name}` a value."
        conditions.append(Condition("scalars", False, detail))
    if match.full is not TRUE:
        some = match.full is not FALSE
        detail = (
            f"tiles with `{match.full}` use the intrinsic, and the rest run as loops"
            if some
            else "no tile is whole, so it would never be used."
        )
        conditions.append(Condition("tail", some, detail))
    return replace(match, conditions=tuple(conditions))
