"""Give each vector one store and no guard, as OpenCL has no masks. A ragged vector runs lane by lane.

before:  for j in vectorized(4):
             if i + j < n:  B[i + j] = A[i + j]
after:   if i + 3 < n:
             for j in vectorized(4):  B[i + j] = A[i + j]
         else:
             for j in range(4):  ...
"""

from __future__ import annotations

from dataclasses import replace

from tekit.analysis.access_patterns import lane_stride
from tekit.ir import index, values
from tekit.ir.expr import Expr, Var
from tekit.ir.rewrite import substitute
from tekit.ir.stmt import Body, For, If, Let, Program, Stmt, Store
from tekit.ir.visit import accessed, contains, guarded, transform
from tekit.passes.unroll import written_out


def distribute_vectors(program: Program) -> Program:
    def rule(stmt: Stmt) -> Body | None:
        if isinstance(stmt, For) and stmt.kind == "vectorized":
            return _one_by_one(stmt) if contains(stmt.body, Let) else _distributed(stmt)
        return None

    return transform(program, rule)


def _distributed(loop: For) -> Body:
    """Loop distribution: no lane depends on another, so each statement can have a loop of its own."""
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


def _one_by_one(loop: For) -> Body:
    # A thread's own array can stay in registers only while each index into it is a constant.
    if any(buffer.scope == "local" for buffers in accessed(loop.body) for buffer in buffers):
        return written_out((replace(loop, kind="unrolled"),))
    return (replace(loop, kind="serial"),)
