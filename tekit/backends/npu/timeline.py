"""The cycle model: three pipelines that each start their micro-ops in order, as soon as dependences allow.

A micro-op holds its pipeline for its issue slots, and its result is ready a latency after the last of them.
A scoreboard makes it wait for the results that it reads or overwrites, and for earlier readers of what it overwrites:
the read-after-write, write-after-write and write-after-read hazards.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from tekit.backends.npu.addresses import ALIGNMENT, bytes_used
from tekit.backends.npu.hardware import NpuHardware
from tekit.backends.npu.stream import MicroOp, StaticInstruction, WindowOperand, shape_of_result
from tekit.ir.dtypes import size_of
from tekit.ir.stmt import Buffer

PIPELINES = ("dma", "vector", "matrix")
_DMA, _VECTOR, _MATRIX = range(len(PIPELINES))
_MOST_ROWS = 64  # a window with more rows than this counts as all the bytes from its first to its last


@dataclass(frozen=True, eq=False, repr=False)
class Timeline:
    """When each micro-op of one call ran. The arrays have one entry for each, in program order."""

    sites: Sequence[StaticInstruction]  # each has the instruction's `name` and its `stage`
    pipeline: NDArray[np.int64]  # a position in PIPELINES
    start: NDArray[np.int64]
    slots: NDArray[np.int64]  # cycles for which it held its pipeline
    ready: NDArray[np.int64]  # the cycle from which its result could be read
    stall: NDArray[np.int64]  # cycles for which it kept its pipeline waiting on a result of that same pipeline
    wait: NDArray[np.int64]  # cycles for which its pipeline stood idle, waiting on another
    result: NDArray[np.int64]  # the first element that it wrote, in the first of its site's `buffers`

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


def _cost(
    site: StaticInstruction, operands: Sequence[WindowOperand], env: NpuHardware, in_scratchpad: bool
) -> tuple[int, int, int]:
    """The pipeline, the issue slots and the latency."""
    shape = shape_of_result(operands)
    if site.name == "GEMM":
        return _MATRIX, shape[0], env.matrix_latency
    elements = math.prod(shape)
    if site.name == "DMA" or not in_scratchpad:
        size = elements * size_of(site.buffers[0].dtype)
        return _DMA, -(-size // env.dma_bytes_per_cycle), env.dma_latency
    latency = env.divide_latency if "Div" in site.name else env.vector_latency
    return _VECTOR, -(-elements // env.vector_size), latency


def _pieces(window: WindowOperand, element_bytes: int, base: int) -> list[slice]:
    """The aligned pieces of a scratchpad that a window touches, row by row. Its buffer starts at byte `base`."""
    offset, shape, strides = window
    if 0 in shape:
        return []
    has_gaps = len(shape) == 2 and strides[0] != shape[1] * strides[1]
    if has_gaps and shape[0] <= _MOST_ROWS:
        rows = [(offset + row * strides[0], shape[1:], strides[1:]) for row in range(shape[0])]
        return [piece for row in rows for piece in _pieces(row, element_bytes, base)]
    first = last = offset
    for extent, stride in zip(shape, strides, strict=True):
        if stride < 0:
            first += (extent - 1) * stride
        else:
            last += (extent - 1) * stride
    first_byte = base + first * element_bytes
    last_byte = base + (last + 1) * element_bytes - 1
    return [slice(first_byte // ALIGNMENT, last_byte // ALIGNMENT + 1)]


def _scoreboard(addresses: Mapping[Buffer, range]) -> dict[str, list[int]]:
    """An event for each piece of each scratchpad. It is `cycle * len(PIPELINES) + pipeline`, so the latest is `max`."""
    return {scope: [0] * (top // ALIGNMENT + 1) for scope, top in bytes_used(addresses).items()}


def simulate(micro_ops: Sequence[MicroOp], addresses: Mapping[Buffer, range], env: NpuHardware) -> Timeline:
    """The host's memory needs no tracking: only DMA reaches it, and that runs in order."""
    written = _scoreboard(addresses)  # when the last write is ready
    read = _scoreboard(addresses)  # when the last read ends
    pipelines = len(PIPELINES)
    free = [0] * pipelines  # the cycle from which each can issue again
    rows = []
    for site, operands in micro_ops:
        pipeline, slots, latency = _cost(site, operands, env, site.buffers[0] in addresses)
        touched = [
            (buffer.scope, piece, number == 0)
            for number, buffer in enumerate(site.buffers)
            if buffer in addresses
            for piece in _pieces(operands[number], size_of(buffer.dtype), addresses[buffer].start)
        ]
        hazard = 0
        for scope, piece, is_result in touched:
            hazard = max(hazard, *written[scope][piece])
            if is_result:
                hazard = max(hazard, *read[scope][piece])
        hazard_ends, hazard_pipeline = divmod(hazard, pipelines)

        start = max(free[pipeline], hazard_ends)
        idle = start - free[pipeline]
        stall, wait = (idle, 0) if hazard_pipeline == pipeline else (0, idle)
        free[pipeline] = start + slots
        ready = start + slots - 1 + latency
        for scope, piece, is_result in touched:
            if is_result:
                written[scope][piece] = [ready * pipelines + pipeline] * (piece.stop - piece.start)
            else:
                done = free[pipeline] * pipelines + pipeline
                read[scope][piece] = [done if done > before else before for before in read[scope][piece]]
        result_offset = operands[0][0]
        rows.append((pipeline, start, slots, ready, stall, wait, result_offset))
    return Timeline([site for site, _ in micro_ops], *np.array(rows, np.int64).reshape(-1, 7).T)
