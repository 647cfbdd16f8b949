"""Strip-mining: cut each vectorized loop into vectors of the widths that the hardware has.

before:  for j in vectorized(20):  B[j] = A[j]
after:   for j.strip in unrolled(2):
             for j in vectorized(8):  B[j.strip * 8 + j] = A[j.strip * 8 + j]
         for j in vectorized(4):  B[j + 16] = A[j + 16]
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from tekit.analysis.code_size import lanes_per_register
from tekit.ir import index
from tekit.ir.expr import loop_variable
from tekit.ir.stmt import Body, For, LoopKind, Program, Stmt
from tekit.ir.visit import slice_of_loop, transform

Widths = Callable[[For], Sequence[int]]  # the numbers of lanes that a loop may be cut into, widest first


def cpu_widths(vector_bytes: int) -> Widths:
    """Whole registers, and then one narrower vector of any width."""

    def widths(loop: For) -> list[int]:
        lanes = lanes_per_register(loop, vector_bytes)
        return [lanes, int(loop.extent) % lanes or lanes]

    return widths


def opencl_widths(loop: For) -> list[int]:
    return [16, 8, 4, 2, 1]


def strip_mine(program: Program, widths: Widths, most_unrolled: int) -> Program:
    """More than `most_unrolled` strips of one width stay a loop."""

    def rule(stmt: Stmt) -> Body | None:
        if not (isinstance(stmt, For) and stmt.kind == "vectorized"):
            return None
        extent, choices = max(int(stmt.extent), 0), widths(stmt)
        if extent > 1 and extent in choices:
            return None
        result: Body = ()
        done = 0
        for width in choices:
            count = (extent - done) // width
            result += _strips(stmt, done, width, count, "unrolled" if count <= most_unrolled else "serial")
            done += count * width
        return result

    return transform(program, rule)


def _strips(loop: For, start: int, width: int, count: int, kind: LoopKind) -> Body:
    """`count` vectors of `width` lanes, from the loop's step `start` on."""
    if count <= 1:
        return slice_of_loop(loop, index.number(start), index.number(count * width))
    strip = loop_variable(f"{loop.var.name}.strip", count)
    vector = slice_of_loop(loop, index.combine([(strip, width)], start), index.number(width))
    return (For(strip, index.number(count), kind, vector, origin=loop.origin),) if vector else ()
