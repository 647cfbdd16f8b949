"""`tekit.trace`: what a schedule does to memory, what is wrong with it, and how long a GPU might take over it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

from tekit.backends.sim import cost, work
from tekit.backends.sim.counts import Counts, Estimate
from tekit.backends.sim.deciding import control_buffers
from tekit.backends.sim.faults import SimFault
from tekit.backends.sim.inputs import GivenInputs, TrialInputs
from tekit.backends.sim.inspection import Inspection
from tekit.backends.sim.models import Model, model_of
from tekit.backends.sim.records import MOST_RECORDS
from tekit.backends.sim.sampling import describe
from tekit.backends.sim.target import checked_functions
from tekit.backends.sim.tracer import Tracer
from tekit.dsl.schedule import Schedule
from tekit.errors import ArgumentError, LimitError
from tekit.ir.depth import recursive
from tekit.ir.stmt import Kernel, Program
from tekit.ir.visit import walk
from tekit.lowering import checks
from tekit.passes.lower import lower


class Trace(Counts):
    """A program's counts, `faults` and `accesses`. Print it for a table, or ask `of` for a part."""

    def __init__(self, tracer: Tracer) -> None:
        super().__init__(tracer)
        self.program = tracer.program
        self.model = tracer.model
        self.sizes = {var.name: value for var, value in tracer.sizes.items()}
        workload = tracer.workload
        # What a run covers, where that is not everything: for example "3 of 1,024 steps of `i`".
        self.sampled = [
            f"{workload.taken(stmt):,} of {workload.steps(stmt):,} {describe(stmt)}" for stmt in workload.samples
        ]

    @cached_property
    @recursive
    def _inspection(self) -> Inspection:
        return Inspection(self.tracer)

    @property
    def faults(self) -> list[SimFault]:
        return self._inspection.faults

    @property
    def coverage(self) -> str:
        """In a sentence or two, how much of the program was searched for faults; "" if all of it was."""
        if not self.sampled or self.stopped:
            return ""
        if unchecked := self._inspection.unchecked:
            return f"Only the part that ran was searched for faults. It is not known {', nor '.join(unchecked)}."
        return (
            "Races between blocks or parallel steps, and unwritten outputs, were looked for everywhere; "
            "other faults only in the part that ran."
        )

    @property
    def stopped(self) -> bool:
        """Whether a fault ended the run, so that what is counted from it goes only that far."""
        return self.tracer.run.stopped

    @cached_property
    def launches(self) -> dict[Kernel, cost.Launch]:
        """What each kernel asks of the GPU."""
        return {stmt: work.launch_of(self.tracer, stmt) for stmt in walk(self.program) if isinstance(stmt, Kernel)}

    @property
    def misfit(self) -> LimitError | None:
        """Why the model's GPU could not launch one of the kernels, if it could not."""
        for kernel, launch in self.launches.items():
            if error := cost.misfit(self.model.card, launch):
                return LimitError(error.cause, error.remedy, kernel.threads[-1].origin.location)
        return None

    @cached_property
    @recursive
    def gpu_cost(self) -> dict[str, float]:
        """The seconds of `gpu_time`, by what they go to."""
        if error := self.misfit:
            raise error
        return work.estimate(self.tracer)

    @property
    def gpu_time(self) -> float:
        """An estimate of the seconds on the model's GPU, the same on every machine. A `misfit` is raised."""
        return sum(self.gpu_cost.values())

    def _table(self) -> list[str]:
        """A row for each buffer, and one for them all."""
        total = self.tally()
        headings = ["bytes" if name == "footprint" else name.replace("_", " ") for name in total]
        tallies = [(buffer.name, buffer.scope, counts.tally()) for buffer, counts in self.by_buffer.items()]
        tallies.append(("all", "", total))
        rows = [["", "scope", *headings]]
        for name, scope, tally in tallies:
            rows.append([name, scope, *[f"{'~' if isinstance(n, Estimate) else ''}{n:,}" for n in tally.values()]])
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return [
            "  ".join(cell.ljust(widths[n]) if n < 2 else cell.rjust(widths[n]) for n, cell in enumerate(row))
            for row in rows
        ]

    @recursive
    def __repr__(self) -> str:
        lines = self._table()
        if self.sizes:
            lines.append(f"With {', '.join(f'{name} = {value}' for name, value in self.sizes.items())}.")
        if self.sampled:
            lines.append(f"~ marks an estimate, from {', '.join(dict.fromkeys(self.sampled))}.")
        deciding = control_buffers(self.program)
        if invented := [f"`{each.name}`" for each in self.tracer.inputs.invented if each in deciding]:
            lines.append(f"This rests on invented values of {' and '.join(invented)}. Give your own with inputs=.")
        if error := self.misfit:
            lines.append(f"No estimate of GPU time: {error.cause}")
        elif self.launches and not self.stopped:
            lines.append(f"Estimated time on the {self.model.card.name}: {self.gpu_time * 1e6:,.1f} microseconds.")
        lines += [f"Fault: {fault}" for fault in self.faults]
        if self.stopped:
            lines.append("The run ended there, so what is marked ~ goes only that far.")
        elif self.sampled:
            lines.append(self.coverage if self.faults else f"{self.coverage} None was found.")
        elif not self.faults:
            lines.append("No faults.")
        return "\n".join(lines)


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
    model: Model | str | None = None,
) -> Trace:
    """Count what a schedule, or a lowered program, does, and find its faults on the simulator.

        t = tekit.trace(s, [A, B, C])
        t.loads, t.operations, t.recomputed       # exact at any size, unless data decides them
        t.faults                                  # races, divergent barriers, bad reads, unwritten outputs
        t.cache_misses, t.transactions, t.gpu_time
        t.of("A.shared").bank_conflicts           # or t.of(scope="shared"), t.of(line=12)

    `inputs={A: array}` and `sizes={"n": 64}` are made up where not given. A program of more than `limit` accesses
    runs in part, and what is counted from the run is then an `Estimate`; choose the part yourself with
    `blocks=[0, 5]` or `iterations={"i.outer": range(2)}`. `model` is "T4", "A100", "A6000", "H100", or a
    `tekit.backends.sim.Model`: the cache, warp, banks and card.
    """
    if isinstance(schedule, Program) == (args is not None):
        raise ArgumentError(
            "`trace` takes a schedule with its arguments, or a lowered program alone.",
            "Write tekit.trace(s, [A, B, C]).",
        )
    if not isinstance(limit, int | float) or not 1 <= limit <= MOST_RECORDS:
        raise ArgumentError(f"limit must be a number of accesses from 1 to {MOST_RECORDS:,}, not {limit!r:.60}.")
    if not isinstance(iterations, Mapping | None):
        raise ArgumentError("iterations must be a dictionary by loops' names.", 'Write iterations={"i": [0, 1]}.')
    program = schedule if isinstance(schedule, Program) else lower(schedule, args or ())
    checks.pragmas_are_handled(program)
    checked_functions(program)
    tracer = Tracer(program, TrialInputs(program, inputs, sizes), model_of(model), limit)
    tracer.workload.choose(blocks, iterations or {})
    tracer.workload.trim(limit)
    return Trace(tracer)
