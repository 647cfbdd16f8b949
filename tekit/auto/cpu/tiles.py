"""The register tile of a matrix product: a few rows by a few vectors of sums, which take in one step at a time."""

from __future__ import annotations

import itertools
from typing import NamedTuple

from tekit.auto.model import processor as timing
from tekit.auto.model.processor import Processor


class RegisterTile(NamedTuple):
    cycles: float  # for the whole of one matrix
    height: int
    vectors: int


def register_tile(
    processor: Processor,
    rows: int,
    vectors: int,
    depth: int,
    update: float = timing.THROUGHPUT["fma"],
    run: int = 0,
    gather: float = 0,
) -> RegisterTile:
    """The best tile for `rows` by `vectors` of sums, each of `depth` updates that take `update` cycles.

    If the rows are evenly spaced only in pieces of `run`, as an image's pixels are, a height that divides it is best.
    It takes `gather` cycles to put a vector of the right operand together, if its lanes are not neighbours.
    """

    def cycles(height: int, width: int) -> float:
        step = max(height * width * update, (height + width) * timing.LOAD, 1.05 * timing.LATENCY)
        step += 0.02 * height + (0.12 + gather) * width  # even hidden loads count, since some miss the cache
        return step * depth + 10 + (8 * height if run % height else 0)

    def total(height: int, width: int) -> float:
        return sum(
            m * n * cycles(down, across) for m, down in _parts(rows, height) for n, across in _parts(vectors, width)
        )

    # Beside the sums, the registers hold a row of the right operand and one value of the left, with one to spare.
    sides = itertools.product(range(1, min(rows, 8) + 1), range(1, min(vectors, 8) + 1))
    return min(
        RegisterTile(total(height, width), height, width)
        for height, width in sides
        if (height + 1) * width + 2 <= processor.registers
    )


def _parts(extent: int, side: int) -> list[tuple[float, int]]:
    """`(count, side)` of the full tiles along an extent, and of the ragged one.

    That counts for more than its size, since it leaves one thread with less to do, and needs code of its own.
    """
    full, rest = divmod(extent, side)
    return [(full, side), (0.5, rest), (0.5, side)] if rest else [(full, side)]
