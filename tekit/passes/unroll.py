"""Unrolling: write out each step of an unrolled loop or a virtual thread. Conditions and tables on its counter fold.

before:  for i in unrolled(2):  B[i] = A[i] * 2
after:   B[0] = A[0] * 2
         B[1] = A[1] * 2
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from tekit.ir import index
from tekit.ir.expr import Const, Expr, Var
from tekit.ir.rewrite import substituter
from tekit.ir.stmt import UNROLLED_KINDS, Body, For, If, Program, Stmt, Store
from tekit.ir.visit import children, map_bodies, with_expressions


def unroll(program: Program) -> Program:
    return replace(program, body=written_out(program.body))


def written_out(body: Body, kinds: Collection[str] = UNROLLED_KINDS) -> Body:
    """`body` with a copy of each step in place of each loop of these kinds."""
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
                    if children(stmt) or not isinstance(stmt, For | If):
                        result.append(stmt)
        return tuple(result)

    return copy(body, {})
