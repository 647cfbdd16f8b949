"""No schedule changes which operations round, reorders a reducer that minds, or merges identities into a NaN."""

import numpy as np
import pytest

import tekit
from tekit import te
from tests.core.running import run

X = np.random.default_rng(0).uniform(1, 2, 64).astype("float32")


def on(target, s):
    if target == "opencl":
        for stage in s.stages:
            if isinstance(stage.op, te.ComputeOp) and not (stage.inlined or stage.attachment):
                stage.bind(stage.op.axis[0], te.thread_axis("threadIdx.x"))
    return s


@pytest.mark.parametrize("target", ["cpu", "opencl", "sim"])
@pytest.mark.parametrize("placement", ["root", "inline", "attached"])
def test_a_product_from_another_stage_is_rounded_wherever_that_stage_stands(target, placement):
    A, B = te.placeholder((64,), name="A"), te.placeholder((64,), name="B")
    P = te.compute((64,), lambda i: A[i] * A[i], "P")
    D = te.compute((64,), lambda i: P[i] - B[i], "D")
    s = te.create_schedule(D.op)
    if placement == "inline":
        s[P].compute_inline()
    if placement == "attached":
        s[P].compute_at(s[D], D.op.axis[0])
    assert not run(on(target, s), [A, B, D], X, X * X, target=target).any()


@pytest.mark.parametrize("target", ["cpu", "opencl"])
def test_equal_products_in_one_rule_cancel_exactly(target):
    A, B = te.placeholder((64,), name="A"), te.placeholder((64,), name="B")
    D = te.compute((64,), lambda i: A[i] * A[i] - B[i] * B[i], "D")
    assert not run(on(target, te.create_schedule(D.op)), [A, B, D], X, X, target=target).any()


@pytest.mark.parametrize(
    "rule",
    [
        lambda a, b, c: a * b + c,
        lambda a, b, c: c - a * b,
        lambda a, b, c: te.if_then_else(a > 0, a * b, 0.0) + c,
        lambda a, b, c: (a * b) * te.if_then_else(a > 0, 1.0, 2.0) - c,
    ],
)
def test_every_loop_structure_rounds_alike(rule):
    A, B, C = (te.placeholder((64,), name=name) for name in "ABC")
    D = te.compute((64, 64), lambda i, j: rule(A[i], B[i], C[j]), "D")
    results = []
    for mark in None, "vectorize", "unroll":
        s = te.create_schedule(D.op)
        if mark:
            getattr(s[D], mark)(D.op.axis[1])
        results.append(run(s, [A, B, C, D], X, X[::-1].copy(), X * 3, target="cpu"))
    s = te.create_schedule(D.op)
    s[D].reorder(*D.op.axis[::-1])
    results.append(run(s, [A, B, C, D], X, X[::-1].copy(), X * 3, target="cpu"))
    assert all(np.array_equal(results[0], each) for each in results)


def test_a_sum_of_products_is_fused_and_stays_so_when_saved(tmp_path):
    A, k = te.placeholder((8, 8), name="A"), te.reduce_axis((0, 8), "k")
    C = te.compute((8, 8), lambda i, j: te.sum(A[i, k] * A[k, j], k), "C")
    tekit.save(tekit.build(te.create_schedule(C.op), [A, C]), tmp_path / "f.json")
    assert "fmuladd" in tekit.load(tmp_path / "f.json").get_source("llvm")


def clamp(x, limit):
    return te.max(te.min(x, te.const(limit, x.dtype)), te.const(-limit, x.dtype))


def reduced(combine, dtype, identity=0):
    A, k = te.placeholder((16,), dtype), te.reduce_axis((0, 16), "k")
    B = te.compute((1,), lambda _: te.comm_reducer(combine, lambda dtype: identity)(A[k], axis=k), "B")
    s = te.create_schedule(B.op)
    return s, B, s[B].split(k, 4)


@pytest.mark.parametrize(
    ("combine", "dtype"),
    [
        *[(lambda x, y, limit=limit: clamp(x + y, limit), "float32") for limit in (1e-3, 1000.0, 1e12, 1e30)],
        *[(lambda x, y, limit=limit: clamp(x + y, limit), "int32") for limit in (127, 32767, 10**9)],
        (lambda x, y: clamp(x + y, 30000.0), "float16"),
        (lambda x, y: te.if_then_else(y == 12345, 0, x + y), "int32"),
        (lambda x, y: te.if_then_else(y == -999.0, 0.0, x + y), "float64"),
        (lambda x, y: te.if_then_else(x > 1e6, x, x + y), "float32"),
        (lambda x, y: x * 0.999 + y, "float32"),
    ],
)
def test_a_reducer_whose_order_matters_only_far_from_zero_is_not_reordered(combine, dtype):
    s, B, (outer, inner) = reduced(combine, dtype)
    with pytest.raises(tekit.ScheduleError, match="not associative"):
        s[B].reorder(inner, outer)


@pytest.mark.parametrize(
    ("combine", "dtype", "identity"),
    [
        *[(lambda x, y: x + y, dtype, 0) for dtype in ("float16", "float32", "float64", "int8", "uint64")],
        *[(lambda x, y: x * y, dtype, 1) for dtype in ("float16", "float32", "int32")],
        (lambda x, y: x ^ y, "int64", 0),
        (te.hypot, "float32", 0),
        (lambda x, y: x + y - x * y, "float32", 0),
        (lambda x, y: te.min(x + te.abs(y), 1000.0), "float32", 0),
        (lambda x, y: te.max(x, y) + te.log1p(te.exp(-te.abs(x - y))), "float32", -np.inf),
    ],
)
def test_a_reducer_that_only_rounds_differently_is_regrouped(combine, dtype, identity):
    s, B, (_, inner) = reduced(combine, dtype, identity)
    assert s.rfactor(B, inner).shape == [4, 1]


def online_softmax(a, b):
    top = te.max(a[0], b[0])
    return top, a[1] * te.exp(a[0] - top) + b[1] * te.exp(b[0] - top)


def running_mean(a, b):
    count = a[1] + b[1]
    return a[0] + (b[0] - a[0]) * b[1] / count, count


@pytest.mark.parametrize(("how", "target"), [("rfactor", "cpu"), ("threads", "sim"), ("threads", "opencl")])
@pytest.mark.parametrize(("merge", "start"), [(online_softmax, -np.inf), (running_mean, 0.0)])
def test_empty_parts_merge_without_a_nan(merge, start, how, target):
    reducer = te.comm_reducer(merge, lambda first, second: (start, 0.0))
    A, j = te.placeholder((24, 24), name="A"), te.reduce_axis((0, 24), "j")
    results = te.compute((24,), lambda i: reducer((A[i, j], 1.0), axis=j, where=j > i), "R")
    a = np.random.default_rng(0).normal(size=(24, 24)).astype("float32")
    if merge is online_softmax:
        a[:10, 12:20] = -np.inf  # masked scores, which some parts start with
    expected = run(None, [A, *results], a)
    s = te.create_schedule(results[0].op)
    _, inner = s[results[0]].split(j, 8)
    if how == "rfactor":
        s.rfactor(results[0], inner)
    else:
        s[results[0]].bind(results[0].op.axis[0], te.thread_axis("blockIdx.x"))
        s[results[0]].bind(inner, te.thread_axis("threadIdx.x"))
    assert not np.isnan(expected).any()
    tekit.verify(s, [A, *results], target, inputs={A: a})
    np.testing.assert_allclose(run(s, [A, *results], a, target=target), expected, rtol=1e-5, atol=1e-6)
