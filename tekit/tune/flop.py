"""How much arithmetic a definition asks for, whatever its schedule repeats."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress

from tekit.analysis.counts import conditions_to_reach
from tekit.analysis.domains import Domain
from tekit.analysis.elimination import TooIntricate
from tekit.dsl.schedule import Schedule
from tekit.dsl.tensor import ComputeOp, upstream
from tekit.ir import index, values
from tekit.ir.depth import recursive
from tekit.ir.dtypes import BOOL, INDEX
from tekit.ir.expr import Expr, Op, Var
from tekit.ir.rewrite import substituter


@recursive
def count_flop(schedule: Schedule, sizes: Mapping[Var, float] | None = None) -> float:
    """The operations on data (not on indices or truth values) that the definition performs.

    A branch counts only where it is taken, unless data chooses it.
    A stage that cannot be counted adds nothing: hand-written IR, and loops whose extent is data or an unknown size.
    """
    return sum((_count(op, sizes or {}) for op in upstream(schedule.outputs) if isinstance(op, ComputeOp)), 0.0)


def _count(op: ComputeOp, sizes: Mapping[Var, float]) -> float:
    domain = Domain()
    meanings: dict[Var, Expr] = {var: values.const(value, var.type) for var, value in sizes.items()}

    def known(expr: Expr) -> Expr | None:
        result = substituter(meanings)(expr)
        return None if result.reads or not result.free <= set(domain.counters) else result

    for axis in op.axis + op.reduce_axis:
        assert axis.dom is not None
        if (extent := known(axis.dom.extent)) is None:
            return 0.0
        domain, counter = domain.with_counter(axis.name, extent)
        meanings[axis.var] = index.add(substituter(meanings)(axis.dom.min), counter)
    roots = op.body if op.reduction is None else (*op.reduction.source, *op.reduction.combiner.result)
    reached = conditions_to_reach(roots)
    operations = Counter(reached[node] for node in reached if isinstance(node, Op) and node.type not in (INDEX, BOOL))
    total = 0.0
    for condition, count in operations.items():
        parts = [part for part in map(known, values.conjuncts(condition)) if part is not None]
        with suppress(TooIntricate):
            total += count * domain.where(*parts).count()
    return total
