"""Put a matched intrinsic in the place of the loops that it claims.

for j.outer in range(9):               for j.outer in range(9):
    for j.inner in range(16):              if j.outer < 8: vadd(Z[j.outer * 16:], ...)
        if j < 131: Z[j] = ...             else: the ordinary loops
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from tekit.dsl.extern import signed
from tekit.ir import values
from tekit.ir.expr import Expr
from tekit.ir.stmt import Body, For, Intrinsic
from tekit.ir.visit import guarded
from tekit.lowering import threads
from tekit.lowering.operands import bind_operands
from tekit.lowering.plan import Loop, origin_of
from tekit.lowering.tensorize.matcher import match_stage
from tekit.lowering.tensorize.record import Match
from tekit.lowering.tensorize.remedies import with_remedies
from tekit.lowering.tensorize.rules import needs_update, starts_elsewhere
from tekit.lowering.writer import Guarded, StageWriter


def tensorized_loops(writer: StageWriter) -> Guarded:
    """All the loops of a tensorized stage."""
    plan = writer.plan
    match = match_stage(plan, writer.places)
    if not match.ok:
        raise with_remedies(match, plan.stage).error()
    intrinsic, claimed, outside = match.intrinsic, match.claimed, plan.loops[: plan.first_tensorized]
    guards = plan.spatial_guards + threads.writers(plan, alone=True, by_warps=intrinsic.is_warp_wide)

    def loops(some: Sequence[Loop], inner: Guarded) -> Guarded:
        if intrinsic.form is not None and all(loop.kind in ("tensorized", "serial") for loop in claimed):
            return _as_a_vector(writer, some, inner)
        return writer.nest(some, writer.sink(inner, among=claimed), main=False)

    def tile(body: Body | None, ordinary: Guarded, full: Expr = match.full) -> Guarded:
        """The intrinsic where the tile is whole, and else the loops that it stands for."""
        if body is not None:
            call = _call(writer, match, body)
            ordinary = guarded(writer.stored(full), call, call[0].origin, ordinary[0]), ordinary[1]
        return writer.sink(ordinary, as_vector=False, among=match.outer)

    if plan.reduction is None:
        stores = writer.assign(writer.targets, [writer.lowered(value) for value in plan.body])
        return writer.nest(outside, tile(intrinsic.body, loops(claimed, (stores, guards))))
    init = loops(_spatial(claimed), (writer.assign(writer.targets, writer.start()), guards))
    update = loops(claimed, writer.update(writer.targets, guards))
    skipped = [guard for guard in update[1] if guard not in set(init[1])]
    if intrinsic.body is not None and not needs_update(plan, intrinsic):
        whole = values.all_of([*skipped, match.full])
        return writer.nest(outside, tile(intrinsic.body, writer.join(init, update), whole))
    first = min(plan.first_reduction, len(outside))
    reset = writer.nest(
        _spatial(outside[first:]),
        tile(None if starts_elsewhere(plan, intrinsic) else intrinsic.reduce_init, init, match.full_rows),
        main=False,
    )
    steps = writer.nest(outside[first:], tile(intrinsic.reduce_update, update))
    return writer.nest(outside[:first], writer.join(reset, steps))


def _as_a_vector(writer: StageWriter, loops: Sequence[Loop], inner: Guarded) -> Guarded:
    """The tail of a CPU's instruction is still a vector of its lanes, so that the tile around it stays in registers."""
    *rest, lanes = [*[loop for loop in loops if loop.axis.is_reduction], *_spatial(loops)]
    body, guards = writer.nest([lanes], inner, main=False)
    vector = tuple([replace(stmt, kind="vectorized") if isinstance(stmt, For) else stmt for stmt in body])
    return writer.nest([replace(loop, kind="unrolled") for loop in rest], (vector, guards), main=False)


def _spatial(loops: Sequence[Loop]) -> list[Loop]:
    return [loop for loop in loops if not loop.axis.is_reduction]


def _call(writer: StageWriter, match: Match, body: Body) -> Body:
    stage = writer.plan.stage
    windows = {
        operand.declared: replace(operand.window, start=tuple(map(writer.stored, operand.window.start)))
        for operand in match.operands
    }
    scalars = {var: writer.stored(value) for var, value in match.scalars.items()}
    statements = signed(bind_operands(body, windows, scalars), stage.name)
    origin = origin_of(stage, (stage.annotations[match.claimed[0].axis].step,))
    return (Intrinsic(match.intrinsic.name, statements, match.intrinsic.form, origin=origin),)
