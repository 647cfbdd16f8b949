"""A trace's faults: those that its run met, and those that the loop structure shows in the part that did not run."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

import numpy as np

from tekit.analysis.counts import Site
from tekit.analysis.elimination import extent_of, in_order, size_of_table
from tekit.backends.sim.dependences import counters_of
from tekit.backends.sim.faults import SimFault, spelled
from tekit.backends.sim.models import Integers
from tekit.backends.sim.sampling import Sample, describe
from tekit.backends.sim.state import outputs_of
from tekit.backends.sim.tracer import Tracer
from tekit.ir import builtins, values
from tekit.ir.evaluate import evaluate
from tekit.ir.stmt import Buffer, For, Kernel, Stmt, Thread
from tekit.runtime.sizes import elements_of, shape_of, value_of

MOST_UNRECORDED = 100_000_000  # accesses, in a run that only looks for races
_MOST_SCANNED = 1 << 31  # addresses
_CHUNK = 1 << 20  # addresses at a time


class Inspection:
    """`faults`, and `unchecked`: the questions about the whole program that stay open."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.faults = list(tracer.run.faults)
        self.unchecked: list[str] = []
        if tracer.run.stopped:
            return
        for stmt in tracer.workload.samples:
            if isinstance(stmt, Kernel) or (isinstance(stmt, For) and stmt.kind == "parallel"):
                self._check_races(stmt)
        for buffer in outputs_of(tracer.program):
            self._check_written(buffer)

    def _check_written(self, buffer: Buffer) -> None:
        tracer, shape = self.tracer, shape_of(buffer, self.tracer.sizes)
        stores = [site for site in tracer.known.sites if site.buffer is buffer and site.writes]
        size = int(np.prod(shape, dtype=object))
        element: tuple[int, ...] = ()
        if tracer.run.is_whole:
            offsets = tracer.run.unwritten.get(buffer, np.zeros(0, np.int64))
            missing = len(offsets)
            element = tuple(map(int, np.unravel_index(offsets[0], shape))) if missing else ()
        elif (written := tracer.known.distinct(stores)) is not None:
            missing = size - written
        else:
            return self.unchecked.append(f"whether all of `{buffer.name}` is written")
        if missing:
            example = f", starting with {spelled(buffer.name, element)}" if tracer.run.is_whole else ""
            cause = f"nothing writes {missing:,} of the {size:,} elements of the output `{buffer.name}`{example}."
            remedy = "Write every element: an output starts as rubbish."
            line, text = tracer.lines[stores[0].stmt] if stores else (1, str(tracer.program).partition("\n")[0])
            location = stores[0].stmt.origin.location if stores else None
            self.faults.append(SimFault("unwritten output", cause, remedy, line, text, location, buffer.name, element))

    def _check_races(self, stmt: Kernel | For) -> None:
        """Among all of a kernel's blocks, or a parallel loop's steps."""
        analysis = self.tracer.analysis
        for buffer in analysis.across_blocks(stmt) if isinstance(stmt, Kernel) else analysis.carried[stmt]:
            if self._races_in(buffer):
                continue
            tasks = _conflicting_tasks(self.tracer, stmt, buffer)
            if tasks == []:
                continue
            if tasks:  # they may yet write the same value, so only running them can tell
                workload = self.tracer.new_workload()
                workload.samples[stmt] = Sample(tasks, np.ones(len(tasks)))
                workload.trim(MOST_UNRECORDED / 10)
                self._add_races(self.tracer.simulate(workload).faults.found.values())
            if self._races_in(buffer):
                continue
            whole = self.tracer.new_workload()
            if whole.is_within(MOST_UNRECORDED):
                return self._add_races(self.tracer.simulate(whole).faults.found.values())
            self.unchecked.append(f"whether the other {describe(stmt)} race in `{buffer.name}`")

    def _races_in(self, buffer: Buffer) -> bool:
        return any(fault.kind == "race" and fault.buffer == buffer.name for fault in self.faults)

    def _add_races(self, found: Iterable[SimFault]) -> None:
        listed = {(fault.kind, fault.line, fault.buffer) for fault in self.faults}
        self.faults += [
            each for each in found if each.kind == "race" and ("race", each.line, each.buffer) not in listed
        ]


def _conflicting_tasks(tracer: Tracer, stmt: Kernel | For, buffer: Buffer) -> list[int] | None:
    """Two blocks, or steps, that touch one element which either writes. [] if there are none, and None if unknown.

    Only addresses are worked out, and only for the loops that move them.
    """
    sites = [site for site in tracer.in_buffers([stmt]).sites if site.buffer is buffer]
    if len(sites) == 2 * sum(site.writes and _is_atomic(site.stmt) for site in sites):  # each reads and writes
        return []
    if not all(site.domain is not None and site.is_placed for site in sites):
        return None
    writers = np.full(elements_of(buffer, tracer.sizes), -1, np.int32)  # the task that writes each element
    for site in sorted(sites, key=lambda site: not site.writes):
        for found in _addresses(tracer, stmt, site):
            if found is None:
                return None
            tasks, addresses = found
            others = writers[addresses]
            if site.writes:
                writers[addresses] = tasks
                others = np.where((others < 0) | (others == tasks), writers[addresses], others)
            if (conflicts := (others >= 0) & (others != tasks)).any():
                return sorted([int(tasks[conflicts][0]), int(others[conflicts][0])])
    return []


def _is_atomic(stmt: Stmt) -> bool:
    call = builtins.call_in(stmt)
    return call is not None and call.name in builtins.ATOMICS


def _addresses(tracer: Tracer, stmt: Kernel | For, site: Site) -> Iterator[tuple[Integers, Integers] | None]:
    """Each task with each offset that it touches at `site`, some tasks at a time. None if they are too many."""
    assert site.domain is not None
    # A domain's first counters are the statement's own, but for those with a single step.
    sides = [side for side in counters_of(stmt) if value_of(side.extent, tracer.sizes) > 1]
    own = {
        side.tag if isinstance(side, Thread) else "": counter
        for side, counter in zip(sides, site.domain.counters, strict=False)
        if not isinstance(side, Thread) or side.is_block
    }
    across = [own[tag] for tag in sorted(own)]  # x is fastest
    offset = tracer.analysis.sized(site.buffer.offset(site.domain.element))
    runs = values.all_of(site.domain.conditions)
    within = in_order((offset.free | runs.free) - set(across))
    count, each = size_of_table(across), size_of_table(within)
    if each > 16 * _CHUNK or count * each > _MOST_SCANNED:
        yield None
        return
    step = max(_CHUNK // each, 1)
    for start in range(0, count, step):
        tasks, *inner = np.ix_(
            np.arange(start, min(start + step, count)), *[np.arange(extent_of(var)) for var in within]
        )
        places = np.unravel_index(tasks, [extent_of(var) for var in across], order="F")
        point = dict(zip([*across, *within], [*places, *inner], strict=True))
        tasks, offsets, active = np.broadcast_arrays(tasks, evaluate(offset, point), evaluate(runs, point))
        active = active & (offsets >= 0) & (offsets < elements_of(site.buffer, tracer.sizes))
        yield tasks[active], offsets[active]
