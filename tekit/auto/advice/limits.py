"""A program's predicted time and its bottlenecks: from the cost model on a CPU, and from the simulator on a GPU."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tekit.auto.model.estimate import estimate
from tekit.auto.model.processor import Processor
from tekit.backends.sim import cost
from tekit.backends.sim.tracing import Trace, trace
from tekit.ir.dtypes import size_of
from tekit.ir.expr import Var
from tekit.ir.stmt import Allocate, Program, Stmt
from tekit.ir.visit import walk

_SAMPLE = 60_000  # accesses: enough for a few whole blocks, and quick enough to try many schedules
_ENOUGH_OCCUPANCY = 0.5


@dataclass(frozen=True, slots=True, eq=False)
class Bottleneck:
    """One limit at one statement. `amount` is seconds on a CPU; on a GPU, how many times the ideal is wasted."""

    limit: str
    amount: float
    stmt: Stmt
    reason: str


@dataclass(frozen=True, eq=False)
class Diagnosis:
    """Most programs that are tried are only asked for their time, so the rest waits until it is wanted."""

    seconds: float  # infinite if the program does not fit its device
    find: Callable[[], Iterable[Bottleneck]] = tuple

    @cached_property
    def bottlenecks(self) -> Sequence[Bottleneck]:
        """The largest first."""
        return sorted([each for each in self.find() if each.amount > 0], key=lambda each: -each.amount)

    def amount(self, limit: str) -> float:
        return sum(each.amount for each in self.bottlenecks if each.limit == limit)


def on_a_cpu(program: Program, sizes: Mapping[Var, float], constants: Sequence[Any], model: Processor) -> Diagnosis:
    found = estimate(program, sizes=sizes, constants=constants, processor=model)
    return Diagnosis(found.seconds, lambda: [Bottleneck(c.limit, c.seconds, c.stmt, c.reason) for c in found.costs])


def on_a_gpu(program: Program, sizes: Mapping[Var, float], model: Any) -> Diagnosis:
    traced = trace(program, sizes=sizes, model=model, limit=_SAMPLE)
    for kernel, launch in traced.launches.items():
        if error := cost.misfit(traced.model.card, launch):
            misfit = Bottleneck("device limit", 1, kernel, error.cause.removesuffix("."))
            return Diagnosis(math.inf, [misfit].copy)
    return Diagnosis(traced.gpu_time, lambda: [*_memory_limits(traced), *_thread_limits(traced), _busiest(traced)])


def _memory_limits(traced: Trace) -> Iterator[Bottleneck]:
    temporaries = {stmt.buffer for stmt in traced.program.body if isinstance(stmt, Allocate)}
    for stmt, buffer in dict.fromkeys((site.stmt, site.buffer) for site in traced.accesses.sites):
        counts, name = traced.of(buffer, line=traced.tracer.lines[stmt][0]), buffer.name
        if buffer.scope == "shared":
            ways = counts.conflict_ways
            reason = f"{ways} threads of a warp want different words from one bank of `{name}`, and take turns"
            requests = max(counts.loads + counts.stores, 1) / traced.model.warp
            yield Bottleneck("bank conflicts", counts.bank_conflicts / requests, stmt, reason)
            share = counts.loads / max(traced.operations, 1)
            yield Bottleneck("shared traffic", share, stmt, f"`{name}` is loaded {share:.2g} times per operation")
        elif buffer.scope == "global" and counts.requests:
            elements = counts.loads + counts.stores
            found = counts.transactions / counts.requests
            ideal = max(elements * size_of(buffer.dtype) / traced.model.segment_bytes / counts.requests, 1)
            if found >= 1.5 * ideal:
                reason = f"a warp's threads lie far apart in `{name}`, so a request takes {found:.0f} transactions"
                yield Bottleneck("uncoalesced access", found / ideal - 1, stmt, f"{reason} where {ideal:.0f} would do")
            times = max(counts.loads, counts.stores) / max(math.prod(traced.accesses.shape_of(buffer)), 1)
            if times >= 1.5:
                reason = f"each element of `{name}` is used {times:,.0f} times, and always from global memory"
                yield Bottleneck("data reuse", times - 1, stmt, reason)
            if buffer in temporaries and counts.stores:
                yield Bottleneck("global traffic", 1, stmt, f"`{name}` goes out to global memory, only to be read back")


def _thread_limits(traced: Trace) -> Iterator[Bottleneck]:
    card = traced.model.card
    for kernel, launch in traced.launches.items():
        blocks, tightest = cost.resident_blocks(card, launch)
        share = blocks * launch.threads / (card.warps * traced.model.warp)
        why = {"the grid": "the grid has few blocks", "blocks": "the blocks are small"}
        reason = (
            f"`{kernel.origin.stage}` fills {share:.0%} of a multiprocessor's threads, too few to hide latency, "
            f"since {why.get(tightest, f'a block needs so much of its {tightest}')}"
        )
        yield Bottleneck("occupancy", _ENOUGH_OCCUPANCY / share - 1 if share else 0, kernel, reason)
    in_kernels = set(walk(traced.launches))
    for stmt in dict.fromkeys(site.stmt for site in traced.accesses.sites if site.stmt not in in_kernels):
        yield Bottleneck("no threads", math.inf, stmt, f"`{stmt.origin.stage}` is bound to no blocks or threads")


def _busiest(traced: Trace) -> Bottleneck:
    """What is left to say where nothing is plainly wasted."""
    cause, seconds = max(traced.gpu_cost.items(), key=lambda part: part[1])
    stmt = next(reversed(traced.launches), traced.program.body[-1])
    return Bottleneck(cause, seconds, stmt, f"{seconds / (traced.gpu_time or 1):.0%} of the time goes to {cause}")
