"""The value of an expression, worked out by NumPy for one point or for a whole grid of them."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tekit.errors import DefinitionError
from tekit.ir.dtypes import INDEX, numpy_type, wrap
from tekit.ir.expr import Cast, Checked, Const, Expr, Op, Select, Sum, Var
from tekit.ir.operators import OPERATORS, convert_array


def operate(node: Expr, operands: Sequence[Any]) -> Any:
    """The value of a node that touches no memory, given its operands' values as arrays."""
    match node:
        case Const(value):
            return np.array(wrap(value, "int64") if node.type == INDEX else value, numpy_type(node.type))
        case Sum(_, coefficients, constant):
            total = np.int64(wrap(constant, "int64"))
            for operand, coefficient in zip(operands, coefficients, strict=True):
                total = total + operand * np.int64(wrap(coefficient, "int64"))
            return total
        case Op(name):
            return OPERATORS[name].numpy(*operands)
        case Cast():
            return convert_array(operands[0], numpy_type(node.type))
        case Select():
            return np.where(*operands)
        case Checked():
            return np.where(operands[1], operands[0], np.zeros_like(operands[0]))
    raise DefinitionError(f"`{node}` has no value until the program runs.")


def evaluate(expr: Expr, variables: Mapping[Var, Any], operate: Callable[[Expr, Sequence[Any]], Any] = operate) -> Any:
    """`expr` with numbers, or arrays that broadcast, for its variables. Another `operate` can serve other nodes."""
    done: dict[Expr, Any] = {
        var: np.asarray(variables[var], numpy_type(var.type)) for var in expr.free if var in variables
    }

    def visit(node: Expr) -> Any:
        if node not in done:
            done[node] = operate(node, [visit(arg) for arg in node.args])
        return done[node]

    with np.errstate(all="ignore"):
        return visit(expr)


def grid(extents: Mapping[Var, int], most_points: int = 1 << 21) -> tuple[dict[Var, Any], bool]:
    """Values for the variables that broadcast to every combination, and whether that is truly all.

    Past `most_points`, the longest ranges keep only their two ends.
    """
    counts = dict(extents)
    while np.prod([float(count) for count in counts.values()]) > most_points:
        longest = max(counts, key=lambda var: counts[var])
        counts[longest] = (counts[longest] + 1) // 2
    ranges = [
        np.r_[: counts[var] // 2, extent - (counts[var] + 1) // 2 : extent].astype("int64")
        for var, extent in extents.items()
    ]
    return dict(zip(extents, np.ix_(*ranges), strict=True)), list(counts.values()) == list(extents.values())


def find_point(condition: Expr, points: Mapping[Var, Any]) -> dict[Var, int] | None:
    """The first point of a `grid` at which `condition` holds."""
    shape = np.broadcast_shapes(*[values.shape for values in points.values()])
    truth = np.broadcast_to(evaluate(condition, points), shape)
    if not truth.any():
        return None
    where = np.unravel_index(truth.argmax(), shape)
    return {var: int(np.broadcast_to(values, shape)[where]) for var, values in points.items()}
