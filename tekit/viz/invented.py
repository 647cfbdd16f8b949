"""Which inputs decide what a program does, so that figures which rest on invented values can say so."""

from __future__ import annotations

from collections.abc import Iterator

from tekit.ir.depth import recursive
from tekit.ir.expr import Const, Expr, Load, Op, Select, Var, Window
from tekit.ir.rewrite import nodes
from tekit.ir.stmt import Buffer, Evaluate, Let, Program, Stmt, Store
from tekit.ir.visit import expressions, walk
from tekit.runtime.arguments import is_input
from tekit.viz.markup import with_code
from tekit.viz.scene import Scene


def invented_note(scene: Scene) -> str:
    """A warning to put beside figures from running the scene. It is empty unless made-up data decided them."""
    assert scene.program is not None
    names = [each.name for each in deciding_inputs(scene.program) if each.tensor not in scene.given]
    if not names:
        return ""
    text = (
        f"These figures rest on invented values of {' and '.join(f'`{name}`' for name in names)}. "
        "The data decides what this program does, so yours may give other counts, times and faults. "
        f"Explore it with `inputs={{{names[0]!r}: array}}`."
    )
    return f'<p class="tk-caution">{with_code(text)}</p>'


@recursive
def deciding_inputs(program: Program) -> list[Buffer]:
    """The inputs whose values reach a condition, a loop's extent or an index, by way of any buffers and `Let`s."""
    made_of: dict[Buffer | Var, set[Buffer | Var]] = {}
    deciding: set[Buffer | Var] = set()
    for stmt in walk(program):
        deciding |= _sources(list(_decisions(stmt)))
        for result in _results(stmt):
            made_of.setdefault(result, set()).update(_sources(list(expressions(stmt))))
    pending = list(deciding)
    while pending:
        new = made_of.get(pending.pop(), set()) - deciding
        deciding |= new
        pending += new
    return [param for param in program.params if isinstance(param, Buffer) and is_input(param) and param in deciding]


def _decisions(stmt: Stmt) -> Iterator[Expr]:
    """The expressions of a statement that choose what runs, or which element is touched."""
    if isinstance(stmt, Store):
        yield from stmt.indices
    elif not isinstance(stmt, Let | Evaluate):
        yield from expressions(stmt)
    for node in nodes(expressions(stmt)):
        if isinstance(node, Load | Window):
            yield from node.args
        elif isinstance(node, Select) or (isinstance(node, Op) and node.name in ("and", "or")):
            condition, *skippable = node.args
            if not all(isinstance(each, Const | Var) for each in skippable):
                yield condition


def _results(stmt: Stmt) -> list[Buffer | Var]:
    """What a statement gives a value to. A call writes through its windows."""
    windows = [node.source for node in nodes(expressions(stmt)) if isinstance(node, Window) and "w" in node.access]
    match stmt:
        case Store(buffer):
            return [buffer, *windows]
        case Let(var):
            return [var, *windows]
    return windows


def _sources(exprs: list[Expr]) -> set[Buffer | Var]:
    read = {node.source for node in nodes(exprs) if isinstance(node, Load | Window)}
    return read.union(*[expr.free for expr in exprs])
