"""Which functions go through LLVM's -O3. The others have had tekit's passes, and build several times as fast."""

from __future__ import annotations

import math

from tekit.analysis.code_size import code_size
from tekit.ir.stmt import Body, For, Store, While
from tekit.ir.visit import children, walk

_WORTH_OPTIMIZING = 512  # scalar stores that run
_MOST_OPTIMIZED = 20_000  # instructions, past which the optimiser's time grows faster than they do
_LONG = 1024  # steps; any longer loop counts as this long


def wants_optimizer(body: Body, is_task: bool) -> bool:
    """Whether a function does enough of its work one scalar at a time for LLVM's vectoriser to repay its time."""
    starts_threads = not is_task and any(isinstance(stmt, For) and stmt.kind == "parallel" for stmt in walk(body))
    if starts_threads:
        return False
    scalar, vector = _stores_run(body)
    return scalar >= max(_WORTH_OPTIMIZING, vector / 8) and code_size(body) <= _MOST_OPTIMIZED


def _stores_run(body: Body) -> tuple[float, float]:
    """About how many scalar stores run, and how many vector ones."""
    scalar = vector = 0.0
    for stmt in body:
        if isinstance(stmt, Store):
            scalar += 1
        elif isinstance(stmt, For) and stmt.kind == "vectorized":
            vector += _stores_run(stmt.body)[0]
        else:
            steps = stmt.extent.hi if isinstance(stmt, For) else math.inf if isinstance(stmt, While) else 1
            inner_scalar, inner_vector = _stores_run(children(stmt))
            scalar += min(steps, _LONG) * inner_scalar
            vector += min(steps, _LONG) * inner_vector
    return scalar, vector
