"""What no GPU can run. Each function is named for what it guarantees."""

from __future__ import annotations

from tekit.backends.gpu.kernels import has_barrier
from tekit.errors import DefinitionError, TargetError
from tekit.ir import builtins
from tekit.ir.expr import Call, Expr, Var
from tekit.ir.rewrite import loads, nodes
from tekit.ir.stmt import Allocate, Body, Buffer, For, If, Kernel, Let, Program, Stmt, Store, While
from tekit.ir.visit import children, expressions, walk


def nothing_needs_the_cpu(program: Program) -> None:
    """No loop asks for the CPU's threads, and nothing calls Python."""
    for stmt in walk(program):
        if isinstance(stmt, For) and stmt.kind == "parallel":
            raise TargetError(
                f"`{stmt.var.name}` of `{stmt.origin.stage}` is parallel, which means the CPU's threads, not a GPU's.",
                'Use bind(axis, te.thread_axis("blockIdx.x")) instead, or build for "cpu".',
                stmt.origin.location,
            )
        for node in nodes([expr for expr in expressions(stmt) if expr.reads]):
            if isinstance(node, Call) and node.name not in builtins.NAMES:
                raise TargetError(
                    f"`{stmt.origin.stage}` calls `{node.name}`, but a GPU's kernel cannot call a Python function.",
                    'Write its loops with te.compute or ir_builder, or build for "cpu" or "sim".',
                    stmt.origin.location,
                )


def barriers_are_reached_by_all(kernel: Kernel) -> None:
    """No barrier stands under a condition, or in a loop, that differs between the threads of a block."""
    if not has_barrier(kernel.body):
        return
    private = {
        stmt.buffer for stmt in walk(kernel.body) if isinstance(stmt, Allocate) and stmt.buffer.scope != "shared"
    }
    varying: set[Var | Buffer] = {each.var for each in kernel.threads if not each.is_block and each.var.hi > 0}

    def varies(exprs: tuple[Expr, ...]) -> bool:
        return any(not expr.free.isdisjoint(varying) for expr in exprs) or any(
            load.source in varying for load in loads(exprs)
        )

    def visit(body: Body, diverged: bool) -> None:
        for stmt in body:
            call = builtins.call_in(stmt)
            differs = varies(expressions(stmt)) or (call is not None and call.name in builtins.ATOMICS)
            if isinstance(stmt, Let) and differs:
                varying.add(stmt.var)
            elif isinstance(stmt, Store) and stmt.buffer in private and (differs or diverged):
                varying.add(stmt.buffer)
            elif differs and has_barrier(children(stmt)):
                raise _divergent(stmt)
            visit(children(stmt), diverged or differs)

    count = -1
    while count != len(varying):  # a store late in a loop reaches a condition early in it
        count = len(varying)
        visit(kernel.body, False)


def _divergent(stmt: Stmt) -> DefinitionError:
    place = (
        "under the condition" if isinstance(stmt, If) else "in a loop " + ("while" if isinstance(stmt, While) else "of")
    )
    return DefinitionError(
        f"`{stmt.origin.stage}` has a barrier {place} `{expressions(stmt)[0]}`, which can differ between threads, "
        "so some would wait for ever.",
        'Let every thread reach the barrier, and guard only the stores. On "sim", tekit.trace shows who misses it.',
        stmt.origin.location,
    )
