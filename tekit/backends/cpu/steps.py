"""Take a part of a loop's steps, and weigh a body: what the passes that reshape loops have in common."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from tekit.backends.cpu.machine import Machine
from tekit.ir import index, values
from tekit.ir.dtypes import BITS, BOOL, INDEX
from tekit.ir.expr import Call, Expr, loop_variable
from tekit.ir.rewrite import nodes, substituter
from tekit.ir.stmt import Body, Buffer, For, LoopKind, Prefetch, Stmt, Store
from tekit.ir.visit import children, expressions, substitute_in, transform, walk, with_expressions
from tekit.lowering.unroll import EXPANDED


def lanes_for(loop: For, machine: Machine) -> int:
    """How many of the widest values that a vectorized loop computes fill a register."""
    statements = list(walk(loop.body))
    used = nodes([expr for stmt in statements for expr in expressions(stmt)])
    if any(type(node) is Call for node in used):
        return 1
    types = [node.type for node in used if loop.var in node.free and node.type != INDEX]
    types += [stmt.buffer.dtype for stmt in statements if isinstance(stmt, Store)]
    return machine.vector_bytes * 8 // max([32 if type == "float16" else BITS[type] for type in types or [BOOL]])


def part_of(loop: For, start: Expr, count: int) -> Body:
    """`count` of the loop's steps, from `start` on."""
    if count <= 1:
        return substitute_in(loop.body, {loop.var: start}) if count == 1 else ()
    var = loop_variable(loop.var.name, index.number(count))
    body = substitute_in(loop.body, {loop.var: index.add(start, var)})
    return (For(var, index.number(count), loop.kind, body, origin=loop.origin),) if body else ()


def in_runs(loop: For, length: int, outer: LoopKind, part: Callable[[Expr, int], Body]) -> Body:
    """An `outer` loop over runs of `length` of the loop's steps, then those left. `part(start, count)` runs some."""
    runs, left = divmod(max(int(loop.extent), 0), length)
    run = loop_variable(loop.var.name + ".run", index.number(runs))
    whole = part(index.scale(run, length) if runs > 1 else index.ZERO, length) if runs else ()
    if runs > 1 and whole:
        whole = (For(run, index.number(runs), outer, whole, origin=loop.origin),)
    return whole + (part(index.number(runs * length), left) if left else ())


def map_accesses(body: Body, change: Callable[[Buffer, tuple[Expr, ...]], tuple[Expr, ...]]) -> Body:
    """`body` with new indices for every load, store and prefetch."""
    rewrite = substituter({}, lambda load, indices: values.load(load.source, change(load.source, tuple(indices))))

    def rule(stmt: Stmt) -> Stmt:
        if isinstance(stmt, Store | Prefetch):
            indices = change(stmt.buffer, tuple([rewrite(at) for at in stmt.indices]))
            if isinstance(stmt, Store):
                return Store(stmt.buffer, indices, rewrite(stmt.value), origin=stmt.origin)
            return replace(stmt, indices=indices)
        return with_expressions(stmt, rewrite)

    return transform(body, rule)


def weight(body: Body) -> int:
    """Roughly how many instructions `body` is written out to."""
    total = 0
    for stmt in body:
        copies = int(stmt.extent) if isinstance(stmt, For) and stmt.kind in EXPANDED else 1
        own = [node for node in nodes(expressions(stmt)) if node.reads]
        total += 1 + min(len(own), 24 + len(own) // 4) + copies * weight(children(stmt))
    return total


def work(body: Body) -> float:
    """Roughly how many instructions `body` runs."""
    total = 0.0
    for stmt in body:
        steps = stmt.extent.hi if isinstance(stmt, For) and stmt.kind != "vectorized" else 1
        total += 4 * isinstance(stmt, Store) + min(steps, 1024) * work(children(stmt))
    return total


def has_true_loop(body: Body) -> bool:
    """Whether a loop in `body` stays a loop in the machine code."""
    return any(isinstance(stmt, For) and stmt.kind in ("serial", "parallel") for stmt in walk(body))
