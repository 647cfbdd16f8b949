"""How much work a run is, and which blocks and steps stand in for the rest when it is too much to record."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tekit.backends.sim.dependences import DependenceAnalysis, counters_of
from tekit.backends.sim.lanes import WEIGHT, Lanes, LaneValue
from tekit.backends.sim.models import Mask
from tekit.errors import ArgumentError, LimitError, Location
from tekit.ir.evaluate import evaluate
from tekit.ir.expr import Checked, Expr, Load, Op, Select, Var
from tekit.ir.rewrite import loads, nodes
from tekit.ir.stmt import Body, Buffer, For, If, Kernel, Let, Program, Stmt, Store
from tekit.ir.visit import children, expressions, walk

MOST_ACCESSES = 4_000_000_000
MOST_SERIAL_STEPS = 20_000_000  # those that cannot be batched
# The fewest blocks of a kernel, and steps of a loop, to keep: the first pair that makes a sample small enough.
_FEWEST = ((8, 3), (4, 3), (4, 2), (2, 2), (1, 2), (1, 1))
_GUARD_TRIALS = 4096
_FEWEST_TRIALS = 64  # that must reach a guard for the estimate to mean anything
_GOLDEN = (5**0.5 - 1) / 2


class Sample(NamedTuple):
    """The steps of a loop, or the blocks of a kernel, that run; and how many each stands for."""

    steps: Sequence[int]
    weights: NDArray[np.float64] | None = None  # None if these are all the steps

    def batches(self, lanes: Lanes, counter: object, size: int) -> Iterator[Lanes]:
        """`lanes` widened by `size` steps at a time, with `counter` set to each lane's step."""
        for start in range(0, len(self.steps), size):
            steps = self.steps[start : start + size]
            batch = lanes.widen(len(steps))
            if self.weights is None:
                batch[counter] = batch.rank + steps[0]
            else:
                batch[counter] = np.take(steps, batch.rank)
                batch[WEIGHT] = batch[WEIGHT] * self.weights[start + batch.rank]
            yield batch


def too_long(location: Location | None = None) -> LimitError:
    return LimitError(
        f"this program is past the simulator's limit of {MOST_ACCESSES:,} steps, "
        f"or of {MOST_SERIAL_STEPS:,} that must run one after another.",
        'Use smaller sizes, or the "cpu" or "opencl" target.',
        location,
    )


class Workload:
    """Counts a program's accesses before it runs. A loop that only the data can end counts once."""

    def __init__(self, program: Program, analysis: DependenceAnalysis) -> None:
        self.program = program
        self.analysis = analysis
        self.samples: dict[Stmt, Sample] = {}
        self.probabilities: dict[Stmt, float] = {}  # that each guard holds; 1 until estimated

    def steps(self, stmt: Stmt) -> int:
        """How many steps a loop has, or how many blocks a kernel."""
        if isinstance(stmt, Kernel):
            return math.prod(int(self.analysis.most(each.extent)) for each in stmt.threads if each.is_block)
        if not isinstance(stmt, For) or not self.analysis.is_data_independent(stmt.extent):
            return 1
        most = self.analysis.most(stmt.extent)
        return int(most) if most < math.inf else 1

    def _threads(self, stmt: Stmt) -> int:
        threads = stmt.threads if isinstance(stmt, Kernel) else ()
        return math.prod(int(self.analysis.most(each.extent)) for each in threads if not each.is_block)

    def _taken(self, stmt: Stmt) -> float:
        """How many times the statement's body runs, in each thread."""
        if stmt in self.samples:
            return len(self.samples[stmt].steps)
        return self.probabilities.get(stmt, self.steps(stmt))

    def _exceeds(self, limit: float) -> bool:
        if self.accesses(self.program.body) <= limit:
            return False
        everywhere = np.ones(_GUARD_TRIALS, bool)
        self._estimate_guards(self.program.body, dict(self.analysis.sizes), everywhere, np.random.default_rng(0))
        return self.accesses(self.program.body) > limit

    def _estimate_guards(
        self, body: Body, points: dict[Var, LaneValue], reached: Mask, rng: np.random.Generator
    ) -> None:
        """Try the guards at random steps, since a tile far larger than its tensor is mostly idle."""
        for stmt in body:
            inner = dict(points)
            for counter in counters_of(stmt):
                most = self.analysis.most(counter.extent)
                if 1 <= most < 1 << 62:
                    inner[counter.var] = rng.integers(int(most), size=_GUARD_TRIALS)
            passed = reached
            if isinstance(stmt, If) and _is_guard(stmt) and stmt.condition.free <= points.keys():
                passed = reached & evaluate(stmt.condition, points)
                self.probabilities[stmt] = max(int(passed.sum()), 1) / int(reached.sum())
            if passed.sum() < _FEWEST_TRIALS:
                passed = np.ones(_GUARD_TRIALS, bool)
            self._estimate_guards(children(stmt), inner, passed, rng)

    def accesses(self, body: Iterable[Stmt]) -> float:
        total: float = 0
        for stmt in body:
            total += self.analysis.own[stmt] + self._taken(stmt) * self._threads(stmt) * self.accesses(children(stmt))
        return total

    def serial_steps(self, body: Body) -> float:
        """At the least, how many steps of loops must run one after another."""
        total = 0.0
        for stmt in body:
            inner = self.serial_steps(children(stmt))
            if isinstance(stmt, For) and stmt not in self.analysis.batched:
                total += self._taken(stmt) * (1 + inner)
            else:
                total += self.probabilities.get(stmt, 1) * inner
        return total

    def check(self) -> None:
        """Refuse a run that is too long to wait for."""
        if self._exceeds(MOST_ACCESSES):
            count = self.accesses(self.program.body)
            raise LimitError(
                f"this program makes about {count:,.0f} accesses, past the simulator's limit of {MOST_ACCESSES:,}.",
                'Use smaller sizes, or the "cpu" or "opencl" target. tekit.trace can count it from a sample.',
            )
        if self.serial_steps(self.program.body) > MOST_SERIAL_STEPS:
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

    def _keep(self, statements: Sequence[Stmt], chosen: Iterable[int] | int, noun: str) -> None:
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
            inside = self.analysis.inside[stmt]
            threads = stmt.threads if isinstance(stmt, Kernel) else ()
            counters = {stmt.var} if isinstance(stmt, For) else {each.var for each in threads if each.is_block}
            varying = inside.counters | {each.var for each in threads}
            for buffer, (store, *_) in inside.writers.items():
                is_allocated_here = buffer in inside.private or buffer in inside.shared
                if not is_allocated_here or not isinstance(store, Store):
                    continue
                if not self.analysis.is_injective(store.element, counters, varying):
                    found.add(buffer)
        return found

    def trim(self, limit: float) -> None:
        """Leave out blocks and steps, outermost first, until about `limit` accesses remain."""
        if not self._exceeds(limit):
            return
        chosen = self.samples
        whole = control_buffers(self.program)
        for fewest in _FEWEST:
            self.samples = dict(chosen)
            self._trim(self.program.body, limit, whole, fewest)
            if self.accesses(self.program.body) <= 1.25 * limit:
                return

    def _trim(self, body: Body, budget: float, whole: set[Buffer], fewest: tuple[int, int]) -> None:
        fewest_blocks, fewest_steps = fewest
        costs = sorted([(self.accesses([stmt]), number) for number, stmt in enumerate(body)])
        for place, (cost, number) in enumerate(costs):  # the cheap ones leave their share to the others
            stmt = body[number]
            share = budget / (len(costs) - place)
            if cost > share and children(stmt):
                affordable = int(share // (self._threads(stmt) * self.accesses(children(stmt)) or 1))
                if stmt not in self.samples and whole.isdisjoint(self.analysis.inside[stmt].outputs):
                    self._sample(stmt, max(affordable, fewest_steps if isinstance(stmt, For) else fewest_blocks))
                self._trim(children(stmt), share / (self._taken(stmt) * self._threads(stmt) or 1), whole, fewest)
            budget -= min(cost, share)

    def _sample(self, stmt: Stmt, count: int) -> None:
        steps = self.steps(stmt)
        if count >= steps or (isinstance(stmt, For) and stmt.kind == "vectorized"):
            return
        if isinstance(stmt, Kernel):
            # Multiples of the golden ratio spread evenly, and fall in step with no pattern in the grid.
            fractions = np.arange(count) * _GOLDEN % 1
            kept = np.unique((fractions * steps).astype(np.int64)).tolist()
            self.samples[stmt] = Sample(kept, np.full(len(kept), steps / len(kept)))
        elif count == 1:
            self.samples[stmt] = Sample([0], np.array([steps], float))
        elif count == 2:
            self.samples[stmt] = Sample([0, 1], np.array([1, steps - 1], float))
        else:
            # The first step finds caches cold and the last may be ragged, so each stands only for itself.
            middle = [(steps - 2) / (count - 2)] * (count - 2)
            self.samples[stmt] = Sample([*range(count - 1), steps - 1], np.array([1, *middle, 1]))


def _is_guard(stmt: If) -> bool:
    return not stmt.otherwise and not stmt.condition.reads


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
        else:
            deciding += expressions(stmt)
        for node in nodes(expressions(stmt)):
            deciding += _deciding_operands(node)
    found: set[Buffer] = set()
    while deciding:
        used = [node.source if isinstance(node, Load) else node for node in nodes(deciding)]
        found |= {each for each in used if isinstance(each, Buffer)}
        deciding = [value for each in used for value in definitions.pop(each, [])]
    return found


def _deciding_operands(node: Expr) -> Sequence[Expr]:
    """The operands that decide where `node` loads from, or whether it does."""
    if isinstance(node, Load | Checked):
        return node.args
    if isinstance(node, Select) or (isinstance(node, Op) and node.name in ("and", "or")):
        condition, *branches = node.args
        if set(loads(branches)) - set(loads([condition])):
            return [condition]
    return []
