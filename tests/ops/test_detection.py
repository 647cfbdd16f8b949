"""Sorting, anchors, decoding and the whole detector's head, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tekit
from tekit import ops, te
from tests.ops import detection_references as reference
from tests.ops.detection_references import TARGETS, run


def values_of(rng, dtype, shape):
    """Any bit pattern, with the type's edges and many ties."""
    if dtype == "bool":
        return rng.random(shape) < 0.5
    pool = np.frombuffer(rng.bytes(4096), dtype)
    if pool.dtype.kind == "f":
        info = np.finfo(dtype)
        edges = np.array([0, np.inf, np.nan, info.max, info.tiny, info.smallest_subnormal, 1, 1 + info.eps, 4], dtype)
        edges = np.concatenate([edges, -edges, np.nextafter(edges, np.zeros_like(edges))])
    else:
        edges = np.array([0, 1, np.iinfo(dtype).min, np.iinfo(dtype).max], dtype)
    return np.where(rng.random(shape) < 0.3, rng.choice(edges, shape), rng.choice(pool, shape))


TYPES = ["float32", "float64", "float16", "int8", "uint8", "int16", "int32", "uint32", "int64", "uint64", "bool"]


@pytest.mark.parametrize(
    ("target", "dtype", "length"),
    [("cpu", dtype, length) for dtype, length in zip(TYPES, [5003, 701, 4100, 61] * 3, strict=False)]
    + [("sim", dtype, 37) for dtype in ("float32", "int64", "bool")]
    + [("opencl", "float32", 1031)],
)
def test_argsort_is_stable_over_a_whole_type(target, dtype, length):
    data, counts = values_of(np.random.default_rng(length), dtype, (4, length)), [length, 0, length // 3, length + 9]
    both = run(lambda *given: [ops.argsort(*given, is_ascend=up) for up in (0, 1)], [data, np.array(counts)], target)
    for ascending, found in enumerate(both):
        for line, count, order in zip(data, counts, found, strict=True):
            assert order.tolist() == reference.stable_order(line[:count], ascending) + list(range(count, length))


@pytest.mark.parametrize("target", ["cpu", "sim"])
@pytest.mark.parametrize(("shape", "axis"), [((7,), 0), ((1, 1), 1), ((5, 3), 0), ((3, 5, 2), 1), ((5, 2, 3), -3)])
def test_argsort_along_any_axis(target, shape, axis):
    data = np.random.default_rng(0).integers(-2, 3, shape).astype("float32")
    found = run(lambda x: ops.argsort(x, axis=axis, dtype="int64"), [data], target)
    assert_array_equal(found, np.argsort(data, axis, stable=True), strict=True)


def test_argsort_has_a_count_for_each_line():
    data, counts = -np.arange(24, dtype="float32").reshape(2, 4, 3), np.array([[0, 1, 2], [3, 4, 2]], "int32")
    found = run(lambda x, valid: ops.argsort(x, valid, axis=1), [data, counts], "cpu")
    for (a, b), count in np.ndenumerate(counts):
        assert found[a, :, b].tolist() == [*range(count)][::-1] + [*range(count, 4)]


@pytest.mark.parametrize(("target", "seed"), [*zip([*TARGETS, "cpu", "cpu", "sim"], range(6), strict=True)])
def test_anchors(target, seed):
    rng = np.random.default_rng(seed)
    height, width = rng.integers(1, 8, 2)
    sizes, ratios = rng.uniform(0.1, 0.9, rng.integers(1, 4)), rng.uniform(0.3, 3, rng.integers(1, 4))
    options = sizes, ratios, rng.choice([-1, 0.125], 2), rng.random(2), seed % 2
    found = run(lambda x: ops.multibox_prior(x, *options), [np.zeros((2, 3, height, width), "float32")], target)
    assert_allclose(found, reference.anchors(height, width, *options), atol=1e-6)


@pytest.mark.parametrize(("target", "seed"), [*zip([*TARGETS, "cpu", "cpu", "sim"], range(6), strict=True)])
def test_decoding_and_detection(target, seed):
    rng = np.random.default_rng(seed)
    side, images, classes = 3 if target == "sim" else 9, rng.integers(2, 4), rng.integers(2, 7)
    priors = reference.anchors(side, side + 2, [0.3, 0.5], [1, 2], [-1, -1], [0.5, 0.5], False).astype("float32")
    probabilities = rng.integers(0, 17, (images, classes, priors.shape[1])).astype("float32") / 16
    probabilities[0, 1:] = 0  # an image of nothing
    probabilities[1, 1, 3] = np.nan
    arrays = [probabilities, rng.normal(size=(images, priors.size)).astype("float32"), priors]
    clip, variances, suppress = seed % 2 == 0, rng.uniform(0.05, 0.3, 4), (0.45, seed % 3 == 1, [-1, 20][seed // 3])

    def define(*inputs):
        rows, counts = ops.multibox_transform_loc(*inputs, clip, 0.75, variances)
        return rows, counts, ops.multibox_detection(*inputs, clip, 0.75, *suppress[:2], variances, suppress[2])

    rows, counts, detections = run(define, arrays, target)
    expected_rows, expected_counts = reference.decode(*arrays, clip, 0.75, variances)
    assert_array_equal(counts, expected_counts, strict=True)
    assert counts[0] == 0 < counts[1] < priors.shape[1]
    assert_allclose(rows, expected_rows, atol=1e-5)
    assert_allclose(detections, reference.nms(rows, counts, *suppress), atol=1e-6)


@pytest.mark.parametrize("target", TARGETS)
def test_sorted_values_and_the_best_few(target):
    x = np.random.default_rng(0).integers(-4, 5, (3, 11)).astype("float32")
    ordered, values, indices, least = run(
        lambda x: [ops.sort(x), *ops.topk(x, 4), ops.topk(x, 2, 0, False)[0]], [x], target
    )
    assert_array_equal(ordered, np.sort(x))
    assert_array_equal(values, np.sort(x)[:, :-5:-1])
    assert_array_equal(indices, np.argsort(-x, kind="stable")[:, :4])
    assert_array_equal(least, np.sort(x, 0)[:2])


def test_each_image_may_have_its_own_anchors():
    rng = np.random.default_rng(0)
    arrays = [rng.random(shape, "float32") for shape in [(2, 3, 5), (2, 20), (2, 5, 4)]]
    rows, _ = run(lambda *inputs: ops.multibox_transform_loc(*inputs, False, 0.3, [1] * 4), arrays, "cpu")
    for image in range(2):
        alone, _ = reference.decode(*[array[image : image + 1] for array in arrays], False, 0.3, 1)
        assert_allclose(rows[image], alone[0], atol=1e-5)


def tensors(*shapes):
    return [te.placeholder(shape) for shape in shapes]


@pytest.mark.parametrize(
    ("define", "words"),
    [
        (lambda: ops.argsort(*tensors((3, 4)), axis=2), "the axis 2, but there are 2 dimensions"),
        (lambda: ops.argsort(*tensors((3, 4)), te.placeholder((4,), "int32")), "valid_count"),
        (lambda: ops.argsort(np.zeros(3)), "needs a tensor, and was given a ndarray"),
        (lambda: ops.topk(*tensors((3, 4)), 5), "cannot take 5 of the 4"),
        (lambda: ops.multibox_prior(*tensors((3, 4))), "NCHW"),
        (lambda: ops.multibox_prior(*tensors((1, 1, 3, 4)), sizes=[]), "one or more positive"),
        (lambda: ops.multibox_prior(*tensors((1, 1, 3, 4)), ratios=[1, -2]), "one or more positive"),
        (lambda: ops.multibox_prior(*tensors((1, 1, 3, 4)), steps=[1]), "Give 2 numbers"),
        (lambda: ops.multibox_detection(*tensors((1, 3, 5), (1, 16), (1, 5, 4))), "anchors \\* 4"),
        (lambda: ops.multibox_detection(*tensors((1, 1, 5), (1, 20), (1, 5, 4))), "2 or more classes"),
        (lambda: ops.multibox_detection(*tensors((1, 3, 5), (1, 20), (1, 5, 4)), variances=[1, 1]), "Give 4 numbers"),
    ],
)
def test_refusals(define, words):
    with pytest.raises(tekit.DefinitionError, match=words):
        define()
