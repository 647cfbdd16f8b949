"""Judge hand-written statements as `reads` judges definitions, so that no index can leave its buffer."""

from __future__ import annotations

from dataclasses import replace
from functools import partial

from tekit.dsl.reads import Context, Judge
from tekit.errors import DefinitionError
from tekit.ir import index, values
from tekit.ir.dtypes import INDEX
from tekit.ir.expr import Expr, Load, Var, Window
from tekit.ir.rewrite import nodes
from tekit.ir.stmt import Allocate, Body, Buffer, For, If, Intrinsic, Kernel, Let, Stmt, Store, While
from tekit.ir.visit import children, expressions, map_bodies, with_expressions


def _given(context: Context, condition: Expr) -> Context:
    """Memory may change before a later statement runs, so a condition on it proves nothing there."""
    stable = [part for part in values.conjuncts(condition) if not part.reads]
    known = context.given(values.all_of(stable))
    return replace(known, certain=False) if condition.reads else known


def judge_statements(body: Body, judge: Judge, context: Context, judging: bool = True) -> Body:
    """`body` with run-time checks where proof fails. With `judging` off, only intrinsics are judged."""
    result: list[Stmt] = []
    for original in body:
        stmt = original
        if judging:
            judge.location = stmt.origin.location or judge.location
            judge.owner = stmt.origin.stage or judge.owner
            stmt = with_expressions(stmt, partial(judge.expression, context=context))
            if isinstance(stmt, Store):
                stmt = replace(stmt, indices=tuple(judge.indices(stmt.buffer, stmt.indices, context, "writes")))
        inner = context
        match original:
            case If(condition, then, otherwise):
                assert isinstance(stmt, If)
                taken = judge_statements(then, judge, _given(context, condition), judging)
                skipped = judge_statements(otherwise, judge, _given(context, values.apply("not", condition)), judging)
                result.append(replace(stmt, body=taken, otherwise=skipped))
                continue
            case While(condition):
                inner = replace(_given(context, condition), certain=False)
            case For(var, extent):
                inner = replace(context, certain=False) if extent.reads else context.inside(var, extent)
            case Kernel(_, threads):
                for thread in threads:
                    inner = inner.inside(thread.var, thread.extent)
            case Let(var, value) if value.type == INDEX and not value.reads:
                context = context.given(index.equal(var, value))
        on = judging or isinstance(stmt, Intrinsic)
        result.append(map_bodies(stmt, partial(judge_statements, judge=judge, context=inner, judging=on)))
    return tuple(result)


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
        if isinstance(stmt, Store) and stmt.buffer in read_only:
            raise DefinitionError(
                f"`{owner}` writes to its input `{stmt.buffer.name}`, which other stages rely on.",
                "Write to an output, or to memory from ib.allocate.",
                stmt.origin.location,
            )
        if isinstance(stmt, Allocate | Let):
            known |= {stmt.buffer if isinstance(stmt, Allocate) else stmt.var}
        counters = [stmt.var] if isinstance(stmt, For) else [thread.var for thread in getattr(stmt, "threads", ())]
        for inner in (stmt.body, stmt.otherwise) if isinstance(stmt, If) else (children(stmt),):
            check_names(inner, owner, known.union(counters), read_only)
