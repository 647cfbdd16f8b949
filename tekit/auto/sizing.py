"""Extents and indices made simple, as far as choosing a schedule goes."""

from __future__ import annotations

import math
from collections.abc import Iterable

from tekit.dsl.axes import IterVar
from tekit.ir import index
from tekit.ir.dtypes import INDEX
from tekit.ir.expr import Const, Expr, Op, is_static
from tekit.ir.rewrite import rewriter, substitute

# A symbolic extent is scheduled as if it were this.
TYPICAL_EXTENT = 256


def size(extents: Iterable[Expr | int]) -> int:
    """How many elements these extents span."""
    return math.prod(max(int(each), 1) if isinstance(each, int | Const) else TYPICAL_EXTENT for each in extents)


def trip_count(axes: Iterable[IterVar]) -> int:
    """How many steps a nest of a definition's axes takes."""
    return size(axis.range.extent for axis in axes)


def typical(expr: Expr) -> Expr:
    """An index with the typical extent in place of each symbolic size."""
    sizes = [var for var in expr.free if var.role == "size" and var.type == INDEX]
    return substitute(expr, dict.fromkeys(sizes, index.number(TYPICAL_EXTENT)))


def unclamped(expr: Expr) -> Expr:
    """An index as it is away from the edges: `min(i + 1, 99)` is `i + 1` in a loop's steady state."""

    def rule(node: Expr) -> Expr | None:
        if type(node) is Op and node.name in ("min", "max") and node.type == INDEX and not node.reads:
            moving = [arg for arg in node.args if not is_static(arg)]
            return moving[0] if len(moving) == 1 else None
        return None

    return rewriter(rule)(expr) if expr.depth > 2 or type(expr) is Op else expr


def long_dimensions(shape: Iterable[Expr | int]) -> list[int]:
    """The numbers of the dimensions that have more than one element."""
    return [at for at, extent in enumerate(shape) if size([extent]) > 1]


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def even_part(total: int, most: int, ways: int = 1) -> int:
    """The size, at most `most`, that cuts `total` into near-equal parts, as many as a multiple of `ways`."""
    return ceil_div(total, ceil_div(ceil_div(total, max(most, 1)), ways) * ways)
