"""`split`, `stack`, `tile`, `repeat`, `flip` and adaptive pooling, under the library's schedules, against NumPy."""

import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tekit
from tekit import ops, te
from tests.ops.detection_references import TARGETS, run

IMAGES = np.random.default_rng(0).integers(-9, 10, (2, 3, 5, 7)).astype("float32")


@pytest.mark.parametrize("target", TARGETS)
def test_pieces(target):
    def cases(module, x):
        cut = [*module.split(x, 2), *module.split(x, [2, -1], -1)]
        copied = [module.tile(x, (2, 1)), module.tile(x[0, 0, :], (2, 1, 3)), module.repeat(x, 3, -2)]
        return [*cut, *copied, module.stack([x, module.flip(x, 2)], 1)]

    for found, expected in zip(run(lambda x: cases(ops, x), [IMAGES], target), cases(np, IMAGES), strict=True):
        assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("target", TARGETS)
def test_adaptive_pooling(target):
    def cells(size, count):
        return [slice(cell * size // count, math.ceil((cell + 1) * size / count)) for cell in range(count)]

    cases = [("max", np.max, (3, 9)), ("avg", np.mean, (2, 4)), ("avg", np.mean, (5, 1))]
    results = run(lambda x: [ops.adaptive_pool2d(x, kind, size) for kind, _, size in cases], [IMAGES], target)
    for found, (_, reduce, (rows, columns)) in zip(results, cases, strict=True):
        expected = [[reduce(IMAGES[..., h, w], (2, 3)) for w in cells(7, columns)] for h in cells(5, rows)]
        assert_allclose(found, np.transpose(expected, (2, 3, 0, 1)), atol=1e-6)


@pytest.mark.parametrize(
    ("define", "words"),
    [
        (lambda x: ops.split(x, 2, 1), "2 equal pieces"),
        (lambda x: ops.tile(x, (0, 1)), "positive whole number"),
        (lambda x: ops.stack([x, x[1:]]), "cannot join"),
        (lambda x: ops.adaptive_pool2d(x, "sum", 2), "no pooling called"),
    ],
)
def test_refusals(define, words):
    with pytest.raises(tekit.DefinitionError, match=words):
        define(te.placeholder(IMAGES.shape))
