"""Run `for` and `while` loops. Steps that cannot affect each other run in batches, a lane for each."""

from __future__ import annotations

from typing import NoReturn

import numpy as np

from tekit.backends.sim.faults import Halt
from tekit.backends.sim.lanes import Action, Getter, Lanes, check_width
from tekit.backends.sim.memory import differ
from tekit.backends.sim.races import RaceDetector
from tekit.backends.sim.sampling import Sample, sets_extents
from tekit.backends.sim.state import LANES, RunState
from tekit.ir.expr import Call
from tekit.ir.rewrite import nodes
from tekit.ir.stmt import For, While

MOST_TRIPS = 250_000  # of one While
_MOST_VECTOR_LANES = 16 * LANES
_FIRST_PROGRESS_CHECK = 64  # trips; there is another at each power of two


def compile_for(state: RunState, stmt: For, extent_of: Getter, body: Action) -> Action:
    var = stmt.var
    inside = state.analysis.inside[stmt]
    sample = state.samples.get(stmt)
    is_batched = stmt in state.analysis.batched
    is_vector = stmt.kind == "vectorized"
    is_concurrent = is_vector or stmt.kind == "parallel"
    has_dependence = bool(state.analysis.carried[stmt])
    is_reduction = has_dependence and not is_concurrent  # if it is batched at all
    # The sample of a loop inside is cut to its extent, so steps that give it different ones cannot run together.
    runs_singly = sample is not None and sets_extents(stmt)
    races = _race_detector(state, stmt) if has_dependence and is_concurrent else None

    def batch_size(lanes: Lanes, longest: int) -> int:
        if is_vector and state.recorder:  # in a record, a vector is one instruction however wide
            check_width(lanes.count * (longest if is_batched else 1), "vector lanes", stmt.origin)
        if not is_batched or (runs_singly and not lanes.reducing):
            return 1
        if is_vector and not state.recorder:
            return min(longest, max(_MOST_VECTOR_LANES // lanes.count, 1))
        if is_vector or lanes.reducing:
            return longest
        # A reduction keeps its order only if each loop inside it takes all its steps at once, so leave them room.
        width = lanes.count * inside.width if is_reduction else lanes.count
        return state.batch_size(width, width * max(inside.bytes, 1))

    def run(lanes: Lanes) -> None:
        extent = extent_of(lanes)
        is_ragged = type(extent) is np.ndarray  # it differs from lane to lane
        longest = int(extent.max() if is_ragged else extent)
        if longest <= 0:
            return
        chosen = sample.of(longest) if sample else Sample(range(longest))
        count, at_once = len(chosen.steps), batch_size(lanes, longest)
        state.spend(stmt, -(-count // at_once), lanes.count * count)
        if races:
            races.fork(lanes, longest)
        if at_once == 1 and not is_ragged and not sample:
            for step in chosen.steps:
                lanes[var] = step
                body(lanes)
        else:
            for batch in chosen.batches(lanes, var, at_once):
                batch.reducing |= is_reduction and at_once > 1
                active = batch.where(batch[var] < batch.inherit(extent)) if is_ragged or sample else batch
                if active is not None:
                    turns = 1 if is_vector else batch.count // lanes.count
                    start = state.recorder.clock if state.recorder else 0
                    state.run_as_if_in_turn(batch, turns, body, active)
                    if sample and state.recorder:
                        state.recorder.add_steps(stmt, batch, start, turns)
        if races:
            races.join()

    return run


def _race_detector(state: RunState, stmt: For) -> RaceDetector:
    noun = "lane" if stmt.kind == "vectorized" else "step"

    def describe(lanes: Lanes, lane: int, step: int) -> str:
        return " in ".join([f"{noun} {stmt.var.name} = {step}", *state.faults.who(lanes, lane)])

    remedy = f"The steps of a {stmt.kind} loop must not depend on each other: make `{stmt.var.name}` serial."
    memories = map(state.memory, state.analysis.carried[stmt])
    return RaceDetector(memories, state.sites, stmt.var, describe, remedy)


def compile_while(state: RunState, stmt: While, condition: Getter, body: Action) -> Action:
    inside = state.analysis.inside[stmt]
    changing = [state.memory(buffer) for buffer in inside.outputs if buffer not in inside.shared]
    # A call, or another thread past a barrier, may make progress that this loop's own memory does not show.
    hides_progress = inside.ordered or any(isinstance(node, Call) for node in nodes([stmt.condition]))

    def checked_trip(active: Lanes) -> None:
        before = [memory.data.copy() for memory in changing]
        body(active)
        if not any(np.any(differ(old, memory.data)) for old, memory in zip(before, changing, strict=True)):
            _report_endless(state, stmt, active, "will never end: a trip through it changes nothing")

    def run(lanes: Lanes) -> None:
        active, trips = lanes, 0
        while (going := active.where(condition(active))) is not None:
            if going is not active:  # always a child of `lanes`, or the chain of parents would grow with each trip
                active = Lanes(lanes, going.inherit(active.picks)) if active is not lanes else going
            trips += 1
            state.spend(stmt, 1, going.count)
            if trips >= _FIRST_PROGRESS_CHECK and trips.bit_count() == 1 and not hides_progress:
                checked_trip(active)
            else:
                body(active)
            if trips > MOST_TRIPS:
                _report_endless(state, stmt, active, f"has not ended after {MOST_TRIPS:,} trips, the simulator's limit")

    return run


def _report_endless(state: RunState, stmt: While, lanes: Lanes, reason: str) -> NoReturn:
    who = state.faults.who(lanes, 0)
    subject = f"this loop, in {who[0]}," if who else "this loop"
    remedy = "Check that its body moves toward making the condition false."
    state.faults.add("endless loop", stmt, f"{subject} {reason}.", remedy, who)
    raise Halt
