"""Which buffers' values decide what a program goes on to read and write."""

from __future__ import annotations

from collections.abc import Sequence

from tekit.ir.expr import Checked, Expr, Load, Op, Select, Window
from tekit.ir.rewrite import loads, nodes
from tekit.ir.stmt import Buffer, Evaluate, Let, Program, Store
from tekit.ir.visit import expressions, walk


def control_buffers(program: Program) -> set[Buffer]:
    """The buffers whose values decide which accesses happen: a backward slice. A sample must compute them whole."""
    definitions: dict[object, list[Expr]] = {}  # all that is assigned to each buffer and variable
    deciding: list[Expr] = []
    for stmt in walk(program):
        if isinstance(stmt, Store):
            definitions.setdefault(stmt.buffer, []).append(stmt.value)
            deciding += stmt.indices
        elif isinstance(stmt, Let):
            definitions.setdefault(stmt.var, []).append(stmt.value)
        elif not isinstance(stmt, Evaluate):
            deciding += expressions(stmt)
        for node in nodes(expressions(stmt)):
            deciding += _deciding_operands(node)
            if isinstance(node, Window) and "w" in node.access:
                definitions.setdefault(node.source, []).extend(expressions(stmt))
    found: set[Buffer] = set()
    while deciding:
        used = [node.source if isinstance(node, Load | Window) else node for node in nodes(deciding)]
        found |= {each for each in used if isinstance(each, Buffer)}
        deciding = [value for each in used for value in definitions.pop(each, [])]
    return found


def _deciding_operands(node: Expr) -> Sequence[Expr]:
    """The operands that decide where `node` loads from, or whether it does."""
    if isinstance(node, Load | Window | Checked):
        return node.args
    if isinstance(node, Select) or (isinstance(node, Op) and node.name in ("and", "or")):
        condition, *branches = node.args
        if set(loads(branches)) - set(loads([condition])):
            return [condition]
    return []
