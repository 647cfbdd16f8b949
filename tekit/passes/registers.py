"""Register promotion: the elements that a loop keeps updating are loaded once before it, and stored once after it.

before:  for k in range(64):  C[i] += A[i * 64 + k]
after:   for k in range(64):  # in registers: 1 element of C

It promotes what the schedule asks for. If that is more than the processor has registers for, some are spilled.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from tekit.analysis.access_patterns import Footprints
from tekit.ir.expr import Expr, Load, Var, Window
from tekit.ir.rewrite import nodes
from tekit.ir.stmt import Allocate, Body, Buffer, Footprint, For, If, Prefetch, Program, Stmt, Store, While
from tekit.ir.visit import children, expressions, introduced, map_bodies, walk

_MOST_FOOTPRINTS = 64  # of one buffer; more is a loop over memory, not a tile


def promote_to_registers(program: Program) -> Program:
    return replace(program, body=_Promoter().body(program.body, _NONE, _NONE, in_parallel=False))


_NONE: frozenset[Buffer] = frozenset()


class _Promoter:
    def __init__(self) -> None:
        self.footprints = Footprints()

    def body(self, body: Body, private: frozenset[Buffer], promoted: frozenset[Buffer], in_parallel: bool) -> Body:
        """No other thread can be using the `private` buffers. A loop further out holds the `promoted` ones."""
        result = []
        for stmt in body:
            if isinstance(stmt, Allocate):
                private |= {stmt.buffer}
            result.append(self._statement(stmt, private, promoted, in_parallel))
        return tuple(result)

    def _statement(
        self, stmt: Stmt, private: frozenset[Buffer], promoted: frozenset[Buffer], in_parallel: bool
    ) -> Stmt:
        if not isinstance(stmt, For):
            return map_bodies(stmt, lambda inner: self.body(inner, private, promoted, in_parallel))
        if stmt.kind == "vectorized":
            return stmt
        if stmt.kind == "parallel" and not in_parallel:
            private, in_parallel = _NONE, True
        # Other threads cannot see this one's registers.
        starts_threads = not in_parallel and any(
            isinstance(each, For) and each.kind == "parallel" for each in walk(stmt.body)
        )
        held = () if starts_threads else self._accumulators(stmt, private, promoted)
        body = self.body(stmt.body, private, promoted.union([each.buffer for each in held]), in_parallel)
        return For(stmt.var, stmt.extent, stmt.kind, body, held, origin=stmt.origin)

    def _accumulators(
        self, loop: For, private: Collection[Buffer], promoted: Collection[Buffer]
    ) -> tuple[Footprint, ...]:
        """The footprints of each buffer that `loop` writes, and only ever touches at the same few places."""
        uses = _Uses(self.footprints, introduced((loop,)), set(promoted))
        uses.add_stores(loop.body, lane=None, is_certain=True)
        if uses.ruled_out >= uses.found.keys():
            return ()
        uses.add_loads()
        held: list[Footprint] = []
        for buffer, footprints in uses.found.items():
            # Storing back what the loop left alone is harmless only inside the buffer, and with no other thread about.
            is_harmless = all(
                written or (buffer in private and each.is_in_range) for each, written in footprints.items()
            )
            is_tile = len(footprints) <= _MOST_FOOTPRINTS and _are_disjoint(footprints)
            if buffer not in uses.ruled_out and is_harmless and is_tile:
                held += footprints
        return tuple(held)


class _Uses:
    """How one loop touches the buffers that it writes."""

    def __init__(self, footprints: Footprints, moving: set[Var], ruled_out: set[Buffer]) -> None:
        self.footprints = footprints
        self.moving = moving  # the variables that change as the loop runs
        self.ruled_out = ruled_out
        self.found: dict[Buffer, dict[Footprint, bool]] = {}  # whether each footprint is certainly written
        self.statements: list[tuple[Stmt, Var | None]] = []  # each with the lane of the vector that it is in

    def add_stores(self, body: Body, lane: Var | None, is_certain: bool) -> None:
        for stmt in body:
            if type(stmt) is Store:
                self._add(stmt.buffer, stmt.indices, lane, is_certain)
            elif type(stmt) is For:
                inner_lane = stmt.var if stmt.kind == "vectorized" else lane
                self.add_stores(stmt.body, inner_lane, is_certain and stmt.extent.lo > 0)
            elif type(stmt) is Allocate:
                self.ruled_out.add(stmt.buffer)
            else:
                self.add_stores(children(stmt), lane, is_certain and not isinstance(stmt, If | While))
            if type(stmt) is not Prefetch:
                self.statements.append((stmt, lane))

    def add_loads(self) -> None:
        for stmt, lane in self.statements:
            for node in nodes([expr for expr in expressions(stmt) if expr.reads]):
                if type(node) is Window:  # a function that is called looks at memory
                    self.ruled_out.add(node.source)
                elif type(node) is Load and node.source in self.found:
                    self._add(node.source, node.args, lane, is_written=False)

    def _add(self, buffer: Buffer, indices: tuple[Expr, ...], lane: Var | None, is_written: bool) -> None:
        if buffer in self.ruled_out:
            return
        footprint = self.footprints.of(buffer, indices, lane)
        if footprint.base.reads or not self.moving.isdisjoint(footprint.base.free):
            self.ruled_out.add(buffer)
        seen = self.found.setdefault(buffer, {})
        seen[footprint] = is_written or seen.get(footprint, False)


def _are_disjoint(footprints: Collection[Footprint]) -> bool:
    elements = [each.start + step for each in footprints for step in each.steps]
    return len({each.base for each in footprints}) == 1 and len(set(elements)) == len(elements)
