"""A program's predicted time and its bottlenecks: from the cost model on a CPU, and from the simulator on a GPU."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tekit.auto.model.estimate import estimate
from tekit.auto.model.processor import Processor
from tekit.backends.sim.tracing import Trace, trace
from tekit.ir import printer
from tekit.ir.dtypes import size_of
from tekit.ir.expr import Var
from tekit.ir.stmt import Allocate, Program, Stmt
from tekit.ir.visit import walk

_SAMPLE = 60_000  # accesses: enough for a few whole blocks, and quick enough to try many schedules
_BUSY_BLOCK, _BUSY_GRID = 128, 32_768  # threads


@dataclass(frozen=True, slots=True, eq=False)
class Bottleneck:
    """One limit at one statement. `amount` is seconds on a CPU; on a GPU, how many times the ideal is wasted."""

    limit: str
    amount: float
    stmt: Stmt
    reason: str


@dataclass(frozen=True, slots=True, eq=False)
class Diagnosis:
    seconds: float  # infinite if the program has a fault, or does not fit its device
    bottlenecks: Sequence[Bottleneck] = ()  # the largest first

    def amount(self, limit: str) -> float:
        return sum(each.amount for each in self.bottlenecks if each.limit == limit)


def on_a_cpu(program: Program, sizes: Mapping[Var, float], constants: Sequence[Any], model: Processor) -> Diagnosis:
    found = estimate(program, sizes=sizes, constants=constants, processor=model)
    return Diagnosis(
        found.seconds, [Bottleneck(each.limit, each.seconds, each.stmt, each.reason) for each in found.costs]
    )


def on_a_gpu(program: Program, sizes: Mapping[Var, float], model: Any) -> Diagnosis:
    traced = trace(program, sizes=sizes, model=model, limit=_SAMPLE)
    if traced.faults:
        return Diagnosis(math.inf)
    found = [*_memory_limits(traced), *_thread_limits(traced)]
    return Diagnosis(
        traced.gpu_time, sorted([each for each in found if each.amount > 0], key=lambda each: -each.amount)
    )


def _memory_limits(traced: Trace) -> Iterator[Bottleneck]:
    lines = {line.node: number for number, line in enumerate(printer.lines(traced.program), 1)}
    temporaries = {stmt.buffer for stmt in traced.program.body if isinstance(stmt, Allocate)}
    for stmt, buffer in dict.fromkeys((site.stmt, site.buffer) for site in traced.accesses.sites):
        if buffer.scope not in ("global", "shared"):
            continue
        counts, name = traced.of(buffer, line=lines[stmt]), buffer.name
        elements = counts.loads + counts.stores
        if buffer.scope == "shared":
            ways = counts.conflict_ways
            reason = f"{ways} threads of a warp want different words from one bank of `{name}`, and take turns"
            yield Bottleneck("bank conflicts", ways - 1, stmt, reason)
            if counts.loads:
                share = counts.loads / max(traced.operations, 1)
                yield Bottleneck("shared traffic", share, stmt, f"`{name}` is loaded {share:.2g} times per operation")
        elif counts.requests:
            fewest = max(elements * size_of(buffer.dtype) / traced.model.segment_bytes, counts.requests)
            found, ideal = counts.transactions / counts.requests, fewest / counts.requests
            reason = f"a warp's threads lie far apart in `{name}`, so a request takes {found:.0f} transactions"
            reason += f" where {ideal:.0f} would do"
            yield Bottleneck("uncoalesced access", (found / ideal - 1) * (found >= 1.5 * ideal), stmt, reason)
            times = elements / max(math.prod(traced.accesses.shape_of(buffer)), 1)
            reason = f"each element of `{name}` is used {times:,.0f} times, and always from global memory"
            yield Bottleneck("data reuse", (times - 1) * (times >= 1.5), stmt, reason)
            if buffer in temporaries and counts.stores:
                yield Bottleneck("global traffic", 1, stmt, f"`{name}` goes out to global memory, only to be read back")


def _thread_limits(traced: Trace) -> Iterator[Bottleneck]:
    in_kernels: set[Stmt] = set()
    for kernel, grid in {launch.kernel: launch.grid for launch in traced.accesses.launches}.items():
        in_kernels.update(walk([kernel]))
        threads, blocks = grid.thread_count, grid.block_count
        shortfall = max(_BUSY_BLOCK / threads, _BUSY_GRID / (threads * blocks))
        reason = f"`{kernel.origin.stage}` has {blocks:,} blocks of {threads:,} threads, too few warps to hide latency"
        yield Bottleneck("occupancy", shortfall - 1, kernel, reason)
    for stmt in dict.fromkeys(site.stmt for site in traced.accesses.sites if site.stmt not in in_kernels):
        yield Bottleneck("no threads", math.inf, stmt, f"`{stmt.origin.stage}` is bound to no blocks or threads")
