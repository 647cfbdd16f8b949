"""Fuse each product with the addition that takes it: one instruction, and one rounding, in place of two.

before:  C[i, j] += A[i, k] * B[k, j]
after:   C[i, j] = fma(A[i, k], B[k, j], C[i, j])

The definition decided which products these are (`values.add_or_subtract`), so no schedule changes a rounding.
"""

from __future__ import annotations

from tekit.ir import values
from tekit.ir.expr import Expr, Op
from tekit.ir.stmt import Program
from tekit.ir.visit import transform_expressions


def fuse_multiply_adds(program: Program) -> Program:
    return transform_expressions(program, _fused)


def _fused(node: Expr) -> Expr | None:
    match node:
        case Op("add", (Op("mul", (a, b), is_fused=True), c) | (c, Op("mul", (a, b), is_fused=True))):
            return values.apply("fma", a, b, c)
        case Op("sub", (Op("mul", (a, b), is_fused=True), c)):
            return values.apply("fma", a, b, values.apply("neg", c))
        case Op("sub", (c, Op("mul", (a, b), is_fused=True))):
            return values.apply("fma", values.apply("neg", a), b, c)
    return None
