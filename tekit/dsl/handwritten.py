"""The bounds check for hand-written statements, and the checks that they are well formed."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import get_args

from tekit.dsl.bounds_check import BoundsChecker, Domain
from tekit.errors import DefinitionError
from tekit.ir import index, values
from tekit.ir.builtins import call_in
from tekit.ir.dtypes import INDEX
from tekit.ir.expr import Call, Const, Expr, Load, Var, Window, loop_variable, variable
from tekit.ir.own_rules import flaw
from tekit.ir.promote import convert, to_condition, to_index, to_type
from tekit.ir.rewrite import nodes
from tekit.ir.stmt import Allocate, Body, Buffer, For, If, Intrinsic, Kernel, Let, LoopKind, Stmt, Store, While
from tekit.ir.visit import accessed, children, expressions, map_bodies, substitute_in, walk, with_expressions


def _given(domain: Domain, condition: Expr) -> Domain:
    """Memory may change before a later statement runs, so a condition on it proves nothing there."""
    stable = [part for part in values.conjuncts(condition) if not part.reads]
    known = domain.given(values.all_of(stable))
    return replace(known, certain=False) if condition.reads else known


def check_statements(body: Body, checker: BoundsChecker, domain: Domain, checking: bool = True) -> Body:
    """`body` with run-time checks where proof fails. With `checking` off, only intrinsics are checked."""
    result: list[Stmt] = []
    for original in body:
        stmt = original
        if checking:
            if not checker.keeps_location:
                checker.location = stmt.origin.location or checker.location
            checker.owner = stmt.origin.stage or checker.owner
            stmt = with_expressions(stmt, partial(checker.expression, domain=domain))
            if isinstance(stmt, Store):
                stmt = replace(stmt, indices=tuple(checker.indices(stmt.buffer, stmt.indices, domain, "writes")))
        inner = domain
        match original:
            case If(condition, then, otherwise):
                assert isinstance(stmt, If)
                taken = check_statements(then, checker, _given(domain, condition), checking)
                skipped = check_statements(otherwise, checker, _given(domain, values.apply("not", condition)), checking)
                result.append(replace(stmt, body=taken, otherwise=skipped))
                continue
            case While(condition):
                inner = replace(_given(domain, condition), certain=False)
            case For(var, extent):
                inner = replace(domain, certain=False) if extent.reads else domain.inside(var, extent)
            case Kernel(_, threads):
                for thread in threads:
                    inner = inner.inside(thread.var, thread.extent)
            case Let(var, value) if value.type == INDEX and not value.reads:
                domain = domain.given(index.equal(var, value))
        on = checking or isinstance(stmt, Intrinsic)
        result.append(map_bodies(stmt, partial(check_statements, checker=checker, domain=inner, checking=on)))
    return tuple(result)


def well_formed(body: Body, owner: str) -> Body:
    """Statements that a pass put together itself, with the types and the counters' ranges that back ends rely on."""
    result: list[Stmt] = []
    for position, original in enumerate(body):
        if not isinstance(original, Stmt):
            raise DefinitionError(f"`{owner}` put {original!r:.60} where a statement belongs.")
        if problem := flaw(original, Stmt):
            raise DefinitionError(f"`{owner}` made {problem}.")
        stmt = _typed(map_bodies(with_expressions(original, convert), partial(well_formed, owner=owner)))
        if isinstance(stmt, For):
            check_loop(stmt)
            counter = _counter(stmt.var, stmt.extent)
            stmt = replace(stmt, var=counter, body=substitute_in(stmt.body, {stmt.var: counter}))
        elif isinstance(stmt, Kernel):
            counters = {each.var: _counter(each.var, each.extent) for each in stmt.threads}
            threads = tuple(replace(each, var=counters[each.var]) for each in stmt.threads)
            stmt = replace(stmt, threads=threads, body=substitute_in(stmt.body, counters))
        elif isinstance(stmt, Let) and not stmt.var.lo <= stmt.value.lo <= stmt.value.hi <= stmt.var.hi:
            wider = variable(stmt.var.name, stmt.var.type, "loop", (stmt.value.lo, stmt.value.hi))
            rest = well_formed(body[position + 1 :], owner)
            return (*result, replace(stmt, var=wider), *substitute_in(rest, {stmt.var: wider}))
        result.append(stmt)
    return tuple(result)


def _typed(stmt: Stmt) -> Stmt:
    match stmt:
        case Store(buffer, indices, value) if len(indices) in (1, len(buffer.shape)):
            return replace(stmt, indices=tuple(map(to_index, indices)), value=to_type(value, buffer.dtype))
        case Store(buffer):
            raise DefinitionError(f"`{buffer}` cannot be written with {len(stmt.indices)} indices.")
        case Let(var, value):
            return replace(stmt, value=to_type(value, var.type))
        case For():
            return replace(stmt, extent=to_index(stmt.extent, "a loop's extent"))
        case If() | While():
            return replace(stmt, condition=to_condition(stmt.condition))
    return stmt


def _counter(var: Var, extent: Expr) -> Var:
    """`var`, unless its loop no longer has the range that it was made with."""
    fresh = loop_variable(var.name, extent)
    return var if (var.role, var.lo, var.hi) == ("loop", 0, fresh.hi) and var.extent is fresh.extent else fresh


def check_loop(loop: For) -> None:
    """A loop's kind suits its extent and its body."""
    name = loop.var.name
    if loop.kind not in get_args(LoopKind):
        raise DefinitionError(f"`{name}` cannot be {loop.kind!r}.", f"The kinds are {', '.join(get_args(LoopKind))}.")
    if loop.kind not in ("serial", "parallel") and not isinstance(loop.extent, Const):
        raise DefinitionError(
            f"`{name}` cannot be {loop.kind}: its extent, `{loop.extent}`, is not a constant.", "", loop.origin.location
        )
    for stmt in walk(loop.body if loop.kind == "vectorized" else ()):
        if not isinstance(stmt, Store | Let | If) or any(isinstance(node, Call) for node in nodes(expressions(stmt))):
            raise DefinitionError(
                f"the vectorized loop `{name}` may hold only assignments, ib.let and if_scope.",
                "Move loops, allocations and calls outside it.",
                stmt.origin.location,
            )


def check_names(body: Body, owner: str, known: frozenset[Buffer | Var], read_only: frozenset[Buffer]) -> None:
    """Every buffer and counter is used only where it exists, and no input is written."""
    for stmt in body:
        used = nodes(expressions(stmt))
        things = [node.source for node in used if isinstance(node, Load | Window)]
        things += [node for node in used if isinstance(node, Var) and node.role != "size"]
        things += [stmt.buffer] if isinstance(stmt, Store) else []
        for thing in things:
            if thing not in known:
                raise DefinitionError(
                    f"`{owner}` uses `{thing.name}` where it does not exist.",
                    "Read tensors through the buffers in `ins`, give each thread a thread_extent, "
                    "and use a counter or an allocation only inside its own block.",
                    stmt.origin.location,
                )
        written = [stmt.buffer] if isinstance(stmt, Store) else [] if call_in(stmt) is None else accessed([stmt])[1]
        for buffer in read_only.intersection(written):
            raise DefinitionError(
                f"`{owner}` writes to its input `{buffer.name}`, which other stages rely on.",
                "Write to an output, or to memory from ib.allocate.",
                stmt.origin.location,
            )
        if isinstance(stmt, Allocate | Let):
            known |= {stmt.buffer if isinstance(stmt, Allocate) else stmt.var}
        counters = [stmt.var] if isinstance(stmt, For) else [thread.var for thread in getattr(stmt, "threads", ())]
        for inner in (stmt.body, stmt.otherwise) if isinstance(stmt, If) else (children(stmt),):
            check_names(inner, owner, known.union(counters), read_only)
