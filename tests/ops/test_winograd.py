"""Cook-Toom's matrices are exact, cost nothing for their zeros and ones, and "auto" keeps its error bound."""

from fractions import Fraction

import numpy as np
import pytest

import tekit
from tekit import ir, ops, te
from tekit.ops.winograd import row_of
from tests.ops import dense_references as reference
from tests.ops.dense_cases import declared, run, values


@pytest.mark.parametrize(
    ("m", "r", "points"),
    [(m, r, None) for m in (1, 2, 3, 4, 6, 9) for r in (1, 2, 3, 5)] + [(4, 3, [0, "3/4", -0.75, 5, Fraction(1, 7)])],
)
def test_the_matrices_filter_exactly(m, r, points):
    found, rng = ops.winograd_matrices(m, r, points), np.random.default_rng(m * r)
    d, g = rng.integers(-99, 99, m + r - 1), rng.integers(-99, 99, r)
    AT, G, BT = (np.array(matrix, object) for matrix in (found.output, found.filter, found.data))
    assert list(AT @ ((G @ g.tolist()) * (BT @ d.tolist()))) == list(np.correlate(d, g))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((2, 3, [0, 1]), "needs 3 different"),
        ((2, 3, [0, 1, 1.0]), "needs 3 different"),
        ((2, 3, [0, 1, float("inf")]), "Leave infinity out"),
        ((0, 3), "there is no F"),
        ((10**6, 3), "limit"),
    ],
)
def test_bad_points_are_refused(arguments, message):
    with pytest.raises(tekit.TekitError, match=message):
        ops.winograd_matrices(*arguments)


@pytest.mark.parametrize(
    ("m", "side", "multiplications", "additions"),
    [(2, "data", 0, 4), (2, "output", 0, 4), (4, "output", 3, 10), (6, "output", 10, 20)],
)
def test_zeros_and_ones_cost_nothing(m, side, multiplications, additions):
    matrix, x = getattr(ops.winograd_matrices(m, 3), side), te.placeholder((m + 2,))
    rows = [row_of(matrix, te.const(row), lambda k: x[k]) for row in range(len(matrix))]
    names = [node.name for node in ir.nodes(rows) if isinstance(node, ir.Op)]
    assert (names.count("mul"), len(names) - names.count("mul")) == (multiplications, additions)


def test_chosen_points_and_the_filter_transform_ahead_of_time():
    rng = np.random.default_rng(0)
    x, w = values(rng, (1, 3, 9, 7), "float64"), values(rng, (5, 3, 3, 3), "float64")
    X, W = declared(X=x, W=w)
    Y = ops.conv2d(X, W, algorithm="winograd", points=[0, "1/3", -3, 2])
    f, y = tekit.build(ops.schedule(Y), [X, Y], constants={W: w}), np.empty((1, 5, 7, 5))
    f(x, y)
    np.testing.assert_allclose(y, reference.conv2d(x, w), atol=1e-10)
    assert Y.op.attrs["tile"] == 3 and "Gg" not in f.get_source("ir")


def algorithm_of(channels, dtype="float32", **options):
    options["algorithm"] = "auto"
    X, W = te.placeholder((1, channels, 56, 56), dtype), te.placeholder((64, channels, 3, 3), dtype)
    return next(
        stage.op.tag for stage in te.create_schedule(ops.conv2d(X, W, **options)).stages if "conv" in stage.op.tag
    )


def test_auto_takes_winograd_only_for_wide_floats():
    assert algorithm_of(64) == algorithm_of(64, "float64") == "conv2d_winograd"
    others = [algorithm_of(64, "int8"), algorithm_of(64, "float16"), algorithm_of(64, stride=2), algorithm_of(3)]
    assert set(others) == {"conv2d"}


@pytest.mark.parametrize("channels", [32, 512, 4096])
def test_auto_stays_within_its_error_bound(channels):
    rng = np.random.default_rng(channels)
    x, w = rng.standard_normal((1, channels, 12, 18), "float32"), rng.standard_normal((32, channels, 3, 3), "float32")
    inputs = declared(X=reference.images_as("NHWC", x), W=reference.filters_as("NHWC", w))
    Y = ops.conv2d(*inputs, 1, 1, layout="NHWC", algorithm="auto")
    expected = reference.images_as("NHWC", reference.conv2d(x, w, padding=(1, 1, 1, 1)))
    assert Y.op.tag == "conv2d_winograd"
    assert np.abs(run(Y, inputs) - expected).max() < 0.5e-4 * np.abs(expected).max()


@pytest.mark.parametrize(("side", "channels", "warm", "cold"), [(56, 64, 6, 6), (14, 256, 5, 4), (7, 512, 2, 2)])
def test_the_default_tile_stays_as_logs_know_it_and_cold_weights_shrink_it(side, channels, warm, cold):
    x, w = te.placeholder((1, side, side, channels)), te.placeholder((3, 3, channels, channels))
    made = [ops.conv2d(x, w, 1, 1, layout="NHWC", algorithm="auto", cold_weights=each) for each in (False, True)]
    assert [each.op.attrs["workload"][-1] for each in made] == [warm, cold]
