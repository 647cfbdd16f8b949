"""Ask once whether a thread's tile fits, so that the threads away from an edge run their loops with no guards.

for k in range(n):                     if i * 4 + 3 < 67:
    for r in unrolled(4):                  for k in range(n):  the four rows
        if i * 4 + r < 67:  ...        else:  the loop as it was
"""

from __future__ import annotations

from tekit.backends.opencl.kernels import has_barrier
from tekit.ir import index, values
from tekit.ir.expr import Expr, Var
from tekit.ir.rewrite import rewriter
from tekit.ir.spans import relax
from tekit.ir.stmt import Body, For, If, Let, Stmt
from tekit.ir.visit import guarded, map_bodies, map_expressions, walk
from tekit.lowering.unroll import unrolled_size_is_bounded

_MOST_COPIED = 256  # statements


def spare_full_tiles(body: Body) -> Body:
    return tuple([new for stmt in body for new in _versions(stmt)])


def _versions(stmt: Stmt) -> Body:
    """A barrier must stay where every thread reaches it, so only loops without one are copied."""
    is_loop = isinstance(stmt, For) and stmt.kind == "serial"
    if is_loop and not has_barrier((stmt,)) and unrolled_size_is_bounded((stmt,)) <= _MOST_COPIED:
        fits = _tile_guards(stmt)
        if fits:
            clean = map_expressions((stmt,), rewriter(dict.fromkeys(fits, index.TRUE).get))
            return guarded(values.all_of(dict.fromkeys(fits.values())), clean, stmt.origin, (stmt,))
    return (map_bodies(stmt, spare_full_tiles),)


def _tile_guards(loop: Stmt) -> dict[Expr, Expr]:
    """Each guard that only trims the rows or lanes of a tile, with the condition under which it trims none."""
    statements = list(walk([loop]))
    inner: set[Var] = {stmt.var for stmt in statements if isinstance(stmt, For | Let)}
    tile = {stmt.var for stmt in statements if isinstance(stmt, For) and stmt.kind != "serial"}
    found = {}
    for guard in [part for stmt in statements if isinstance(stmt, If) for part in values.conjuncts(stmt.condition)]:
        slack, varying = index.slack_of(guard), guard.free & inner
        span = relax(slack, tile) if slack is not None and not guard.reads and varying and varying <= tile else None
        if span and (fits := index.not_negative(span.base)) is not index.FALSE:
            found[guard] = fits
    return found
