"""What a program's kernels do, from their loops alone, in the terms that the simulator's formula turns into time.

A trace runs the kernels to count this. Here one warp in the middle of the grid stands for all: its addresses give the
lines and bank conflicts of each access, and an access's footprint over a block gives what misses the L1 cache.
"""

from __future__ import annotations

import math
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from tekit.auto.model.footprints import Progression, merged, progressions
from tekit.auto.sizing import typical
from tekit.backends.sim import cost
from tekit.backends.sim.cards import Card
from tekit.backends.sim.cost import LINE_BYTES, LOADS_IN_FLIGHT, SECTOR_BYTES, Launch, Work
from tekit.backends.sim.models import Integers, Mask
from tekit.backends.sim.work import operations_by_kind
from tekit.ir import index, values
from tekit.ir.builtins import WARP
from tekit.ir.dtypes import size_of
from tekit.ir.evaluate import evaluate, operate
from tekit.ir.expr import Const, Expr, Load, Var
from tekit.ir.rewrite import loads
from tekit.ir.stmt import Allocate, Barrier, Body, Buffer, For, If, Kernel, Let, Store
from tekit.ir.visit import children

BANKS, WORD = 32, 4
_UNKNOWN_STEPS = 16  # of a loop whose length data decides
_SCATTER = 7919  # a prime: an index that is loaded is taken to jump this far between neighbours


def seconds(card: Card, launch: Launch, work: Work) -> float:
    return sum(cost.seconds(card, launch, work).values()) + cost.LAUNCH_SECONDS


def bank_passes(addresses: Integers) -> int:
    """How many passes shared memory needs for one request: the most different words that one bank must serve."""
    return max(Counter(word % BANKS for word in set((addresses // WORD).ravel().tolist())).values())


def sectors(terms: Sequence[Progression], element_bytes: int) -> float:
    """How many an access touches while it runs through these progressions."""
    run, runs = float(element_bytes), 1.0
    for stride, count in merged(terms):
        if runs == 1 and stride * element_bytes < run + SECTOR_BYTES:  # no whole sector lies between
            run += (count - 1) * stride * element_bytes
        else:
            runs *= count
    return runs * math.ceil(run / SECTOR_BYTES)


class KernelCounts:
    """The `launch` and the `work` of one kernel."""

    def __init__(self, kernel: Kernel, card: Card) -> None:
        self.card = card
        self._steps: dict[Var, int] = {}  # of each counter
        self._steps |= {each.var: self._number(each.extent) for each in kernel.threads}
        self._grid = {each.var for each in kernel.threads if each.is_block}
        extents = {each.tag: self._steps[each.var] for each in kernel.threads}
        rank, self._threads = np.arange(Launch("", extents).threads), {}
        everyone = np.ones(len(rank), bool)
        for thread in sorted(kernel.threads, key=lambda each: each.tag):
            if not thread.is_block:
                rank, self._threads[thread.var] = np.divmod(rank, self._steps[thread.var])

        # All of these are for one block.
        self._totals: dict[str, float] = defaultdict(float)
        self._instructions: dict[str, float] = defaultdict(float)
        self._allocated = Counter[str]()
        # Global accesses that differ only in a constant, as a stencil's do, are one stream.
        self._streams: dict[tuple[Buffer, bool], dict[Expr, list[Load]]] = defaultdict(lambda: defaultdict(list))
        self._requests = Counter[Buffer]()  # to read global memory, by one warp
        self._has_loaded = False  # since the last barrier
        self._add(kernel.body, 1, everyone, None)
        self.launch = Launch(kernel.name, extents, self._allocated["shared"], self._allocated["local"])

    @property
    def work(self) -> Work:
        launch, totals = self.launch, self._totals.copy()
        memory_bytes = missing = 0.0
        for (buffer, writes), streams in self._streams.items():
            asked = self._bytes(buffer, streams, 1)
            totals["l2_bytes"] += asked
            memory_bytes += min(asked * launch.blocks, self._from_memory(buffer, streams))
            if not writes:
                missing += min(self._requests[buffer], asked / LINE_BYTES)
        totals["waits"] = max(missing / LOADS_IN_FLIGHT, totals["waits"] + self._has_loaded)
        return Work(
            instructions={kind: count * launch.blocks for kind, count in self._instructions.items()},
            memory_bytes=memory_bytes,
            **{name: total * launch.blocks for name, total in totals.items()},
        )

    def _add(self, body: Body, runs: int, active: Mask, lane: Var | None) -> None:
        """`active` are the threads that get here, and each does so `runs` times."""
        for stmt in body:
            match stmt:
                case Store(buffer, indices, value):
                    self._add_value(value, values.load(buffer, indices), runs, active, lane)
                case Let(_, value):
                    self._add_value(value, None, runs, active, lane)
                case For(var, extent, kind):
                    steps = self._steps[var] = self._number(extent)
                    if kind == "vectorized":
                        self._add(stmt.body, runs, active, var)
                    else:
                        self._add(stmt.body, runs * steps, active, lane)
                case If(condition):
                    # A guard on anything but the thread is taken to hold, as it does away from the edges.
                    chosen = active
                    for part in values.conjuncts(condition):
                        if part.free <= self._threads.keys() and not part.reads:
                            chosen = chosen & evaluate(part, self._threads)
                    if chosen.any():
                        self._add(stmt.body, runs, chosen, lane)
                case Allocate(buffer):
                    self._allocated[buffer.scope] += self._number(buffer.bytes)
                case Barrier():
                    self._totals["barriers"] += runs
                    self._totals["waits"] += runs * self._has_loaded
                    self._has_loaded = False
                case _:
                    self._add(children(stmt), runs, active, lane)

    def _add_value(self, value: Expr, target: Expr | None, runs: int, active: Mask, lane: Var | None) -> None:
        ranks = np.flatnonzero(active)
        requests = runs * len(set((ranks // WARP).tolist()))
        first = ranks[ranks // WARP == ranks[0] // WARP]
        warp: dict[Var, Any] = {var: numbers[first, None] for var, numbers in self._threads.items()}
        width = 1 if lane is None else self._steps[lane]
        if lane is not None:
            warp[lane] = np.arange(width)
        for kind, count in operations_by_kind([value], lane is not None).items():
            if count and kind != "free":
                self._instructions[kind] += count * width * requests
        accesses = [(read, False) for read in loads([value])]
        if isinstance(target, Load):
            accesses.append((target, True))
        for access, writes in accesses:
            buffer: Buffer = access.source
            if buffer.scope == "local":
                self._totals["local_passes"] += requests * width * size_of(buffer.dtype) / WORD
                continue
            offset = typical(buffer.offset(access.args))
            addresses = self._evaluate(offset, warp) * size_of(buffer.dtype)
            if buffer.scope == "shared":
                self._totals["shared_passes"] += requests * bank_passes(addresses)
                continue
            self._totals["lines"] += requests * len(set((addresses // LINE_BYTES).ravel().tolist()))
            self._streams[buffer, writes][index.from_terms(index.terms_of(offset)[0])].append(access)
            if not writes:
                self._requests[buffer] += runs
                self._has_loaded = True

    def _bytes(self, buffer: Buffer, streams: Mapping[Expr, Sequence[Load]], blocks: int) -> float:
        """What some neighbouring blocks touch of a buffer. What stays in L1 serves several streams."""
        moving = {var: min(steps, blocks) if var in self._grid else steps for var, steps in self._steps.items()}
        moving = {var: steps for var, steps in moving.items() if steps > 1}
        found = []
        for offset, accesses in streams.items():
            terms = progressions(offset, moving)
            for dimension, stride in enumerate(buffer.steps if len(accesses) > 1 else ()):
                shifts = [index.terms_of(access.args[dimension])[1] for access in accesses]
                terms.append((self._number(stride), max(shifts) - min(shifts) + 1))
            found.append(min(sectors(terms, size_of(buffer.dtype)) * SECTOR_BYTES, self._number(buffer.bytes)))
        return max(found) if max(found) <= self.card.l1_bytes / 4 or blocks > 1 else sum(found)

    def _from_memory(self, buffer: Buffer, streams: Mapping[Expr, Sequence[Load]]) -> float:
        """A buffer that stays in L2 crosses to main memory once. A larger one does for each wave of blocks."""
        whole = self._number(buffer.bytes)
        wave = self.card.units * cost.resident_blocks(self.card, self.launch)[0]
        if whole <= self.card.l2_bytes / 2 or wave >= self.launch.blocks:
            return whole
        return max(whole, self._bytes(buffer, streams, wave) * self.launch.blocks / wave)

    def _evaluate(self, expr: Expr, given: Mapping[Var, Any]) -> Any:
        """With each counter that is not given halfway through its loop."""
        middles = {var: self._steps.get(var, 0) // 2 for var in expr.free}
        return evaluate(expr, middles | dict(given), _scattering)

    def _number(self, extent: Expr) -> int:
        if type(extent) is not Const and extent.reads:
            return int(max(min(extent.hi, _UNKNOWN_STEPS), 1))
        return max(int(extent.value if type(extent) is Const else self._evaluate(typical(extent), {})), 1)


def _scattering(node: Expr, operands: Sequence[Any]) -> Any:
    return np.asarray(sum(operands) * _SCATTER).astype(node.type) if type(node) is Load else operate(node, operands)
