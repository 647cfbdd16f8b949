"""Walk and rewrite statements: all that a pass needs, the compiler's or a user's."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from typing import overload

from tekit.ir.expr import Const, Expr, Load, Var, Window, loop_variable
from tekit.ir.index import FALSE, ONE, TRUE, add
from tekit.ir.rewrite import Rewriter, nodes, rewriter, substituter
from tekit.ir.stmt import (
    Body,
    Buffer,
    Evaluate,
    For,
    If,
    Intrinsic,
    Kernel,
    Let,
    Origin,
    Pragma,
    Prefetch,
    Program,
    RegionRead,
    Stmt,
    Store,
    While,
)

NESTING = (For, If, While, Kernel, Intrinsic, Pragma)
StatementRule = Callable[[Stmt], Stmt | Iterable[Stmt] | None]


def children(stmt: Stmt) -> Body:
    """The statements directly inside `stmt`."""
    if type(stmt) is If:
        return stmt.body + stmt.otherwise
    return getattr(stmt, "body", ())


def walk(body: Program | Iterable[Stmt]) -> Iterator[Stmt]:
    """Every statement, in the order printed."""
    stack = list(body.body if isinstance(body, Program) else body)[::-1]
    while stack:
        stmt = stack.pop()
        yield stmt
        if type(stmt) is not Store:
            stack += children(stmt)[::-1]


def expressions(stmt: Stmt) -> tuple[Expr, ...]:
    """The expressions that `stmt` itself evaluates."""
    match stmt:
        case Store():
            return (*stmt.indices, stmt.value)
        case For():
            return (stmt.extent,)
        case If() | While():
            return (stmt.condition,)
        case Let() | Evaluate():
            return (stmt.value,)
        case Prefetch():
            return stmt.indices
        case Kernel():
            return tuple(thread.extent for thread in stmt.threads)
    return ()


def accessed(body: Iterable[Stmt]) -> tuple[dict[Buffer, None], dict[Buffer, None]]:
    """The buffers that `body` reads and those that it writes, each in order of appearance."""
    statements = list(walk(body))
    read: dict[Buffer, None] = {}
    written = dict.fromkeys(stmt.buffer for stmt in statements if isinstance(stmt, Store))
    for node in nodes([expr for stmt in statements for expr in expressions(stmt) if expr.reads]):
        if isinstance(node, Load) or (isinstance(node, Window) and "r" in node.access):
            read[node.source] = None
        if isinstance(node, Window) and "w" in node.access:
            written[node.source] = None
    return read, written


def all_nodes(body: Program | Iterable[Stmt]) -> list[Expr]:
    """Each distinct node of every expression in `body`."""
    return nodes([expr for stmt in walk(body) for expr in expressions(stmt)])


def contains(body: Program | Iterable[Stmt], kind: type[Stmt] | type[Expr]) -> bool:
    """Whether `body` holds a statement of this kind, or a node of it that reads: a Load, Call, Window or Checked."""
    if issubclass(kind, Stmt):
        return any(issubclass(found, kind) for found in set(map(type, walk(body))))
    reading = [expr for stmt in walk(body) for expr in expressions(stmt) if expr.reads]
    return any(isinstance(node, kind) for node in nodes(reading))


def introduced(body: Body) -> set[Var]:
    """The loops' counters and the `Let`s inside `body`."""
    return {stmt.var for stmt in walk(body) if type(stmt) is For or type(stmt) is Let}


def guarded(condition: Expr, body: Body, origin: Origin, otherwise: Body = ()) -> Body:
    """An `If`, unless the condition is decided or there is nothing to guard."""
    if condition is TRUE or condition is FALSE:
        return body if condition is TRUE else otherwise
    return (If(condition, body, otherwise, origin=origin),) if body or otherwise else ()


def map_bodies(stmt: Stmt, change: Callable[[Body], Body]) -> Stmt:
    """`stmt` with `change` applied to each body directly inside it."""
    if type(stmt) is Store or not isinstance(stmt, NESTING):
        return stmt
    body = change(stmt.body)
    if type(stmt) is For and body != stmt.body:  # by far the commonest, and `replace` is slow
        return For(stmt.var, stmt.extent, stmt.kind, body, origin=stmt.origin)
    if isinstance(stmt, If) and stmt.otherwise:
        otherwise = change(stmt.otherwise)
        same = body == stmt.body and otherwise == stmt.otherwise
        return stmt if same else replace(stmt, body=body, otherwise=otherwise)
    return stmt if body == stmt.body else replace(stmt, body=body)


@overload
def transform(body: Program, rule: StatementRule) -> Program: ...
@overload
def transform(body: Body, rule: StatementRule) -> Body: ...
def transform(body: Program | Body, rule: StatementRule) -> Program | Body:
    """Apply `rule` to every statement, inner ones first. It returns one, several, () or None to keep it."""
    if isinstance(body, Program):
        return replace(body, body=transform(body.body, rule))
    result: list[Stmt] = []
    for stmt in body:
        rebuilt = map_bodies(stmt, lambda inner: transform(inner, rule))
        changed = rule(rebuilt)
        result.extend((rebuilt,) if changed is None else (changed,) if isinstance(changed, Stmt) else changed)
    return tuple(result)


def with_expressions(stmt: Stmt, change: Rewriter) -> Stmt:
    """`stmt` with `change` applied to its own expressions, not to those of the statements inside it."""
    match stmt:
        case Store():
            indices, place = tuple([change(at) for at in stmt.indices]), tuple([change(at) for at in stmt.element])
            reads = [
                RegionRead(of, tuple(map(change, at)), tuple(map(change, in_tensor)))
                for of, at, in_tensor in stmt.region_reads
            ]
            return Store(stmt.buffer, indices, change(stmt.value), place, tuple(reads), origin=stmt.origin)
        case For():
            extent = change(stmt.extent)
            return stmt if extent is stmt.extent else For(stmt.var, extent, stmt.kind, stmt.body, origin=stmt.origin)
        case If() | While():
            return replace(stmt, condition=change(stmt.condition))
        case Let() | Evaluate():
            return replace(stmt, value=change(stmt.value))
        case Prefetch():
            return replace(stmt, indices=tuple([change(at) for at in stmt.indices]))
        case Kernel():
            return replace(stmt, threads=tuple(replace(each, extent=change(each.extent)) for each in stmt.threads))
    return stmt


def map_expressions(body: Body, change: Rewriter) -> Body:
    """Apply `change` to every expression in `body`, and drop what then never runs."""
    result: list[Stmt] = []
    for original in body:
        match stmt := with_expressions(original, change):
            case If(Const(taken), then, otherwise):
                result.extend(map_expressions(then if taken else otherwise, change))
            case For(extent=Const(count)) if count <= 0:
                pass
            case _:
                stmt = map_bodies(stmt, lambda inner: map_expressions(inner, change))
                if children(stmt) or not isinstance(stmt, For | If):
                    result.append(stmt)
    return tuple(result)


def substitute_in(body: Body, replacements: Mapping[Var, Expr]) -> Body:
    """`body` with variables replaced."""
    return map_expressions(body, substituter(replacements))


def slice_of_loop(loop: For, start: Expr, count: Expr) -> Body:
    """`count` of a loop's steps, from `start` on."""
    if count is ONE:
        return substitute_in(loop.body, {loop.var: start})
    if count.hi <= 0:
        return ()
    var = loop_variable(loop.var.name, count)
    body = substitute_in(loop.body, {loop.var: add(start, var)})
    return (For(var, count, loop.kind, body, origin=loop.origin),) if body else ()


def transform_expressions(program: Program, rule: Callable[[Expr], Expr | None]) -> Program:
    """Apply `rule` to every node of every expression, operands first. None keeps the node."""
    return replace(program, body=map_expressions(program.body, rewriter(rule)))
