"""Short sums over rows of symbolic width, in wide register tiles: the last vectors of each row are masked."""

import numpy as np

from tekit import ops, te
from tests.fuzz.pipelines import NUMBERS, Draw, Pipeline, fixed


def masked_tails(rng):
    """A pipeline, and either the library's schedule for it or a tile drawn here."""
    d = Draw(rng, True, "float32" if rng.random() < 0.6 else str(rng.choice(NUMBERS)))
    rows, depth, width = fixed(d.small(1, 3)), fixed(d.small(1, 4)), (te.var("n"), d.small(1, 300))
    (A, a), (B, b) = d.tensor("A", rows, depth), d.tensor("B", depth, width)
    if rng.random() < 0.4:
        C = ops.matmul(A, B)
        schedule = ops.schedule(C, "cpu")
    else:
        k = te.reduce_axis((0, depth[0]), "k")
        C = te.compute((rows[0], width[0]), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), "C")
        schedule = _tiled(C, int(rng.choice([5, 16, 24, 64, 100, 256])))
    with np.errstate(over="ignore"):
        return Pipeline(d.inputs, {C: np.matmul(a, b, dtype=C.dtype)}, True), schedule


def _tiled(C, lanes):
    s = te.create_schedule(C.op)
    tile = s[s.cache_write(C, "local")]
    strip, lane = s[C].split(C.op.axis[1], lanes)
    s[C].reorder(strip, C.op.axis[0], lane)
    s[C].vectorize(lane)
    tile.compute_at(s[C], strip)
    tile.reorder(*tile.op.reduce_axis, *tile.op.axis)
    tile.unroll(tile.op.axis[0])
    tile.vectorize(tile.op.axis[1])
    return s
