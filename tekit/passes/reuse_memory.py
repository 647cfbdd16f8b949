"""Buffer reuse: a temporary takes over the memory of one that is dead, which is already in the cache.

before:  P = allocate(float32[4096]);  Q = allocate(float32[4096]);  R = allocate(float32[4096])
after:   R = allocate(float32[4096], reusing=P),  if nothing reads P once Q has been computed
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tekit.analysis.liveness import interference
from tekit.ir.stmt import Allocate, Body, Buffer, For, Program, Stmt
from tekit.ir.visit import children, transform


def reuse_memory(program: Program, largest_on_stack: int) -> Program:
    """Inside a nest, a buffer of up to `largest_on_stack` bytes is left to the stack."""
    at_top = {stmt.buffer for stmt in program.body if isinstance(stmt, Allocate)}
    is_per_thread = {
        buffer: in_parallel
        for buffer, in_parallel in _allocations(program.body, in_parallel=False)
        if buffer in at_top or buffer.bytes.hi > largest_on_stack
    }
    if len(is_per_thread) < 2:
        return program
    interferes_with = interference(program.body, is_per_thread)
    groups: list[dict[Buffer, None]] = []  # the buffers of each group share memory
    reuses: dict[Buffer, Buffer] = {}
    for buffer, in_parallel in is_per_thread.items():
        free = [group for group in groups if is_per_thread[_latest(group)] == in_parallel]
        free = [group for group in free if not any(other in group for other in interferes_with[buffer])]
        if free:
            nearest = min(free, key=lambda group: abs(_latest(group).bytes.lo - buffer.bytes.lo))
            reuses[buffer] = _latest(nearest)
            nearest[buffer] = None
        else:
            groups.append({buffer: None})

    def rule(stmt: Stmt) -> Stmt | None:
        return replace(stmt, reuses=reuses.get(stmt.buffer)) if isinstance(stmt, Allocate) else None

    return transform(program, rule)


def _latest(group: dict[Buffer, None]) -> Buffer:
    return next(reversed(group))


def _allocations(body: Body, in_parallel: bool) -> Iterator[tuple[Buffer, bool]]:
    """Each buffer, and whether it is inside a parallel loop, where every thread has a copy."""
    for stmt in body:
        if isinstance(stmt, Allocate):
            yield stmt.buffer, in_parallel
        yield from _allocations(children(stmt), in_parallel or (isinstance(stmt, For) and stmt.kind == "parallel"))
