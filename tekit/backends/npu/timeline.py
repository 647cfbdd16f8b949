"""The cycle model: three pipelines that each start their micro-ops in order, as soon as dependences allow.

A micro-op holds its pipeline for its issue slots, and its result is ready a latency after the last of them.
It waits for the results that it reads or overwrites, and for earlier readers of what it overwrites.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from tekit.backends.npu.compiler import ALIGNMENT, bytes_used
from tekit.backends.npu.stream import MicroOp, Site, View
from tekit.ir.dtypes import size_of
from tekit.ir.stmt import Buffer

if TYPE_CHECKING:
    from tekit.backends.npu.environment import Environment

PIPELINES = ("dma", "vector", "matrix")
_MOST_ROWS = 64  # a window with more rows than this counts as all the bytes from its first to its last


@dataclass(frozen=True, eq=False, repr=False)
class Timeline:
    """When each micro-op of one call ran. The arrays have one entry for each, in program order."""

    sites: Sequence[Site]  # each has the instruction's `name` and its `stage`
    pipeline: Any  # a position in PIPELINES
    start: Any
    slots: Any  # cycles for which it held its pipeline
    ready: Any  # the cycle from which its result could be read
    stall: Any  # cycles for which it kept its pipeline waiting on a result of that same pipeline
    wait: Any  # cycles for which its pipeline stood idle, waiting on another
    result: Any  # the first element that it wrote, in the first of its site's `buffers`

    @property
    def cycles(self) -> int:
        return int(self.ready.max(initial=0))

    @property
    def stalls(self) -> int:
        """Cycles lost to a micro-op that needs the result of one just before it."""
        return int(self.stall.sum())

    @property
    def busy(self) -> dict[str, int]:
        """Cycles for which each pipeline was issuing."""
        return {name: int(self.slots[self.pipeline == at].sum()) for at, name in enumerate(PIPELINES)}

    def __repr__(self) -> str:
        busy = ", ".join(f"{name} {cycles:,}" for name, cycles in self.busy.items() if cycles)
        return (
            f"{self.cycles:,} cycles, {self.stalls:,} stalled; {len(self.sites):,} micro-ops; busy: {busy or 'nothing'}"
        )


def _cost(site: Site, operands: Sequence[View], env: Environment, in_scratchpad: bool) -> tuple[int, int, int]:
    """The pipeline, the issue slots and the latency."""
    shape = operands[0][1]
    if site.name == "GEMM":
        return 2, shape[0], env.matrix_latency
    if site.name == "DMA" or not in_scratchpad:
        return 0, -(-math.prod(shape) * size_of(site.buffers[0].dtype) // env.dma_bytes_per_cycle), env.dma_latency
    return 1, -(-math.prod(shape) // env.vector_size), env.divide_latency if "Div" in site.name else env.vector_latency


def _pieces(view: View, width: int, base: int) -> list[slice]:
    """The aligned pieces of a scratchpad that a window touches, row by row."""
    offset, shape, strides = view
    if len(shape) == 2 and shape[0] <= _MOST_ROWS and strides[0] != shape[1] * strides[1]:
        return [
            piece
            for row in range(shape[0])
            for piece in _pieces((offset + row * strides[0], shape[1:], strides[1:]), width, base)
        ]
    first = last = offset
    for size, stride in zip(shape, strides, strict=True):
        first, last = first + min((size - 1) * stride, 0), last + max((size - 1) * stride, 0)
    return (
        []
        if 0 in shape
        else [slice((base + first * width) // ALIGNMENT, (base + (last + 1) * width - 1) // ALIGNMENT + 1)]
    )


def simulate(micro_ops: Sequence[MicroOp], addresses: Mapping[Buffer, range], env: Environment) -> Timeline:
    """The host's memory needs no tracking: only DMA reaches it, and that runs in order."""
    # For each piece, when its last write is ready and when its last read ends, as cycle * 4 + pipeline.
    written, read = (
        {scope: [0] * (top // ALIGNMENT + 1) for scope, top in bytes_used(addresses).items()} for _ in "wr"
    )
    free, rows = [0] * len(PIPELINES), []
    for site, operands in micro_ops:
        pipeline, slots, latency = _cost(site, operands, env, site.buffers[0] in addresses)
        touched = [
            (buffer.scope, piece, number == 0)
            for number, buffer in enumerate(site.buffers)
            if buffer in addresses
            for piece in _pieces(operands[number], size_of(buffer.dtype), addresses[buffer].start)
        ]
        blocker = 0
        for scope, piece, is_result in touched:
            blocker = max(blocker, *written[scope][piece], *(read[scope][piece] if is_result else ()))
        start = max(free[pipeline], blocker // 4)
        lost, own = start - free[pipeline], blocker % 4 == pipeline
        free[pipeline], ready = start + slots, start + slots - 1 + latency
        for scope, piece, is_result in touched:
            if is_result:
                written[scope][piece] = [ready * 4 + pipeline] * (piece.stop - piece.start)
            else:
                done = free[pipeline] * 4 + pipeline
                read[scope][piece] = [done if done > before else before for before in read[scope][piece]]
        rows.append((pipeline, start, slots, ready, lost * own, lost * (not own), operands[0][0]))
    return Timeline([site for site, _ in micro_ops], *np.array(rows, np.int64).reshape(-1, 7).T)
