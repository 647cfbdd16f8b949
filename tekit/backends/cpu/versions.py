"""Test a tile once, so that the tiles that fit run with no test inside.

for i.outer in range(17):                      for i.outer in range(16):
    for i.inner in range(4):                       for i.inner in range(4):  ...
        if i.outer * 4 + i.inner < 67:  ...    for i.inner in range(3):  ...

The same goes for padding, `select(1 <= w + s < 57, ...)`, and for clamping, `min(w + s, 55)`.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field, replace

from tekit.backends.cpu.registers import introduced
from tekit.backends.cpu.steps import part_of, weight
from tekit.ir import index, values
from tekit.ir.dtypes import INDEX, Bound
from tekit.ir.expr import Const, Expr, Op, Var, is_static
from tekit.ir.index import FALSE, TRUE
from tekit.ir.rewrite import nodes, rewriter
from tekit.ir.spans import relax
from tekit.ir.stmt import Allocate, Body, For, Let, Stmt
from tekit.ir.visit import expressions, guarded, map_bodies, map_expressions, walk

_BUDGET = 6000  # operations that the versions of one nest may add, since each costs time to compile


@dataclass
class Test:
    """One question about a tile, and what is known inside it if the answer is yes."""

    atom: Expr | None  # if the question is whether this lies from `lo` to `hi`
    lo: Bound = -math.inf
    hi: Bound = math.inf
    conditions: list[Expr] = field(default_factory=list)
    settled: dict[Expr, Expr] = field(default_factory=dict)


def version(body: Body) -> Body:
    """`body`, with its tiles tested as far out as they can be."""
    return _Versioner().body(body, frozenset(), frozenset())


def _hopes(stmt: Stmt) -> Iterator[tuple[Expr, Expr, Expr]]:
    """`(node, value, slack)`: away from the edges, where the slack is not negative, the node is that value."""
    for node in nodes(expressions(stmt)):
        match node:
            case Op("lt" | "le") if not node.reads and (slack := index.slack_of(node)) is not None:
                # `x < 1 or x >= 57` hopes to be false, and `1 <= x and x < 57` to be true.
                if slack.hi + 1 < -slack.lo:
                    yield node, FALSE, index.combine([(slack, -1)], -1)
                else:
                    yield node, TRUE, slack
            case Op("min" | "max" as name, (a, b)) if node.type == INDEX and not node.reads:
                if is_static(a) != is_static(b):
                    slack = index.sub(b, a) if name == "min" else index.sub(a, b)
                    if slack.hi == -slack.lo == math.inf:
                        wins = is_static(a) == isinstance(stmt, For)  # a full tile's extent; an unclamped index
                    else:
                        wins = slack.hi >= -slack.lo
                    yield (node, a, slack) if wins else (node, b, index.scale(slack, -1))


def _assuming(body: Body, known: Mapping[Expr, Expr]) -> Body:
    return map_expressions(body, rewriter(known.get))


class _Versioner:
    def __init__(self) -> None:
        self.budget = _BUDGET

    def body(self, body: Body, unrolled: Set[Var], given_up: Set[Expr]) -> Body:
        """Version the run of statements that the first test concerns, or else what is inside each statement."""
        found = self._first_test(body, unrolled, given_up)
        test, first, end = found or (None, len(body), len(body))
        before = tuple([new for stmt in body[:first] for new in self._statement(stmt, unrolled, given_up)])
        if test is None:
            return before
        return (
            before + self._branch(body[first:end], test, unrolled, given_up) + self.body(body[end:], unrolled, given_up)
        )

    def _statement(self, stmt: Stmt, unrolled: Set[Var], given_up: Set[Expr]) -> Body:
        if isinstance(stmt, For) and stmt.kind in ("vectorized", "unrolled", "vthread"):
            if not _has_true_loop(stmt.body):
                return (stmt,)
            unrolled = unrolled | {stmt.var}
        elif isinstance(stmt, For) and stmt.kind == "serial" and type(stmt.extent) is Const:
            found = self._first_test(stmt.body, unrolled, given_up, stmt.var)
            if found and found[0].atom is stmt.var and weight(stmt.body[found[1] : found[2]]) * 2 > weight(stmt.body):
                return self._partition(stmt, found[0], unrolled, given_up)
        return (map_bodies(stmt, lambda inner: self.body(inner, unrolled, given_up)),)

    def _first_test(
        self, body: Body, unrolled: Set[Var], given_up: Set[Expr], counter: Var | None = None
    ) -> tuple[Test, int, int] | None:
        """A test that is worth its copies, with the first statement that it helps and the one after the last."""
        inner = introduced(body)
        tests: dict[object, tuple[Test, list[int]]] = {}
        for at, top in enumerate(body):
            for node, value, slack in [hope for stmt in walk([top]) for hope in _hopes(stmt)]:
                span = None if node in given_up or node.free <= unrolled else relax(slack, inner)
                if span is None or span.base.hi < 0 or not span.base.free - unrolled:
                    continue
                terms, room = index.terms_of(span.base)
                atom = next(iter(terms)) if len(terms) == 1 else None
                is_plain = span.base is slack
                if is_plain and not isinstance(top, For) and (counter is None or atom is not counter):
                    continue  # no loop would be spared the test
                test, places = tests.setdefault(
                    atom if atom is not None else node if is_plain else None, (Test(atom), [])
                )
                if atom is not None and terms[atom] > 0:
                    test.lo = max(test.lo, -(room // terms[atom]))
                elif atom is not None:
                    test.hi = min(test.hi, room // -terms[atom])
                test.conditions.append(index.not_negative(span.base))
                test.settled[node] = value
                places.append(at)
        for test, places in sorted(tests.values(), key=lambda found: found[0].atom is not counter):
            first, end = places[0], places[-1] + 1
            if any(isinstance(stmt, Allocate | Let) for stmt in body[first:end]):
                end = len(body)
            if test.lo <= test.hi and 2 * weight(body[first:end]) <= self.budget:
                return test, first, end
        return None

    def _branch(self, body: Body, test: Test, unrolled: Set[Var], given_up: Set[Expr]) -> Body:
        origin, atom = body[0].origin, test.atom
        fits = values.all_of(dict.fromkeys(test.conditions))
        others = [(TRUE, body)]
        if atom is not None:
            edges = [index.less_equal(index.number(test.lo), atom)] if test.lo > atom.lo else []
            edges += [index.less_equal(atom, index.number(test.hi))] if test.hi < atom.hi else []
            fits = values.all_of(edges)
            # At an edge that is one step wide the step's number is known, and every test inside folds.
            ends = [end for end, last in ((atom.lo, test.lo - 1), (atom.hi, test.hi + 1)) if end == last != end + 1]
            if ends and len(ends) == len(edges):
                others = [
                    (index.equal(atom, index.number(end)), _assuming(body, {atom: index.number(end)})) for end in ends
                ]
        self.budget -= sum(weight(copy) for _, copy in others)
        fast = self.body(_assuming(body, test.settled), unrolled, given_up)
        given_up = given_up | test.settled.keys()
        slow = self.body(others[-1][1], unrolled, given_up)
        if len(others) == 2:
            slow = guarded(others[0][0], self.body(others[0][1], unrolled, given_up), origin, slow)
        return guarded(fits, fast, origin, slow)

    def _partition(self, loop: For, test: Test, unrolled: Set[Var], given_up: Set[Expr]) -> Body:
        """Three loops in a row: up to the steps that fit, those steps, and the rest."""
        extent = int(loop.extent)
        lo, end = max(test.lo, 0), min(test.hi + 1, extent)
        fitting = replace(loop, body=_assuming(loop.body, test.settled))
        middle = part_of(fitting, index.number(lo), end - lo)
        head, tail = part_of(loop, index.ZERO, lo), part_of(loop, index.number(end), extent - end)
        self.budget -= weight(head + tail) + 1
        middle = self.body(middle, unrolled, given_up)
        return self.body(head, unrolled, given_up) + middle + self.body(tail, unrolled, given_up)


def _has_true_loop(body: Body) -> bool:
    return any(isinstance(stmt, For) and stmt.kind in ("serial", "parallel") for stmt in walk(body))
