"""`take`, `strided_slice` and `gelu` against NumPy, and what the batched and grouped operators refuse."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tekit
from tekit import ops, te
from tests.ops.detection_references import TARGETS, compiled, run

EVERY_TARGET = [*TARGETS, "numba"]
TABLE = np.arange(5 * 7 * 12, dtype="float32").reshape(5, 7, 12)


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_take(target):
    near, far = np.random.default_rng(0).integers(-5, 5, (2, 3)), np.int8([-128, -6, -1, 0, 4, 5, 127])

    def cases(module, a, near, far):
        inside = [module.take(a, near, axis) for axis in (None, 0, -1)]
        outside = [module.take(a, far, 1, mode=mode) for mode in ("wrap", "clip")]
        return [*inside, *outside, module.take(a, -2, 1), module.take(a, [3, 0], 0)]

    found = run(lambda *given: cases(ops, *given), [TABLE, near, far], target)
    for each, expected in zip(found, cases(np, TABLE, near, far), strict=True):
        assert_array_equal(each, expected, strict=True)


@pytest.mark.parametrize("target", TARGETS)
def test_take_raises_out_of_range(target):
    call = compiled(lambda a, at: ops.take(a, at, 0), [TABLE, np.int64([0])], target)
    for index in 5, -6, 2**32, -(2**63):
        with pytest.raises(tekit.RunError):
            call(TABLE, np.int64([index]))


def test_the_largest_unsigned_index_is_not_negative():
    a, at = np.float32([10, 11, 12, 13, 14, 15, 16]), np.uint64([2**64 - 1, 2])
    wrapped, clipped = run(lambda a, at: [ops.take(a, at, 0, mode) for mode in ("wrap", "clip")], [a, at], "cpu")
    assert_array_equal([wrapped, clipped], [[a[(2**64 - 1) % 7], 12], [16, 12]])
    with pytest.raises(tekit.RunError):
        run(ops.take, [a, at], "cpu")


@pytest.mark.parametrize("target", EVERY_TARGET)
def test_slices(target):
    def cases(a):
        return [
            ops.strided_slice(a, [1, -1], [99, 0], [2, -3]),
            ops.strided_slice(a, [2, None], [-1, 3], axes=[-1, 0]),
            a[1:, 3, ::-1] * a[:-1, 0],
        ]

    expected = [TABLE[1:99:2, -1:0:-3], TABLE[:3, :, 2:-1], TABLE[1:, 3, ::-1] * TABLE[:-1, 0]]
    for each, right in zip(run(cases, [TABLE], target), expected, strict=True):
        assert_array_equal(each, right, strict=True)


@pytest.mark.parametrize("target", ["cpu", "sim"])
def test_symbolic_sizes(target):
    A, At = te.placeholder((te.var("n"), te.var("m"))), te.placeholder((te.var("k"),), "int32")
    B = ops.take(A[1:, ::2], At, 0)
    a, at = TABLE[0], np.int32([5, -6, 2])
    tekit.build(ops.schedule(B, target), [A, At, B], target)(a, at, b := np.ones((3, 6), "float32"))
    assert_array_equal(b, a[1:, ::2][at])


@pytest.mark.parametrize("target", EVERY_TARGET)
@pytest.mark.parametrize(("dtype", "unit"), [("float32", 3e-7), ("float64", 1e-15), ("float16", 5e-4)])
def test_gelu(target, dtype, unit):
    if (target, dtype) == ("numba", "float16"):
        dtype, unit = "int16", 3e-7
    x = np.append(np.random.default_rng(0).normal(0, 3, 500), [0, -30000, 30000]).astype(dtype)
    exact, by_tanh = run(lambda x: [ops.gelu(x), ops.gelu(x, "tanh")], [x], target)
    x = x.astype("float64")
    shares = np.vectorize(math.erf)(x / 2**0.5), np.tanh((2 / np.pi) ** 0.5 * (x + 0.044715 * x**3))
    for found, share in zip((exact, by_tanh), shares, strict=True):
        assert found.dtype == ("float32" if dtype == "int16" else dtype)
        assert_allclose(found / np.maximum(abs(x), 1), x * (1 + share) / 2 / np.maximum(abs(x), 1), 0, unit)


def images(channels, outputs, width, groups, **options):
    x, w = te.placeholder((1, channels, 8, 8)), te.placeholder((outputs, width, 3, 3))
    return ops.conv2d(x, w, groups=groups, **options)


@pytest.mark.parametrize(
    ("define", "words"),
    [
        (lambda a: ops.take(a, a), "integer indices"),
        (lambda a: ops.take(a, [0], 3), "axis 3"),
        (lambda a: ops.take(a, [0], mode="fast"), "no mode"),
        (lambda a: ops.take(a[:0], [0], 0), "empty axis"),
        (lambda a: ops.strided_slice(a, [0, 0], [1, 1], axes=[1]), "2 ranges for 1 axes"),
        (lambda a: ops.strided_slice(a, [0], [1], [0]), "steps of `0`"),
        (lambda a: ops.gelu(a, True), "no approximation"),
        (lambda a: ops.batch_matmul(a, a), "cannot multiply"),
        (lambda a: ops.batch_matmul(a, a[:2], transpose_b=True), "do not broadcast"),
        (lambda a: ops.batch_matmul(a, a[0, 0, :]), "2 dimensions"),
        (lambda a: images(8, 8, 4, 0), "cannot have 0 groups"),
        (lambda a: images(8, 8, 8, 2), "takes 8 for each of 2 groups"),
        (lambda a: images(8, 5, 4, 2), "cannot be shared equally"),
        (lambda a: images(8, 8, 4, 2, algorithm="winograd"), "takes no groups"),
    ],
)
def test_refusals(define, words):
    with pytest.raises(tekit.DefinitionError, match=words):
        define(te.placeholder(TABLE.shape))
