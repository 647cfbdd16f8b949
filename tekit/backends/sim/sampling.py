"""How much work a run is, and which blocks and steps stand in for the rest when it is too much to record."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tekit.backends.sim.survey import Survey
from tekit.errors import ArgumentError, LimitError, Location
from tekit.ir.evaluate import evaluate
from tekit.ir.expr import Checked, Expr, Load, Op, Select, Var
from tekit.ir.rewrite import loads, nodes
from tekit.ir.stmt import Body, Buffer, For, If, Kernel, Let, Program, Stmt, Store
from tekit.ir.visit import children, expressions, walk

MOST_ACCESSES = 4_000_000_000
MOST_PASSES = 20_000_000  # through a loop's body, one after another
# The fewest blocks of a kernel, and steps of a loop, to keep: the first pair that makes a sample small enough.
_FEWEST = ((8, 3), (4, 3), (4, 2), (2, 2), (1, 2), (1, 1))
_POLLED = 4096
_GOLDEN = (5**0.5 - 1) / 2


class Sample(NamedTuple):
    """The steps of a loop, or the blocks of a kernel, that run; and how many each stands for."""

    steps: Sequence[int]
    weights: Any


def too_long(location: Location | None = None) -> LimitError:
    return LimitError(
        f"this program is past the simulator's limit of {MOST_ACCESSES:,} steps, "
        f"or of {MOST_PASSES:,} that must run one after another.",
        'Use smaller sizes, or the "cpu" or "opencl" target.',
        location,
    )


class Workload:
    """Counts a program's accesses before it runs. A loop that only the data can end counts once."""

    def __init__(self, program: Program, survey: Survey) -> None:
        self.program, self.survey = program, survey
        self.samples: dict[Stmt, Sample] = {}
        self.shares: dict[Stmt, float] = {}  # how often each guard holds; always, until `_poll` has been asked

    def steps(self, stmt: Stmt) -> int:
        """How many steps a loop has, or how many blocks a kernel."""
        if isinstance(stmt, Kernel):
            return math.prod(int(self.survey.most(each.extent)) for each in stmt.threads if each.is_block)
        most = self.survey.most(stmt.extent) if isinstance(stmt, For) and self.survey.is_foreseeable(stmt.extent) else 1
        return int(most) if most < math.inf else 1

    def _threads(self, stmt: Stmt) -> int:
        threads = stmt.threads if isinstance(stmt, Kernel) else ()
        return math.prod(int(self.survey.most(each.extent)) for each in threads if not each.is_block)

    def _taken(self, stmt: Stmt) -> float:
        return len(self.samples[stmt].steps) if stmt in self.samples else self.shares.get(stmt, self.steps(stmt))

    def _exceeds(self, limit: float) -> bool:
        if self.accesses(self.program.body) <= limit:
            return False
        self._poll(self.program.body, dict(self.survey.sizes), np.ones(_POLLED, bool), np.random.default_rng(0))
        return self.accesses(self.program.body) > limit

    def _poll(self, body: Body, points: dict[Var, Any], reached: Any, rng: np.random.Generator) -> None:
        """Try the guards at random steps, since a tile far larger than its tensor is mostly idle."""
        for stmt in body:
            inner, passed = dict(points), reached
            for each in stmt.threads if isinstance(stmt, Kernel) else (stmt,) if isinstance(stmt, For) else ():
                if 1 <= (most := self.survey.most(each.extent)) < 1 << 62:
                    inner[each.var] = rng.integers(int(most), size=_POLLED)
            is_guard = isinstance(stmt, If) and not stmt.otherwise and not stmt.condition.reads
            if isinstance(stmt, If) and is_guard and stmt.condition.free <= points.keys():
                passed = reached & evaluate(stmt.condition, points)
                self.shares[stmt] = max(passed.sum(), 1) / reached.sum()
            self._poll(children(stmt), inner, passed if passed.sum() >= 64 else np.ones(_POLLED, bool), rng)

    def accesses(self, body: Iterable[Stmt]) -> float:
        return sum(
            self.survey.own[stmt] + self._taken(stmt) * self._threads(stmt) * self.accesses(children(stmt))
            for stmt in body
        )

    def passes(self, body: Body) -> float:
        """At the least, how many times the machine has to go through a loop's body."""
        total = 0.0
        for stmt in body:
            alone = isinstance(stmt, For) and stmt not in self.survey.together
            inner = self.passes(children(stmt))
            total += self._taken(stmt) * (1 + inner) if alone else self.shares.get(stmt, 1) * inner
        return total

    def check(self) -> None:
        """Refuse a run that is too long to wait for."""
        if self._exceeds(MOST_ACCESSES):
            count = self.accesses(self.program.body)
            raise LimitError(
                f"this program makes about {count:,.0f} accesses, past the simulator's limit of {MOST_ACCESSES:,}.",
                'Use smaller sizes, or the "cpu" or "opencl" target. tekit.trace can count it from a sample.',
            )
        if self.passes(self.program.body) > MOST_PASSES:
            raise too_long()

    def choose(self, blocks: Iterable[int] | None, iterations: Mapping[str, Iterable[int]]) -> None:
        """Run only these blocks of each kernel, and only these steps of the loops with these names."""
        statements = [stmt for stmt in walk(self.program) if children(stmt)]
        loops = [stmt for stmt in statements if isinstance(stmt, For)]
        if blocks is not None:
            kernels = [stmt for stmt in statements if isinstance(stmt, Kernel)]
            if not kernels:
                raise ArgumentError("this program has no GPU kernel, so no blocks.", "Choose iterations instead.")
            self._keep(kernels, blocks, "block")
        for name, steps in iterations.items():
            named = [loop for loop in loops if loop.var.name == getattr(name, "name", name)]
            if not named:
                known = ", ".join(dict.fromkeys(f"`{loop.var.name}`" for loop in loops))
                raise ArgumentError(f"no loop is named `{name}`.", f"The loops are {known or 'none'}.")
            self._keep(named, steps, f"step of `{named[0].var.name}`")

    def _keep(self, statements: Sequence[Stmt], chosen: Any, noun: str) -> None:
        most = max(map(self.steps, statements))
        wanted = list(chosen) if isinstance(chosen, Iterable) else [chosen]
        if not wanted or not all(isinstance(each, int | np.integer) and 0 <= each < most for each in wanted):
            raise ArgumentError(f"cannot trace {chosen!r:.60}: a {noun} is a whole number from 0 to {most - 1}.")
        for stmt in statements:
            steps = sorted({int(each) for each in wanted if each < self.steps(stmt)})
            if 0 < len(steps) < self.steps(stmt):
                self.samples[stmt] = Sample(steps, np.full(len(steps), self.steps(stmt) / len(steps)))

    def overlapping(self) -> set[Buffer]:
        """The buffers of which the steps left out may compute the same elements as other steps."""
        found = set()
        for stmt in self.samples:
            inside, threads = self.survey.inside[stmt], stmt.threads if isinstance(stmt, Kernel) else ()
            counters = {stmt.var} if isinstance(stmt, For) else {each.var for each in threads if each.is_block}
            varying = inside.counters | {each.var for each in threads}
            for buffer, (store, *_) in inside.writers.items():
                is_anew = buffer in inside.private or buffer in inside.shared
                if is_anew and isinstance(store, Store) and not self.survey.tell(store.element, counters, varying):
                    found.add(buffer)
        return found

    def trim(self, limit: float) -> None:
        """Leave out blocks and steps, outermost first, until about `limit` accesses remain."""
        if not self._exceeds(limit):
            return
        chosen, whole = self.samples, steering(self.program)
        for fewest in _FEWEST:
            self.samples = dict(chosen)
            self._trim(self.program.body, limit, whole, fewest)
            if self.accesses(self.program.body) <= 1.25 * limit:
                return

    def _trim(self, body: Body, budget: float, whole: set[Buffer], fewest: tuple[int, int]) -> None:
        costs = sorted([(self.accesses([stmt]), number) for number, stmt in enumerate(body)])
        for place, (cost, number) in enumerate(costs):  # the cheap ones leave their share to the others
            stmt, share = body[number], budget / (len(costs) - place)
            if cost > share and children(stmt):
                affordable = int(share // (self._threads(stmt) * self.accesses(children(stmt)) or 1))
                if stmt not in self.samples and whole.isdisjoint(self.survey.inside[stmt].outputs):
                    self._cut(stmt, max(affordable, fewest[isinstance(stmt, For)]))
                self._trim(children(stmt), share / (self._taken(stmt) * self._threads(stmt) or 1), whole, fewest)
            budget -= min(cost, share)

    def _cut(self, stmt: Stmt, count: int) -> None:
        steps = self.steps(stmt)
        if count >= steps or (isinstance(stmt, For) and stmt.kind == "vectorized"):
            return
        if isinstance(stmt, Kernel):
            # Multiples of the golden ratio spread evenly, and fall in step with no pattern in the grid.
            kept = np.unique((np.arange(count) * _GOLDEN % 1 * steps).astype(np.int64)).tolist()
            self.samples[stmt] = Sample(kept, np.full(len(kept), steps / len(kept)))
        elif count < 3:
            self.samples[stmt] = Sample([0, 1][:count], np.array([1, steps - 1] if count == 2 else [steps], float))
        else:
            # The first step finds caches cold and the last may be ragged, so each stands only for itself.
            middle = [(steps - 2) / (count - 2)] * (count - 2)
            self.samples[stmt] = Sample([*range(count - 1), steps - 1], np.array([1, *middle, 1]))


def steering(program: Program) -> set[Buffer]:
    """The buffers whose values decide which accesses happen. A sample must compute them whole."""
    feeds: dict[object, list[Expr]] = {}
    deciding: list[Expr] = []
    for stmt in walk(program):
        if isinstance(stmt, Store | Let):
            feeds.setdefault(stmt.buffer if isinstance(stmt, Store) else stmt.var, []).append(stmt.value)
        deciding += stmt.indices if isinstance(stmt, Store) else () if isinstance(stmt, Let) else expressions(stmt)
        for node in nodes(expressions(stmt)):
            if isinstance(node, Load | Checked):
                deciding += node.args
            elif isinstance(node, Select) or (isinstance(node, Op) and node.name in ("and", "or")):
                deciding += node.args[:1] if set(loads(node.args[1:])) - set(loads(node.args[:1])) else ()
    found: set[Buffer] = set()
    while deciding:
        things = [node.source if isinstance(node, Load) else node for node in nodes(deciding)]
        found |= {thing for thing in things if isinstance(thing, Buffer)}
        deciding = [value for thing in things for value in feeds.pop(thing, [])]
    return found
