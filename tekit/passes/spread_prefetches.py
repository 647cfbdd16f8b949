"""Spread a long burst of prefetches over the work after it, so that memory is fetched while the core computes.

before:  for line in range(96):  prefetch(B[panel + 1, line * 16])
         for i in range(6):  for k in range(32):  ...
after:   for i in range(6):  for k in range(32):  prefetch(B[panel + 1, (i * 32 + k) // 2 * 16]);  ...

A core can wait for only a few dozen lines at once. Asked for more, it stalls as if they were loads.
"""

from __future__ import annotations

import math
from dataclasses import replace

from tekit.analysis.code_size import instructions_run
from tekit.ir import index
from tekit.ir.expr import Const
from tekit.ir.stmt import Body, For, If, Prefetch, Program, Stmt
from tekit.ir.visit import map_bodies, substitute_in, transform

_SHORTEST = 32  # lines in a burst that is worth spreading
_MOST_IN_A_STEP = 8


def spread_prefetches(program: Program) -> Program:
    return transform(program, lambda stmt: map_bodies(stmt, _spread))


def _spread(body: Body) -> Body:
    for at, stmt in enumerate(body):
        lines, prefetch = _burst(stmt)
        if prefetch is None or _steps(lines) < _SHORTEST:
            continue
        loops = _busiest_loops(body[at + 1 :])
        if loops and _steps(lines) <= _MOST_IN_A_STEP * _steps(loops):
            share = _share(prefetch, lines, loops)
            return body[:at] + _spread(_at_the_start(share, loops[-1], body[at + 1 :]))
    return body


def _is_counted(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and stmt.kind == "serial" and type(stmt.extent) is Const


def _steps(loops: list[For]) -> int:
    return math.prod(int(loop.extent.hi) for loop in loops)


def _burst(stmt: Stmt) -> tuple[list[For], Prefetch | None]:
    """The loops around a prefetch, if they hold nothing else."""
    loops = []
    while isinstance(stmt, For) and _is_counted(stmt) and len(stmt.body) == 1:
        loops.append(stmt)
        (stmt,) = stmt.body
    return loops, stmt if isinstance(stmt, Prefetch) else None


def _busiest_loops(body: Body) -> list[For]:
    """The serial loops around the most work, outermost first."""
    match max(body, key=lambda stmt: instructions_run((stmt,)), default=None):
        case For() as loop if _is_counted(loop):
            return [loop, *_busiest_loops(loop.body)]
        case If(_, then, ()):
            return _busiest_loops(then)
    return []


def _share(prefetch: Prefetch, lines: list[For], loops: list[For]) -> Body:
    """The prefetches for one step of `loops`."""
    step = index.ZERO
    for loop in loops:
        step = index.add(index.mul(step, loop.extent), loop.var)
    first = index.floordiv(index.scale(step, _steps(lines)), index.number(_steps(loops)))
    share: Body = ()
    for ahead in range(math.ceil(_steps(lines) / _steps(loops))):
        counters = index.unravel(index.shift(first, ahead), [line.extent for line in lines])
        share += substitute_in((prefetch,), {line.var: at for line, at in zip(lines, counters, strict=True)})
    return share


def _at_the_start(statements: Body, loop: For, body: Body) -> Body:
    return transform(body, lambda stmt: replace(loop, body=statements + loop.body) if stmt is loop else None)
