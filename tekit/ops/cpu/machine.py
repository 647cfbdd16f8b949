"""What the schedules know of the processor, and the sizes that follow from it."""

from __future__ import annotations

from typing import Any

import numpy as np

from tekit.backends import cpu
from tekit.ops.sizing import ceil_div, knob

# Data that is reused should stay within this many bytes: half of the smallest second-level cache in common use.
CACHE = 256 << 10
# Below this many vector operations, waking the other threads costs more than it saves.
WORTH_SHARING = 16_000
# A core starts two multiply-adds and two loads in a cycle, and a multiply-add takes four.
_PER_CYCLE, _LATENCY = 2, 4


def bytes_of(dtype: str) -> int:
    return np.dtype(dtype).itemsize


def lanes(dtype: str) -> int:
    """How many values of `dtype` fill a vector register."""
    return cpu.host().vector_bytes // bytes_of(dtype)


def registers() -> int:
    return cpu.host().vector_registers


def threads(operations: float) -> int:
    """How many threads should share this many vector operations."""
    return cpu.get_num_threads() if operations >= WORTH_SHARING else 1


def register_tile(cfg: Any, rows: int, columns: int, dtype: str) -> tuple[int, int]:
    """The height and width of the sums that a matrix product keeps in registers."""
    width = lanes(dtype)
    height, vectors = _fastest_tile(rows, ceil_div(columns, width))
    height = knob(cfg, "rows", range(1, min(rows, 14) + 1), height)
    return height, knob(cfg, "vectors", range(1, min(ceil_div(columns, width), 6) + 1), vectors) * width


def _fastest_tile(rows: int, vectors: int) -> tuple[int, int]:
    def step(height: int, width: int) -> float:
        """Cycles for one step of the reduction. Loads count a little even when hidden, since some miss the cache."""
        loads = height + width
        return max(height * width / _PER_CYCLE, loads / _PER_CYCLE, _LATENCY) + 0.03 * height + 0.12 * width

    def cycles(tile: tuple[int, int]) -> float:
        down, across = [
            [(total // side, side), (total % side > 0, total % side)]
            for total, side in zip((rows, vectors), tile, strict=True)
        ]
        return sum(m * n * step(height, width) for m, height in down for n, width in across)

    # Beside the sums, the registers hold a row of the right operand and one value of the left.
    tiles = [(height, width) for height in range(1, min(rows, 8) + 1) for width in range(1, min(vectors, 8) + 1)]
    return min([(height, width) for height, width in tiles if (height + 1) * width < registers()], key=cycles)
