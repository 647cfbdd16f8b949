"""A slice of a whole tensor is NumPy's, whether its sizes are constant or symbolic."""

import numpy as np
import pytest

import tekit
from tekit import te


def random_key(rng, shape):
    def end():
        return None if rng.random() < 0.3 else int(rng.integers(-9, 10))

    key = [slice(end(), end(), [None, 1, 2, 3, -1, -2][rng.integers(6)]) for _ in shape]
    at = rng.integers(len(shape))
    key[at] = [key[at], ..., int(rng.integers(-2, 2))][rng.integers(3)]
    if rng.random() < 0.3:
        key.insert(rng.integers(len(key)), None)
    return tuple(key)


@pytest.mark.parametrize("is_symbolic", [False, True])
@pytest.mark.parametrize("seed", range(25))
def test_random_slices(seed, is_symbolic):
    a = np.arange(7 * 5 * 2, dtype="float32").reshape(7, 5, 2)
    key = random_key(np.random.default_rng(seed), a.shape)
    A = te.placeholder([te.var(name) for name in "nmk"] if is_symbolic else a.shape, name="A")
    B = A[key]
    found = np.full(a[key].shape, -1, "float32")
    tekit.build(te.create_schedule(B.op), [A, B], "sim")(a, found)
    np.testing.assert_array_equal(found, a[key])


def test_an_end_may_be_a_scalar_argument():
    A, end = te.placeholder((7,), name="A"), te.var("end")
    B = A[:end]
    f, a = tekit.build(te.create_schedule(B.op), [A, end, B], "sim"), np.arange(7, dtype="float32")
    for value in -9, -2, 0, 3, 9:
        found = np.full_like(a[:value], -1)
        f(a, value, found)
        np.testing.assert_array_equal(found, a[:value])


@pytest.mark.parametrize(
    ("key", "words"),
    [
        (np.s_[::0], "steps of `0`"),
        (np.s_[:, :, :], "at most 2 indices"),
        (np.s_[..., ...], "at most once"),
        (np.s_[0.5:], "must be an integer"),
        (np.s_[:, te.placeholder((2,), "int32")], "ops.take"),
        (np.s_[:, 5], "5"),
    ],
)
def test_refusals(key, words):
    A = te.placeholder((3, 5), name="A")
    with pytest.raises(tekit.DefinitionError, match=words):
        B = A[key]
        tekit.lower(te.create_schedule(B.op), [A, B])
