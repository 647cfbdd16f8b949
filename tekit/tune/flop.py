"""How much arithmetic a definition asks for, whatever its schedule repeats."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping

from tekit.dsl.schedule import Schedule
from tekit.dsl.tensor import ComputeOp, upstream
from tekit.ir.dtypes import BOOL, INDEX
from tekit.ir.evaluate import evaluate, grid
from tekit.ir.expr import Expr, Op, Var
from tekit.ir.rewrite import nodes


def count_flop(schedule: Schedule, sizes: Mapping[Var, float] | None = None) -> float:
    """The operations on data (not on indices or truth values) that the definition performs.

    A stage that cannot be counted adds nothing: hand-written IR, and loops whose extent is data or an unknown size.
    """
    return sum((_count(op, sizes or {}) for op in upstream(schedule.outputs) if isinstance(op, ComputeOp)), 0.0)


def _operations(values: Iterable[Expr]) -> int:
    return sum(isinstance(node, Op) and node.type not in (INDEX, BOOL) for node in nodes(list(values)))


def _count(op: ComputeOp, sizes: Mapping[Var, float]) -> float:
    reduction = op.reduction
    each = (
        _operations(op.body)
        if reduction is None
        else _operations(reduction.source) + _operations(reduction.combiner.result)
    )
    known: dict[Var, int] = {}
    steps = []
    for axis in op.axis + op.reduce_axis:
        assert axis.dom is not None
        extent = axis.dom.extent
        if extent.reads or not extent.free <= {*sizes, *known}:
            return 0.0
        # A triangle's inner loop counts at its mean extent.
        points, _ = grid({var: known[var] for var in extent.free if var in known})
        extents = evaluate(extent, {**sizes, **points}).clip(0)
        steps.append(float(extents.mean()) if extents.size else 0.0)
        known[axis.var] = int(extents.max(initial=0))
    return each * math.prod(steps)
