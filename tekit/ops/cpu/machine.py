"""What the schedules know of the processor, and the sizes that follow from it."""

from __future__ import annotations

import itertools

import numpy as np

from tekit.backends import cpu
from tekit.ops.sizing import ceil_div, knob
from tekit.tune import Config

# Data that is reused should stay within this many bytes: half of the smallest second-level cache in common use.
CACHE = 256 << 10
NEAREST_CACHE = 32 << 10
# Below this many vector multiply-adds, waking the other threads costs more than it saves.
WORTH_SHARING = 50_000
# Streaming a vector through the caches takes as long as this many multiply-adds.
STREAMING = 4
# A core starts two multiply-adds and two loads in a cycle, and a multiply-add takes four, at the very best.
_PER_CYCLE, _LATENCY = 2, 4.2


def bytes_of(dtype: str) -> int:
    return np.dtype(dtype).itemsize


def lanes(dtype: str) -> int:
    """How many values of `dtype` fill a vector register."""
    return cpu.host().vector_bytes // bytes_of(dtype)


def line(dtype: str) -> int:
    """How many values of `dtype` fill a line of the cache."""
    return 64 // bytes_of(dtype)


def registers() -> int:
    return cpu.host().vector_registers


def threads(operations: float) -> int:
    """How many threads should share the work of this many vector multiply-adds."""
    return cpu.get_num_threads() if operations >= WORTH_SHARING else 1


def _parts(extent: int, side: int) -> list[tuple[int, int]]:
    """`(count, side)` of the full tiles along an extent, and of the ragged one."""
    full, rest = divmod(extent, side)
    return [(full, side), (1, rest)] if rest else [(full, side)]


def register_tile(cfg: Config, rows: int, columns: int, dtype: str, depth: int = 1024, run: int = 0) -> tuple[int, int]:
    """The height and width of the sums that a matrix product keeps in registers for `depth` steps.

    If the rows are evenly spaced only in pieces of `run`, as an image's pixels are, a height that divides it is best.
    """
    vectors = ceil_div(columns, lanes(dtype))

    def cycles(height: int, width: int) -> float:
        # Loads count a little even when hidden, since some miss the cache.
        step = max(height * width / _PER_CYCLE, (height + width) / _PER_CYCLE, _LATENCY) + 0.02 * height + 0.08 * width
        return step * depth + 10 + (8 * height if run % height else 0)

    def total(tile: tuple[int, int]) -> float:
        height, width = tile
        return sum(
            m * n * cycles(down, across) for m, down in _parts(rows, height) for n, across in _parts(vectors, width)
        )

    # Beside the sums, the registers hold a row of the right operand and one value of the left, with one to spare.
    tiles = itertools.product(range(1, min(rows, 8) + 1), range(1, min(vectors, 8) + 1))
    fitting = [(height, width) for height, width in tiles if (height + 1) * width + 1 < registers()]
    height, width = min(fitting, key=total)
    height = knob(cfg, "rows", range(1, min(rows, 14) + 1), height)
    return height, knob(cfg, "vectors", range(1, min(vectors, 6) + 1), width) * lanes(dtype)
