"""Act on TVM's two pragmas: "auto_unroll_max_step" picks loops to unroll, and "unroll_explicit" writes them out now.

before:  with pragma('auto_unroll_max_step', 16):
             for i in range(64):
                 for j in range(4):  ...
after:   for i in range(64):
             for j in unrolled(4):  ...
"""

from __future__ import annotations

import math
from dataclasses import replace

from tekit.analysis.code_size import unrolled_size_is_bounded
from tekit.ir.expr import Const
from tekit.ir.stmt import UNROLLED_KINDS, Body, For, Pragma, Program, Stmt
from tekit.ir.visit import contains, map_bodies, transform
from tekit.passes.unroll import written_out


def apply_unroll_pragmas(program: Program) -> Program:
    """Annotate the innermost loops that take no more than the allowed steps; write them out if asked to."""
    if not contains(program, Pragma):
        return program
    annotated, _ = _annotate(program.body, None)
    unrolled_size_is_bounded(annotated)
    return replace(program, body=transform(annotated, _made_explicit))


def _made_explicit(stmt: Stmt) -> Body | None:
    if isinstance(stmt, Pragma) and stmt.name == "unroll_explicit":
        return written_out(stmt.body, ["unrolled"]) if stmt.value else stmt.body
    return None


def _annotate(body: Body, limit: Pragma | None) -> tuple[Body, float]:
    """The annotated body, and its count of steps: infinite once a loop in it stays rolled."""
    result: list[Stmt] = []
    total = 0.0
    for stmt in body:
        if isinstance(stmt, Pragma) and stmt.name == "auto_unroll_max_step":
            inner, steps = _annotate(stmt.body, stmt)
            result += inner
            total += steps
            continue
        counts: list[float] = []

        def descend(inner: Body, counts: list[float] = counts) -> Body:
            annotated, steps = _annotate(inner, limit)
            counts.append(steps)
            return annotated

        stmt = map_bodies(stmt, descend)
        steps = sum(counts) if counts else 1
        if isinstance(stmt, For) and stmt.kind != "vectorized":
            steps *= stmt.extent.hi
            if limit and stmt.kind == "serial" and type(stmt.extent) is Const and steps <= limit.value:
                origin = replace(
                    stmt.origin, steps=stmt.origin.steps + limit.origin.steps, location=limit.origin.location
                )
                stmt = replace(stmt, kind="unrolled", origin=origin)
            steps = steps if stmt.kind in UNROLLED_KINDS else math.inf
        result.append(stmt)
        total += steps
    return tuple(result), total
