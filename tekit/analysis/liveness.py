"""Liveness: a buffer is live from its allocation to the last statement beside it that touches it.

Two buffers interfere if they are ever live at once. Those that do not may share their memory.
"""

from __future__ import annotations

from collections.abc import Collection

from tekit.ir.stmt import Allocate, Body, Buffer, Prefetch
from tekit.ir.visit import accessed, children, walk


def last_uses(body: Body) -> dict[Buffer, int]:
    """For each buffer, the place of the last statement of `body` that touches it."""
    last: dict[Buffer, int] = {}
    for at, stmt in enumerate(body):
        read, written = accessed([stmt])
        prefetched = [each.buffer for each in walk([stmt]) if isinstance(each, Prefetch)]
        last |= dict.fromkeys([*read, *written, *prefetched], at)
    return last


def interference(body: Body, buffers: Collection[Buffer]) -> dict[Buffer, set[Buffer]]:
    """For each of `buffers`, which `body` allocates, those of them that it interferes with."""
    graph: dict[Buffer, set[Buffer]] = {buffer: set() for buffer in buffers}

    def visit(body: Body, outside: frozenset[Buffer]) -> None:
        """Whatever is live `outside` stays so all through `body`, since a loop may run it again."""
        allocates = any(isinstance(stmt, Allocate) and stmt.buffer in graph for stmt in body)
        last_use = last_uses(body) if allocates else {}
        own: set[Buffer] = set()
        for at, stmt in enumerate(body):
            own = {buffer for buffer in own if last_use.get(buffer, -1) >= at}
            if isinstance(stmt, Allocate) and stmt.buffer in graph:
                for other in (outside | own) - {stmt.buffer}:
                    graph[stmt.buffer].add(other)
                    graph[other].add(stmt.buffer)
                own.add(stmt.buffer)
            if inner := children(stmt):
                visit(inner, outside | own)

    visit(body, frozenset())
    return graph
