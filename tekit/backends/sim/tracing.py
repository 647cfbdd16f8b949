"""`tekit.trace`: run a schedule on the simulator, and keep what it did."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from tekit.backends.sim import cost
from tekit.backends.sim.accesses import Accesses
from tekit.backends.sim.counts import Counts
from tekit.backends.sim.dependences import DependenceAnalysis
from tekit.backends.sim.inputs import GivenInputs, trial_calls
from tekit.backends.sim.interpreter import interpret
from tekit.backends.sim.models import Model
from tekit.backends.sim.records import MOST_RECORDS, Recorder, too_many
from tekit.backends.sim.sampling import Workload
from tekit.backends.sim.state import RunState
from tekit.backends.sim.target import checked_functions
from tekit.dsl.schedule import Schedule
from tekit.errors import ArgumentError
from tekit.ir.depth import recursive
from tekit.ir.stmt import For, Program, Stmt
from tekit.lowering import checks
from tekit.passes.lower import lower
from tekit.runtime.arguments import Arguments


class Trace(Counts):
    """One run: its `faults`, its `accesses`, and their counts. Print it for a table, or ask `of` for a part."""

    def __init__(self, program: Program, call: Arguments, workload: Workload, model: Model) -> None:
        recorder = Recorder()
        state = RunState(program, workload.analysis, strict=False, recorder=recorder, samples=workload.samples)
        interpret(state, call.arrays)
        super().__init__(Accesses(state, recorder, model, workload.overlapping()))
        self.program = program
        self.model = model
        self._analysis = workload.analysis
        self.sizes = {var.name: value for var, value in call.sizes.items()}
        self.faults = list(state.faults.found.values())
        self.stopped = recorder.halted  # the last fault ended the run, and the counts go only that far
        # What ran, where that was not everything: for example "3 of 1,024 steps of `i`".
        self.sampled = [
            f"{len(sample.steps):,} of {workload.steps(stmt):,} {_what_is_sampled(stmt)}"
            for stmt, sample in workload.samples.items()
        ]

    @cached_property
    def gpu_cost(self) -> dict[str, float]:
        """The seconds of `gpu_time`, by what they go to."""
        return cost.estimate(self.accesses, self._analysis)

    @property
    def gpu_time(self) -> float:
        """Seconds on a made-up GPU: the same on every machine, and for comparing schedules only."""
        return sum(self.gpu_cost.values())

    def _table(self) -> list[str]:
        """A row for each buffer, and one for them all."""
        total = self.tally()
        headings = ["bytes" if name == "footprint" else name.replace("_", " ") for name in total]
        tallies = [(buffer.name, buffer.scope, counts.tally()) for buffer, counts in self.by_buffer.items()]
        tallies.append(("all", "", total))
        rows = [["", "scope", *headings]]
        for name, scope, tally in tallies:
            rows.append([name, scope, *[f"{count:,}" for count in tally.values()]])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return [
            "  ".join(cell.ljust(widths[n]) if n < 2 else cell.rjust(widths[n]) for n, cell in enumerate(row))
            for row in rows
        ]

    def __repr__(self) -> str:
        lines = self._table()
        if self.sizes:
            lines.append(f"With {', '.join(f'{name} = {value}' for name, value in self.sizes.items())}.")
        if self.sampled:
            lines.append(f"Scaled up from {', '.join(dict.fromkeys(self.sampled))}.")
        if self.accesses.launches:
            lines.append(f"Estimated GPU time: {self.gpu_time * 1e6:,.1f} microseconds.")
        lines += [f"Fault: {fault}" for fault in self.faults] or ["No faults."]
        if self.stopped:
            lines.append("The run ended there.")
        return "\n".join(lines)


def _what_is_sampled(stmt: Stmt) -> str:
    return f"steps of `{stmt.var.name}`" if isinstance(stmt, For) else f"blocks of `{stmt.origin.stage}`"


@recursive
def trace(
    schedule: Schedule | Program,
    args: Iterable[object] | None = None,
    inputs: GivenInputs = None,
    *,
    sizes: Mapping[Any, float] | None = None,
    blocks: Iterable[int] | None = None,
    iterations: Mapping[Any, Iterable[int]] | None = None,
    limit: int = 2_000_000,
    model: Model | None = None,
) -> Trace:
    """Run a schedule, or a lowered program, on the simulator, and record every load and store.

        t = tekit.trace(s, [A, B, C])
        t.faults                                  # races, divergent barriers, bad reads
        t.loads, t.recomputed, t.cache_misses, t.transactions, t.gpu_time
        t.of("A.shared").bank_conflicts           # or t.of(scope="shared"), t.of(line=12)

    `inputs={A: array}` and `sizes={"n": 64}` are made up where not given. A program of more than `limit`
    accesses runs in part, and its counts are scaled up; choose the part yourself with `blocks=[0, 5]` or
    `iterations={"i.outer": range(2)}`. `model` is a `tekit.backends.sim.Model`: the cache, warp and banks.
    """
    if isinstance(schedule, Program) == (args is not None):
        raise ArgumentError(
            "`trace` takes a schedule with its arguments, or a lowered program alone.",
            "Write tekit.trace(s, [A, B, C]).",
        )
    if not isinstance(limit, int | float) or not 1 <= limit <= MOST_RECORDS:
        raise ArgumentError(f"limit must be a number of accesses from 1 to {MOST_RECORDS:,}, not {limit!r:.60}.")
    if not isinstance(model, Model | None) or not isinstance(iterations, Mapping | None):
        raise ArgumentError("model must be a tekit.backends.sim.Model, and iterations a dictionary by loops' names.")
    program = schedule if isinstance(schedule, Program) else lower(schedule, args or ())
    checks.pragmas_are_handled(program)
    checked_functions(program)
    for call in trial_calls(program, inputs, sizes):
        workload = Workload(program, DependenceAnalysis(program, call.sizes))
        workload.choose(blocks, iterations or {})
        workload.trim(limit)
        if (count := workload.accesses(program.body)) > MOST_RECORDS:
            raise too_many(f"about {count:,.0f}")
        result = Trace(program, call, workload, model or Model())
        # A made-up index or divisor that fails a check says nothing about the program.
        if all(fault.kind != "failed check" for fault in result.faults):
            break
    return result
