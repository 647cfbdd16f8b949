"""The oracle against NumPy written by hand."""

import tracemalloc
from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import tekit
from tekit import te, tir
from tekit.backends.oracle import evaluate, make_trial, points, telling_arguments
from tests.fuzz.pipelines import random_pipeline

rng = np.random.default_rng(0)


def integers(*shape, dtype="float32"):
    return rng.integers(-4, 5, shape).astype(dtype)


@pytest.fixture(params=[None, 40], ids=["whole", "tiled"])
def tiling(request, monkeypatch):
    if request.param:
        monkeypatch.setattr(points, "ELEMENTS_AT_ONCE", request.param)


def argmax_reducer():
    return te.comm_reducer(
        lambda x, y: (te.if_then_else(x[1] >= y[1], x[0], y[0]), te.if_then_else(x[1] >= y[1], x[1], y[1])),
        lambda index, value: (tir.const(-1, index), te.min_value(value)),
    )


@pytest.mark.parametrize("seed", range(0, 120, 20))
def test_random_pipelines(seed, monkeypatch):
    monkeypatch.setattr(points, "ELEMENTS_AT_ONCE", 1000 if seed % 40 else 1 << 22)
    for each in range(seed, seed + 20):
        pipeline = random_pipeline(np.random.default_rng(each))
        for found, right in zip(evaluate([*pipeline.outputs], pipeline.inputs), pipeline.outputs.values(), strict=True):
            assert_array_equal(found, right)


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64", "int8", "uint8", "int64", "uint64"])
def test_matmul_wraps_as_its_type_does(dtype, tiling):
    A, B, k = te.placeholder((5, 13), dtype), te.placeholder((13, 7), dtype), te.reduce_axis((0, 13))
    C = te.compute((5, 7), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k))
    a, b = integers(5, 13, dtype=dtype), integers(13, 7, dtype=dtype)
    if "int" in dtype:
        a = a * (np.iinfo(dtype).max // 5)
    assert_array_equal(evaluate(C, {A: a, B: b}), a @ b, strict=True)


def test_a_sum_counts_steps_that_its_terms_ignore(tiling):
    A, k = te.placeholder((3,)), te.reduce_axis((2, 9))
    C = te.compute((3, 2), lambda i, j: te.sum(A[i] * 2, axis=k, init=A[j]))
    a = integers(3)
    assert_array_equal(evaluate(C, {A: a}), 14 * a[:, None] + a[:2])


def test_the_branch_not_taken_neither_reads_nor_divides(tiling):
    A, D = te.placeholder((5,), "int32"), te.placeholder((7,), "int32")
    B = te.compute((7,), lambda i: te.if_then_else(te.all(i >= 2, D[i] != 0, A[i - 2] > -9), A[i - 2] // D[i], 9))
    a, d = np.int32([8, 7, -6, 5, 4]), np.int32([0, 1, 2, 0, 4, 0, -3])
    assert evaluate(B, {A: a, D: d}).tolist() == [9, 9, 4, 9, -2, 9, -2]


def test_a_bad_read_or_division_is_named():
    A, D = te.placeholder((3,), "int32", "A"), te.placeholder((3,), "int32", "D")
    inputs = {A: np.int32([1, 2, 3]), D: np.int32([0, -1, 2])}
    with pytest.raises(tekit.RunError, match=r"`B` reads `A\[.*D\[i\].*` out of range"):
        evaluate(te.compute((3,), lambda i: A[D[i]], "B"), inputs)
    with pytest.raises(tekit.RunError, match="divides by zero"):
        evaluate(te.compute((3,), lambda i: A[i] % D[i], "B"), inputs)


def test_where_hides_infinities_and_bad_reads(tiling):
    A, k = te.placeholder((6,)), te.reduce_axis((0, 9))
    C = te.compute((), lambda: te.sum(A[k] * A[k], axis=k, where=te.all(k < 6, A[k] < 100)))
    assert evaluate(C, {A: np.float32([1, np.inf, 2, np.nan, 3, 4])}) == 30


@pytest.mark.parametrize("name", ["sum", "max", "min", "product"])
def test_extents_that_depend_on_axes(name, tiling):
    reducer = getattr(te, name, None) or te.comm_reducer(lambda x, y: x * y, lambda dtype: 1)
    A = te.placeholder((7, 7), "int64")

    def rule(i):
        k = te.reduce_axis((i // 2, i + 1))
        m = te.reduce_axis((k, i + 1))
        return reducer(A[k, m], axis=[k, m])

    a = integers(7, 7, dtype="int64") | 1
    function = getattr(np, name.removesuffix("uct"))
    right = [function([a[k, m] for k in range(i // 2, i + 1) for m in range(k, i + 1)]) for i in range(7)]
    assert evaluate(te.compute((7,), rule), {A: a}).tolist() == right


def sparse_product():
    V, X = te.placeholder((23,), name="V"), te.placeholder((5,), name="X")
    columns, rows = te.placeholder((23,), "int32", "columns"), te.placeholder((8,), "int32", "rows")

    def rule(i):
        k = te.reduce_axis((rows[i], rows[i + 1]))
        return te.sum(V[k] * X[columns[k]], axis=k)

    return [V, X, columns, rows, te.compute((7,), rule)]


def test_extents_that_depend_on_data_get_valid_inputs(tiling):
    args = sparse_product()
    v, x, columns, rows, _ = arrays = telling_arguments(args)
    assert len(set(columns)) > 3 and rows[-1] - rows[0] > 8
    right = [(v[a:b] * x[columns[a:b]]).sum() for a, b in pairwise(rows)]
    assert evaluate(args[-1], dict(zip(args[:-1], arrays, strict=False))).tolist() == right


def test_a_reducer_that_depends_on_order_is_folded_in_order(tiling):
    horner = te.comm_reducer(lambda x, y: x * 3 + y, lambda dtype: 0)
    A, k, m = te.placeholder((17, 19), "int32"), te.reduce_axis((0, 17)), te.reduce_axis((0, 19))
    a = integers(17, 19, dtype="int32")
    right = sum(int(each) * 3**power for power, each in enumerate(a.ravel()[::-1])) % 2**32
    assert evaluate(te.compute((), lambda: horner(A[k, m], axis=[k, m])), {A: a}).astype("uint32") == right


@pytest.mark.parametrize("length", [11, 301])
def test_argmax_takes_the_first_and_knows_its_ties(length, tiling):
    A, k = te.placeholder((2, length)), te.reduce_axis((0, length))
    where, best = te.compute((2,), lambda i: argmax_reducer()((k, A[i, k]), axis=k))
    a = integers(2, length)
    a[0, 6] = a[1, 3] = a[1, 8] = 9
    expected = make_trial([A, where, best], {A: a}).expected
    assert expected[where].data.tolist() == [6, 3] and expected[where].error.tolist() == [0, 5]
    assert expected[best].data.tolist() == [9, 9] and expected[best].error is None


def test_scan_with_a_stage_inside():
    X, W, state = te.placeholder((6, 3)), te.placeholder((3, 3)), te.placeholder((6, 3))
    k = te.reduce_axis((0, 3))
    mixed = te.compute((6, 3), lambda t, i: te.sum(state[t - 1, k] * W[k, i], axis=k))
    update = te.compute((6, 3), lambda t, i: mixed[t, i] + X[t, i])
    result = te.scan(te.compute((1, 3), lambda t, i: X[0, i]), update, state)
    x, w = integers(6, 3), integers(3, 3)
    rows = [x[0]]
    for row in x[1:]:
        rows.append(rows[-1] @ w + row)
    assert_array_equal(evaluate(result, {X: x, W: w}), rows)


def test_sizes_come_from_shapes_and_names_are_keys():
    n, scale = te.var("n"), te.var("scale", "float32")
    A = te.placeholder((n + 2,), name="A")
    B = te.compute((n,), lambda i: (A[i] + A[i + 2]) * scale)
    a = integers(9)
    assert_allclose(evaluate(B, {"A": a}, {"scale": 0.5}), (a[:-2] + a[2:]) / 2)
    assert evaluate(B, {A: a[:2]}, {scale: 1}).shape == (0,)
    with pytest.raises(tekit.ArgumentError, match="needs a value for scale"):
        evaluate(B, {A: a})
    with pytest.raises(tekit.ArgumentError, match="holds float64"):
        evaluate(B, {A: a.astype(float)}, {scale: 1})


def test_memory_does_not_grow_with_the_steps(monkeypatch):
    monkeypatch.setattr(points, "ELEMENTS_AT_ONCE", 1 << 16)
    A, k = te.placeholder((160, 160)), te.reduce_axis((0, 160))
    C = te.compute((160, 160), lambda i, j: te.min(A[i, k] + A[k, j], axis=k))
    a = integers(160, 160)
    tracemalloc.start()
    found = evaluate(C, {A: a})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 160**3
    assert_array_equal(found, (a[:, :, None] + a).min(1))


def test_trials_are_remembered_by_meaning():
    def trial(step, name="A"):
        A = te.placeholder((9,), name=name)
        B = te.compute((4,), lambda i: A[i + step] * 2)
        made = make_trial([A, B])
        assert_array_equal(made.expected[B].data, made.inputs[A][step : step + 4] * 2)
        return made.expected[B]

    assert trial(1) is trial(1, "other")
    assert trial(1) is not trial(2)


def test_given_inputs_are_remembered_by_their_values():
    A = te.placeholder((4,))
    B, a = te.compute((4,), lambda i: A[i] * 2), np.ones(4, "float32")
    first = make_trial([A, B], {A: a})
    a[0] = 5
    assert make_trial([A, B], {A: a}).expected[B].data.tolist() == [10, 2, 2, 2]
    again = make_trial([A, B], {A: np.ones(4, "float32")})
    assert again.expected[B] is first.expected[B] and again.inputs[A].tolist() == [1, 1, 1, 1]
