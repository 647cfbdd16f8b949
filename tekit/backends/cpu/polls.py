"""Decide where a loop polls the call's status, so that it can be cancelled.

A poll is a load and a branch. That is nothing beside a long step, but would ruin a loop of short ones, so such a
loop is strip-mined, and polls once for each strip:

for i in range(n):            for strip in range(ceil(n / 262144)):
    B[i] = A[i]                   if status != 0: return
                                  for i in range(strip * 262144, min((strip + 1) * 262144, n)):
                                      B[i] = A[i]
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from tekit.ir.dtypes import BOOL
from tekit.ir.expr import Call, Checked, Const, Expr, Load, Select
from tekit.ir.index import terms_of
from tekit.ir.rewrite import nodes
from tekit.ir.stmt import Body, Buffer, For, If, Let, Program, Stmt, Store, While
from tekit.ir.visit import accessed, children, expressions, walk

# Work is counted in statements run. A vector statement counts as one.
_WORK_BETWEEN_POLLS = 1 << 18  # a millisecond or so, and a fraction of a second at the very worst
_SHORT_STEP, _LONG_STEP = 64, 256
_MOST_LANES = 64  # of one vector; the "numba" target meets wider loops, which no pass has strip-mined


def steps_between_polls(loop: For, is_nested: bool) -> int | None:
    """1 to poll at each step, more to strip-mine by that many, and None for no poll."""
    step = _work(loop.body)
    if _most_steps(loop) * step <= _WORK_BETWEEN_POLLS:
        return None
    if step >= _LONG_STEP:
        return 1
    # An inner loop that is often short would feel the strips' set-up. One pass along an array cannot take long,
    # so the poll of the loop around it is enough.
    may_be_short = loop.extent.lo * step <= _WORK_BETWEEN_POLLS
    if is_nested and may_be_short and step <= _SHORT_STEP and next(_arrays_traversed(loop), None) is not None:
        return None
    return _WORK_BETWEEN_POLLS >> (step - 1).bit_length()  # a power of two, so that dividing by it is a shift


def _work(body: Body) -> int:
    """At most how much work `body` does without polling, and at least 1."""
    total = 0
    for stmt in body:
        inside = _work(children(stmt)) if children(stmt) else 1
        if isinstance(stmt, For) and stmt.kind != "vectorized":
            total += int(min(_most_steps(stmt) * inside, _WORK_BETWEEN_POLLS))
        elif isinstance(stmt, For):
            total += inside * math.ceil(stmt.extent.hi / _MOST_LANES)
        elif isinstance(stmt, While):
            total += _WORK_BETWEEN_POLLS
        else:
            total += inside
    return max(total, 1)


def _most_steps(loop: For) -> float:
    if isinstance(loop.extent, Const):
        return max(loop.extent.hi, 0)
    return max(min([loop.extent.hi, *[array.size.hi for array in _arrays_traversed(loop)]]), 0)


def _arrays_traversed(loop: For) -> Iterator[Buffer]:
    """The arrays of which each step touches another element. The loop has no more steps than they have elements."""

    def advances(offset: Expr) -> bool:
        moving = [atom for atom in terms_of(offset)[0] if loop.var in atom.free]
        if len(moving) != 1:
            return False
        return advances(moving[0].args[0]) if isinstance(moving[0], Checked) else moving[0] is loop.var

    for buffer, indices in _unconditional_accesses(loop.body):
        if any(map(advances, indices)):
            yield buffer


def _unconditional_accesses(body: Body) -> Iterator[tuple[Buffer, tuple[Expr, ...]]]:
    for stmt in body:
        if isinstance(stmt, For) and stmt.extent.lo > 0:
            yield from _unconditional_accesses(stmt.body)
        elif isinstance(stmt, Store):
            yield stmt.buffer, stmt.indices
            parts = list(nodes([stmt.value]))
            if not any(isinstance(part, Select) or part.type == BOOL for part in parts):  # these may skip a load
                yield from [(part.source, part.args) for part in parts if isinstance(part, Load)]


def time_depends_on_data(program: Program) -> bool:
    """Whether a call may take far longer than an earlier one with the same sizes and scalars."""
    loaded: set[Expr] = set()  # variables whose values come from memory

    def is_data(expr: Expr) -> bool:
        return bool(expr.reads) or not loaded.isdisjoint(expr.free)

    for stmt in walk(program):
        if isinstance(stmt, While) or makes_a_call(stmt):
            return True
        if isinstance(stmt, Let) and is_data(stmt.value):
            loaded.add(stmt.var)
        if isinstance(stmt, For) and is_data(stmt.extent):
            return True
        if isinstance(stmt, If) and is_data(stmt.condition) and _work(children(stmt)) >= _LONG_STEP:
            return True
    return False


def is_idempotent(program: Program) -> bool:
    """Whether a call that was cancelled part of the way through can simply be made again."""
    read, written = accessed(program.body)
    reads_its_own_results = any(param in read and param in written for param in program.params)
    return not reads_its_own_results and not any(map(makes_a_call, walk(program)))


def makes_a_call(stmt: Stmt) -> bool:
    """Whether the statement's own expressions call a registered function."""
    return any(type(node) is Call for node in nodes([expr for expr in expressions(stmt) if expr.reads]))
