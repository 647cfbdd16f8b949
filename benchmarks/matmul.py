"""float32 matrix products against NumPy's OpenBLAS. Both sides pack their operands within their time."""

from __future__ import annotations

from functools import partial

import numpy as np

from benchmarks.harness import Race, Table, built, random, timed
from tekit import ops, te

SQUARE = [(size,) * 3 for size in (64, 128, 256, 512, 1024, 2048)]
RAGGED = [(67, 67, 67), (100, 100, 100), (255, 257, 253), (500, 300, 700), (1000, 1000, 1000), (1531, 769, 1021)]
SKINNY = [(1, 1024, 1024), (1024, 1024, 1), (8, 2048, 2048), (64, 2048, 2048), (2048, 2048, 16), (2048, 16, 2048)]


def race(rows: int, depth: int, columns: int) -> Race:
    import threadpoolctl

    a, b, out = random(rows, depth), random(depth, columns)[::-1].copy(), np.empty((rows, columns), "float32")
    A, B = te.placeholder(a.shape, name="A"), te.placeholder(b.shape, name="B")
    blas = next((pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "blas"), {})
    name = f"OpenBLAS ({blas['architecture']})" if blas.get("internal_api") == "openblas" else "NumPy's BLAS"
    peer = timed(name, lambda: np.matmul(a, b, out))
    expected = a.astype("float64") @ b
    return Race(built(ops.matmul(A, B), {A: a, B: b}), [peer], expected, flop=2 * rows * depth * columns)


ROWS = {" x ".join(map(str, sizes)): partial(race, *sizes) for sizes in SQUARE + RAGGED + SKINNY}
TABLES = [Table("matmul, rows x depth x columns", ROWS, mean_goal=1)]
