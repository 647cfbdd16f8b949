"""All that one run of a program changes: its memories, its faults, its record and how long it has gone on."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from tekit.backends.sim.dependences import DependenceAnalysis
from tekit.backends.sim.faults import FaultLog
from tekit.backends.sim.lanes import Action, Lanes
from tekit.backends.sim.memory import BufferMemory
from tekit.backends.sim.models import Mask
from tekit.backends.sim.races import RaceDetector
from tekit.backends.sim.records import AccessSite, Recorder
from tekit.backends.sim.sampling import Sample, Thinning
from tekit.backends.sim.workload import MOST_ACCESSES, MOST_SERIAL_STEPS, too_long
from tekit.errors import Location
from tekit.ir.expr import Expr
from tekit.ir.stmt import Buffer, Program, Stmt
from tekit.ir.visit import accessed
from tekit.runtime import externs
from tekit.runtime.arguments import is_input

Lookup = Callable[[str, Location | None], Callable[..., object]]
LANES = 1 << 14  # enough to hide Python's overhead, and few enough to stay in the host's cache
PRIVATE_BYTES = 1 << 25  # for the copies of buffers that the lanes need


def outputs_of(program: Program) -> list[Buffer]:
    """The parameters that start as rubbish, for the program to fill."""
    buffers = [param for param in program.params if isinstance(param, Buffer)]
    read, written = accessed(program.body)
    return [
        each
        for each in buffers
        if each.tensor is not None and not is_input(each) and (each in written or each not in read)
    ]


class RunState:
    """A `strict` run ends at its first fault. `lookup` finds the Python function behind a `Call`."""

    def __init__(
        self,
        program: Program,
        analysis: DependenceAnalysis,
        *,
        strict: bool = True,
        lookup: Lookup = externs.lookup,
        recorder: Recorder | None = None,
        samples: Mapping[Stmt, Sample | Thinning] | None = None,
    ) -> None:
        self.program = program
        self.analysis = analysis
        self.lookup = lookup
        self.recorder = recorder
        self.samples = samples or {}
        self.faults = FaultLog(program, strict)
        self.memories: dict[Buffer, BufferMemory] = {}
        self.sites: list[AccessSite] = []
        self.thread_races: RaceDetector | None = None  # of the kernel that is running
        self.halted = False  # by a fault
        self.launches = 0
        self.steps = 0
        self.serial_steps = 0
        # The steps that a sample leaves out never write their part, so reading it is no fault.
        for stmt in self.samples:
            inside = analysis.inside[stmt]
            for buffer in inside.outputs:
                if buffer not in inside.shared:
                    self.memory(buffer).checks_reads = False

    def memory(self, buffer: Buffer) -> BufferMemory:
        if buffer not in self.memories:
            self.memories[buffer] = BufferMemory(buffer, self.analysis.sizes, self.faults, self.recorder)
        return self.memories[buffer]

    def written_outputs(self) -> dict[Buffer, Mask]:
        """Which elements of each output have been written."""
        masks = {buffer: self.memory(buffer).written for buffer in outputs_of(self.program)}
        return {buffer: mask for buffer, mask in masks.items() if mask is not None}

    def new_site(self, buffer: Buffer, stmt: Stmt, offset: Expr, writes: bool, is_atomic: bool = False) -> AccessSite:
        site = AccessSite(len(self.sites), buffer, stmt, offset, writes, is_atomic)
        self.sites.append(site)
        return site

    def batch_size(self, lanes: float, private_bytes: float) -> int:
        """How many steps or blocks can run at once, if each needs so many lanes and so much memory."""
        return max(int(min(LANES / max(lanes, 1), PRIVATE_BYTES / max(private_bytes, 1))), 1)

    def spend(self, stmt: Stmt, serial_steps: int, steps: int) -> None:
        """Count work against the limits. A loop whose length depends on data could not be counted beforehand."""
        self.serial_steps += serial_steps
        self.steps += steps
        if self.serial_steps > MOST_SERIAL_STEPS or self.steps > MOST_ACCESSES:
            raise too_long(stmt.origin.location)

    def run_as_if_in_turn(self, batch: Lanes, turns: int, body: Action, active: Lanes) -> None:
        """Run `body` once for the `active` lanes of a batch, and set the clock as if it had run `turns` times."""
        if self.recorder is None or turns == 1:
            return body(active)
        start = self.recorder.clock
        try:
            body(active)
        finally:
            batch.spacing = self.recorder.clock - start
            self.recorder.clock = start + turns * batch.spacing
