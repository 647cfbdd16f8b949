"""Split a program into kernels and the little that the host does: loops and choices around their launches.

before:  for i in range(10):  P[i] = A[i] + 1
         with kernel('C'):  ...
after:   with kernel('P'):                          one thread
             for i in range(10):  P[i] = A[i] + 1
         with kernel('C'):  ...
"""

from __future__ import annotations

from dataclasses import replace

from tekit.ir import values
from tekit.ir.dtypes import numpy_type
from tekit.ir.expr import Const, Expr
from tekit.ir.stmt import Allocate, Body, Buffer, For, If, Intrinsic, Kernel, Let, Origin, Program, Stmt, Store, While
from tekit.ir.visit import contains, map_bodies, transform

_MOST_PRIVATE_BYTES = 4096  # for a stage with no threads; a larger array of its own goes in global memory


def split_host_and_device(program: Program) -> Program:
    return replace(program, body=_for_host(program.body))


def _for_host(body: Body) -> Body:
    """`body` with every store inside a Kernel. The host reads memory only as a `Load` of a one-element buffer."""
    result: list[Stmt] = []
    for stmt in body:
        match stmt:
            case Kernel() | Allocate():
                result.append(stmt)
            case Let(_, value):
                fetch, known = _fetched(value, stmt.origin)
                result += [*fetch, replace(stmt, value=known)]
            case _ if not contains([stmt], Kernel):
                result += _alone(stmt)
            case Intrinsic(_, inner):
                result += _for_host(inner)
            case For(_, extent):
                fetch, known = _fetched(extent, stmt.origin)
                result += [*fetch, map_bodies(replace(stmt, extent=known), _for_host)]
            case If(condition):
                fetch, known = _fetched(condition, stmt.origin)
                result += [*fetch, map_bodies(replace(stmt, condition=known), _for_host)]
            case While(condition, inner):
                fetch, known = _fetched(condition, stmt.origin)
                result += [*fetch, replace(stmt, condition=known, body=_for_host(inner) + fetch[1:])]
    return tuple(result)


def _fetched(expr: Expr, origin: Origin) -> tuple[Body, Expr]:
    """A value that depends on memory is worked out on the device, and read back."""
    if not expr.reads:
        return (), expr
    cell = Buffer("for_host", numpy_type(expr.type).name, ())
    store = Store(cell, (), values.cast(expr, cell.dtype), origin=origin)
    return (Allocate(cell, origin=origin), *_alone(store)), values.load(cell, ())


def _alone(stmt: Stmt) -> Body:
    """A kernel of one thread."""
    outside: dict[Buffer, Stmt] = {}

    def lift(inner: Stmt) -> Body | None:
        if isinstance(inner, Allocate):
            size = inner.buffer.bytes
            if inner.buffer.scope != "local" or not isinstance(size, Const) or size.value > _MOST_PRIVATE_BYTES:
                outside[inner.buffer] = inner
                return ()
        return None

    body = transform((stmt,), lift)
    return (*outside.values(), Kernel(stmt.origin.stage or "alone", (), body, origin=stmt.origin))
