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
from tekit.ir.visit import accessed, children, expressions, substitute_in, transform, walk, with_expressions
from tekit.lowering.unroll import EXPANDED

# What a loop costs to compile, in instructions. LLVM vectorises and unrolls a scalar one.
_LOOP, _SCALAR_LOOP = 20, 150


def lanes_for(loop: For, machine: Machine) -> int:
    """How many of the widest values that a vectorized loop computes fill a register."""
    statements = list(walk(loop.body))
    used = nodes([expr for stmt in statements for expr in expressions(stmt)])
    if any(type(node) is Call for node in used):
        return 1
    types = [node.type for node in used if loop.var in node.free and node.type != INDEX]
    types += [stmt.buffer.dtype for stmt in statements if isinstance(stmt, Store)]
    return machine.vector_bytes * 8 // max([32 if type == "float16" else BITS[type] for type in types or [BOOL]])


def part_of(loop: For, start: Expr, count: int | Expr) -> Body:
    """`count` of the loop's steps, from `start` on."""
    extent = index.number(count) if isinstance(count, int) else count
    if extent is index.ONE or extent.hi <= 0:
        return substitute_in(loop.body, {loop.var: start}) if extent is index.ONE else ()
    var = loop_variable(loop.var.name, extent)
    body = substitute_in(loop.body, {loop.var: index.add(start, var)})
    return (For(var, extent, loop.kind, body, origin=loop.origin),) if body else ()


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
        if isinstance(stmt, For) and stmt.kind in ("serial", "parallel"):
            total += _SCALAR_LOOP if any(isinstance(each, Store) for each in stmt.body) else _LOOP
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


def last_uses(body: Body) -> dict[Buffer, int]:
    """For each buffer, the last of the statements of `body` that touches it."""
    last: dict[Buffer, int] = {}
    for at, stmt in enumerate(body):
        prefetched = [each.buffer for each in walk([stmt]) if isinstance(each, Prefetch)]
        last |= {buffer: at for used in (*accessed([stmt]), prefetched) for buffer in used}
    return last
