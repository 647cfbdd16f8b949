"""Run a GPU kernel: its blocks in batches, and all the threads of a batch in lockstep."""

from __future__ import annotations

import numpy as np

from tekit.backends.sim.faults import LaunchGrid
from tekit.backends.sim.lanes import BLOCK, LAUNCH, SLOT, THREAD, WEIGHT, Action, Lanes, at_lane, check_width
from tekit.backends.sim.races import RaceDetector
from tekit.backends.sim.records import RecordedLaunch
from tekit.backends.sim.sampling import Sample, sets_extents
from tekit.backends.sim.state import RunState
from tekit.ir.stmt import Barrier, Kernel
from tekit.ir.visit import walk
from tekit.runtime.sizes import value_of


class KernelRunner:
    """One kernel, whose body has been compiled."""

    def __init__(self, state: RunState, kernel: Kernel, body: Action) -> None:
        analysis = state.analysis
        self.state = state
        self.kernel = kernel
        self.body = body
        self.inside = analysis.inside[kernel]
        self.variables = {each.tag: each.var for each in kernel.threads}
        self.grid = LaunchGrid({each.tag: max(value_of(each.extent, analysis.sizes), 0) for each in kernel.threads})
        self.blocks = self.grid.block_count
        self.threads = self.grid.thread_count
        for each in kernel.threads:
            if not each.is_block:
                check_width(self.threads, "threads per block", each.origin)
        block_bytes = self.threads * self.inside.bytes + sum(map(analysis.bytes_of, self.inside.shared))
        self.at_once = state.batch_size(self.threads, block_bytes)
        if sets_extents(kernel) and any(stmt in state.samples for stmt in walk(kernel.body)):
            self.at_once = 1  # a loop's sample is cut to the block's own extent
        self.block_races, self.thread_races = self._race_detectors()

    def _race_detectors(self) -> tuple[RaceDetector, RaceDetector]:
        """One among the blocks of a launch, and one among the threads of a block."""
        state, grid, inside = self.state, self.grid, self.inside
        threads = {each.var for each in self.kernel.threads if not each.is_block}
        across_threads = state.analysis.may_conflict(inside, threads)
        block_races = RaceDetector(
            map(state.memory, state.analysis.across_blocks(self.kernel)),
            state.sites,
            BLOCK,
            lambda lanes, lane, block: grid.block(block),
            "Blocks cannot wait for each other: give each its own elements, or start a new kernel in between.",
        )
        thread_races = RaceDetector(
            [state.memory(buffer) for buffer in across_threads],
            state.sites,
            THREAD,
            lambda lanes, lane, thread: f"{grid.thread(thread)} of {grid.block(at_lane(lanes[BLOCK], lane))}",
            "Put a barrier between the two, or give each thread its own element.",
        )
        return block_races, thread_races

    def launch(self, host: Lanes) -> None:
        if not self.blocks or not self.threads:
            return
        state = self.state
        state.faults.grid = self.grid
        state.thread_races = self.thread_races
        host[LAUNCH] = state.launches
        state.launches += 1
        if state.recorder:
            state.recorder.launches.append(RecordedLaunch(self.kernel, self.grid, host[WEIGHT]))
        self.block_races.fork(host, self.blocks)
        chosen = state.samples.get(self.kernel, Sample(range(self.blocks))).of(self.blocks)
        for blocks in chosen.batches(host, BLOCK, self.at_once):
            state.run_as_if_in_turn(blocks, blocks.count, self._run_blocks, blocks)
        self.block_races.join()
        state.thread_races = None
        host[LAUNCH] = -1

    def _run_blocks(self, blocks: Lanes) -> None:
        self._set_coordinates(blocks, BLOCK, self.grid.blocks)
        blocks[SLOT] = blocks.numbers()
        for memory in map(self.state.memory, self.inside.shared):
            memory.allocate(blocks.count)
            blocks[memory] = blocks[SLOT] * memory.size
        self.thread_races.fork(blocks, self.threads)
        threads = blocks.widen(self.threads)
        threads[THREAD] = threads.rank
        self._set_coordinates(threads, THREAD, self.grid.threads)
        self.body(threads)
        self.thread_races.join()

    def _set_coordinates(self, lanes: Lanes, key: str, extents: dict[str, int]) -> None:
        """Work out x, y and z from a block's or a thread's number."""
        rest = lanes[key]
        for tag, extent in extents.items():
            rest, coordinate = divmod(rest, extent)
            lanes[self.variables[tag]] = coordinate


def barrier(state: RunState, stmt: Barrier, lanes: Lanes) -> None:
    """Check that each block here has brought all its threads, and start its next epoch."""
    races = state.thread_races
    if races is None:
        return
    threads = races.group_size
    slots = lanes.spread(lanes[SLOT])
    arrived = np.bincount(slots)
    diverged = (arrived > 0) & (arrived < threads)
    if diverged.any():
        in_block = slots == np.argmax(diverged)
        lane = int(np.argmax(in_block))
        present = lanes.spread(lanes[THREAD])[in_block]
        absent = np.setdiff1d(np.arange(threads), present)
        who = races.describe(lanes, lane, int(present[0])), races.describe(lanes, lane, int(absent[0]))
        cause = f"{who[0]} waits at a barrier that {who[1]} does not reach with it, so a GPU could hang."
        remedy = "Move the barrier out of any condition or loop that differs between a block's threads."
        state.faults.add("divergent barrier", stmt, cause, remedy, who)
    races.synchronize(np.flatnonzero(arrived))
    if state.recorder:
        state.recorder.add_barrier(stmt, lanes)
