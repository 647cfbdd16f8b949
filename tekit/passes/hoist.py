"""Hoisting, or loop-invariant code motion: what is the same in every step of a loop is worked out once, before it.

before:  for k in range(64):  C[j] += A[i * 64 + j * 8 + k] * scale[i]
after:   A.at = i * 64 + j * 8
         scale.value = scale[i]
         for k in range(64):  C[j] += A[A.at + k] * scale.value

A load moves only if the loop leaves its buffer alone, and if it is safe where the loop would have run no steps.
"""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Literal

from tekit.analysis.speculation import Speculation
from tekit.ir import index
from tekit.ir.builtins import FRAGMENT_SCOPES
from tekit.ir.dtypes import BOOL, HANDLE, INDEX
from tekit.ir.expr import Checked, Expr, Load, Op, Sum, Var, Window, variable
from tekit.ir.operators import DIVISIONS
from tekit.ir.rewrite import rebuild
from tekit.ir.stmt import Allocate, Body, Buffer, For, Kernel, Let, Prefetch, Program, Stmt, Store, While
from tekit.ir.visit import accessed, map_bodies, transform, walk, with_expressions

_NEVER = math.inf  # the level of what cannot leave the statement that it is in


def hoist_invariants(program: Program, target: Literal["cpu", "gpu"]) -> Program:
    """On a GPU only indices move, and only within kernels: the driver knows how many registers a thread can spare."""
    hoister = _Hoister(target)
    if target == "cpu":
        return replace(program, body=hoister.body(program.body))
    return transform(program, lambda stmt: map_bodies(stmt, hoister.body) if isinstance(stmt, Kernel) else None)


@dataclass(eq=False)
class _OpenLoop:
    """A loop around the statement at hand, and what has been hoisted to just before it."""

    loop: For | While
    hoisted: dict[Expr, Let] = field(default_factory=dict)
    # What each expression becomes directly inside this loop, and its level there.
    rewritten: dict[Expr, Expr] = field(default_factory=dict)
    levels: dict[Expr, float] = field(default_factory=dict)

    @cached_property
    def changes(self) -> Collection[Buffer]:
        """The buffers that may change as it runs."""
        allocated = [stmt.buffer for stmt in walk(self.loop.body) if isinstance(stmt, Allocate)]
        return {*accessed(self.loop.body)[1], *allocated}


class _Hoister:
    """The level of a value is the number of open loops that it cannot leave. It goes just before the next one in."""

    def __init__(self, target: Literal["cpu", "gpu"]) -> None:
        self.target = target
        self.lane: Var | None = None  # of the latest vectorized loop
        self.speculation = Speculation()
        self.loops: list[_OpenLoop] = []
        self.level_of: dict[Var, float] = {}

    def body(self, body: Body) -> Body:
        return tuple([new for stmt in body for new in self._statement(stmt)])

    def _statement(self, stmt: Stmt) -> Body:
        if self.loops and not isinstance(stmt, While):
            stmt = self._with_names(stmt)
        match stmt:
            case Let(var):
                self.level_of[var] = len(self.loops)
            case For(lane, kind="vectorized"):
                self.lane, self.level_of[lane] = lane, len(self.loops)
            case For(counter, kind="unrolled" | "vthread"):  # it will be no loop, so there is nothing to leave
                self.level_of[counter] = len(self.loops)
            case For(kind="parallel"):
                return (self._on_other_threads(stmt),)
            case For() | While():
                return self._loop(stmt)
        return (map_bodies(stmt, self.body),)

    def _on_other_threads(self, stmt: Stmt) -> Stmt:
        """Nothing leaves a parallel loop: handing a value to threads costs more than working it out."""
        outside = self.loops, self.level_of
        self.loops, self.level_of = [], {}
        stmt = map_bodies(stmt, self.body)
        self.loops, self.level_of = outside
        return stmt

    def _loop(self, loop: For | While) -> Body:
        self.loops.append(_OpenLoop(loop))
        if isinstance(loop, For):
            self.level_of[loop.var] = len(self.loops)
        changed = map_bodies(loop, self.body)
        return (*self.loops.pop().hoisted.values(), changed)

    def _with_names(self, stmt: Stmt) -> Stmt:
        depth = len(self.loops)
        if isinstance(stmt, Store | Prefetch):
            indices = tuple([self._rewrite(at, depth, stmt.buffer.name) for at in stmt.indices])
            if isinstance(stmt, Prefetch):
                return replace(stmt, indices=indices)
            return Store(stmt.buffer, indices, self._rewrite(stmt.value, depth, ""), origin=stmt.origin)
        return with_expressions(stmt, lambda expr: self._rewrite(expr, depth, ""))

    def _rewrite(self, node: Expr, depth: int, buffer: str) -> Expr:
        """`node` for use inside `depth` loops, with names for its invariant parts. It may be an index into `buffer`."""
        is_guard = node.type == BOOL and not node.reads  # left whole, so that it can still fold once it is unrolled
        is_fragment = type(node) is Window and node.source.scope in FRAGMENT_SCOPES  # its offset is never worked out
        if not node.args or depth == 0 or is_guard or is_fragment or type(node) is Checked:
            return node
        done = self.loops[depth - 1].rewritten
        if node not in done:
            if type(node) is Sum:
                done[node] = self._rewrite_sum(node, depth, buffer)
            elif self._level(node) < depth and node.type not in (BOOL, HANDLE):
                done[node] = self._name(node, buffer)
            else:
                inside = node.source.name if isinstance(node, Load | Window) else ""
                done[node] = rebuild(node, [self._rewrite(arg, depth, inside) for arg in node.args])
        return done[node]

    def _rewrite_sum(self, total: Sum, depth: int, buffer: str) -> Expr:
        """The invariant terms get one name. The constant stays, so that an unrolled tile's accesses share that name."""
        terms = dict(zip(total.args, total.coefficients, strict=True))
        invariant = {atom: weight for atom, weight in terms.items() if self._level(atom) < depth}
        parts: list[tuple[Expr, int]] = []
        if len(invariant) > 1 or set(invariant.values()) - {1}:
            factor = math.gcd(self._alignment_wanted(terms), *invariant.values())
            shared = index.from_terms({atom: terms.pop(atom) // factor for atom in invariant})
            parts.append((self._name(shared, buffer) if shared.args else shared, factor))
        parts += [(self._rewrite(atom, depth, ""), weight) for atom, weight in terms.items()]
        return index.combine(parts, total.constant)

    def _alignment_wanted(self, terms: index.Terms) -> int:
        """A factor to keep outside the name, so that a vector's offset still shows that it is a multiple of that."""
        if self.lane is None or self.lane not in terms:
            return 1
        return terms[self.lane] * int(self.lane.hi + 1) if self.target == "gpu" else terms[self.lane]

    def _name(self, node: Expr, buffer: str) -> Var:
        level = int(self._level(node))
        left = self.loops[level]
        if node not in left.hoisted:
            value = self._rewrite(node, level, buffer)  # parts of it may go further out still
            var = variable(_name_for(node, buffer), node.type, "loop", (node.lo, node.hi))
            self.level_of[var] = level
            left.hoisted[node] = Let(var, value, origin=left.loop.origin)
        return left.hoisted[node].var

    def _level(self, node: Expr) -> float:
        if not node.reads:
            return max([self.level_of.get(var, 0) for var in node.free], default=0)
        known = self.loops[-1].levels
        if node not in known:
            can_move = self.target == "cpu" and self.speculation.is_safe(node)
            level = max([self._level(arg) for arg in node.args], default=0) if can_move else _NEVER
            if type(node) is Load and level < len(self.loops):
                level = max(level, self._innermost_writer(node.source))
            known[node] = level
        return known[node]

    def _innermost_writer(self, buffer: Buffer) -> int:
        """The level of the innermost loop that may change `buffer`, or 0."""
        for level in range(len(self.loops), 0, -1):
            if buffer in self.loops[level - 1].changes:
                return level
        return 0


def _name_for(node: Expr, buffer: str) -> str:
    match node:
        case Load(source):
            return f"{source.name}.value"
        case Op(name, (Var(dividend), divisor)) if name in DIVISIONS and not divisor.args:
            return f"{dividend}.{name[-3:]}{divisor}"
    return f"{buffer}.at" if buffer else "offset" if node.type == INDEX else "invariant"
