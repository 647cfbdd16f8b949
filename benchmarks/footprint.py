"""Memory that must not grow faster than the job: `python -m benchmarks.footprint` prints it in MB."""

from __future__ import annotations

import gc

import numpy as np
import psutil

import tekit
from tekit import ops, te


def resident() -> float:
    gc.collect()
    return psutil.Process().memory_info().rss / 1e6


def build_one(size: int) -> None:
    A = te.placeholder((size, 64))
    B = te.compute(A.shape, lambda i, j: A[i, j] * size + 1)
    s = te.create_schedule(B.op)
    s[B].vectorize(B.op.axis[1])
    tekit.build(s, [A, B], "cpu")


def nms_growth(count: int) -> float:
    """What the first call adds, on scattered boxes of one class, most of which are kept."""
    rng = np.random.default_rng(0)
    corners = rng.random((1, count, 2))
    rows = np.concatenate([np.zeros((1, count, 1)), rng.random((1, count, 1)), corners, corners + 0.002], 2, dtype="f")
    boxes, valid = te.placeholder(rows.shape), te.placeholder((1,), "int32")
    kept = ops.nms(boxes, valid)
    function, out = tekit.build(ops.schedule(kept, "cpu"), [boxes, valid, kept], "cpu"), np.ones_like(rows)
    before = resident()
    function(rows, np.array([count], "int32"), out)
    return resident() - before


def main() -> None:
    build_one(1)
    before = resident()
    for size in range(2, 1002):
        build_one(size)
    print(f"1,000 different builds add {resident() - before:.0f} MB")
    for count in 25_000, 250_000:
        print(f"NMS of {count:,} boxes adds {nms_growth(count):.1f} MB")


if __name__ == "__main__":
    main()
