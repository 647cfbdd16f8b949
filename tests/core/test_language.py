import copy
import itertools
import math

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tekit
from tekit import te, tir
from tests.core.running import run, small

everywhere = pytest.mark.parametrize("target", ["sim", "cpu", "opencl"])


def test_every_way_to_index_is_one_element():
    A, i, j = te.placeholder((3, 4)), te.var("i"), te.var("j")
    assert A[i, j] is A[i][j] is A(i, j) is A[[i, j]] is A(*(i, j))


@everywhere
def test_no_dimensions_star_indices_and_tuples(target):
    A, S = te.placeholder((3, 5), name="A"), te.placeholder((), name="S")
    B, C = te.compute(A.shape, lambda *at: (A(*at) * S, A(*at) > S[()]), name="BC", tag="pair", attrs={"n": 2})
    k = te.reduce_axis((1, 4), "k")
    D = te.compute((), lambda: te.sum(B[2, k], axis=k))
    a = small(3, 5)
    b, c, d = run(None, [A, S, B, C, D], a, np.array(3, "float32"), target=target)
    assert (B.op.tag, B.op.attrs, B.name, C.dtype) == ("pair", {"n": 2}, "BC.v0", "bool")
    assert_array_equal(b, a * 3), assert_array_equal(c, a > 3), assert_array_equal(d, a[2, 1:4].sum() * 3)


@pytest.mark.parametrize(
    ("left", "right", "result"),
    [
        ("int8", 1, "int32"),
        ("uint32", 1, "uint32"),
        ("int32", 2654435761, "int64"),
        ("float16", 2, "float16"),
        ("float16", 2.0, "float32"),
        ("float64", 0.1, "float64"),
        ("int64", 2.0, "float32"),
        ("int8", "uint8", "uint8"),
        ("int16", "uint8", "int16"),
    ],
)
def test_mixed_types_meet_as_in_tvm(left, right, result):
    other = te.placeholder((), right)() if isinstance(right, str) else right
    assert (te.placeholder((), left)() * other).dtype == result


def test_float64_keeps_a_literals_digits():
    A = te.placeholder((1,), "float64")
    assert run(None, [A, te.compute((1,), lambda i: A[i] * 0.1)], np.ones(1))[0] == 0.1


@everywhere
def test_floor_and_truncating_division_of_axes_and_data(target):
    A = te.placeholder((9,), "int32")
    rules = [lambda x: x // 3, lambda x: x % -3, lambda x: te.truncdiv(x, 3), lambda x: te.truncmod(x, 3)]
    results = te.compute((9,), lambda i: [rule(x) for x in (i - 4, A[i]) for rule in rules])
    a = np.arange(-4, 5, dtype="int32")
    assert_array_equal(run(None, [A, *results], a, target=target), [a // 3, a % -3, np.fix(a / 3), np.fmod(a, 3)] * 2)


@pytest.mark.parametrize("inline", [False, True])
def test_a_stored_index_wraps_whether_or_not_it_is_inlined(inline):
    P = te.compute((5,), lambda i: i * 1_000_000_007, name="P")
    C = te.compute((5,), lambda i: P[i] // 7)
    s = te.create_schedule(C.op)
    if inline:
        s[P].compute_inline()
    assert_array_equal(run(s, [C]), (np.arange(5) * 1_000_000_007).astype("int32") // 7)


def test_composed_math_functions():
    A = te.placeholder((6,))
    rules = [te.sigmoid, lambda x: te.rsqrt(abs(x)), te.round, te.nearbyint, lambda x: x % 2.0, lambda x: x**2]
    results = te.compute((6,), lambda i: [rule(A[i]) for rule in [*rules, te.isnan, te.isinf, te.isfinite]])
    a = np.array([-2.5, 0.5, 1.5, 3, math.inf, math.nan], "float32")
    with np.errstate(invalid="ignore"):
        right = [1 / (1 + np.exp(-a)), abs(a) ** -0.5, [-3, 1, 2, 3, *a[4:]], np.rint(a), a % 2, a * a]
    found = run(None, [A, *results], a)
    assert_allclose(found[:6], right, rtol=1e-6)
    assert_array_equal(found[6:], [np.isnan(a), np.isinf(a), np.isfinite(a)])


def test_max_starts_below_every_float():
    A, k = te.placeholder((3,)), te.reduce_axis((0, 3))
    assert run(None, [A, te.compute((), lambda: te.max(A[k], axis=k))], np.full(3, -np.inf, "float32")) == -np.inf


@everywhere
def test_rows_of_a_sparse_matrix_end_where_data_says(target):
    ends, values = te.placeholder((6,), "int32", "ends"), te.placeholder((9,), name="values")

    def row(i):
        k = te.reduce_axis((ends[i], ends[i + 1]), "k")
        return te.sum(values[k], axis=k)

    Y = te.compute((5,), row)
    s = te.create_schedule(Y.op)
    s[Y].split(Y.op.axis[0], 2), s[Y].unroll(s[Y].split(Y.op.reduce_axis[0], 2)[1])
    at, data = np.array([0, 3, 3, 8, 9, 9], "int32"), small(9)
    assert_array_equal(
        run(s, [ends, values, Y], at, data, target=target), [data[a:b].sum() for a, b in itertools.pairwise(at)]
    )
    with pytest.raises(tekit.RunError, match="`values` at index 9"):
        run(s, [ends, values, Y], at + 1, data, target=target)


@everywhere
def test_a_guarded_gather_and_division_do_not_fault(target):
    T, X = te.placeholder((4,), "int32", "T"), te.placeholder((5,), "int32", "X")
    Y = te.compute((5,), lambda i: te.if_then_else(te.all(X[i] > 0, X[i] < 4), T[X[i]] // X[i], -1))
    s = te.create_schedule(Y.op)
    s[Y].vectorize(Y.op.axis[0])
    assert "checked" not in str(tekit.lower(s, [T, X, Y]))
    table, picks = np.array([5, 6, 7, 9], "int32"), np.array([0, 3, 99, -7, 2], "int32")
    assert_array_equal(run(s, [T, X, Y], table, picks, target=target), [-1, 3, -1, -1, 3])


def test_a_read_that_only_sizes_decide_is_checked_once_for_each_call():
    n, m = te.var("n"), te.var("m")
    A = te.placeholder((n,), name="A")
    B = te.compute((m,), lambda i: A[i + 1], name="B")
    s = te.create_schedule(B.op)
    assert "checked" not in str(tekit.lower(s, [A, B]))
    assert_array_equal(run(s, [A, B], small(5), shapes=[(4,)]), small(5)[1:])
    assert run(s, [A, B], small(0), shapes=[(0,)]).size == 0
    with pytest.raises(tekit.ArgumentError, match="`B` reads `A`"):
        run(s, [A, B], small(5), shapes=[(5,)])


@pytest.mark.parametrize("dtype", ["int32", "int64"])
def test_sizes_of_either_width_and_scalar_arguments(dtype):
    n, shift, gain = te.var("n", dtype), te.var("shift"), te.var("gain", "float32")
    A = te.placeholder((n + 1,), name="A")
    B = te.compute((n,), lambda i: A[i + 1] * gain + (i + shift))
    s = te.create_schedule(B.op)
    s[B].vectorize(s[B].split(B.op.axis[0], 4)[1])
    found = run(s, [A, shift, gain, B], small(8), -3, 2.0, shapes=[(7,)], target="cpu")
    assert_array_equal(found, small(8)[1:] * 2 + np.arange(7) - 3)


def test_whole_tensors_broadcast():
    A, B = te.placeholder((3, 1, 5)), te.placeholder((4, 1))
    a, b = small(3, 1, 5), small(4, 1)
    assert_array_equal(run(None, [A, B, (1 - A * B).astype("int16")], a, b), 1 - a * b)


def test_axes_tensors_and_shapes_behave_in_python_containers():
    A = te.placeholder((3, 4))
    B = te.compute(A.shape, lambda i, j: A[i, j])
    i, j = B.op.axis
    assert [i, j].index(j) == 1 and {i: 1, j: 2}[j] == 2 and B not in [A] and i != j
    assert A.shape == (3, 4) == tuple(A.shape) and A.shape[:1] + [5] == [3, 5] and A.shape != [3, te.var()]
    assert np.zeros(A.shape).size == int(np.prod(A.shape)) == A.shape[0].value * 4
    assert copy.deepcopy(A.shape[0]) is A.shape[0] and isinstance(A.shape[0], tir.IntImm)


def test_a_long_sum_and_a_shared_tower_lower_and_run():
    A = te.placeholder((1200,), "int32")

    def tower(x):
        for _ in range(60):
            x = x * x + 1
        return x

    S, T = te.compute((1,), lambda _: (sum(A[n] for n in range(1200)), tower(A[0])))
    assert len(str(tekit.lower(te.create_schedule(S.op), [A, S, T]))) < 50_000
    a = small(1200, dtype="int32")
    assert_array_equal(run(None, [A, S, T], a, target="cpu"), [[a.sum()], tower(a[:1])])


@everywhere
def test_a_scan_with_two_states_and_an_inner_stage(target):
    rows, width = te.var("rows"), 5
    X = te.placeholder((rows, width), name="X")
    first, second = te.placeholder(X.shape, name="first"), te.placeholder(X.shape, name="second")
    starts = [te.compute((1, width), lambda _, i, n=n: X[0, i] * n) for n in (1, 2)]
    doubled = te.compute(X.shape, lambda t, i: first[t - 1, width - 1 - i] * 2, name="doubled")
    updates = (
        te.compute(X.shape, lambda t, i: doubled[t, i] + X[t, i]),
        te.compute(X.shape, lambda t, i: second[t - 1, i] - first[t - 1, i]),
    )
    results = te.scan(starts, updates, [first, second], inputs=[X])
    s = te.create_schedule(results[0].op)
    for tensor in (*starts, doubled, *updates) if target != "cpu" else ():
        s[tensor].bind(tensor.op.axis[1], te.thread_axis("threadIdx.x"))
    x = small(6, width)
    a, b = x.copy(), x * 2
    for t in range(1, 6):
        a[t], b[t] = a[t - 1, ::-1] * 2 + x[t], b[t - 1] - a[t - 1]
    assert_array_equal(run(s, [X, *results], x, shapes=[x.shape] * 2, target=target), [a, b])


@pytest.mark.parametrize("gathers", [False, True])
def test_nested_selects_that_share_a_read_are_judged_quickly(gathers):
    A, flags = te.placeholder((te.var("n"),)), te.placeholder((40,), "int32")

    def rule(i):
        value = A[flags[0]] if gathers else A[i]
        for step in range(40):
            value = te.if_then_else(flags[step], value + 1, value - 2)
        return value

    found = run(
        None, [A, flags, te.compute(A.shape, rule)], small(3), np.ones(40, "int32"), shapes=[(3,)], target="cpu"
    )
    assert_array_equal(found, (small(3)[[1, 1, 1]] if gathers else small(3)) + 40)
