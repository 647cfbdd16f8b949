"""Test a tile once, so that the tiles that fit run with no test inside.

for i.outer in range(17):                      for i.outer in range(16):
    for i.inner in range(4):                       for i.inner in range(4):  ...
        if i.outer * 4 + i.inner < 67:  ...    for i.inner in range(3):  ...

The same goes for padding, `select(1 <= w + s < 57, ...)`, and for clamping, `min(w + s, 55)`.
"""

from __future__ import annotations

from collections.abc import Mapping, Set
from dataclasses import replace

from tekit.backends.cpu.edges import Test, tests_in
from tekit.backends.cpu.registers import introduced
from tekit.backends.cpu.steps import has_true_loop, part_of, weight, work
from tekit.ir import index
from tekit.ir.expr import Const, Expr, Var
from tekit.ir.index import ZERO
from tekit.ir.rewrite import rebuild
from tekit.ir.stmt import Allocate, Body, For, Let, Stmt, Store
from tekit.ir.visit import guarded, map_bodies, map_expressions, walk

_BUDGET = 4000  # instructions that the versions of one tile may add, since each costs time to compile
_HIDES_A_TEST = 64  # instructions run, beside which one more test is not noticed


def version(body: Body) -> Body:
    """`body`, with a copy of each tile for the case that it fits, and for each edge that it may cross."""
    return _Versioner().body(body, frozenset(), frozenset())


def _assuming(body: Body, known: Mapping[Expr, Expr]) -> Body:
    done = dict(known.items())
    variables = frozenset().union(*[node.free for node in known])

    def visit(node: Expr) -> Expr:
        if node not in done:
            touched = not node.free.isdisjoint(variables)
            done[node] = rebuild(node, [visit(arg) for arg in node.args]) if touched else node
        return done[node]

    return map_expressions(body, visit)


def _tests_inside(stmt: Stmt) -> bool:
    """Whether a loop is better left to test each of its steps, which copies less code than a test around it."""
    if not (isinstance(stmt, For) and stmt.kind in ("serial", "parallel")):
        return False
    stores = [each for each in walk(stmt.body) if isinstance(each, Store)]
    own = {each.buffer for each in walk(stmt.body) if isinstance(each, Allocate)}
    sums = any(each.buffer not in own and not any(stmt.var in at.free for at in each.indices) for each in stores)
    return stmt.kind == "parallel" or (not sums and has_true_loop(stmt.body) and work(stmt.body) >= _HIDES_A_TEST)


class _Versioner:
    def __init__(self) -> None:
        self.budget = _BUDGET
        self.open = 0  # how many tests are around this point

    def body(self, body: Body, unrolled: Set[Var], given_up: Set[Expr]) -> Body:
        """Version the run of statements that the first test concerns, or else what is inside each statement."""
        test, first, end = self._first_test(body, unrolled, given_up) or (None, len(body), len(body))
        result = [new for stmt in body[:first] for new in self._statement(stmt, unrolled, given_up)]
        if test is not None:
            result += self._branch(body[first:end], test, unrolled, given_up)
            result += self.body(body[end:], unrolled, given_up)
        return tuple(result)

    def _statement(self, stmt: Stmt, unrolled: Set[Var], given_up: Set[Expr]) -> Body:
        if isinstance(stmt, For) and stmt.kind in ("vectorized", "unrolled", "vthread"):
            if not has_true_loop(stmt.body):
                return (stmt,)
            unrolled = unrolled | {stmt.var}
        elif isinstance(stmt, For) and stmt.kind == "serial":
            test, first, end = self._first_test(stmt.body, unrolled, given_up, stmt.var) or (None, 0, 0)
            if test and weight(stmt.body[first:end]) * 2 > weight(stmt.body) and (steps := test.steps(stmt.var)):
                is_exact = test.position is stmt.var and type(stmt.extent) is Const
                if is_exact or (
                    not has_true_loop(stmt.body) and work(stmt.body) < _HIDES_A_TEST and not stmt.extent.reads
                ):
                    return self._partition(stmt, test, steps, unrolled, given_up)
        return (map_bodies(stmt, lambda inner: self.body(inner, unrolled, given_up)),)

    def _first_test(
        self, body: Body, unrolled: Set[Var], given_up: Set[Expr], counter: Var | None = None
    ) -> tuple[Test, int, int] | None:
        """A test that is worth its copies, with the first statement that it helps and the one after the last."""
        if not self.open:
            self.budget = _BUDGET
        places = [at for at, stmt in enumerate(body) if not _tests_inside(stmt)]
        tests = tests_in(body, places, introduced(body), unrolled, given_up, counter)
        for test in sorted(tests, key=lambda test: counter not in test.position.free):
            first, end = test.places[0], test.places[-1] + 1
            if any(isinstance(stmt, Allocate | Let) for stmt in body[first:end]):
                end = len(body)
            if test.lo <= test.hi and weight(body[first:end]) <= self.budget:
                return test, first, end
        return None

    def _branch(self, body: Body, test: Test, unrolled: Set[Var], given_up: Set[Expr]) -> Body:
        cases = test.cases(most=self.budget // weight(body))
        copies = [_assuming(body, known) if known else body for _, known in cases]
        self.budget -= sum(map(weight, copies[1:]))
        self.open += 1
        given_up = given_up | {hope.node for hope in test.hopes}
        copies = [self.body(copy, unrolled, given_up) for copy in copies]
        self.open -= 1
        result = copies[-1]
        for (condition, _), copy in zip(cases[-2::-1], copies[-2::-1], strict=True):
            result = guarded(condition, copy, body[0].origin, result)
        return result

    def _partition(
        self, loop: For, test: Test, steps: tuple[Expr | None, Expr | None], unrolled: Set[Var], given_up: Set[Expr]
    ) -> Body:
        """Three loops in a row: up to the steps that fit, those steps, and the rest."""
        extent = index.maximum(loop.extent, ZERO)
        first = ZERO if steps[0] is None else index.minimum(index.maximum(steps[0], ZERO), extent)
        end = extent if steps[1] is None else index.minimum(index.maximum(steps[1], first), extent)
        middle = part_of(replace(loop, body=_assuming(loop.body, test.hoped)), first, index.sub(end, first))
        head, tail = part_of(loop, ZERO, first), part_of(loop, end, index.sub(extent, end))
        self.budget -= weight(head + tail) + 1
        self.open += 1
        if type(first) is type(end) is type(extent) is Const:
            middle, head, tail = [self.body(part, unrolled, given_up) for part in (middle, head, tail)]
        else:  # the tests in the other two have not folded, and would be found again and again
            middle = tuple([new for stmt in middle for new in self._statement(stmt, unrolled, given_up)])
        self.open -= 1
        return head + middle + tail
