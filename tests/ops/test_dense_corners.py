"""Corner cases and refusals of matmul, convolution and pooling."""

import numpy as np
import pytest

from tekit import DefinitionError, ops, te
from tests.ops import dense_references as reference
from tests.ops.dense_cases import declared, run, values

rng = np.random.default_rng(0)


@pytest.mark.parametrize("algorithm", ["auto", "direct", "im2col", "winograd"])
def test_an_image_of_one_pixel(algorithm):
    x, w = values(rng, (2, 3, 1, 1)), values(rng, (5, 3, 3, 3))
    inputs = declared(X=x, W=w)
    found = run(ops.conv2d(*inputs, 1, 1, algorithm=algorithm), inputs)
    np.testing.assert_allclose(found[:, :, 0, 0], x[:, :, 0, 0] @ w[:, :, 1, 1].T, atol=1e-4)


@pytest.mark.parametrize(
    ("kind", "options", "expected"),
    [
        ("max", {}, [-1, -2, -4]),
        ("max", {"ceil_mode": True}, [-1, -2, -4, -6]),
        ("avg", {"ceil_mode": True}, [-1, -3, -5, -3]),  # the last window holds -6, padding and an overhang
        ("avg", {"ceil_mode": True, "count_include_pad": False}, [-1.5, -3, -5, -6]),
    ],
)
def test_windows_that_overhang(kind, options, expected):
    inputs = declared(X=-np.arange(1, 7, dtype="float32").reshape(1, 1, 1, 6))
    assert run(ops.pool2d(*inputs, kind, (1, 3), (1, 2), (0, 1), **options), inputs).ravel().tolist() == expected


def test_ceil_mode_drops_a_window_that_would_start_in_the_padding():
    assert ops.pool2d(te.placeholder((1, 1, 5, 5)), "max", 2, 2, 1, ceil_mode=True).shape == (1, 1, 3, 3)


def test_a_maximum_keeps_nan_and_minus_infinity():
    inputs = declared(X=np.array([[[[1, np.nan, -np.inf, -np.inf]]]], "float32"))
    found = run(ops.pool2d(*inputs, "max", (1, 2), (1, 1), (0, 1)), inputs)
    np.testing.assert_array_equal(found.ravel(), [1, np.nan, np.nan, -np.inf, -np.inf])


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
@pytest.mark.parametrize(("width", "stride"), [(40, 2), (41, 2), (19, 1)])
def test_overlapping_maxima_keep_each_nan_to_its_windows(layout, width, stride):
    x = values(rng, (1, 9, 11, width))
    x[rng.random(x.shape) < 0.03] = np.nan
    inputs = declared(X=reference.images_as(layout, x))
    found = run(ops.pool2d(*inputs, "max", 3, stride, 1, layout=layout), inputs)
    expected = reference.pool2d(x, "max", (3, 3), (stride, stride), (1, 1, 1, 1))
    np.testing.assert_array_equal(found, reference.images_as(layout, expected))


@pytest.mark.parametrize(("channels", "multiplier"), [(1024, 1), (512, 2)])
def test_depthwise_pixels_that_lie_a_page_apart(channels, multiplier):
    x, w = values(rng, (1, channels, 7, 5)), values(rng, (channels, multiplier, 3, 3))
    inputs = declared(X=reference.images_as("NHWC", x), W=reference.depthwise_filters_as("NHWC", w))
    found = run(ops.depthwise_conv2d(*inputs, 1, 1, layout="NHWC"), inputs)
    expected = reference.depthwise_conv2d(x, w, padding=(1, 1, 1, 1))
    np.testing.assert_allclose(found, reference.images_as("NHWC", expected), atol=1e-4)


@pytest.mark.parametrize("dtype", ["int8", "int16", "int32"])
def test_integer_averages_do_not_wrap_and_round_toward_zero(dtype):
    low = np.iinfo(dtype).min
    inputs = declared(X=np.array([[[[low, low], [low, low + 1]]]], dtype))
    assert run(ops.global_pool2d(*inputs, "avg"), inputs).item() == low + 1


def test_narrow_types_sum_in_32_bits():
    inputs = declared(X=np.full((1, 64, 3, 3), -128, "int8"), W=np.full((2, 64, 3, 3), 255, "uint8"))
    found = run(ops.conv2d(*inputs), inputs)
    assert found.dtype == "int32" and found.ravel().tolist() == [-128 * 255 * 576] * 2
    inputs = declared(A=np.ones((2, 4096), "float16"), B=np.ones((4096, 3), "float16"))
    found = run(ops.matmul(*inputs), inputs)
    assert found.dtype == "float16" and (found == 4096).all()  # a float16 sum stalls at 2048


def test_dense_and_a_matrix_times_itself():
    x, w, b = values(rng, (7, 19)), values(rng, (19, 19)), values(rng, 19)
    inputs = declared(X=x, W=w, b=b)
    np.testing.assert_array_equal(run(ops.dense(*inputs), inputs), x @ w.T + b)
    (W,) = inputs = declared(W=w)
    np.testing.assert_array_equal(run(ops.matmul(W, W), inputs), w @ w)


@pytest.mark.parametrize("rows", [1, 7, 40])
def test_a_wide_matrix(rows):
    a, b = values(rng, (rows, 37)), values(rng, (37, 531))
    inputs = declared(A=a, B=b)
    np.testing.assert_array_equal(run(ops.relu(ops.matmul(*inputs)), inputs), np.maximum(a @ b, 0))


@pytest.mark.parametrize("algorithm", ["direct", "im2col", "winograd"])
@pytest.mark.parametrize(("batch", "channels", "outputs"), [(0, 2, 9), (1, 0, 9), (1, 2, 0)])
def test_empty_tensors(algorithm, batch, channels, outputs):
    inputs = declared(X=np.ones((batch, channels, 4, 5), "float32"), W=np.ones((outputs, channels, 3, 3), "float32"))
    found = run(ops.conv2d(*inputs, algorithm=algorithm), inputs)
    np.testing.assert_array_equal(found, np.zeros((batch, outputs, 2, 3), "float32"), strict=True)


def test_the_stride_is_inferred_from_shapes():
    x, w = values(rng, (1, 2, 11, 9)), values(rng, (3, 2, 3, 3))
    inputs = declared(X=x, W=w)
    found = run(ops.conv2d(*inputs, None, 1, output_size=(6, 3)), inputs)
    np.testing.assert_array_equal(found, reference.conv2d(x, w, (2, 4), (1, 1, 1, 1)))
    assert ops.infer_stride(230, 7, 112) == (2, 2)
    assert ops.infer_stride((3, 8), 3, 1) == (1, 6)


X, W = te.placeholder((1, 4, 5, 6), name="X"), te.placeholder((2, 4, 3, 3), name="W")
BYTES = te.placeholder((1, 4, 3, 3), "int8", "bytes")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.conv2d(X, W, 1, 0, 3), "spans 7 x 7 does not fit on `X`, which is 5 x 6"),
        (lambda: ops.pool2d(X, "max", 8, 1, 1), "spans 8 x 8 does not fit on `X`, which is 7 x 8"),
        (lambda: ops.conv2d(X, W, layout="NHWC"), "`X` has 6 channels as NHWC, but `W` takes 3"),
        (lambda: ops.conv2d(X, W, layout="nchw"), "no layout called 'nchw'"),
        (lambda: ops.conv2d(X, W, layout="NCHW8c"), "have 5 dimensions"),
        (lambda: ops.pool2d(te.placeholder((1, 1, 4, 4, 4)), "max", 2, layout="NCHW8c"), "a block of 4"),
        (lambda: ops.conv2d(X, np.ones((2, 4, 3, 3))), "was given a ndarray"),
        (lambda: ops.conv2d(X, W, 0), "the stride cannot be 0"),
        (lambda: ops.conv2d(X, W, 1.5), "the stride cannot be 1.5"),
        (lambda: ops.conv2d(X, W, 1, -1), "negative"),
        (lambda: ops.conv2d(X, W, algorithm="fft"), "no algorithm called 'fft'"),
        (lambda: ops.conv2d(X, W, tile=4), "belong to Winograd"),
        (lambda: ops.conv2d(X, W, 2, algorithm="winograd"), "both must be 1"),
        (lambda: ops.conv2d(BYTES, BYTES, algorithm="winograd"), "fractions"),
        (lambda: ops.conv2d(X, W, None, output_size=9), "no stride gives"),
        (lambda: ops.conv2d(X, W, 1, output_size=2), "gives 3 x 4 positions, not 2"),
        (lambda: ops.depthwise_conv2d(X, W), "has filters for 2"),
        (lambda: ops.pool2d(X, "min", 2), "no pooling called 'min'"),
        (lambda: ops.pool2d(X, "max", 2, 2, 2), "nothing of `X`"),
        (lambda: ops.matmul(te.placeholder((2, 3)), te.placeholder((4, 5))), "2 x 3, by .* 4 x 5"),
        (lambda: ops.dense(*map(te.placeholder, [(2, 3), (4, 3), (3,)])), "3 values for 4 outputs"),
    ],
)
def test_refusals(call, message):
    with pytest.raises(DefinitionError, match=message):
        call()


def test_the_default_convolution_keeps_each_pixel_to_its_windows():
    """At this size "auto" would take Winograd's algorithm, which mixes the pixels of a tile."""
    x, w = rng.integers(1, 256, (1, 32, 28, 28)).astype("float32"), rng.integers(1, 9, (32, 32, 3, 3)).astype("float32")
    x[0, 3, 11, 17], x[0, 5, 20, 4] = np.inf, 2.0**70
    inputs = declared(X=x, W=w)
    expected = reference.conv2d(x, w, padding=(1, 1, 1, 1)).astype("float32")
    np.testing.assert_array_equal(run(ops.conv2d(*inputs, 1, 1), inputs), expected)
    assert ops.conv2d(*inputs, 1, 1, algorithm="auto").op.tag == "conv2d_winograd"
