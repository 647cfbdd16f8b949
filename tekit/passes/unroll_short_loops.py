"""Annotate short loops around vectors as unrolled, since only constant indices let a small buffer live in registers.

before:  for i in range(4):
             for j in vectorized(16):  C.local[i, j] += A[i, k] * B[k, j]
after:   for i in unrolled(4):  ...
"""

from __future__ import annotations

import math
from dataclasses import replace

from tekit.analysis.code_size import lanes_per_register
from tekit.ir.expr import Const
from tekit.ir.stmt import UNROLLED_KINDS, Body, For, Program, Stmt, Store, While
from tekit.ir.visit import children, transform

_MOST_STEPS = 16
_MOST_VECTOR_STORES = 32  # in all of the steps together


def unroll_short_loops(program: Program, vector_bytes: int) -> Program:
    def rule(stmt: Stmt) -> Stmt | None:
        match stmt:
            case For(_, Const(steps), "serial", body) if steps <= _MOST_STEPS:
                if steps * _vector_stores(body, vector_bytes) <= _MOST_VECTOR_STORES:
                    return replace(stmt, kind="unrolled")
        return None

    return transform(program, rule)


def _vector_stores(body: Body, vector_bytes: int) -> float:
    """How many `body` is written out to: infinitely many if it has a scalar store or a rolled loop."""
    total = 0.0
    for stmt in body:
        match stmt:
            case For(_, Const(lanes), "vectorized", stores):
                total += math.ceil(lanes / lanes_per_register(stmt, vector_bytes)) * len(stores)
            case For(_, Const(steps), kind, inner) if kind in UNROLLED_KINDS:
                total += steps * _vector_stores(inner, vector_bytes)
            case For() | While() | Store():
                return math.inf
            case _:
                total += _vector_stores(children(stmt), vector_bytes)
    return total
