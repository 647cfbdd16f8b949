"""`tekit.trace`: run a schedule on the simulator, and keep what it did."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from tekit.backends.arguments import Arguments
from tekit.backends.sim import cost
from tekit.backends.sim.accesses import Accesses
from tekit.backends.sim.counts import Counts
from tekit.backends.sim.inputs import trial_calls
from tekit.backends.sim.machine import Machine
from tekit.backends.sim.models import Model
from tekit.backends.sim.records import MOST_RECORDS, Recorder, too_many
from tekit.backends.sim.sampling import Workload
from tekit.backends.sim.survey import Survey
from tekit.dsl.schedule import Schedule
from tekit.errors import ArgumentError
from tekit.ir.stmt import For, Program
from tekit.lowering import checks
from tekit.lowering.passes import lower


class Trace(Counts):
    """One run: its `faults`, its `accesses`, and their counts. Print it for a table, or ask `of` for a part."""

    def __init__(self, program: Program, call: Arguments, workload: Workload, model: Model) -> None:
        recorder = Recorder()
        machine = Machine(program, workload.survey, strict=False, recorder=recorder, samples=workload.samples)
        machine.run(call.arrays)
        super().__init__(Accesses(machine, recorder, model, workload.overlapping()))
        self.program, self.model, self._survey = program, model, workload.survey
        self.sizes = {var.name: value for var, value in call.sizes.items()}
        self.faults = list(machine.findings.faults.values())
        self.stopped = recorder.halted  # the last fault ended the run, and the counts go only that far
        # What ran, where that was not everything: for example "3 of 1,024 steps of `i`".
        self.sampled = [
            f"{len(sample.steps):,} of {workload.steps(stmt):,} "
            + (f"steps of `{stmt.var.name}`" if isinstance(stmt, For) else f"blocks of `{stmt.origin.stage}`")
            for stmt, sample in workload.samples.items()
        ]

    @cached_property
    def gpu_cost(self) -> dict[str, float]:
        """The seconds of `gpu_time`, by what they go to."""
        return cost.estimate(self.accesses, self._survey)

    @property
    def gpu_time(self) -> float:
        """Seconds on a made-up GPU: the same on every machine, and for comparing schedules only."""
        return sum(self.gpu_cost.values())

    def __repr__(self) -> str:
        total = self.tally()
        rows = [["", "scope", *[name.replace("_", " ").replace("footprint", "bytes") for name in total]]]
        parts = [(buffer.name, buffer.scope, counts.tally()) for buffer, counts in self.by_buffer.items()]
        rows += [
            [name, scope, *[f"{n:,}" for n in tally.values()]] for name, scope, tally in [*parts, ("all", "", total)]
        ]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = [
            "  ".join(cell.ljust(widths[n]) if n < 2 else cell.rjust(widths[n]) for n, cell in enumerate(row))
            for row in rows
        ]
        if self.sizes:
            lines.append(f"With {', '.join(f'{name} = {value}' for name, value in self.sizes.items())}.")
        if self.sampled:
            lines.append(f"Scaled up from {', '.join(dict.fromkeys(self.sampled))}.")
        if self.accesses.launches:
            lines.append(f"Estimated GPU time: {self.gpu_time * 1e6:,.1f} microseconds.")
        lines += [f"Fault: {fault}" for fault in self.faults] or ["No faults."]
        return "\n".join(lines + ["The run ended there."] * self.stopped)


def trace(
    schedule: Schedule | Program,
    args: Iterable[Any] | None = None,
    inputs: Any = None,
    *,
    sizes: Mapping[Any, Any] | None = None,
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
    for call in trial_calls(program, inputs, sizes):
        workload = Workload(program, Survey(program, call.sizes))
        workload.choose(blocks, iterations or {})
        workload.trim(limit)
        if (count := workload.accesses(program.body)) > MOST_RECORDS:
            raise too_many(f"about {count:,.0f}")
        result = Trace(program, call, workload, model or Model())
        # A made-up index or divisor that fails a check says nothing about the program.
        if all(fault.kind != "failed check" for fault in result.faults):
            break
    return result
