"""How much work a run is, and what to leave out of it when it is too much to record."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from tekit.backends.sim.deciding import control_buffers
from tekit.backends.sim.dependences import DependenceAnalysis, counters_of
from tekit.backends.sim.lanes import LaneValue
from tekit.backends.sim.models import Mask, Model
from tekit.backends.sim.sampling import Sample, Thinning, offsets_along, sets_extents
from tekit.errors import ArgumentError, LimitError, Location
from tekit.ir.dtypes import size_of
from tekit.ir.evaluate import evaluate
from tekit.ir.expr import Var, is_static
from tekit.ir.stmt import Body, Buffer, For, If, Kernel, Program, Stmt
from tekit.ir.visit import children, walk

MOST_ACCESSES = 4_000_000_000
MOST_SERIAL_STEPS = 20_000_000  # those that cannot be batched
_GUARD_TRIALS = 4096
_FEWEST_TRIALS = 64  # that must reach a guard for the estimate to mean anything
_MOST_GAPS = 2500  # in a whole sample: each costs the cache's model some time


class _Floor(NamedTuple):
    """The least that a sample keeps of any kernel or loop."""

    blocks: int
    runs: int
    uneven_runs: int  # of a loop whose steps differ in size, as a triangle's do
    spans_lines: bool = True  # a run is long enough to cross whole cache lines
    keeps_ends: bool = True


# The first of these that makes a sample small enough is used.
_FLOORS = (
    _Floor(64, 8, 32),
    _Floor(48, 4, 32),
    _Floor(32, 2, 16),
    _Floor(32, 1, 16),
    _Floor(16, 1, 12),
    _Floor(16, 1, 8),
    _Floor(8, 1, 4),
    _Floor(4, 1, 2),
    _Floor(2, 1, 2),
    _Floor(1, 1, 1),
    _Floor(1, 1, 1, spans_lines=False),
    _Floor(1, 1, 1, spans_lines=False, keeps_ends=False),
)


def too_long(location: Location | None = None) -> LimitError:
    return LimitError(
        f"this program is past the simulator's limit of {MOST_ACCESSES:,} steps, "
        f"or of {MOST_SERIAL_STEPS:,} that must run one after another.",
        'Use smaller sizes, or the "cpu" or "opencl" target.',
        location,
    )


class Workload:
    """Counts a program's accesses before it runs. A loop that only the data can end counts once."""

    def __init__(self, program: Program, analysis: DependenceAnalysis, model: Model) -> None:
        self.program = program
        self.analysis = analysis
        self.model = model
        self.samples: dict[Stmt, Sample | Thinning] = {}
        self.probabilities: dict[Stmt, float] = {}  # that a guard holds, or a loop has a step; 1 until estimated
        self._periods: dict[For, int] = {}
        self._uncached = ("shared", "local") if any(isinstance(stmt, Kernel) for stmt in walk(program)) else ()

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

    def taken(self, stmt: Stmt) -> int:
        """How many of those a sample keeps."""
        return len(self.samples[stmt].of(self.steps(stmt)).steps)

    def _times(self, stmt: Stmt) -> float:
        """How many times the statement's body runs, in each thread."""
        if stmt in self.samples:
            return min(self.taken(stmt), self.probabilities.get(stmt, 1) * self.steps(stmt))
        return self.probabilities.get(stmt, 1) * self.steps(stmt)

    def exceeds(self, limit: float) -> bool:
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
            if isinstance(stmt, For) and stmt.var in inner and _is_triangular(stmt, points):
                passed = reached & (inner[stmt.var] < evaluate(stmt.extent, points))
                self.probabilities[stmt] = max(int(passed.sum()), 1) / int(reached.sum())
            if isinstance(stmt, If) and _is_guard(stmt) and stmt.condition.free <= points.keys():
                passed = reached & evaluate(stmt.condition, points)
                self.probabilities[stmt] = max(int(passed.sum()), 1) / int(reached.sum())
            if passed.sum() < _FEWEST_TRIALS:
                passed = np.ones(_GUARD_TRIALS, bool)
            self._estimate_guards(children(stmt), inner, passed, rng)

    def accesses(self, body: Iterable[Stmt]) -> float:
        total: float = 0
        for stmt in body:
            total += self.analysis.own[stmt] + self._times(stmt) * self._threads(stmt) * self.accesses(children(stmt))
        return total

    def serial_steps(self, body: Body) -> float:
        """At the least, how many steps of loops must run one after another."""
        total = 0.0
        for stmt in body:
            inner = self.serial_steps(children(stmt))
            if isinstance(stmt, For) and stmt not in self.analysis.batched:
                total += self._times(stmt) * (1 + inner)
            else:
                total += (self.probabilities.get(stmt, 1) if isinstance(stmt, If) else 1) * inner
        return total

    def is_within(self, limit: int) -> bool:
        """Whether it takes about as long as `limit` accesses made many at a time, or less."""
        return not self.exceeds(limit) and self.serial_steps(self.program.body) <= limit / 100

    def check(self) -> None:
        """Refuse a run that is too long to wait for."""
        if self.exceeds(MOST_ACCESSES):
            count = self.accesses(self.program.body)
            raise LimitError(
                f"this program makes about {count:,.0f} accesses, past the simulator's limit of {MOST_ACCESSES:,}.",
                'Use smaller sizes, or the "cpu" or "opencl" target. tekit.trace can still count it.',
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

    def trim(self, limit: float) -> None:
        """Leave out blocks and steps, outermost first, until about `limit` accesses remain."""
        if not self.exceeds(limit):
            return
        chosen = self.samples
        whole = control_buffers(self.program)
        for floor in _FLOORS:
            self.samples = dict(chosen)
            self._trim(self.program.body, limit, whole, floor)
            if self.accesses(self.program.body) <= 1.25 * limit and self._gaps(self.program.body) <= _MOST_GAPS:
                return

    def _trim(self, body: Body, budget: float, whole: set[Buffer], floor: _Floor) -> None:
        costs = sorted([(self.accesses([stmt]), number) for number, stmt in enumerate(body)])
        for place, (cost, number) in enumerate(costs):  # the cheap ones leave their share to the others
            stmt = body[number]
            share = budget / (len(costs) - place)
            if cost > share and children(stmt):
                affordable = int(share // (self._threads(stmt) * self.accesses(children(stmt)) or 1))
                if stmt not in self.samples and whole.isdisjoint(self.analysis.inside[stmt].outputs):
                    self._sample(stmt, affordable, floor)
                times, inner = self._times(stmt), floor
                if sets_extents(stmt):  # the tiles of a triangle, and the rows in each, share its runs
                    inner = floor._replace(uneven_runs=max(int(floor.uneven_runs // max(times, 1)), 1))
                self._trim(children(stmt), share / (times * self._threads(stmt) or 1), whole, inner)
            budget -= min(cost, share)

    def _sample(self, stmt: Stmt, affordable: int, floor: _Floor) -> None:
        if isinstance(stmt, Kernel):
            thinning = Thinning(max(affordable, floor.blocks))
        elif isinstance(stmt, For) and stmt.kind != "vectorized":
            period = self._period(stmt) if floor.spans_lines else 1
            is_uneven = floor.keeps_ends and sets_extents(stmt)
            fewest = floor.uneven_runs if is_uneven else floor.runs
            runs = min(max((affordable - 2) // (period + is_uneven), fewest), 2 * fewest)
            periods = max(((affordable - 2) // runs - is_uneven) // period, 1)
            thinning = Thinning(runs, periods * period, floor.keeps_ends, is_uneven)
        else:
            return
        if len(thinning.of(self.steps(stmt)).steps) < self.steps(stmt):
            self.samples[stmt] = thinning

    def _period(self, loop: For) -> int:
        """After how many steps the loop's accesses lie in their cache lines as they did at first."""
        if loop not in self._periods:
            line, periods = self.model.line_bytes, [1]
            for buffer, places in self.analysis.inside[loop].places.items():
                for indices in filter(None, places) if buffer.scope not in self._uncached else ():
                    first, second = offsets_along(buffer.offset(indices), loop.var, np.arange(2), self.analysis.sizes)
                    stride = abs(int(second - first)) * size_of(buffer.dtype)
                    periods.append(line // math.gcd(line, stride) if stride < 2 * line else 1)
            self._periods[loop] = max(periods)
        return self._periods[loop]

    def _gaps(self, body: Body) -> float:
        """How many times a run skips some steps of a loop."""
        total = 0.0
        for stmt in body:
            sample = self.samples.get(stmt)
            own = sample.runs + 1 if isinstance(stmt, For) and isinstance(sample, Thinning) else 0
            total += own + self._times(stmt) * self._gaps(children(stmt))
        return total


def _is_triangular(loop: For, points: Mapping[Var, LaneValue]) -> bool:
    return not is_static(loop.extent) and not loop.extent.reads and loop.extent.free <= points.keys()


def _is_guard(stmt: If) -> bool:
    return not stmt.otherwise and not stmt.condition.reads
