"""Trimming: a loop that is idle for most of its steps runs only those in which it works.

before:  for j in range(1001):
             if start <= j and j < start + 64:  P[j] = ...
after:   for j in range(min(start + 64, 1001) - max(start, 0)):  P[max(start, 0) + j] = ...

A loop that is usually busy throughout is left to loop partitioning, which keeps its extent a constant.
"""

from __future__ import annotations

from dataclasses import replace
from functools import reduce
from typing import NamedTuple

from tekit.ir import index, values
from tekit.ir.expr import Const, Expr, Op, Var
from tekit.ir.index import TRUE, ZERO
from tekit.ir.prove import most
from tekit.ir.rewrite import rewriter
from tekit.ir.spans import relax
from tekit.ir.stmt import Allocate, Body, For, If, Program, Stmt
from tekit.ir.visit import introduced, map_expressions, slice_of_loop, transform

_SHORTEST = 16  # steps; a shorter loop costs less to test than to trim


class _Bounds(NamedTuple):
    """A counter is at least each of `starts`, and below each of `stops`."""

    starts: list[Expr]
    stops: list[Expr]
    settled: list[Expr]  # the conditions that say just this

    @property
    def longest(self) -> float:
        return float(min(most(index.sub(stop, start)) for start in self.starts for stop in self.stops))


def trim_loops(program: Program) -> Program:
    return transform(program, _trimmed)


def _trimmed(loop: Stmt) -> Body | None:
    if not (
        isinstance(loop, For)
        and loop.kind == "serial"
        and type(loop.extent) is Const
        and loop.extent.value >= _SHORTEST
    ):
        return None
    needed = [condition for condition in _needed_to_work(loop.body) if loop.var in condition.free]
    if not needed:
        return None
    choices = [[needed]] + [
        [needed + values.conjuncts(side) for side in condition.args]
        for condition in needed
        if type(condition) is Op and condition.name == "or"
    ]
    inner = introduced(loop.body)
    for alternatives in choices:
        parts = [_bounds(conditions, loop, inner) for conditions in alternatives]
        is_in_order = len(parts) == 1 or _Bounds(parts[1].starts, parts[0].stops, []).longest <= 0
        if is_in_order and 2 * max(part.longest for part in parts) < loop.extent.value:
            return tuple([stmt for part in parts for stmt in _only(loop, part)])
    return None


def _needed_to_work(body: Body) -> list[Expr]:
    """Conditions without any one of which `body` does nothing."""
    each_needs = []
    for stmt in body:
        if isinstance(stmt, If) and not stmt.otherwise:
            each_needs.append(values.conjuncts(stmt.condition) + _needed_to_work(stmt.body))
        elif isinstance(stmt, For):
            each_needs.append(_needed_to_work(stmt.body))
        elif not isinstance(stmt, Allocate):
            return []
    shared = set.intersection(*map(set, each_needs)) if each_needs else set()
    return [condition for needs in each_needs[:1] for condition in needs if condition in shared and not condition.reads]


def _bounds(conditions: list[Expr], loop: For, inner: set[Var]) -> _Bounds:
    """The steps at which all the conditions can hold, at some step of the `inner` loops."""
    found = _Bounds([ZERO], [loop.extent], [])
    for condition in conditions:
        slack = index.slack_of(condition)
        if slack is None or (span := relax(slack, inner)) is None:
            continue
        slope = index.terms_of(span.last)[0].get(loop.var, 0)
        rest = index.sub(span.last, index.scale(loop.var, slope))
        if slope == 0 or loop.var in rest.free:
            continue
        if slope > 0:
            found.starts.append(index.ceildiv(index.scale(rest, -1), index.number(slope)))
        else:
            found.stops.append(index.shift(index.floordiv(rest, index.number(-slope)), 1))
        if condition.free.isdisjoint(inner):
            found.settled.append(condition)
    return found


def _only(loop: For, steps: _Bounds) -> Body:
    start, stop = reduce(index.maximum, steps.starts), reduce(index.minimum, steps.stops)
    settled = set(steps.settled)
    body = map_expressions(loop.body, rewriter(lambda node: TRUE if node in settled else None))
    return slice_of_loop(replace(loop, body=body), start, index.sub(stop, start))
