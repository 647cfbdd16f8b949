"""Find the elements that a loop can keep in registers from its first step to its last.

for k in range(n):            total = C[i]
    C[i] += A[i, k]           for k in range(n):  total += A[i, k]
                              C[i] = total
"""

from __future__ import annotations

from collections.abc import Callable, Collection

from tekit.backends.cpu.accesses import Cell, Facts
from tekit.ir.expr import Expr, Load, Var, Window
from tekit.ir.rewrite import nodes
from tekit.ir.stmt import Allocate, Body, Buffer, For, If, Let, Prefetch, Stmt, Store, While
from tekit.ir.visit import children, expressions, walk

_MOST_CELLS = 64
_BINDING = For, Let


def introduced(body: Body) -> set[Var]:
    """The counters and `Let`s inside `body`."""
    return {stmt.var for stmt in walk(body) if isinstance(stmt, _BINDING)}


def accumulators(loop: For, facts: Facts, is_private: Callable[[Buffer], bool]) -> list[Cell]:
    """The cells that `loop` writes, of each buffer that it only ever touches at the same few places."""
    moving = introduced((loop,))
    found: dict[Buffer, dict[Cell, bool]] = {}  # whether each cell is surely written
    spoiled: set[Buffer] = set()
    readers: list[tuple[Stmt, For | None]] = []

    def note(buffer: Buffer, indices: tuple[Expr, ...], vector: For | None, surely: bool) -> None:
        if buffer not in spoiled:
            cell = facts.cell(buffer, indices[0], vector.var if vector else None, int(vector.extent) if vector else 1)
            if cell.base.reads or not moving.isdisjoint(cell.base.free):
                spoiled.add(buffer)
            cells = found.setdefault(buffer, {})
            cells[cell] = surely or cells.get(cell, False)

    def visit(body: Body, vector: For | None, surely: bool) -> None:
        for stmt in body:
            if type(stmt) is Store:
                note(stmt.buffer, stmt.indices, vector, surely)
            elif type(stmt) is For:
                visit(stmt.body, stmt if stmt.kind == "vectorized" else vector, surely and stmt.extent.lo > 0)
            elif type(stmt) is Allocate:
                spoiled.add(stmt.buffer)
            else:
                visit(children(stmt), vector, surely and not isinstance(stmt, If | While))
            if type(stmt) is not Prefetch:
                readers.append((stmt, vector))

    visit(loop.body, None, True)
    if spoiled >= found.keys():
        return []
    for stmt, vector in readers:
        for node in nodes([expr for expr in expressions(stmt) if expr.reads]):
            if type(node) is Window:
                spoiled.add(node.source)
            elif type(node) is Load and node.source in found:
                note(node.source, node.args, vector, False)
    kept: list[Cell] = []
    for buffer, cells in found.items():
        # Writing back what the loop left alone is only harmless inside the buffer, and with no other thread about.
        harmless = all(surely or (is_private(buffer) and cell.is_in_range) for cell, surely in cells.items())
        if buffer not in spoiled and harmless and len(cells) <= _MOST_CELLS and _are_apart(cells):
            kept += cells
    return kept


def _are_apart(cells: Collection[Cell]) -> bool:
    elements = [cell.start + step for cell in cells for step in cell.steps]
    return len({cell.base for cell in cells}) == 1 and len(set(elements)) == len(elements)
