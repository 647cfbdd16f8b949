"""Sums, means and average pools stay within a few units in the last place, at any length and along any axis."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import tekit
from tekit import ir, ops, te
from tests.ops import dense_references as reference
from tests.ops.detection_references import TARGETS, run

MOST_ULPS = 8


def drifting(rng, shape, dtype):
    """Terms of one sign. Equal ones are the hardest, since each addition rounds the same way."""
    return np.broadcast_to(rng.uniform(0.1, 1, shape if rng.random() < 0.3 else ()), shape).astype(dtype, order="C")


def exact_sum(x, axis, keepdims=False):
    """Adding and subtracting 2**20 leaves multiples of 2**-32, whose sum float64 holds; the rest is tiny."""
    coarse = x.astype("float64") + 2**20 - 2**20
    return coarse.sum(axis, keepdims=keepdims) + (x - coarse).sum(axis, keepdims=keepdims)


def assert_accurate(found, expected):
    assert found.shape == expected.shape
    assert (np.abs(found - expected) / np.spacing(expected.astype(found.dtype))).max(initial=0) <= MOST_ULPS


def random_case(rng, elements):
    shape = [int(rng.choice([1, 2, 3, 7, 17, 40])) for _ in range(rng.integers(1, 5))]
    axes = {int(axis) for axis in rng.integers(len(shape), size=rng.integers(1, 4))}
    long = int(rng.choice(list(axes)))
    shape[long] = 1
    shape[long] = int(rng.integers(1, max(elements // np.prod(shape), 2))) + 1
    return shape, tuple(axes), bool(rng.integers(2))


@pytest.mark.parametrize("target", ["plain", *TARGETS])
@pytest.mark.parametrize("seed", range(8))
def test_sums_and_means(target, seed):
    rng = np.random.default_rng([seed, len(target)])
    shape, axes, keepdims = random_case(rng, 60_000 if target == "sim" else [2_000, 1_000_000][seed % 2])
    x = drifting(rng, shape, ["float32", "float32", "float64"][seed % 3])
    total, mean = run(lambda x: [ops.sum(x, axes, keepdims), ops.mean(x, axes, keepdims)], [x], target)
    assert_accurate(total, exact_sum(x, axes, keepdims))
    assert_accurate(mean, exact_sum(x, axes, keepdims) / (x.size // mean.size))


@pytest.mark.parametrize("target", ["plain", *TARGETS])
@pytest.mark.parametrize("axes", [(0,), (1,), (0, 1), (0, 2), (0, 1, 2)])
def test_symbolic_sizes(target, axes):
    X = te.placeholder((te.var("n"), te.var("m"), 3))
    Y = ops.sum(X, axes)
    f = tekit.build(te.create_schedule(Y.op), [X, Y]) if target == "plain" else None
    f = f or tekit.build(ops.schedule(Y, target), [X, Y], target)
    for shape in (1, 1, 3), (0, 5, 3), (5003, 2, 3), (3, 4001, 3):
        x = np.full(shape, 0.7, "float32")
        y = np.full_like(x.sum(axes), 77)
        f(x, y)
        assert_accurate(y, exact_sum(x, axes))


@pytest.mark.parametrize("target", ["plain", *TARGETS])
def test_narrow_types(target):
    assert_array_equal(run(lambda x: ops.sum(x, 0), [np.ones((5000, 9), "float16")], target), 5000)
    assert_array_equal(run(lambda x: ops.mean(x, (0, 1)), [np.full((400, 400, 3), 201, "uint8")], target), 201)
    assert run(ops.prod, [np.float16([512, 512, 1 / 1024])], target) == 256


@pytest.mark.parametrize("target", ["plain", *TARGETS])
def test_infinities_and_nans_stay_what_they_are(target):
    x = np.ones((4, 5000), "float32")
    x[0, 3], x[1, 700], x[2, :2], x[3] = np.inf, np.nan, (np.inf, -np.inf), -1e36
    assert_array_equal(run(lambda x: ops.sum(x, 1), [x], target), [np.inf, np.nan, np.nan, -np.inf])


@pytest.mark.parametrize("target", ["plain", *TARGETS])
@pytest.mark.parametrize("layout", reference.LAYOUTS)
def test_average_pools(target, layout):
    x, options = np.full((1, 4, 150, 131), 0.7, "float32"), ((70, 41), (50, 45), (3, 2, 1, 0), True, False)

    def pools(x):
        return [ops.global_pool2d(x, "avg", layout), ops.pool2d(x, "avg", *options, layout)]

    for found in run(pools, [reference.images_as(layout, x, 2)], target):
        assert_accurate(found, np.full(found.shape, x.flat[0], "float64"))


@pytest.mark.parametrize("layout", reference.LAYOUTS)
def test_large_windows_hold_the_right_pixels(layout):
    x = np.random.default_rng(0).integers(-4, 5, (2, 6, 19, 23)).astype("float32")
    for options in ((7, 6), (2, 3), (3, 2, 1, 0), True, False), ((5, 23), (4, 1), (1, 0, 2, 0), False, True):
        found = run(lambda x, o=options: ops.pool2d(x, "avg", *o, layout), [reference.images_as(layout, x, 3)], "cpu")
        assert_array_equal(found, reference.images_as(layout, reference.pool2d(x, "avg", *options), 3))


@pytest.mark.parametrize("target", ["plain", "cpu", "opencl"])
def test_softmax_down_long_columns(target):
    x = np.full((100_000, 2), -0.5, "float32")
    x[0] = 0
    powers = np.exp(x.astype("float64"))
    assert_accurate(run(lambda x: ops.softmax(x, 0), [x], target), powers / powers.sum(0))


@pytest.mark.parametrize("axis", [0, 1])
def test_a_scheduled_sum_stores_neither_its_terms_nor_its_blocks(axis):
    X = te.placeholder((1000, 1000))
    Y = ops.sqrt(ops.mean(X * X, axis))
    buffers = [stmt.buffer for stmt in ir.walk(tekit.lower(ops.schedule(Y), [X, Y])) if isinstance(stmt, ir.Allocate)]
    assert max(int(buffer.size) for buffer in buffers) <= 1024


def test_a_long_sum_passes_verify():
    X = te.placeholder((3, 5000))
    Y = ops.sum(X, 1)
    tekit.verify(ops.schedule(Y), [X, Y])


@pytest.mark.parametrize(("side", "dtype"), [(7, "float32"), (600, "float32"), (7, "int64")])
def test_every_average_can_be_tuned(side, dtype):
    task = tekit.tune.task.create(
        ops.templates.pool2d, ((1, 2, side, side), "avg", side, 1, 0, 0, 1, "NCHW", dtype), "cpu"
    )
    tekit.verify(*task.instantiate(tekit.tune.Config({})))
