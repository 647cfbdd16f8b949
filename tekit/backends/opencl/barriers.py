"""End each loop that holds a barrier with one, as people write them. PoCL's compiler can abort on other shapes.

for k in range(n):                    for k in range(n):
    barrier()                             fetch;  barrier();  use
    fetch;  barrier();  use               barrier()
"""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from tekit.backends.opencl.kernels import has_barrier
from tekit.ir.expr import Const
from tekit.ir.stmt import Barrier, Body, For, If, Kernel, Let, Stmt, While
from tekit.ir.visit import accessed, children, map_bodies, walk


def close_loops(body: Body, is_first: bool = True) -> Body:
    """`is_first` says that no thread has yet touched memory that another can see."""
    result: list[Stmt] = []
    for stmt in body:
        if not has_barrier((stmt,)) or isinstance(stmt, Barrier):
            new: Body = (stmt,)
        elif isinstance(stmt, For) and isinstance(stmt.extent, Const) and stmt.extent.value > 0:
            inner = close_loops(stmt.body, is_first=False)
            # A leading barrier parts one step from the last, which a trailing one does too, once the loop has begun.
            leading = inner[:1] if isinstance(inner[0], Barrier) else ()
            new = (*(() if is_first else leading), replace(stmt, body=_closed(inner[len(leading) :], stmt)))
        else:
            new = (map_bodies(map_bodies(stmt, partial(close_loops, is_first=False)), partial(_closed, owner=stmt)),)
        result += new
        is_first = is_first and all(buffer.scope == "local" for buffers in accessed(new) for buffer in buffers)
    return tuple(result)


def _closed(body: Body, owner: Stmt) -> Body:
    is_open = not (body and isinstance(body[-1], Barrier)) and isinstance(owner, For | While)
    return (*body, Barrier(origin=owner.origin)) if is_open else body


def has_conditional_barrier(body: Body) -> bool:
    """Whether some barrier may be skipped, by a whole block at once."""
    loops = [stmt for stmt in walk(body) if isinstance(stmt, For) and not isinstance(stmt.extent, Const)]
    return has_barrier((*loops, *[stmt for stmt in walk(body) if isinstance(stmt, If | While)]))


def has_skippable_loop(kernel: Kernel) -> bool:
    """Whether a whole block may skip some loop. In a kernel with barriers, PoCL adds its own to such loops."""
    threads = {thread.var for thread in kernel.threads if not thread.is_block}

    def search(body: Body, skippable: bool) -> bool:
        for stmt in body:
            if isinstance(stmt, If) and not stmt.condition.free.isdisjoint(threads):
                continue  # threads part ways here, so PoCL leaves the loops inside alone
            is_loop = isinstance(stmt, While) or (isinstance(stmt, For) and stmt.kind != "vectorized")
            is_lanes = isinstance(stmt, For) and any(isinstance(each, If | Let) for each in stmt.body)
            varies = isinstance(stmt, While) or (isinstance(stmt, For) and not isinstance(stmt.extent, Const))
            if varies or (skippable and (is_loop or is_lanes)):
                return True
            if search(children(stmt), skippable or isinstance(stmt, If)):
                return True
        return False

    return has_barrier(kernel.body) and search(kernel.body, False)
