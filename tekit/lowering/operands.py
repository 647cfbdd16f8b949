"""Make hand-written statements act on real memory, in place of the buffers that they declared.

z[lane] = x[lane] + 1, with x the window of A at [row, col * 16]
Z[row, col * 16 + lane] = A[row, col * 16 + lane] + 1
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from tekit.dsl.axes import Array
from tekit.dsl.buffers import DeclaredBuffer, pointer, window
from tekit.ir import index, values
from tekit.ir.expr import Expr, Load, Var, Window
from tekit.ir.index import ONE, ZERO
from tekit.ir.rewrite import rebuild, substituter
from tekit.ir.stmt import Allocate, Body, Buffer, Stmt, Store
from tekit.ir.visit import map_expressions, transform, walk

Indices = tuple[Expr, ...]


@dataclass(frozen=True, slots=True, eq=False)
class OperandWindow:
    """A window of a real buffer: its first element, and how the indices move along each of the window's sides."""

    buffer: Buffer
    start: Indices
    moves: tuple[Indices, ...]

    @staticmethod
    def whole(buffer: Buffer) -> OperandWindow:
        rank = len(buffer.shape)
        moves = tuple(tuple(ONE if row == column else ZERO for column in range(rank)) for row in range(rank))
        return OperandWindow(buffer, (ZERO,) * rank, moves)

    @property
    def offset(self) -> Expr:
        return self.buffer.offset(self.start)

    @property
    def strides(self) -> Indices:
        return tuple(self.buffer.offset(move) for move in self.moves)

    def restrided(self, strides: Indices) -> OperandWindow:
        """The window from the same first element, with other strides."""
        return (
            OperandWindow(self.buffer, (self.offset,), tuple((stride,) for stride in strides)) if self.start else self
        )

    def at(self, indices: Sequence[Expr]) -> Indices:
        """The real buffer's indices for the window's."""
        return tuple(
            index.combine(
                [(first, 1), *[(index.mul(at, move[side]), 1) for at, move in zip(indices, self.moves, strict=True)]]
            )
            for side, first in enumerate(self.start)
        )


def bind_operands(
    body: Body, operands: Mapping[DeclaredBuffer, OperandWindow], sizes: Mapping[Var, Expr] | None = None
) -> Body:
    """`body` on real buffers, with each declared offset and stride that is a variable given its value."""
    known = dict(sizes or {})
    for declared, operand in operands.items():
        stated = zip((declared.elem_offset, *declared.strides), (operand.offset, *operand.strides), strict=False)
        known |= {symbol: value for symbol, value in stated if isinstance(symbol, Var) and symbol not in known}
    resolve = substituter(known)
    bound: dict[Buffer, OperandWindow] = dict(operands.items())
    for stmt in walk(body):
        if isinstance(stmt, Allocate) and any(resolve(size) is not size for size in stmt.buffer.shape):
            bound[stmt.buffer] = OperandWindow.whole(replace(stmt.buffer, shape=tuple(map(resolve, stmt.buffer.shape))))

    def indices(declared: Buffer, given: Sequence[Expr]) -> Indices:
        operand, shape = bound[declared], tuple(map(resolve, declared.shape))
        if len(given) == len(shape):
            return operand.at(given)
        is_whole = len(shape) == len(operand.buffer.shape) and index.product(shape) is operand.buffer.size
        return tuple(given) if is_whole and operand.offset is ZERO else operand.at(index.unravel(given[0], shape))

    done: dict[Expr, Expr] = dict(known.items())

    def visit(node: Expr) -> Expr:
        if node not in done:
            args = [visit(arg) for arg in node.args]
            if isinstance(node, Load) and node.source in bound:
                done[node] = values.load(bound[node.source].buffer, indices(node.source, args))
            elif isinstance(node, Window) and node.source in bound:
                done[node] = _real_window(node, args, bound[node.source])
            else:
                done[node] = rebuild(node, args)
        return done[node]

    def retarget(stmt: Stmt) -> Stmt | None:
        if isinstance(stmt, Store) and stmt.buffer in bound:
            return replace(stmt, buffer=bound[stmt.buffer].buffer, indices=indices(stmt.buffer, stmt.indices))
        if isinstance(stmt, Allocate) and stmt.buffer in bound:
            return replace(stmt, buffer=bound[stmt.buffer].buffer)
        return None

    return transform(map_expressions(body, visit), retarget)


def _real_window(declared: Window, args: list[Expr], operand: OperandWindow) -> Window:
    offset = index.add(operand.offset, args[0])
    if declared.is_pointer:
        return pointer(operand.buffer, offset, declared.access)
    is_whole = Array(declared.strides) == declared.source.steps  # else it is a part, or a transposed view
    return window(operand.buffer, offset, args[1::2], operand.strides if is_whole else args[2::2], declared.access)
