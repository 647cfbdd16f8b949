"""Walk and rewrite expressions. Rebuilding goes through the constructors, so results fold as they form."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import fields
from operator import is_
from typing import Any

from tekit.ir import index, values
from tekit.ir.expr import Cast, Checked, Const, Expr, Load, Op, Select, Sum, Var, intern

Rewriter = Callable[[Expr], Expr]
_SHARED_FIELDS = len(fields(Expr))


def nodes(roots: Iterable[Expr]) -> list[Expr]:
    """Each distinct node under `roots`, parents first, left to right."""
    seen: dict[Expr, None] = {}
    stack = list(roots)[::-1]
    while stack:
        node = stack.pop()
        if node not in seen:
            seen[node] = None
            stack += node.args[::-1]
    return list(seen)


def loads(roots: Iterable[Expr]) -> list[Load]:
    """Each distinct load under `roots`, left to right."""
    seen: dict[Expr, None] = {}
    stack = list(roots)[::-1]
    while stack:
        node = stack.pop()
        if node.reads and node not in seen:
            seen[node] = None
            stack.extend(node.args[::-1])
    return [node for node in seen if type(node) is Load]


def rebuild(node: Expr, args: list[Expr]) -> Expr:
    """`node` with other operands of the same types."""
    if all(map(is_, args, node.args)):
        return node
    match node:
        case Sum():
            return index.combine(zip(args, node.coefficients, strict=False), node.constant)
        case Op():
            return values.fused_product(*args) if node.is_fused else values.apply(node.name, *args)
        case Load():
            return values.load(node.source, args)
        case Select():
            return values.select(*args)
        case Cast():
            return values.cast(args[0], node.type)
        case Checked():
            return values.checked(args[0], args[1], node.fault)
    own = [getattr(node, field.name) for field in fields(node)[_SHARED_FIELDS:]]
    return intern(type(node), node.type, tuple(args), node.lo, node.hi, *own)


def substituter(
    replacements: Mapping[Var, Expr] | Mapping[Expr, Expr],
    on_load: Callable[[Load, list[Expr]], Expr] | None = None,
    shared: dict[Any, Expr] | None = None,
) -> Rewriter:
    """A function that replaces variables, and loads too if `on_load(load, new_indices)` is given.

    It remembers its results, so keep one for many expressions. Those that are given one `shared` dictionary
    also reuse each other's loads, where they agree on the variables in them.
    """
    done: dict[Expr, Expr] = dict(replacements.items())
    replaced = frozenset(done)

    def visit(node: Expr) -> Expr:
        result = done.get(node)
        if result is not None:
            return result
        if node.free.isdisjoint(replaced) and not (on_load and node.reads):
            return node
        if type(node) is Select and type(test := visit(node.args[0])) is Const:
            result = visit(node.args[1 if test.value else 2])  # a constant table costs one branch
        elif on_load and type(node) is Load:
            result = on_load(node, [visit(arg) for arg in node.args])
        elif shared is not None and type(node) is Load:
            key = (node, *map(done.get, node.free))
            if (result := shared.get(key)) is None:
                result = shared[key] = rebuild(node, [visit(arg) for arg in node.args])
        else:
            result = rebuild(node, [visit(arg) for arg in node.args])
        done[node] = result
        return result

    return visit


def substitute(expr: Expr, replacements: Mapping[Var, Expr]) -> Expr:
    return substituter(replacements)(expr)


def rewriter(rule: Callable[[Expr], Expr | None]) -> Rewriter:
    """A function that applies `rule` to every node, operands first. None keeps the node."""
    done: dict[Expr, Expr] = {}

    def visit(node: Expr) -> Expr:
        if node not in done:
            rebuilt = rebuild(node, [visit(arg) for arg in node.args])
            result = rule(rebuilt)
            done[node] = rebuilt if result is None else result
        return done[node]

    return visit
