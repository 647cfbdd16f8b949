"""Run a tile of accumulators that is too large for the registers as several tiles that fit.

for k in range(n):                          for j.run in range(4):
    for i in unrolled(6):                       for k in range(n):
        for j in vectorized(64):                    for i in unrolled(6):
            C[i, j] += A[i, k] * B[k, j]                for j in vectorized(16):  ...

Each element still sums its terms in the same order. So a schedule made for AVX-512 runs well on AVX2.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from tekit.backends.cpu.machine import Machine
from tekit.backends.cpu.steps import in_runs, lanes_for, part_of
from tekit.ir import index
from tekit.ir.expr import Call, Const, Expr, Load
from tekit.ir.rewrite import nodes
from tekit.ir.stmt import Body, For, If, Stmt, Store
from tekit.ir.visit import expressions, map_bodies, transform, walk

_LATENCY, _PER_CYCLE = 4, 2  # of a multiply-add, in cycles; multiply-adds, and also loads, in a cycle


def fit_tiles(body: Body, machine: Machine) -> Body:
    """`body`, with each reduction over too many vectors run in parts."""
    return tuple(
        [
            new
            for stmt in body
            for new in _fitted(stmt, machine) or [map_bodies(stmt, lambda inner: fit_tiles(inner, machine))]
        ]
    )


def _nest(stmt: Stmt) -> tuple[list[For], Stmt]:
    """The loops and guards of a perfect nest lead down to one statement."""
    loops = []
    while isinstance(stmt, For | If) and len(stmt.body) == 1 and not (isinstance(stmt, If) and stmt.otherwise):
        loops += [stmt] if isinstance(stmt, For) else []
        stmt = stmt.body[0]
    return loops, stmt


def _are_independent(top: For, tile: list[For], store: Store) -> bool:
    """Whether each point of the tile has an element to itself, and looks at no other's."""
    counters = {loop.var for loop in tile}
    statements = list(walk([top]))
    for node in nodes([expr for stmt in statements for expr in expressions(stmt)]):
        is_other = (
            type(node) is Load
            and node.source is store.buffer
            and list(map(id, node.args)) != list(map(id, store.indices))
        )
        if is_other or type(node) is Call:
            return False
    terms, _ = index.terms_of(store.buffer.offset(store.indices))
    inner = {stmt.var for stmt in statements if isinstance(stmt, For)}
    if any(atom.reads or (atom not in counters and atom.free & inner) for atom in terms):
        return False
    reach = 0
    for loop in sorted(tile, key=lambda loop: abs(terms.get(loop.var, 0))):
        if abs(terms.get(loop.var, 0)) <= reach:
            return False
        reach += abs(terms[loop.var]) * (int(loop.extent) - 1)
    return True


def _cycles(rows: int, columns: int) -> float:
    """For one step of a reduction on a tile of this many vectors."""
    return max(_LATENCY, rows * columns / _PER_CYCLE, (rows + columns) / _PER_CYCLE) + 0.25


def _runs(extent: int, length: int) -> list[int]:
    return [length] * (extent // length) + [extent % length] * (extent % length > 0)


def _shapes(rows: int, columns: int, registers: int) -> Iterator[tuple[float, int, int]]:
    """`(cost, rows, columns)` of each part that fits, with a row of operands and one more beside it."""
    for height, width in itertools.product(range(1, min(rows, registers) + 1), range(1, min(columns, registers) + 1)):
        if height * width + (width if height > 1 else 1) + 1 <= registers:
            parts = list(itertools.product(_runs(rows, height), _runs(columns, width)))
            # Each shape of part is more code to compile.
            yield sum(_cycles(*part) for part in parts) * (1 + len(set(parts)) / 100), height, width


def _fitted(top: Stmt, machine: Machine) -> Body | None:
    if not (isinstance(top, For) and top.kind == "serial"):
        return None
    loops, store = _nest(top)
    if not isinstance(store, Store) or loops[-1].kind != "vectorized":
        return None
    moving = frozenset().union(*[at.free for at in store.indices])
    tile = [loop for loop in loops if loop.var in moving]
    if not tile or tile[-1] is not loops[-1] or any(loop.kind in ("serial", "parallel") for loop in tile):
        return None
    vector, lanes, counters = tile[-1], lanes_for(tile[-1], machine), {loop.var for loop in tile}
    columns, count = -(-int(vector.extent) // lanes), int(index.product(loop.extent for loop in tile[:-1]))
    if count * columns <= machine.vector_registers - 2 or columns > 64 or count > 64:
        return None
    if any(
        loop.kind == "parallel" or (type(loop.extent) is not Const and loop.extent.free & counters) for loop in loops
    ):
        return None
    if not _are_independent(top, tile, store):
        return None
    row = tile[-2] if len(tile) > 1 else None
    _, height, width = min(_shapes(int(row.extent) if row else 1, columns, machine.vector_registers))
    result: Body = (top,)
    for loop, length in [(vector, width * lanes), (row, height), *[(loop, 1) for loop in tile[:-2]]]:
        if loop is not None:
            result = _moved_out(result, loop, length)
    return result


def _moved_out(body: Body, loop: For, length: int) -> Body:
    """`body` once for each run of `length` steps of the loop inside it that has this counter."""

    def cut(start: Expr, count: int) -> Body:
        return transform(
            body, lambda stmt: part_of(stmt, start, count) if isinstance(stmt, For) and stmt.var is loop.var else None
        )

    return in_runs(loop, length, "serial", cut)
