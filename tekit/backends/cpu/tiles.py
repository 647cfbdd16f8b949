"""Run a tile of vectors that is too large for the registers as several tiles that fit.

for k in range(n):                          for j.run in range(4):
    for i in unrolled(6):                       for k in range(n):
        for j in vectorized(64):                    for i in unrolled(6):
            C[i, j] += A[i, k] * B[k, j]                for j in vectorized(16):  ...

Each element still sums its terms in the same order. So a schedule made for AVX-512 runs well on AVX2.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tekit.backends.cpu.machine import Machine
from tekit.backends.cpu.registers import introduced
from tekit.backends.cpu.steps import in_runs, lanes_for, last_uses, map_accesses, part_of
from tekit.ir import index
from tekit.ir.expr import Expr
from tekit.ir.rewrite import loads
from tekit.ir.stmt import Allocate, Body, Buffer, For, If, Intrinsic, Prefetch, Stmt, Store
from tekit.ir.visit import children, expressions, map_bodies, transform, walk

_LATENCY, _PER_CYCLE = 4, 2  # of a multiply-add, in cycles; multiply-adds, and also loads, in a cycle
_FETCH = 2  # cycles for a vector to arrive from the second-level cache
_LONGEST_SIDE = 64  # in vectors; a longer one is a loop over memory, not a tile
_MOST_STATEMENTS = 16


class _Write(NamedTuple):
    """A store, with the loops around it that say which element it writes, and whether a true loop repeats it."""

    store: Store
    tile: list[For]
    repeats: bool


def fit_tiles(body: Body, machine: Machine) -> Body:
    """`body`, with each tile of too many vectors run in parts: from its `Allocate` to its last use, if possible."""
    result: list[Stmt] = []
    last_use = last_uses(body) if any(isinstance(stmt, Allocate) for stmt in body) else {}
    at = 0
    while at < len(body):
        end = reached = at + 1
        while reached <= min(end, at + _MOST_STATEMENTS):  # until it holds every use of what it allocates
            stmt = body[reached - 1]
            end = max(end, last_use.get(stmt.buffer, 0) + 1) if isinstance(stmt, Allocate) else end
            reached += 1
        if end - at > _MOST_STATEMENTS or (parts := _fitted(body[at:end], machine)) is None:
            end, parts = at + 1, (map_bodies(body[at], lambda inner: fit_tiles(inner, machine)),)
        result += parts
        at = end
    return tuple(result)


def _writes(body: Body, loops: tuple[For, ...] = ()) -> Iterator[_Write | None]:
    """Each store, or None for anything that a tile cannot hold."""
    for stmt in body:
        if isinstance(stmt, Store):
            tile = [loop for loop in loops if any(loop.var in at.free for at in stmt.indices)]
            is_tile = tile and tile[-1].kind == "vectorized" and all(loop.kind != "serial" for loop in tile)
            yield _Write(stmt, tile, any(loop.kind == "serial" for loop in loops)) if is_tile else None
        elif isinstance(stmt, For) and stmt.kind != "parallel" and not stmt.extent.reads:
            yield from _writes(stmt.body, (*loops, stmt))
        elif isinstance(stmt, Intrinsic) or (isinstance(stmt, If) and not stmt.condition.reads):
            yield from _writes(children(stmt), loops)
        elif not isinstance(stmt, Allocate | Prefetch):
            yield None


def _fitted(region: Body, machine: Machine) -> Body | None:
    writes: list[_Write] = []
    for write in _writes(region):
        if write is None:
            return None
        writes.append(write)
    sums = [write for write in writes if write.repeats]
    if not (sums or (writes and isinstance(region[0], Allocate))):
        return None
    vectors, lanes = [write.tile[-1] for write in writes], min(lanes_for(write.tile[-1], machine) for write in writes)
    columns = -(-int(vectors[0].extent) // lanes)
    kept = {write.store.buffer: math.prod(int(loop.extent) for loop in write.tile[:-1]) for write in sums or writes}
    if lanes == 1 or columns > _LONGEST_SIDE or sum(kept.values()) * columns <= machine.vector_registers - 2:
        return None
    if not sums:  # nothing is reused between columns, so one at a time needs the fewest registers and the least code
        return _in_parts(region, writes, vectors, lanes)
    rows = [write.tile[-2] for write in writes if len(write.tile) > 1]
    height = int(rows[0].extent) if len(rows) == len(writes) and _sides(region, writes, rows) is not None else 1
    layers = sum(kept.values()) // height
    shapes = list(_shapes(height, columns, layers, machine))
    if not shapes:
        return None
    _, best_height, width = min(shapes)
    if best_height < height:
        return fit_tiles(_in_parts(region, writes, rows, best_height) or (), machine)
    return _in_parts(region, writes, vectors, width * lanes)


def _shapes(rows: int, columns: int, layers: int, machine: Machine) -> Iterator[tuple[float, int, int]]:
    """`(cost, rows, columns)` of each part that fits, with a row of operands and one more beside it."""

    def runs(extent: int, length: int) -> list[int]:
        return [length] * (extent // length) + [extent % length] * (extent % length > 0)

    registers = machine.vector_registers
    for height, width in itertools.product(range(1, min(rows, registers) + 1), range(1, min(columns, registers) + 1)):
        if layers * height * width + (width if layers * height > 1 else 1) + 1 <= registers:
            parts = list(itertools.product(runs(rows, height), runs(columns, width)))
            cycles = [
                max(_LATENCY, w * _FETCH, max(layers * h * w, layers * h + w) / _PER_CYCLE) + 0.25 for h, w in parts
            ]
            # Each shape is more code to compile, and a part narrower than a cache line fetches each line again.
            yield sum(cycles) * (1 + len(set(parts)) / 25 + (width * machine.vector_bytes < 64) / 4), height, width


def _sides(region: Body, writes: Sequence[_Write], loops: Sequence[For]) -> dict[Buffer, int] | None:
    """The dimension of each written buffer that `loops` step along, if no step looks at another's elements."""
    inner = introduced(region)
    if any(loop.extent is not loops[0].extent for loop in loops):
        return None
    sides: dict[Buffer, int] = {}
    bases: dict[tuple[Buffer, int], Expr] = {}
    written = {write.store.buffer for write in writes}
    for (store, _, _), loop in zip(writes, loops, strict=True):
        reads = [(load.source, load.args) for load in loads(expressions(store)) if load.source in written]
        for buffer, indices in [(store.buffer, store.indices), *reads]:
            moving = [side for side, at in enumerate(indices) if loop.var in at.free]
            if (
                len(moving) != 1
                or len(indices) != len(buffer.shape)
                or sides.setdefault(buffer, moving[0]) != moving[0]
            ):
                return None
            base = index.sub(indices[moving[0]], loop.var)
            if base.reads or base.free & inner or bases.setdefault((buffer, moving[0]), base) is not base:
                return None
    return sides


def _in_parts(region: Body, writes: Sequence[_Write], loops: Sequence[For], length: int) -> Body | None:
    """`region` once for each run of `length` steps of `loops`, of which there is one around each store."""
    sides, counters = _sides(region, writes, loops), {loop.var for loop in loops}
    if sides is None or length >= int(loops[0].extent):
        return None
    own = {stmt.buffer for stmt in walk(region) if isinstance(stmt, Allocate)} & sides.keys()

    def part(start: Expr, count: int) -> Body:
        def cut(stmt: Stmt) -> Body | None:
            return part_of(stmt, start, count) if isinstance(stmt, For) and stmt.var in counters else None

        def rebased(buffer: Buffer, indices: tuple[Expr, ...]) -> tuple[Expr, ...]:
            """A part's own buffer is used from its start, so that its indices are constants."""
            side = sides[buffer] if buffer in own else -1
            return tuple([index.sub(at, start) if number == side else at for number, at in enumerate(indices)])

        return map_accesses(transform(region, cut), rebased)

    return in_runs(loops[0], length, "serial", part)
