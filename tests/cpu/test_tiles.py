"""Random tiles, some too large for the registers, over padded convolutions of ragged sizes."""

import numpy as np
import pytest

from tekit import te
from tekit.backends.cpu import host
from tests.cpu.helpers import OLDEST, build, result, small_integers


def check(seed):
    rng = np.random.default_rng(seed)
    width, depth, features, taps, stride = map(int, rng.integers([6, 1, 5, 1, 1], [40, 7, 90, 5, 3]))
    pad, clamps = int(rng.integers(taps)), rng.random() < 0.3
    length = (width + 2 * pad - taps) // stride + 1
    X, W = te.placeholder((width, depth), name="X"), te.placeholder((taps, depth, features), name="W")
    r, c = te.reduce_axis((0, taps), "r"), te.reduce_axis((0, depth), "c")

    def padded(x):
        return (
            X[te.max(te.min(x, width - 1), 0), c]
            if clamps
            else te.if_then_else(te.all(x >= 0, x < width), X[x, c], 0.0)
        )

    Y = te.compute(
        (length, features), lambda x, f: te.sum(padded(x * stride + r - pad) * W[r, c, f], axis=[r, c]), name="Y"
    )
    s = te.create_schedule(Y.op)
    sums = s.cache_write(Y, "local") if rng.random() < 0.7 else Y
    xo, fo, x, f = s[Y].tile(*s[Y].op.axis, int(rng.integers(1, 10)), int(rng.choice([5, 8, 16, 24, 36, 64])))
    if rng.random() < 0.4:
        xo = fo = s[Y].fuse(xo, fo)
    if rng.random() < 0.4:
        outer, inner = s[Y].split(xo, int(rng.integers(2, 4)))
        xo, fo = outer, inner if xo is fo else fo
    if rng.random() < 0.5:
        s[Y].parallel(xo)
    if sums is not Y:
        s[Y].unroll(x), s[Y].vectorize(f), s[sums].compute_at(s[Y], fo)
        x, f = s[sums].op.axis
    s[sums].reorder(*s[sums].op.reduce_axis, x, f), s[sums].unroll(x), s[sums].vectorize(f)
    if rng.random() < 0.3:
        s[sums].unroll(s[sums].op.reduce_axis[0])
    data, weights = small_integers((width, depth), seed=seed), small_integers((taps, depth, features), seed=seed)
    windows = np.lib.stride_tricks.sliding_window_view(
        np.pad(data, [(pad, pad), (0, 0)], "edge" if clamps else "constant"), taps, 0
    )
    found = result(build(s, [X, W, Y], OLDEST if seed % 3 == 0 else host()), data, weights)
    np.testing.assert_array_equal(found, np.einsum("xcr,rcf->xf", windows[::stride], weights))


@pytest.mark.parametrize("seed", range(15))
def test_random_tiles(seed):
    check(seed)
