"""Unrolling: act on the pragmas, keep its size in bounds, and write the copies out when code is emitted.

for i in unrolled(2):          B[0] = A[0] * 2
    B[i] = A[i] * 2            B[1] = A[1] * 2
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from tekit.errors import LimitError
from tekit.ir import index
from tekit.ir.expr import Const, Expr, Var
from tekit.ir.rewrite import substituter
from tekit.ir.stmt import Body, For, If, Pragma, Program, Stmt, Store
from tekit.ir.visit import NESTING, children, map_bodies, transform, walk, with_expressions

UNROLL_PRAGMAS = ("auto_unroll_max_step", "unroll_explicit")
EXPANDED = ("unrolled", "vthread")
MAX_UNROLLED = 16_384


def apply_unroll_pragmas(program: Program) -> Program:
    """Mark the innermost loops that take no more than the allowed steps; write them out if asked to."""
    if not any(isinstance(stmt, Pragma) for stmt in walk(program)):
        return program
    marked, _ = _mark(program.body, None)
    unrolled_size_is_bounded(marked)
    return replace(program, body=transform(marked, _written_out))


def _written_out(stmt: Stmt) -> Body | None:
    if isinstance(stmt, Pragma) and stmt.name == "unroll_explicit":
        return expand(stmt.body, ["unrolled"]) if stmt.value else stmt.body
    return None


def _mark(body: Body, limit: Pragma | None) -> tuple[Body, float]:
    """The marked body, and its count of steps: infinite once a loop in it stays rolled."""
    result: list[Stmt] = []
    total = 0.0
    for stmt in body:
        if isinstance(stmt, Pragma) and stmt.name == "auto_unroll_max_step":
            inner, steps = _mark(stmt.body, stmt)
            result += inner
            total += steps
            continue
        counts: list[float] = []

        def descend(inner: Body, counts: list[float] = counts) -> Body:
            marked, steps = _mark(inner, limit)
            counts.append(steps)
            return marked

        stmt = map_bodies(stmt, descend)
        steps = sum(counts) if counts else 1
        if isinstance(stmt, For) and stmt.kind != "vectorized":
            steps *= stmt.extent.hi
            if limit and stmt.kind == "serial" and type(stmt.extent) is Const and steps <= limit.value:
                origin = replace(
                    stmt.origin, steps=stmt.origin.steps + limit.origin.steps, location=limit.origin.location
                )
                stmt = replace(stmt, kind="unrolled", origin=origin)
            steps = steps if stmt.kind in EXPANDED else float("inf")
        result.append(stmt)
        total += steps
    return tuple(result), total


def unrolled_size_is_bounded(body: Body) -> int:
    """Refuse loops that would expand past the limit; return how many statements `body` expands to."""
    total = 0
    for stmt in body:
        count = unrolled_size_is_bounded(children(stmt)) if isinstance(stmt, NESTING) else 1
        if isinstance(stmt, For) and stmt.kind in EXPANDED:
            count *= int(stmt.extent)
            if count > MAX_UNROLLED:
                raise LimitError(
                    f"unrolling `{stmt.var.name}` of `{stmt.origin.stage}` makes {count:,} statements, "
                    f"past tekit's limit of {MAX_UNROLLED:,}.",
                    "Split the loop, and unroll only a short inner part.",
                    stmt.origin.location,
                )
        total += count
    return total


def expand(body: Body, kinds: Collection[str] = EXPANDED) -> Body:
    """Write out each loop of these kinds. Conditions and tables on its counter fold away."""

    loads: dict[object, Expr] = {}

    def copy(body: Body, counters: dict[Var, Expr]) -> Body:
        fold = substituter(counters, shared=loads)
        result: list[Stmt] = []
        for original in body:
            match stmt := with_expressions(original, fold) if counters else original:
                case For(var, Const(count), kind, inner) if kind in kinds:
                    for step in range(count):
                        result += copy(inner, counters | {var: index.number(step)})
                case Store():
                    result.append(stmt)
                case If(Const(taken), then, otherwise):
                    result += copy(then if taken else otherwise, counters)
                case _:
                    stmt = map_bodies(stmt, lambda inner: copy(inner, counters))
                    result += [stmt] if children(stmt) or not isinstance(stmt, For | If) else []
        return tuple(result)

    return copy(body, {})
