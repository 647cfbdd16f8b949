"""Ask the cache, a line at a time, for the region that a loop will read some steps later.

s[B].prefetch(A, i, 2)       for i in range(64):
                                 for A.line in range(4): prefetch(A[i + 2, A.line * 16])
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tekit.dsl.stage import Stage
from tekit.dsl.tensor import Tensor
from tekit.errors import ScheduleError
from tekit.ir import index
from tekit.ir.dtypes import size_of
from tekit.ir.expr import Const, Expr, Var, loop_variable
from tekit.ir.index import ONE, ZERO
from tekit.ir.rewrite import loads, substituter
from tekit.ir.stmt import Body, For, Prefetch
from tekit.lowering.bounds import region_read
from tekit.lowering.plan import SUNK, Loop, Plan, origin_of
from tekit.lowering.storage import Place

CACHE_LINE = 64


def prefetches(loop: Loop, plans: Mapping[Stage, Plan], places: Mapping[Tensor, Place]) -> Body:
    stage = loop.stage
    path = plans[stage].path
    around = path[: path.index(loop) + 1]
    result: Body = ()
    for request in [request for request in stage.prefetches if stage.follow(request.axis) is loop.axis]:
        tensor, origin = request.tensor, origin_of(stage, (request.step,))
        inside = [plan for plan in plans.values() if loop in plan.path]
        readers = {plan: reads for plan in inside if (reads := [at for at in loads(plan.body) if at.source is tensor])}
        source = plans.get(stage.schedule[tensor])
        if not readers or (source and source.site) or any(each.kind == "tensorized" for each in around):
            raise ScheduleError(
                f"cannot prefetch `{tensor.name}` at `{loop.axis.name}`: "
                + (
                    "it is not in memory ahead of time."
                    if readers
                    else "nothing inside that loop reads it from memory."
                ),
                "Prefetch an input, or a stage at the root, in a loop around a stage that reads it.",
                request.step.location,
            )
        region = region_read(tensor.shape, readers, len(around), "local")
        later: dict[Var, Expr] = {each.var: ZERO for each in path if each.kind in SUNK and each.var is not None}
        if loop.var is not None:
            later[loop.var] = index.shift(later.get(loop.var, loop.var), request.offset)
        steps = _steps_of_a_line(region.shape, tensor)
        counts = [index.ceildiv(size, index.number(step)) for size, step in zip(region.shape, steps, strict=False)]
        counters = [ZERO if count is ONE else loop_variable(f"{tensor.name}.line", count) for count in counts]
        starts = map(substituter(later), region.start)
        element = [index.add(at, index.scale(n, step)) for at, n, step in zip(starts, counters, steps, strict=False)]
        body: Body = (Prefetch(places[tensor].buffer, places[tensor].indices(element), origin=origin),)
        for counter, count in zip(counters[::-1], counts[::-1], strict=True):
            body = (For(counter, count, "serial", body, origin=origin),) if isinstance(counter, Var) else body
        result += body
    return result


def _steps_of_a_line(region: Sequence[Expr], tensor: Tensor) -> list[int]:
    """How far one line reaches along each dimension. Short rows that are read whole share it."""
    steps, reach = [], CACHE_LINE // size_of(tensor.dtype)
    for side, whole in zip(reversed(region), reversed(tensor.shape), strict=True):
        steps.append(reach)
        reach = max(reach // int(side.hi), 1) if side is whole and side.hi > 0 and type(side) is Const else 1
    return steps[::-1]
