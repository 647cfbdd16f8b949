import numpy as np
import pytest

import tekit
from tekit import te
from tekit.course.exercises import conv2d as exercises
from tekit.course.tables import show_tables
from tests.course.lessons import fails, solutions


def test_a_stride_belongs_to_the_window_and_not_to_its_taps():
    def answer(X, W):
        ky, kx, c = (te.reduce_axis((0, 3), name) for name in ("ky", "kx", "c"))
        shape = (X.shape[0] - 1) // 2, (X.shape[1] - 1) // 2, 4
        return te.compute(shape, lambda y, x, o: te.sum(X[y + 2 * ky, x + 2 * kx, c] * W[ky, kx, c, o], [ky, kx, c]))

    fails(exercises.strided, answer, "wrong results")


def test_the_thin_filters_cannot_change_places():
    separable = solutions("06_conv2d")["separable"]
    fails(exercises.separable, lambda X, down, across: separable(X, across, down), "wrong results")


def test_multiplying_the_thin_filters_out_first_is_not_enough():
    def answer(X, down, across):
        ky, kx = te.reduce_axis((0, 7), "ky"), te.reduce_axis((0, 7), "kx")
        W = te.compute((7, 7), lambda y, x: down[y] * across[x])
        return te.compute(
            (X.shape[0] - 6, X.shape[1] - 6), lambda y, x: te.sum(X[y + ky, x + kx] * W[ky, kx], [ky, kx])
        )

    fails(exercises.separable, answer, "operations")


@pytest.mark.parametrize(("axis", "because"), [(0, "scratch bytes"), (1, "lanes"), (2, "loads of X")])
def test_patches_at_each_plain_loop(axis, because):
    fails(exercises.little_memory, lambda s, X, W, patches, Y: s[patches].compute_at(s[Y], Y.op.axis[axis]), because)


@pytest.mark.parametrize(
    "given", [({},), ({"a": np.ones((2, 2, 2))},), ({"a": np.ones((99, 99))},), ({"a": [1]}, {"b": 0})]
)
def test_tables_that_cannot_be_drawn(given):
    with pytest.raises(tekit.TekitError, match="table"):
        show_tables(*given)
