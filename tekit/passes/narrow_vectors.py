"""Make a vector whose last lanes never work into a shorter vector, which needs no mask.

before:  for j in vectorized(8):
             if j < 3:  B[j + 64] = A[j + 64]
after:   for j in vectorized(3):  B[j + 64] = A[j + 64]
"""

from __future__ import annotations

from tekit.ir import index, values
from tekit.ir.expr import Const, Expr, Var
from tekit.ir.stmt import Body, For, If, Program, Stmt
from tekit.ir.visit import slice_of_loop, transform


def narrow_vectors(program: Program) -> Program:
    return transform(program, _narrowed)


def _narrowed(stmt: Stmt) -> Body | None:
    match stmt:
        case For(lane, Const(width), "vectorized", (If(condition, _, ()),)):
            working = min([_lanes_allowed(part, lane, width) for part in values.conjuncts(condition)], default=width)
            if working < width:
                return slice_of_loop(stmt, index.ZERO, index.number(working))
    return None


def _lanes_allowed(condition: Expr, lane: Var, width: int) -> int:
    """How many lanes from the first on `condition` can let through."""
    slack = index.slack_of(condition)
    if slack is None:
        return width
    terms, room = index.terms_of(slack)
    is_upper_limit = terms.keys() == {lane} and terms[lane] < 0
    return room // -terms[lane] + 1 if is_upper_limit else width
