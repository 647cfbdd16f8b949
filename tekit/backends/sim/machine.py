"""Run a program's statements, many lanes at a time.

All the threads of some blocks run each statement together, which is one of the orders that a GPU may choose; `races`
finds out whether another order could differ. Loops whose steps cannot meet run together too, but only for speed.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from tekit.backends import externs
from tekit.backends.arguments import is_input
from tekit.backends.sim.expressions import Expressions, Getter, number
from tekit.backends.sim.faults import Findings, Grid, Halt
from tekit.backends.sim.lanes import BLOCK, LAUNCH, SLOT, THREAD, WEIGHT, Lanes, at_lane, check_width
from tekit.backends.sim.memory import Memory, Site, differ
from tekit.backends.sim.races import Contest
from tekit.backends.sim.records import Recorder
from tekit.backends.sim.sampling import MOST_ACCESSES, MOST_PASSES, Sample, too_long
from tekit.backends.sim.survey import Effects, Survey, folded_term
from tekit.backends.sizes import shape_of, value_of
from tekit.errors import DefinitionError, Location
from tekit.ir.expr import Call, Expr, Op
from tekit.ir.operators import OPERATORS
from tekit.ir.rewrite import nodes
from tekit.ir.stmt import (
    Allocate,
    Barrier,
    Body,
    Buffer,
    Evaluate,
    For,
    If,
    Intrinsic,
    Kernel,
    Let,
    Prefetch,
    Program,
    Stmt,
    Store,
    While,
)

Step = Callable[[Lanes], None]
Lookup = Callable[[str, Location | None], Callable[..., Any]]
LANES = 1 << 14  # enough to hide Python's overhead, and few enough to stay in the host's cache
PRIVATE_BYTES = 1 << 25  # for the copies of buffers that the lanes need
MOST_TRIPS = 250_000  # of one While


class Machine:
    """One run of a program. `lookup` finds the Python function behind a `Call`."""

    def __init__(
        self,
        program: Program,
        survey: Survey,
        *,
        strict: bool = True,
        lookup: Lookup = externs.lookup,
        recorder: Recorder | None = None,
        samples: Mapping[Stmt, Sample] | None = None,
    ) -> None:
        self.program, self.survey, self.lookup, self.recorder = program, survey, lookup, recorder
        self.samples = samples or {}
        self.findings = Findings(program, strict)
        self.memories: dict[Buffer, Memory] = {}
        self.sites: list[Site] = []
        self.threads: Contest | None = None  # of the kernel that is running
        self.passes = self.steps = self.launches = 0
        # What a sample leaves out, it leaves unwritten.
        for stmt in self.samples:
            for buffer in survey.inside[stmt].outputs:
                self.memory(buffer).checked &= buffer in survey.inside[stmt].shared

    def memory(self, buffer: Buffer) -> Memory:
        if buffer not in self.memories:
            self.memories[buffer] = Memory(buffer, self.survey.sizes, self.findings, self.recorder)
        return self.memories[buffer]

    def run(self, arrays: Mapping[Buffer, Any]) -> None:
        """Run the program on its parameters' arrays, which must be contiguous."""
        for buffer, array in arrays.items():
            memory = self.memory(buffer)
            memory.data = array.reshape(-1)
            is_output = buffer.tensor is not None and not is_input(buffer) and buffer in self.survey.whole.writers
            memory.written = np.zeros(array.size, bool) if is_output and memory.checked else None
        lanes = Lanes()
        lanes.update({var: number(value, var.type) for var, value in self.survey.sizes.items()})
        lanes.update({LAUNCH: -1, BLOCK: -1, THREAD: -1, WEIGHT: 1.0})
        with np.errstate(all="ignore"):
            try:
                self.body(self.program.body)(lanes)
            except Halt:
                if self.recorder:
                    self.recorder.halted = True

    def body(self, body: Body) -> Step:
        steps = [self.statement(stmt) for stmt in body if not isinstance(stmt, Prefetch)]

        def run(lanes: Lanes) -> None:
            for step in steps:
                step(lanes)

        return steps[0] if len(steps) == 1 else run

    def statement(self, stmt: Stmt) -> Step:
        match stmt:
            case For() | While() | Kernel() if not stmt.body:
                return self.body(())
            case Store():
                return self.store(stmt)
            case For():
                return self.loop(stmt)
            case If():
                return self.branch(stmt)
            case While():
                return self.repeat(stmt)
            case Kernel():
                return self.kernel(stmt)
            case Barrier():
                return lambda lanes: self.barrier(stmt, lanes)
            case Allocate(buffer):
                return lambda lanes: self.allocate(self.memory(buffer), lanes)
            case Let(var, value):
                getter = self.value(stmt, value)
                return lambda lanes: lanes.__setitem__(var, getter(lanes))
            case Evaluate(value):
                return self.value(stmt, value)
            case Intrinsic(_, body):
                return self.body(body)
        raise DefinitionError(f"the simulator cannot run `{str(stmt).splitlines()[0]}`.")

    def value(self, stmt: Stmt, expr: Expr) -> Getter:
        """The function that works out a statement's one expression."""
        getter = Expressions(self, stmt, [expr])(expr)

        def afresh(lanes: Lanes) -> Any:
            lanes.memo.clear()
            return getter(lanes)

        return afresh

    def store(self, stmt: Store) -> Step:
        memory, term, place = self.memory(stmt.buffer), folded_term(stmt), self.place_in_tensor(stmt)
        roots = [*Expressions.operands(self, stmt.buffer, stmt.indices), stmt.value]
        getters = Expressions(self, stmt, roots if place is None else [*roots, place])
        offset, value = getters.offset(stmt.buffer, stmt.indices), getters(stmt.value)
        element: Getter = (lambda lanes: None) if place is None else getters(place)
        write, read = getters.site(stmt.buffer, writes=True), getters.site(stmt.buffer, writes=False)
        memory.is_box |= place is not None

        def run(lanes: Lanes) -> None:
            lanes.memo.clear()
            at = offset(lanes)
            if lanes.folding and term is not None:
                assert isinstance(stmt.value, Op)
                address = lanes.spread(memory.note_read(read, lanes, at))
                fold: Any = OPERATORS[stmt.value.name].numpy
                fold.at(memory.data, address, getters(term)(lanes))
                memory.note_write(write, lanes, at, element(lanes))
            else:
                memory.store(write, lanes, at, value(lanes), element(lanes))

        return run

    def place_in_tensor(self, stmt: Store) -> Expr | None:
        """The flat position in the whole tensor of what is stored, if it is recorded and the buffer holds a box."""
        tensor = stmt.buffer.tensor
        if not self.recorder or tensor is None or not stmt.element or any(at.reads for at in stmt.element):
            return None
        whole = Buffer(tensor.name, tensor.dtype, tuple(tensor.shape))
        place, is_whole = (
            whole.offset(stmt.element),
            self.memory(stmt.buffer).shape == shape_of(whole, self.survey.sizes),
        )
        return None if is_whole and place is stmt.buffer.offset(stmt.indices) else place

    def allocate(self, memory: Memory, lanes: Lanes) -> None:
        if self.threads is None or memory.buffer.scope != "shared":
            memory.allocate(lanes.count)
            lanes[memory] = lanes.numbers() * memory.size
        elif memory.written is not None:  # it is the same memory each time, so races in it carry over
            memory.written.reshape(memory.copies, -1)[np.bincount(lanes.spread(lanes[SLOT])).nonzero()] = False

    def branch(self, stmt: If) -> Step:
        condition, then, otherwise = self.value(stmt, stmt.condition), self.body(stmt.body), self.body(stmt.otherwise)

        def run(lanes: Lanes) -> None:
            holds = condition(lanes)
            if (taking := lanes.where(holds)) is not None:
                then(taking)
            if stmt.otherwise and (others := lanes.where(np.logical_not(holds))) is not None:
                otherwise(others)

        return run

    def loop(self, stmt: For) -> Step:
        extent_of, body, var = self.value(stmt, stmt.extent), self.body(stmt.body), stmt.var
        inside, contested, sample = self.survey.inside[stmt], self.survey.contested[stmt], self.samples.get(stmt)
        is_vector, concurrent = stmt.kind == "vectorized", stmt.kind in ("vectorized", "parallel")
        together, folds = stmt in self.survey.together, bool(contested) and not concurrent
        contest = self.loop_contest(stmt) if concurrent and contested else None

        def run(lanes: Lanes) -> None:
            extent = extent_of(lanes)
            ragged = type(extent) is np.ndarray
            most = int(extent.max() if ragged else extent)
            if most <= 0:
                return
            steps, weights = sample or (range(most), None)
            # To keep a reduction's order, each loop inside it must be left room to run all its steps at once.
            at_once = 1 if not together else most if is_vector or lanes.folding else self.room(lanes, inside, folds)
            if is_vector and self.recorder:
                check_width(lanes.count * at_once, "vector lanes", stmt.origin)
            elif is_vector:  # only a record could tell that a wide vector ran in parts
                at_once = min(at_once, max(16 * LANES // lanes.count, 1))
            self.spend(stmt, -(-len(steps) // at_once), lanes.count * len(steps))
            if contest:
                contest.open(lanes, most)
            if at_once == 1 and not ragged and not sample:
                for lanes[var] in steps:
                    body(lanes)
            else:
                for start in range(0, len(steps), at_once):
                    part = slice(start, start + at_once)
                    wide = self.widen(lanes, var, steps[part], None if weights is None else weights[part])
                    wide.folding |= folds and at_once > 1
                    active = wide.where(wide[var] < wide.inherit(extent)) if ragged or sample else wide
                    if active is not None:
                        self.in_turn(wide, 1 if is_vector else len(steps[part]), body, active)
            if contest:
                contest.close()

        return run

    @staticmethod
    def room(lanes: Lanes, inside: Effects, whole: bool) -> int:
        """How many steps each lane can take at once, leaving room for all the loops inside if they must run `whole`."""
        width = lanes.count * (inside.width if whole else 1)
        return max(int(min(LANES / width, PRIVATE_BYTES / (width * max(inside.bytes, 1)))), 1)

    @staticmethod
    def widen(lanes: Lanes, key: object, steps: Sequence[int], weights: Any = None) -> Lanes:
        wide = lanes.widen(len(steps))
        if isinstance(steps, range):
            wide[key] = wide.rank + steps.start
        else:
            wide[key], wide[WEIGHT] = np.take(steps, wide.rank), wide[WEIGHT] * weights[wide.rank]
        return wide

    def in_turn(self, wide: Lanes, turns: int, body: Step, lanes: Lanes) -> None:
        """Run `body`, and set the clock as if the steps that `wide` holds had taken `turns` turns."""
        if self.recorder is None or turns == 1:
            return body(lanes)
        start = self.recorder.clock
        try:
            body(lanes)
        finally:
            wide.spacing = self.recorder.clock - start
            self.recorder.clock = start + turns * wide.spacing

    def spend(self, stmt: Stmt, passes: int, steps: int) -> None:
        """Loops that the data end could not be counted beforehand."""
        self.passes += passes
        self.steps += steps
        if self.passes > MOST_PASSES or self.steps > MOST_ACCESSES:
            raise too_long(stmt.origin.location)

    def loop_contest(self, stmt: For) -> Contest:
        noun = "lane" if stmt.kind == "vectorized" else "step"

        def name(lanes: Lanes, lane: int, step: int) -> str:
            return " in ".join([f"{noun} {stmt.var.name} = {step}", *self.findings.who(lanes, lane)])

        remedy = f"The steps of a {stmt.kind} loop must not depend on each other: make `{stmt.var.name}` serial."
        return Contest(map(self.memory, self.survey.contested[stmt]), self.sites, stmt.var, name, remedy)

    def repeat(self, stmt: While) -> Step:
        condition, body = self.value(stmt, stmt.condition), self.body(stmt.body)
        inside = self.survey.inside[stmt]
        calls = inside.ordered or any(isinstance(node, Call) for node in nodes([stmt.condition]))
        changing = [self.memory(buffer) for buffer in inside.outputs if buffer not in inside.shared]

        def run(lanes: Lanes) -> None:
            active, trips = lanes, 0
            while (going := active.where(condition(active))) is not None:
                if going is not active:  # keep the chain of lanes short
                    active = going if active is lanes else Lanes(lanes, active.picks[going.picks])
                trips += 1
                self.spend(stmt, 1, going.count)
                watch = trips >= 64 and not trips & trips - 1 and not calls
                before = [memory.data.copy() for memory in changing] if watch else []
                body(active)
                if watch and not any(differ(old, new.data).any() for old, new in zip(before, changing, strict=True)):
                    self.endless(stmt, active, "will never end: a trip through it changes nothing")
                if trips > MOST_TRIPS:
                    self.endless(stmt, active, f"has not ended after {MOST_TRIPS:,} trips, the simulator's limit")

        return run

    def endless(self, stmt: While, lanes: Lanes, reason: str) -> None:
        who = self.findings.who(lanes, 0)
        remedy = "Check that its body moves toward making the condition false."
        self.findings.add("endless loop", stmt, f"this loop{f', in {who[0]},' if who else ''} {reason}.", remedy, who)
        raise Halt

    def kernel(self, stmt: Kernel) -> Step:
        body, inside, survey = self.body(stmt.body), self.survey.inside[stmt], self.survey
        grid = Grid({each.tag: max(value_of(each.extent, survey.sizes), 0) for each in stmt.threads})
        blocks, threads = math.prod(grid.blocks.values()), math.prod(grid.threads.values())
        for each in stmt.threads:
            if not each.is_block:
                check_width(threads, "threads per block", each.origin)
        steps, weights = self.samples.get(stmt) or (range(blocks), None)
        needed = threads * inside.bytes + sum(map(survey.bytes_of, inside.shared))
        at_once = max(min(LANES // max(threads, 1), PRIVATE_BYTES // max(needed, 1)), 1)
        among_blocks, among_threads = self.kernel_contests(stmt, grid)

        def place(lanes: Lanes, key: str, sides: dict[str, int]) -> None:
            rest = lanes[key]
            for tag, extent in sides.items():
                rest, lanes[next(each.var for each in stmt.threads if each.tag == tag)] = divmod(rest, extent)

        def run_blocks(some: Lanes) -> None:
            place(some, BLOCK, grid.blocks)
            some[SLOT] = some.numbers()
            for memory in map(self.memory, inside.shared):
                memory.allocate(some.count)
                some[memory] = some[SLOT] * memory.size
            among_threads.open(some, threads)
            crew = self.widen(some, THREAD, range(threads))
            place(crew, THREAD, grid.threads)
            body(crew)
            among_threads.close()

        def run(lanes: Lanes) -> None:
            if not blocks or not threads:
                return
            self.findings.grid, self.threads, lanes[LAUNCH] = grid, among_threads, self.launches
            self.launches += 1
            if self.recorder:
                self.recorder.launches.append((stmt, grid, lanes[WEIGHT]))
            among_blocks.open(lanes, blocks)
            for start in range(0, len(steps), at_once):
                part = slice(start, start + at_once)
                some = self.widen(lanes, BLOCK, steps[part], None if weights is None else weights[part])
                self.in_turn(some, some.count, run_blocks, some)
            among_blocks.close()
            self.threads, lanes[LAUNCH] = None, -1

        return run

    def kernel_contests(self, stmt: Kernel, grid: Grid) -> tuple[Contest, Contest]:
        survey, inside = self.survey, self.survey.inside[stmt]
        blocks = {each.var for each in stmt.threads if each.is_block}
        threads = {each.var for each in stmt.threads} - blocks
        crossing = survey.meeting_places(inside, blocks, also_varying=threads)

        def thread(lanes: Lanes, lane: int, number: int) -> str:
            return f"{grid.thread(number)} of {grid.block(at_lane(lanes[BLOCK], lane))}"

        among_blocks = Contest(
            [self.memory(buffer) for buffer in crossing if buffer not in inside.shared],
            self.sites,
            BLOCK,
            lambda lanes, lane, number: grid.block(number),
            "Blocks cannot wait for each other: give each its own elements, or start a new kernel in between.",
        )
        remedy = "Put a barrier between the two, or give each thread its own element."
        meeting = map(self.memory, survey.meeting_places(inside, threads))
        return among_blocks, Contest(meeting, self.sites, THREAD, thread, remedy)

    def barrier(self, stmt: Barrier, lanes: Lanes) -> None:
        if self.threads is None:
            return
        slots = lanes.spread(lanes[SLOT])
        arrived = np.bincount(slots)
        if (short := (arrived > 0) & (arrived < self.threads.width)).any():
            here = slots == np.argmax(short)
            lane, present = int(np.argmax(here)), lanes.spread(lanes[THREAD])[here]
            absent = int(np.setdiff1d(np.arange(self.threads.width), present)[0])
            who = self.threads.name(lanes, lane, int(present[0])), self.threads.name(lanes, lane, absent)
            cause = f"{who[0]} waits at a barrier that {who[1]} does not reach with it, so a GPU could hang."
            remedy = "Move the barrier out of any condition or loop that differs between a block's threads."
            self.findings.add("divergent barrier", stmt, cause, remedy, who)
        self.threads.separate(arrived.nonzero()[0])
        if self.recorder:
            self.recorder.barriers[lanes[LAUNCH]] += float(lanes.spread(lanes[WEIGHT]).sum()) / self.threads.width
