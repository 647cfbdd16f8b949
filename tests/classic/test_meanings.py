"""Where topi's meaning differs from the library's, against plain Python. These use only names that TVM has."""

import itertools
import random

import numpy as np
import pytest
import tvm
import tvm.topi.testing
from tvm import te, topi

from tests.classic.running import numbers, run, same

LOWEST = np.finfo("float32").min


def evaluate(operator, *arrays, schedule=None):
    inputs = [te.placeholder(array.shape, str(array.dtype)) for array in arrays]
    results = operator(*inputs)
    results = [results] if isinstance(results, te.Tensor) else list(results)
    with tvm.target.Target("llvm"):
        s = schedule(results) if schedule else te.create_schedule([result.op for result in results])
    return run(s, [*inputs, *results], *arrays)


def windows(size, kernel, stride, gap, before, after, ceil_mode):
    room = size + before + after - (kernel - 1) * gap - 1 + (stride - 1) * ceil_mode
    return [range(start, start + kernel * gap, gap) for start in range(-before, room - before + 1, stride)]


@pytest.mark.parametrize("seed", range(12))
def test_pooling_keeps_every_window(seed):
    rng = random.Random(seed)
    kernel, stride, gap = ([rng.randint(1, most) for _ in "yx"] for most in (3, 3, 2))
    padding = [rng.randint(0, 3) for _ in range(4)]
    kind, with_padding, ceil_mode = ["max", "avg", "avg"][seed % 3], seed % 3 == 1, seed % 4 > 0
    x = numbers(1, 2, 5, 7)
    sides = [windows(x.shape[2 + d], kernel[d], stride[d], gap[d], *padding[d::2], ceil_mode) for d in (0, 1)]

    def pooled(image, rows, columns):
        pixels = [image[y, x] for y in rows for x in columns if 0 <= y < 5 and 0 <= x < 7]
        padded = [1 for y in rows for x in columns if y < 5 + padding[2] and x < 7 + padding[3]]
        return (
            max(pixels, default=LOWEST)
            if kind == "max"
            else sum(pixels) / (len(padded if with_padding else pixels) or 1)
        )

    right = [[[pooled(image, rows, columns) for columns in sides[1]] for rows in sides[0]] for image in x[0]]
    found = evaluate(
        lambda X: topi.nn.pool2d(X, kernel, stride, gap, padding, kind, ceil_mode, "NCHW", with_padding),
        x,
        schedule=lambda outs: topi.x86.schedule_pool(outs, "NCHW"),
    )
    np.testing.assert_allclose(found[0], right, atol=1e-6)


@pytest.mark.parametrize(
    ("kind", "size", "layout"), [("avg", (3, 4), "NCHW"), ("max", (7, 2), "NHWC"), ("avg", (1, 3), "NCHW")]
)
def test_adaptive_pooling(kind, size, layout):
    x = numbers(2, 5, 5, 9)
    found = evaluate(
        lambda X: topi.nn.adaptive_pool(X, size, kind, layout), x, schedule=topi.x86.schedule_adaptive_pool
    )
    np.testing.assert_allclose(found, tvm.topi.testing.adaptive_pool(x, size, kind, layout), atol=1e-6)


def test_nhwc_convolution_gives_float32_unless_told_otherwise():
    x, w = numbers(1, 4, 4, 9, dtype="int8") * 20, numbers(3, 3, 9, 2, dtype="int8") * 20
    found = evaluate(lambda X, W: topi.nn.conv2d_nhwc(X, W, 1, 0, 1), x, w)
    assert found.dtype == "float32"
    same(found, tvm.topi.testing.conv2d_nhwc_python(x.astype("f"), w.astype("f"), 1, 0))


def test_a_library_schedule_gives_an_intermediate_that_is_asked_for():
    x, w = numbers(1, 8, 9, 9), numbers(8, 8, 3, 3)
    X, W = te.placeholder(x.shape), te.placeholder(w.shape)
    with tvm.target.Target("llvm"):
        Y = topi.x86.conv2d_nchw(X, W, 1, 1, (1, 1), "float32")
        Z = Y + 1.0
        s = topi.x86.schedule_conv2d_nchw([Z])
    right = tvm.topi.testing.conv2d_nchw_python(x, w, 1, 1)
    intermediate, result = run(s, [X, W, Y, Z], x, w)
    same(result, right + 1)
    same(intermediate, right)  # TVM leaves this one unwritten


def test_pieces():
    x, y = numbers(6, 5), numbers(6, 5, seed=1)
    found = evaluate(
        lambda X, Y: [
            *topi.split(X, 3),
            *topi.split(X, [1, 4], 1),
            topi.stack([X, Y], -1),
            topi.tile(X, (2, 1, 3)),
            topi.tile(X, (2,)),
            topi.repeat(X, 3, 1),
            topi.flip(X, 1),
            topi.elemwise_sum([X, Y, X]),
        ],
        x,
        y,
    )
    right = [*np.split(x, 3), *np.split(x, [1, 4], 1), np.stack([x, y], -1), np.tile(x, (2, 1, 3)), np.tile(x, 2)]
    for pair in zip(found, [*right, x.repeat(3, 1), x[:, ::-1], 2 * x + y], strict=True):
        same(*pair)


def test_sorting_and_the_best_few():
    x = numbers(7, 3)
    down, values, indices, least = evaluate(
        lambda X: [topi.sort(X, 0, False), *topi.topk(X, 4, 0), topi.topk(X, 0, 1, "values", True)], x
    )
    same(down, np.sort(x, 0)[::-1])
    same(values, down[:4])
    same(indices, np.argsort(-x, 0, kind="stable")[:4])
    same(least, np.sort(x, 1))
    assert indices.dtype == "int64"


def scene(seed):
    """Rows with every fault: no class, a score of 0 or less, ties, and corners the wrong way round."""
    rng = np.random.default_rng(seed)
    fields = [rng.integers(-1, 2, (3, 23, 1)), rng.integers(-1, 9, (3, 23, 1)) / 8, rng.integers(0, 4, (3, 23, 4))]
    return np.concatenate(fields, 2).astype("float32")


def overlap(a, b):
    (low_a, high_a), (low_b, high_b) = (np.sort(row[2:].reshape(2, 2), 0) for row in (a, b))
    shared = np.prod(np.maximum(np.minimum(high_a, high_b) - np.maximum(low_a, low_b), 0))
    return shared and shared / (np.prod(high_a - low_a) + np.prod(high_b - low_b) - shared)


def survivors(rows, count, most, threshold, force, top_k, id_index):
    """The index of each row in score order, or -1."""
    if threshold <= 0:
        return [*range(count), *[-1] * (len(rows) - count)]
    chosen, scoring = [], []
    for i in np.argsort(-rows[:count, 1], kind="stable")[: top_k if top_k > 0 else None]:
        rivals = [row for row in scoring if id_index < 0 or (row[0] >= 0 and (force or row[0] == rows[i, 0]))]
        is_dropped = rows[i, 1] > 0 and any(overlap(row, rows[i]) >= threshold for row in rivals)
        chosen.append(-1 if is_dropped or len(scoring) == most else i)
        if chosen[-1] >= 0 and rows[i, 1] > 0:
            scoring.append(rows[i])
    return chosen + [-1] * (len(rows) - len(chosen))


@pytest.mark.parametrize(
    ("most", "threshold", "force", "top_k", "id_index", "form"),
    [
        (-1, 0.3, False, -1, 0, "rows"),
        (-1, 0.3, True, 0, 0, "rows"),
        (5, 0.5, False, 15, -1, "indices"),
        (9, 0.2, True, 20, 0, "front"),
        (3, 0.0, False, 4, 0, "indices"),
    ],
)
def test_suppression_leaves_gaps_or_gives_indices(most, threshold, force, top_k, id_index, form):
    data, counts = scene(most + 1), np.array([23, 0, 17], "int32")
    names = np.tile(np.arange(23, dtype="int32")[::-1], (3, 1))
    found = evaluate(
        lambda *inputs: topi.vision.non_max_suppression(
            *inputs, most, threshold, force, top_k, 2, 1, id_index, form == "indices", form == "front"
        ),
        data,
        counts,
        names,
    )
    for image, rows in enumerate(data):
        chosen = survivors(rows, counts[image], most, threshold, force, top_k, id_index)
        if form != "rows":
            chosen = [i for i in chosen if i >= 0 and (form == "indices" or rows[i, 0] >= 0)]
        if form == "indices":
            same(found[0][image], [*names[image, chosen], *[-1] * (23 - len(chosen))])
            same(found[1][image], [len(chosen)])
        else:
            padded = [*chosen, *[-1] * (23 - len(chosen))]
            same(found[image], [rows[i] if i >= 0 else [-1] * 6 for i in padded])


def test_valid_rows_come_to_the_front():
    data = scene(0)
    counts, rows, indices = evaluate(lambda X: topi.vision.get_valid_counts(X, 0.25), data)
    for image, count in enumerate(counts):
        (valid,) = np.nonzero((data[image, :, 0] >= 0) & (data[image, :, 1] > 0.25))
        assert count == len(valid)
        same(indices[image], [*valid, *[-1] * (23 - count)])
        same(rows[image], [*data[image, valid], *[[-1] * 6] * (23 - count)])


def test_detection_takes_anchors_for_each_image_and_uses_the_first():
    anchors = np.array([[[0, 0, 0.5, 0.5], [0, 0, 0.5, 0.5], [0.5, 0.5, 1, 1]], [[0.25, 0, 1, 1]] * 3], "float32")
    scores = np.array([[[0, 0, 0], [0.75, 0.5, 0.25]]] * 2, "float32")
    found = evaluate(topi.vision.ssd.multibox_detection, scores, np.zeros((2, 12), "float32"), anchors)
    same(found, list(itertools.repeat([[0, 0.75, 0, 0, 0.5, 0.5], [-1] * 6, [0, 0.25, 0.5, 0.5, 1, 1]], 2)))
