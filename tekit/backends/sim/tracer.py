"""The two sources of a trace's figures: counts from the loop structure, and a run that starts only when needed."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cache, cached_property

import numpy as np

from tekit.analysis.counts import ProgramCounts, Site
from tekit.backends.sim.accesses import Accesses
from tekit.backends.sim.deciding import control_buffers
from tekit.backends.sim.dependences import DependenceAnalysis
from tekit.backends.sim.faults import SimFault, numbered_lines
from tekit.backends.sim.inputs import TrialInputs
from tekit.backends.sim.interpreter import interpret
from tekit.backends.sim.models import Integers, Model
from tekit.backends.sim.records import MOST_RECORDS, AccessSite, Recorder, too_many
from tekit.backends.sim.sampling import Sample
from tekit.backends.sim.state import RunState
from tekit.backends.sim.workload import Workload
from tekit.ir.depth import recursive
from tekit.ir.stmt import Buffer, For, Kernel, Program, Stmt
from tekit.ir.visit import walk
from tekit.runtime import texture

_BLOCK_ALLOWANCE = 5  # times a trace's limit, for one block's run, since little of that is recorded


@dataclass(frozen=True, slots=True)
class Run:
    """What one recorded run did. In a sample, each tally is scaled up."""

    accesses: Accesses
    faults: list[SimFault]
    stopped: bool  # its last fault ended it
    is_whole: bool
    unwritten: dict[Buffer, Integers]  # the offsets in each output that nothing wrote, if the run is whole
    operations: dict[Stmt, float]
    reached: dict[Stmt, float]  # how many threads came to each barrier and shuffle
    shuffles: dict[Stmt, Integers]  # the first time: the lane that each of a warp's threads took its value from


class Tracer:
    """One program, with its sizes, its inputs and the part of it that a run would cover."""

    def __init__(self, program: Program, inputs: TrialInputs, model: Model, limit: float) -> None:
        self.limit = limit
        self.program = program
        self.inputs = inputs
        self.sizes = inputs.sizes
        self.model = model
        self.analysis = DependenceAnalysis(program, self.sizes)
        self.workload = self.new_workload()
        self.known = ProgramCounts(program, self.sizes)
        self.recomputed = cache(self.known.recomputed)
        self.touched = cache(self._touched)
        self._block: tuple[tuple[int, Stmt], tuple[Accesses, bool]] | None = None  # the latest of `one_block`

    def new_workload(self) -> Workload:
        return Workload(self.program, self.analysis, self.model)

    @cached_property
    def _known_in_buffers(self) -> ProgramCounts:
        return self.in_buffers(self.program.body)

    def _touched(self, sites: tuple[Site, ...]) -> int | None:
        """How many places of their buffer these sites touch, if the loop structure tells."""
        counts = self._known_in_buffers
        twins = dict(zip(self.known.sites, counts.sites, strict=True))
        stores = [twins[site] for site in sites if site.writes]
        size = math.prod(counts.shape_of(sites[0].buffer))
        return size if counts.distinct(stores[:1]) == size else counts.distinct([twins[site] for site in sites])

    @recursive
    def in_buffers(self, body: Iterable[Stmt]) -> ProgramCounts:
        """The counts of some statements, whose elements are places in memory even where a buffer holds a region."""
        return ProgramCounts(replace(self.program, body=tuple(body)), self.sizes, in_buffers=True)

    @cached_property
    def buffers(self) -> list[Buffer]:
        params = [param for param in self.program.params if isinstance(param, Buffer)]
        return list(dict.fromkeys([*params, *[site.buffer for site in self.known.sites]]))

    @cached_property
    def lines(self) -> dict[object, tuple[int, str]]:
        return numbered_lines(self.program)

    @cached_property
    def operations(self) -> dict[Stmt, float]:
        """Of each statement, from the run only where data decides."""
        known = self.known.operations
        return {stmt: self.run.operations.get(stmt, 0) if count is None else count for stmt, count in known.items()}

    @cached_property
    def run(self) -> Run:
        if (count := self.workload.accesses(self.program.body)) > MOST_RECORDS:
            raise too_many(f"about {count:,.0f}")
        return self.record(self.workload)

    def one_block(self, kernel: Kernel, block: int, stmt: Stmt) -> tuple[Accesses, bool]:
        """A record with all that one block does at `stmt`; and whether some steps had to be left out even so."""
        if not self.workload.samples:
            return self.run.accesses, self.run.stopped
        if self._block is None or self._block[0] != (block, stmt):
            workload, deciding = self.new_workload(), control_buffers(self.program)
            for other in walk(self.program):
                if isinstance(other, Kernel) and deciding.isdisjoint(self.analysis.inside[other].outputs):
                    workload.samples[other] = Sample([block if other is kernel else 0], np.ones(1))
            workload.trim(min(_BLOCK_ALLOWANCE * self.limit, MOST_RECORDS / 2))
            run = self.record(workload, lambda site: site.stmt is stmt or texture.is_texture(site.buffer))
            loops = [each for each in workload.samples if isinstance(each, For) and stmt in walk(each.body)]
            self._block = (block, stmt), (run.accesses, run.stopped or bool(loops))
        return self._block[1]

    @recursive
    def record(self, workload: Workload, wanted: Callable[[AccessSite], bool] | None = None) -> Run:
        """Run, and write down every access, or those that are `wanted`."""
        state = self.simulate(workload, lambda: Recorder(wanted))
        recorder, is_whole = state.recorder, not workload.samples and not state.halted
        assert recorder is not None
        accesses = Accesses(state, recorder, self.model, self.known)
        if workload.samples and not state.halted:
            accesses.scale_to(self.known)
        faults, masks = list(state.faults.found.values()), state.written_outputs() if is_whole else {}
        unwritten: dict[Buffer, Integers] = {buffer: np.flatnonzero(~written) for buffer, written in masks.items()}
        tallies = recorder.operations, recorder.reached, recorder.shuffles
        return Run(accesses, faults, state.halted, is_whole, unwritten, *tallies)

    def simulate(self, workload: Workload, new_recorder: Callable[[], Recorder | None] = lambda: None) -> RunState:
        for call in self.inputs.calls():
            state = RunState(
                self.program, self.analysis, strict=False, recorder=new_recorder(), samples=workload.samples
            )
            interpret(state, call.arrays)
            # A made-up index or divisor that fails a check says nothing about the program.
            if all(fault.kind != "failed check" for fault in state.faults.found.values()):
                break
        return state
