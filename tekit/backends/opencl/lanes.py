"""Cut vectorized loops into what OpenCL has: one store at a time, 2, 4, 8 or 16 lanes wide, with no guard inside.

for j in vectorized(6):          if i + 3 < n:  B[i : i + 4] = A[i : i + 4]
    if i + j < n:                else:          the same, lane by lane
        B[i + j] = A[i + j]      and likewise for the last 2 lanes
"""

from __future__ import annotations

from dataclasses import replace

from tekit.ir import index, values
from tekit.ir.expr import Expr, Var, loop_variable
from tekit.ir.rewrite import substitute
from tekit.ir.stmt import Body, For, If, Let, Stmt, Store
from tekit.ir.visit import accessed, guarded, substitute_in, transform, walk
from tekit.lowering.unroll import expand

WIDTHS = (16, 8, 4, 2, 1)
_MOST_WRITTEN_OUT = 4  # a loop of more vectors than this stays a loop


def split_lanes(body: Body) -> Body:
    return transform(body, lambda stmt: _pieces(stmt) if isinstance(stmt, For) and stmt.kind == "vectorized" else None)


def _pieces(loop: For) -> Body:
    result: list[Stmt] = []
    done, extent = 0, int(loop.extent)
    for width in WIDTHS:
        count = max(extent - done, 0) // width
        if count > _MOST_WRITTEN_OUT:
            step = loop_variable(loop.var.name, index.number(count))
            body = _piece(loop, index.combine([(step, width)], done), width)
            result.append(For(step, index.number(count), "serial", body, origin=loop.origin))
        else:
            result += [stmt for at in range(count) for stmt in _piece(loop, index.number(done + at * width), width)]
        done += count * width
    return tuple(result)


def _piece(loop: For, start: Expr, width: int) -> Body:
    if width == 1:
        return substitute_in(loop.body, {loop.var: start})
    lane = loop_variable("lane", index.number(width))
    body = substitute_in(loop.body, {loop.var: index.add(start, lane)})
    piece = For(lane, index.number(width), "vectorized", body, origin=loop.origin)
    return _one_by_one(piece) if any(isinstance(stmt, Let) for stmt in walk(body)) else _distributed(piece)


def _distributed(loop: For) -> Body:
    """No lane depends on another, so each statement can have a loop of its own."""
    result: list[Stmt] = []
    for stmt in loop.body:
        alone = replace(loop, body=(stmt,))
        if isinstance(stmt, Store):
            result.append(alone)
            continue
        assert isinstance(stmt, If)
        then = _distributed(replace(loop, body=stmt.body))
        if loop.var not in stmt.condition.free:
            result += guarded(stmt.condition, then, stmt.origin, _distributed(replace(loop, body=stmt.otherwise)))
        elif stmt.condition.reads:
            result += _one_by_one(alone)
        else:
            result += guarded(_in_every_lane(stmt.condition, loop.var), then, stmt.origin, _one_by_one(alone))
    return tuple(result)


def _in_every_lane(condition: Expr, lane: Var) -> Expr:
    tests: list[Expr] = []
    for part in values.conjuncts(condition):
        slack, deciding = index.slack_of(part), range(lane.hi + 1)
        if slack is not None and (stride := lane_stride(slack, lane)) is not None:
            deciding = deciding[-1:] if stride < 0 else deciding[:1]
        tests += [substitute(part, {lane: index.number(at)}) for at in deciding]
    return values.all_of(dict.fromkeys(tests))


def lane_stride(offset: Expr, lane: Var) -> int | None:
    """How far `offset` moves from each lane to the next, if that is always the same."""
    terms, _ = index.terms_of(offset)
    return None if any(lane in atom.free for atom in terms if atom is not lane) else terms.get(lane, 0)


def _one_by_one(loop: For) -> Body:
    # A thread's own array can stay in registers only while each index into it is a constant.
    if any(buffer.scope == "local" for buffers in accessed(loop.body) for buffer in buffers):
        return expand((replace(loop, kind="unrolled"),))
    return (replace(loop, kind="serial"),)
