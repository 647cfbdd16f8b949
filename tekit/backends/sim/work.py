"""What each kernel of a traced program does, in the terms that `cost.py` turns into time."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tekit.analysis.counts import operations_of
from tekit.backends.sim import cost
from tekit.backends.sim.cost import LINE_BYTES, LOADS_IN_FLIGHT, SECTOR_BYTES, Launch, Work
from tekit.backends.sim.counts import Counts
from tekit.backends.sim.models import Mask, changes, runs
from tekit.backends.sim.records import AccessSite
from tekit.backends.sim.tracer import Tracer
from tekit.ir import builtins, index
from tekit.ir.builtins import WARP
from tekit.ir.dtypes import FLOATS, size_of
from tekit.ir.expr import Call, Cast, Expr, Op
from tekit.ir.operators import OPERATORS
from tekit.ir.rewrite import nodes
from tekit.ir.stmt import Barrier, Buffer, For, Kernel, Stmt, Store
from tekit.ir.visit import expressions, walk
from tekit.runtime import texture
from tekit.runtime.sizes import value_of

_SPECIAL = {name for name, each in OPERATORS.items() if each.rule == "float"} - {"fma", "copysign"}


def launch_of(tracer: Tracer, kernel: Kernel) -> Launch:
    analysis, inside = tracer.analysis, tracer.analysis.inside[kernel]
    extents = {each.tag: max(value_of(each.extent, tracer.sizes), 0) for each in kernel.threads}
    return Launch(kernel.name, extents, sum(map(analysis.bytes_of, inside.shared)), inside.bytes)


def estimate(tracer: Tracer) -> dict[str, float]:
    """Seconds, by what they go to. What stands outside any kernel runs as one thread."""
    launches: Counter[Kernel] = Counter()
    for each in tracer.run.accesses.launches:
        launches[each.kernel] += each.weight  # type: ignore[assignment]
    meter, card = _Meter(tracer), tracer.model.card
    on_host = set(walk(tracer.program)).difference(walk(launches))
    host = Launch("host", {})
    total = Counter(cost.seconds(card, host, meter.work(None, host, on_host, 1)))
    for kernel, times in launches.items():
        launch = launch_of(tracer, kernel)
        parts = cost.seconds(card, launch, meter.work(kernel, launch, set(walk(kernel.body)), times))
        total.update({cause: time * times for cause, time in parts.items()})
    return {**total, "launches": sum(launches.values()) * cost.LAUNCH_SECONDS}


class _Meter:
    """Adds the record's columns up for each load and store in the program's text, and then those for a kernel."""

    def __init__(self, tracer: Tracer) -> None:
        self.tracer = tracer
        self.accesses = accesses = tracer.run.accesses
        model, cached, fetch = accesses.model, accesses.is_cached, accesses.fetch
        tile_bytes = model.texture_tile**2 * texture.LANES * accesses.bytes.astype(np.int64)
        fetched = (accesses.cache_miss & ~accesses.writes) * model.line_bytes + accesses.texture_miss * tile_bytes
        is_local = ~(cached | accesses.is_shared | accesses.is_texture)
        waits, prefetches = self._waits(fetched > 0)
        columns = {
            "shared_passes": accesses.bank_passes[0],
            "lines": accesses.opens_segment(cached, LINE_BYTES),
            "local_passes": is_local * accesses.bytes / LINE_BYTES,
            "texels": accesses.opens_segment(fetch, texture.LANES * accesses.bytes[fetch]),
            "l2_bytes": fetched + accesses.opens_segment(cached & accesses.writes, SECTOR_BYTES) * SECTOR_BYTES,
            "waits": waits,
            "prefetches": prefetches,
        }
        self.totals = {name: self._by_site(column) for name, column in columns.items()}
        self.requests = self._by_site(accesses.opens_request)
        self.threads = self._by_site(changes(accesses.order, accesses.thread))  # in those requests
        vectors = [stmt for stmt in walk(tracer.program) if isinstance(stmt, For) and stmt.kind == "vectorized"]
        self.vectorized = set(walk(vectors))

    def _by_site(self, column: NDArray[Any]) -> NDArray[Any]:
        return np.bincount(self.accesses.site, self.accesses.weight * column, len(self.accesses.sites))

    def _waits(self, misses: Mask) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The share of a wait that each load makes its block take; and the same for those that are prefetches.

        Between two barriers, several loads share a wait. A copy to shared memory is not needed before the next
        barrier, so it is a prefetch if the block goes on to work with what shared memory holds already.
        """
        accesses = self.accesses
        rows = misses.nonzero()[0]
        rows = rows[changes(accesses.order[rows])]
        epoch = runs(accesses.epoch[rows])
        share = np.zeros(len(accesses))
        share[rows] = 1 / np.minimum(np.bincount(epoch), LOADS_IN_FLIGHT)[epoch]
        is_copy = accesses.by_site(
            lambda site: isinstance(site.stmt, Store) and site.stmt.buffer.scope == "shared", bool
        )
        working = np.bincount(accesses.epoch, accesses.is_shared & ~accesses.writes & ~is_copy) > 0
        is_prefetch = is_copy & working[accesses.epoch]
        return share * ~is_prefetch, share * is_prefetch

    def work(self, kernel: Kernel | None, launch: Launch, statements: set[Stmt], times: float) -> Work:
        """The mean of a kernel's launches."""
        sites = [site for site in self.accesses.sites if site.stmt in statements]
        totals = {name: self._sum(each, sites) for name, each in self.totals.items()}
        reached = {stmt: count for stmt, count in self.tracer.run.reached.items() if stmt in statements}
        barriers = sum(count for stmt, count in reached.items() if isinstance(stmt, Barrier))
        totals["shared_passes"] += (sum(reached.values()) - barriers) / WARP  # the others are shuffles
        totals["barriers"] = barriers / launch.threads
        arithmetic: Counter[str] = Counter()
        for stmt, operations in self.tracer.operations.items():
            if stmt in statements and operations:
                arithmetic.update(dict(self._instructions(stmt, operations / times, launch)))
        return Work(
            tensor_operations=arithmetic.pop("tensor", 0),
            instructions=arithmetic,
            memory_bytes=self._memory_bytes(kernel, launch, sites, times),
            atomics_in_line=max([self._atomics_in_line(site) for site in sites if site.is_atomic], default=0) / times,
            **{name: total / times for name, total in totals.items()},
        )

    @staticmethod
    def _sum(totals: NDArray[Any], sites: list[AccessSite]) -> float:
        return float(totals[[site.number for site in sites]].sum())

    def _instructions(self, stmt: Stmt, operations: float, launch: Launch) -> Iterator[tuple[str, float]]:
        """A statement's operations as instructions of warps, which take as long however few threads are active."""
        sites = [site for site in self.accesses.sites if site.stmt is stmt]
        requests = self._sum(self.requests, sites)
        active = self._sum(self.threads, sites) / requests if requests else launch.threads / launch.warps
        kinds = operations_by_kind(expressions(stmt), stmt in self.vectorized)
        for kind, count in kinds.items():
            if kind != "free":
                yield kind, operations * count / kinds.total() / (1 if kind == "tensor" else active)

    def _atomics_in_line(self, site: AccessSite) -> float:
        if site.buffer.scope == "shared":  # these queue at the banks
            return 0
        counts = Counts(self.tracer).where(lambda stmt, buffer, writes: stmt is site.stmt and buffer is site.buffer)
        return counts.stores * size_of(site.buffer.dtype) / max(counts.footprint, 1)

    def _memory_bytes(self, kernel: Kernel | None, launch: Launch, sites: list[AccessSite], times: float) -> float:
        """A buffer that stays in L2 crosses to main memory once. A larger one does for each wave of blocks."""
        total = 0.0
        for buffer, writes in dict.fromkeys((site.buffer, site.writes) for site in sites):
            own = [site for site in sites if site.buffer is buffer and site.writes == writes]
            asked, needed = (
                self._sum(self.totals["l2_bytes"], own) / times,
                float(self.tracer.analysis.bytes_of(buffer)),
            )
            if asked > needed > self.tracer.model.card.l2_bytes / 2:
                by_waves = None if kernel is None else self._bytes_by_waves(kernel, launch, buffer, writes)
                needed = asked if by_waves is None else max(needed, by_waves)
            total += min(asked, needed)
        return total

    def _bytes_by_waves(self, kernel: Kernel, launch: Launch, buffer: Buffer, writes: bool) -> float | None:
        """The blocks that run at one time keep in step, so L2 fetches only once what several of them need."""
        card = self.tracer.model.card
        room, wave = card.units * cost.resident_blocks(card, launch)[0], dict(launch.extents)
        for tag in sorted(tag for tag in wave if tag.startswith("block")):
            wave[tag] = min(wave[tag], room)
            room = -(-room // wave[tag])
        threads = tuple([replace(each, extent=index.number(wave[each.tag])) for each in kernel.threads])
        counts = self.tracer.in_buffers([replace(kernel, threads=threads)])
        elements = counts.distinct([site for site in counts.sites if site.buffer is buffer and site.writes == writes])
        waves = launch.blocks / replace(launch, extents=wave).blocks
        return None if elements is None else elements * size_of(buffer.dtype) * waves


def operations_by_kind(roots: Sequence[Expr], is_vectorized: bool) -> Counter[str]:
    """The operations in some expressions, by the rate that they run at. Some are "free"."""
    kinds: Counter[str] = Counter()
    used = nodes(roots)
    fused = set(map(_product_in, used))
    for node in used:
        kinds["free" if node in fused else _kind_of(node, is_vectorized)] += operations_of(node)
    return kinds


def _product_in(node: Expr) -> Expr | None:
    """The product that an addition takes. A GPU has one instruction for both, in any type."""
    match node:
        case Op("add" | "sub", (Op("mul") as product, _) | (_, Op("mul") as product)):
            return product
    return None


def _kind_of(node: Expr, is_vectorized: bool) -> str:
    """Which of a card's rates an operation runs at."""
    match node:
        case Call(builtins.MMA):
            return "tensor"
        case Cast((operand,)) if operand.type in FLOATS and node.type in FLOATS:  # done once, where it is loaded
            return "free"
        case Op(name) if name in _SPECIAL:
            return "special"
    # The rate for float16 is that of instructions on pairs.
    return node.type if node.type == "float64" or (node.type == "float16" and is_vectorized) else "float32"
