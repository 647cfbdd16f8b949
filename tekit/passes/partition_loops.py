"""Loop partitioning: the full tiles run with no test inside, and the ragged ones get code of their own.

before:  for i.outer in range(17):
             for i.inner in unrolled(4):
                 if i.outer * 4 + i.inner < 67:  ...
after:   for i.outer in range(16):                  the steady state
             for i.inner in unrolled(4):  ...
         for i.inner in unrolled(4):                the epilogue
             if i.inner < 3:  ...

Padding, as in `A[w - 1] if 1 <= w else 0`, and clamping, as in `min(w, 55)`, go the same way, and give a prologue too.
`analysis/steady_state.py` finds the tiles that are full. This pass then does one of two things.

It splits a loop, as above, when all three of these hold:

- the loop is serial;
- the tested statements are most of its body;
- the cuts fall at constants, or the body is tiny.

Otherwise it leaves the loop whole, and versions those statements:

    for i.outer in parallel(17):
        if i.outer < 16:  the tile with no guard
        else:             the tile with `if i.inner < 3`

Every copy costs time to compile, so each tile has a budget.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

from tekit.analysis.code_size import code_size, has_rolled_loop, instructions_run
from tekit.analysis.steady_state import ANY_TILE, LikelyCondition, SteadyState, likely_conditions, steady_states
from tekit.ir import index
from tekit.ir.expr import Const, Expr, Var
from tekit.ir.index import ZERO
from tekit.ir.rewrite import rebuild
from tekit.ir.stmt import Allocate, Barrier, Body, For, If, Kernel, Let, Program, Stmt, Store, Subroutine
from tekit.ir.visit import contains, guarded, introduced, map_bodies, map_expressions, slice_of_loop, walk

_WORK_THAT_DWARFS_A_TEST = 64  # instructions run


def partition_loops(program: Program, budget: int, guards_only: bool) -> Program:
    """The copies of one tile may add `budget` instructions.

    With `guards_only`, padding stays as it is and all ragged tiles share one copy. That suits a GPU, whose threads
    would otherwise diverge many ways.
    """
    if not any(True for stmt in walk(program) for _ in likely_conditions(stmt)):
        return program
    partitioner = _Partitioner(budget, guards_only, has_kernels=contains(program, Kernel))
    return replace(program, body=partitioner.body(program.body, _Surroundings()))


@dataclass(frozen=True, slots=True)
class _Surroundings:
    unrolled: frozenset[Var] = frozenset()  # counters that will be constants, so that a test on them folds anyway
    tested: frozenset[Expr] = frozenset()  # conditions that a test further out has dealt with
    is_in_copy: bool = False


class _WorthCopying(NamedTuple):
    """A steady state that is worth its copies, and the statements to copy: from `start` to below `stop`."""

    steady: SteadyState
    start: int
    stop: int


class _Partitioner:
    def __init__(self, budget: int, guards_only: bool, has_kernels: bool) -> None:
        self.full_budget = self.budget = budget
        self.guards_only = guards_only
        self.has_kernels = has_kernels

    def body(self, body: Body, around: _Surroundings) -> Body:
        """Version the first run of statements that a steady state helps, and look inside all the others."""
        result: list[Stmt] = []
        while choice := self._choose(body, around):
            result += self._inside(body[: choice.start], around)
            result += self._version(body[choice.start : choice.stop], choice.steady, around)
            body = body[choice.stop :]
        return (*result, *self._inside(body, around))

    def _inside(self, body: Body, around: _Surroundings) -> Body:
        return tuple([new for stmt in body for new in self._statement(stmt, around)])

    def _statement(self, stmt: Stmt, around: _Surroundings) -> Body:
        if isinstance(stmt, For) and stmt.kind == "serial":
            if split := self._split(stmt, around):
                return split
        elif isinstance(stmt, For) and stmt.kind != "parallel":
            if not has_rolled_loop(stmt.body):
                return (stmt,)
            around = replace(around, unrolled=around.unrolled | {stmt.var})
        return (map_bodies(stmt, lambda inner: self.body(inner, around)),)

    # What to copy

    def _choose(self, body: Body, around: _Surroundings, counter: Var | None = None) -> _WorthCopying | None:
        """The first steady state whose copies the budget allows. One along the loop of `counter` is preferred."""
        if not around.is_in_copy:
            self.budget = self.full_budget
        candidates = {at: stmt for at, stmt in enumerate(body) if not self._is_fixed(stmt) and not _tests_inside(stmt)}
        if not candidates:
            return None
        inner = introduced(body)
        in_loops = set(walk([stmt for stmt in candidates.values() if isinstance(stmt, For)]))

        def is_wanted(stmt: Stmt, condition: LikelyCondition) -> bool:
            variables = condition.node.free
            folds_once_unrolled = around.unrolled.issuperset(variables.difference(inner))
            if folds_once_unrolled or condition.node in around.tested:
                return False
            if self.guards_only and not isinstance(stmt, If):
                return False
            # Testing first pays only if the test then runs less often: outside a loop that it is now inside.
            return stmt in in_loops or counter in variables or not variables.isdisjoint(inner)

        found = steady_states(candidates, inner, is_wanted)
        for steady in sorted(found, key=lambda steady: counter not in steady.tile.free):
            start, stop = steady.statement_numbers[0], self._end_of_run(body, steady.statement_numbers)
            is_affordable = code_size(body[start:stop]) <= self.budget or _has_a_side_for_each(body, counter)
            if steady.first <= steady.last and start < stop and is_affordable:
                return _WorthCopying(steady, start, stop)
        return None

    def _is_fixed(self, stmt: Stmt) -> bool:
        """Whether `stmt` may not be copied: every thread of a block has to reach one and the same barrier."""
        if isinstance(stmt, Subroutine):
            return True
        return self.has_kernels and any(isinstance(each, Kernel | Barrier) for each in walk([stmt]))

    def _end_of_run(self, body: Body, statement_numbers: list[int]) -> int:
        """Where a copy that starts at the first of `statement_numbers` ends. It takes in the last of them if it can."""
        start, stop = statement_numbers[0], statement_numbers[-1] + 1
        limit = next((at for at in range(start, len(body)) if self._is_fixed(body[at])), len(body))
        stop = min(stop, limit)
        # What a statement introduces lasts to the end of the body, so a copy holds all of that, or stops short of it.
        binder = next((at for at in range(start, stop) if isinstance(body[at], Allocate | Let)), None)
        if binder is None:
            return stop
        return len(body) if limit == len(body) else binder

    # The two ways to copy

    def _split(self, loop: For, around: _Surroundings) -> Body:
        """Prologue, steady state and epilogue; or () if a test in each step would serve as well."""
        choice = None if self._is_fixed(loop) else self._choose(loop.body, around, loop.var)
        if choice is None:
            return ()
        steady, steps = choice.steady, choice.steady.steps_of(loop.var)
        is_most_of_the_body = 2 * code_size(loop.body[choice.start : choice.stop]) > code_size(loop.body)
        has_constant_ends = steady.tile is loop.var and type(loop.extent) is Const
        is_tiny = not has_rolled_loop(loop.body) and instructions_run(loop.body) < _WORK_THAT_DWARFS_A_TEST
        is_worth_it = is_most_of_the_body and (has_constant_ends or (is_tiny and not loop.extent.reads))
        if steps is None or not is_worth_it:
            return ()
        extent = index.maximum(loop.extent, ZERO)
        start = ZERO if steps[0] is None else _clamp(steps[0], ZERO, extent)
        stop = extent if steps[1] is None else _clamp(steps[1], start, extent)
        simplified = replace(loop, body=_assuming(loop.body, steady.likely_values))
        prologue = slice_of_loop(loop, ZERO, start)
        middle = slice_of_loop(simplified, start, index.sub(stop, start))
        epilogue = slice_of_loop(loop, stop, index.sub(extent, stop))
        self.budget -= code_size(prologue + epilogue) + 1
        around = replace(around, is_in_copy=True)
        if type(start) is type(stop) is type(extent) is Const:
            middle = self.body(middle, around)  # first, so that it has the first claim on the budget
            return self.body(prologue, around) + middle + self.body(epilogue, around)
        # Between symbolic ends, the tests in the prologue and epilogue have not folded, and would be found again.
        return prologue + self._inside(middle, around) + epilogue

    def _version(self, body: Body, steady: SteadyState, around: _Surroundings) -> Body:
        """`if` the tile is full, `body` with no tests; `else` a copy for each edge."""
        edges = [ANY_TILE] if self.guards_only else steady.edge_cases()
        if len(edges) * code_size(body) > self.budget or not all(edge.known for edge in edges):
            edges = [ANY_TILE]
        cases = [steady.case, *edges]
        copies = [_assuming(body, case.known) for case in cases]
        self.budget -= sum(map(code_size, copies[1:]))
        around = _Surroundings(around.unrolled, around.tested.union(steady.likely_values), is_in_copy=True)
        for number in range(1 if self.guards_only else len(copies)):  # each may be ragged along another dimension
            copies[number] = self.body(copies[number], around)
        result = copies.pop()
        while copies:
            copy = copies.pop()
            result = guarded(cases[len(copies)].test, copy, body[0].origin, otherwise=result)
        return result


def _has_a_side_for_each(body: Body, counter: Var | None) -> bool:
    """Whether an innermost loop chooses between two codes, as an intrinsic and its tail. A split copies neither."""
    choices = [stmt for stmt in walk(body) if isinstance(stmt, If) and counter in stmt.condition.free]
    return any(choice.otherwise for choice in choices) and not has_rolled_loop(body)


def _tests_inside(stmt: Stmt) -> bool:
    """Whether a loop is better left to test each of its steps, which copies less code than a test around it."""
    if not isinstance(stmt, For) or stmt.kind not in ("serial", "parallel"):
        return False
    is_heavy = has_rolled_loop(stmt.body) and instructions_run(stmt.body) >= _WORK_THAT_DWARFS_A_TEST
    return stmt.kind == "parallel" or (is_heavy and not _accumulates(stmt))


def _accumulates(loop: For) -> bool:
    """Whether each step updates the same few elements. A test inside would keep those out of registers."""
    statements = list(walk([loop]))
    rolled = {stmt.var for stmt in statements if isinstance(stmt, For) and stmt.kind == "serial"}
    own = {stmt.buffer for stmt in statements if isinstance(stmt, Allocate)}
    stores = [stmt for stmt in statements if isinstance(stmt, Store) and stmt.buffer not in own]
    return any(all(rolled.isdisjoint(at.free) for at in store.indices) for store in stores)


def _clamp(value: Expr, least: Expr, most: Expr) -> Expr:
    return index.minimum(index.maximum(value, least), most)


def _assuming(body: Body, known: Mapping[Expr, Expr]) -> Body:
    """`body` with these nodes replaced by their values, and whatever then folds folded."""
    if not known:
        return body
    done = dict(known.items())
    variables = frozenset().union(*[node.free for node in known])

    def visit(node: Expr) -> Expr:
        if node not in done:
            is_affected = not node.free.isdisjoint(variables)
            done[node] = rebuild(node, [visit(arg) for arg in node.args]) if is_affected else node
        return done[node]

    return map_expressions(body, visit)
