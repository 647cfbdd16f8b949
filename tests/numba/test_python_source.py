"""The numba text of a program, run as a student would, gives what the simulator gives."""

import numpy as np
import pytest

import tekit
from tekit import te, tir
from tekit.backends.python_source import njit_source
from tests.viz import examples


def pasted(s, args):
    namespace = {}
    exec(njit_source(tekit.lower(s, args)), namespace)
    return namespace["main"]


def agree(s, args, *values):
    ours, theirs = ([np.copy(each) if np.ndim(each) else each for each in values] for _ in range(2))
    pasted(s, args)(*ours)
    tekit.build(s, args, "sim")(*theirs)
    for tensor, found, expected in zip(args, ours, theirs, strict=True):
        np.testing.assert_array_equal(found, expected, tensor.name)


def small(*shape):
    return np.random.default_rng(len(shape)).integers(-4, 5, shape).astype("float32")


def test_a_ragged_parallel_tile_reads_plainly_and_runs():
    s, args = examples.tiled(13, 4, 8)
    source = tekit.build(s, args, "cpu").get_source("python")
    assert "in prange(2):" in source and "C_local = np.empty((4, 8), np.float32)" in source
    agree(s, args, small(13, 13), small(13, 13).T.copy(), small(13, 13))


def test_sizes_come_from_shapes_and_any_name_will_do():
    n, scale = te.var("range"), te.var("np", "float32")
    A = te.placeholder((2 * n + 1,), name='for "中"\n')
    B = te.compute((n,), lambda i: te.if_then_else(i > 0, A[2 * i - 1], 0.1) * scale, name="1.b")
    agree(te.create_schedule(B.op), [A, scale, B], small(11), 0.3, small(5))


@pytest.mark.parametrize("dtype", ["int8", "uint64"])
def test_integer_operators_wrap_and_round_as_the_table_says(dtype):
    limits = np.iinfo(dtype)
    edges = np.array([limits.min, limits.max, 1, 7, 70, *([-1, -7] if limits.min else [])], dtype)
    a, b = (side.ravel() for side in np.meshgrid(edges, edges[edges != 0]))
    x = np.resize(np.float32([np.nan, np.inf, -1e30, 2.5, -0.5, -3.7]), a.shape)
    A, B, X = te.placeholder(a.shape, dtype), te.placeholder(a.shape, dtype), te.placeholder(a.shape)

    def rules(i):
        p, q = A[i], B[i]
        return (
            *((p * q + p) // 3, p // q, p % q, te.truncdiv(p, q), te.truncmod(p, q), p << q, p >> q, ~p ^ q),
            *(tir.popcount(p), te.max(-p, q), X[i].astype(dtype), te.round(X[i]), te.min(X[i], 1.0)),
        )

    results = te.compute(a.shape, rules)
    agree(
        te.create_schedule(results[0].op), [A, B, X, *results], a, b, x, *[np.zeros(a.shape, r.dtype) for r in results]
    )


def test_a_bad_gather_raises_but_not_on_the_side_not_taken():
    A, at = te.placeholder((5,), name="A"), te.placeholder((3,), "int32", name="at")

    def rule(i):
        value = A[at[i]]
        for _ in range(30):  # exponential, were it written out as a tree
            value = te.max(value, value * 0.5)
        return te.if_then_else(at[i] >= 0, value, 0.0)

    B = te.compute((3,), rule)
    f, out = pasted(te.create_schedule(B.op), [A, at, B]), np.zeros(3, "float32")
    f(np.arange(5, dtype="float32"), np.int32([4, -9, 2]), out)
    assert out.tolist() == [4, 0, 2]
    with pytest.raises(ValueError, match="`A`"):
        f(np.arange(5, dtype="float32"), np.int32([4, 5, 2]), out)


def test_what_numba_cannot_say_is_refused():
    A = te.placeholder((4,), "float16")
    B = te.compute((4,), lambda i: A[i] + A[i])
    with pytest.raises(tekit.TargetError, match="float16"):
        njit_source(tekit.lower(te.create_schedule(B.op), [A, B]))
