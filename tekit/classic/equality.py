"""`tvm.ir.structural_equal`: whether two expressions, ranges, statements or lists of them say the same."""

from __future__ import annotations

from itertools import permutations

from tekit import ir
from tekit.dsl.axes import Range
from tekit.ir.rewrite import loads, substitute


def structural_equal(lhs: object, rhs: object, map_free_vars: bool = False) -> bool:
    """Whether both are the same once simplified. With `map_free_vars`, they may name their variables differently."""
    if isinstance(lhs, list | tuple) and isinstance(rhs, list | tuple):
        return len(lhs) == len(rhs) and all(
            structural_equal(*pair, map_free_vars) for pair in zip(lhs, rhs, strict=True)
        )
    if isinstance(lhs, Range) and isinstance(rhs, Range):
        return structural_equal([lhs.min, lhs.extent], [rhs.min, rhs.extent], map_free_vars)
    if any(isinstance(side, ir.Program | ir.Stmt | Range | list | tuple | str) for side in (lhs, rhs)):
        return str(lhs) == str(rhs)
    left, right = ir.promote.convert(lhs), ir.promote.convert(rhs)
    if len(left.free) != len(right.free):
        return False
    if map_free_vars:
        orders = (zip(left.free, order, strict=True) for order in permutations(right.free))
        return any(_alike(substitute(left, dict(pairs)), right) for pairs in orders)
    # Lowering makes a new counter for an axis each time, which only its name ties to that axis.
    namesakes = {
        mine: theirs
        for mine in left.free - right.free
        for theirs in right.free - left.free
        if mine.name == theirs.name and "loop" in (mine.role, theirs.role)
    }
    # A counter knows its range, and could fold where an axis would not, so it is the one replaced.
    left = substitute(left, {mine: theirs for mine, theirs in namesakes.items() if mine.role == "loop"})
    right = substitute(right, {theirs: mine for mine, theirs in namesakes.items() if mine.role != "loop"})
    return _alike(left, right)


def _alike(left: ir.Expr, right: ir.Expr) -> bool:
    """An index and an int32 are two types to tekit, and one to TVM, so the text decides."""
    sources = [[id(load.source) for load in loads([side])] for side in (left, right)]
    has_same_parts = left.dtype == right.dtype and left.free == right.free and sources[0] == sources[1]
    return left is right or (has_same_parts and str(left) == str(right))


def assert_structural_equal(lhs: object, rhs: object, map_free_vars: bool = False) -> None:
    """Raise ValueError, as TVM does, unless `structural_equal`."""
    if not structural_equal(lhs, rhs, map_free_vars):
        raise ValueError(f"these are not structurally equal:\n{lhs}\n{rhs}")
