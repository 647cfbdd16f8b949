"""What an automatic schedule looks like, and how it can be read, replayed and overruled."""

import numpy as np
import pytest

import tekit
from tekit import auto, ir, ops, te, tune
from tekit.auto import ranking
from tekit.auto.cpu.sketch import CpuScheduler
from tests.cpu.test_instructions import extremes
from tests.ops import dense_references as reference

AVX2 = auto.Processor(32, 16, 2, frozenset({"sse2", "avx2"}))


@pytest.fixture(autouse=True)
def on_one_kind_of_processor(monkeypatch):
    monkeypatch.setattr(auto.Processor, "host", lambda: AVX2)


def times_transposed(name="C", tag="", rows=300):
    A, B = te.placeholder((rows, 200), name="A"), te.placeholder((400, 200), name="B")
    k = te.reduce_axis((0, 200), "k")
    return A, B, te.compute((rows, 400), lambda i, j: te.sum(A[i, k] * B[j, k], k), name, tag)


def shapes_of(statements):
    return [[int(side) for side in stmt.buffer.shape] for stmt in statements if isinstance(stmt, ir.Allocate)]


def test_a_plain_product_is_packed_and_tiled_whatever_it_is_called():
    *inputs, C = times_transposed()
    s = ops.schedule(C)
    panels, tile = shapes_of(ir.walk(tekit.lower(s, [*inputs, C])))
    assert (panels[1:], tile[-2:]) == ([200, 16], [6, 16])
    assert auto.estimate(s, [*inputs, C]).costs[0].limit == "arithmetic"
    other = ops.schedule(times_transposed("pool", "pool2d")[2])
    assert repr(other).replace("pool", "C") == repr(s)


def test_each_step_has_a_reason_and_replays():
    A, B, C = times_transposed()
    Y = ops.softmax(ops.relu(C))
    s = ops.schedule(Y)
    assert all(step.reason for step in s.steps)
    assert "# `B` is packed by each job" in repr(s)
    assert str(tekit.lower(s.replay(), [A, B, Y])) == str(tekit.lower(s, [A, B, Y]))


def test_constants_are_packed_outside_the_jobs():
    A, B, C = times_transposed()
    assert shapes_of(tekit.lower(ops.schedule(C), [A, B, C]).body) == []
    assert shapes_of(tekit.lower(ops.schedule(C, constants=[B]), [A, B, C]).body) == [[25, 200, 16]]
    with pytest.raises(tekit.TekitError, match="not tensors"):
        ops.schedule(C, constants=["B"])


def test_an_epilogue_that_branches_and_joins_stores_nothing():
    A, B, C = times_transposed()
    shifted = C + 1
    Y = shifted * ops.relu(shifted * 2)
    assert len(shapes_of(ir.walk(tekit.lower(ops.schedule(Y), [A, B, Y])))) == 2  # the panels and the tile


def test_a_chain_of_stencils_keeps_only_a_few_rows():
    image = X = te.placeholder((1024, 2048), name="X")
    for _ in range(4):
        image = te.compute(
            [side - 2 for side in image.shape],
            lambda y, x: image[y, x + 1] + image[y + 2, x + 1] + image[y + 1, x] * image[y + 1, x + 2],  # noqa: B023
        )
    s = ops.schedule(image)
    rings = shapes_of(ir.walk(tekit.lower(s, [X, image])))
    assert "store_at" in repr(s)
    assert rings and max(rows for rows, _ in rings) <= 10


def test_candidates_start_with_the_choice_and_can_be_made_again():
    *inputs, C = times_transposed()
    first, *others = found = auto.candidates(C, 8)
    assert repr(first.schedule) == repr(ops.schedule(C))
    assert len({repr(each.schedule) for each in found}) == len(found) > 4
    assert [each.seconds for each in others] == sorted(each.seconds for each in others)
    for each in found:
        assert repr(ops.schedule(C, "cpu", tune.Config(each.choices))) == repr(each.schedule)
        assert each.seconds == pytest.approx(auto.estimate(each.schedule, [*inputs, C]).seconds)


def test_equal_groups_are_searched_once(monkeypatch):
    ops.schedule(times_transposed(rows=301)[2])
    monkeypatch.setattr(ranking, "lower", None)
    assert ops.schedule(times_transposed("other", rows=301)[2]).steps


def test_a_products_knobs_can_be_set_however_narrow_it_is():
    config = tune.Config({"rows": 2, "vectors": 1, "unroll": 1, "panels": 1, "by_columns": False, "pack": True})
    with config:
        s, args = ops.templates.matmul((3, 4000), (4000, 7))
    assert config.values.items() >= config.wanted.items()
    tekit.verify(s, args, "cpu")


def test_a_reducer_that_breaks_ties_by_order_keeps_it():
    first_largest = te.comm_reducer(
        lambda a, b: (te.if_then_else(a[1] >= b[1], a[0], b[0]), te.max(a[1], b[1])),
        lambda *dtypes: (te.const(-1, dtypes[0]), te.min_value(dtypes[1])),
    )
    X, k = te.placeholder((3, 500), name="X"), te.reduce_axis((0, 500), "k")
    places, largest = te.compute((3,), lambda i: first_largest((k.var.astype("int32"), X[i, k]), k))
    x = np.random.default_rng(0).integers(0, 30, (3, 500)).astype("float32")
    found = np.zeros(3, "int32")
    tekit.build(ops.schedule([places, largest]), [X, places, largest])(x, found, np.zeros(3, "float32"))
    np.testing.assert_array_equal(found, x.argmax(1))


def convolution(x, w):
    return reference.conv2d(x, w, padding=(1,) * 4)


INTEGER_OPERATORS = {
    "matmul": (ops.matmul, np.matmul, (29, 67), (67, 65)),
    "dense": (ops.dense, lambda x, w: x @ w.T, (29, 64), (48, 64)),
    "conv2d": (lambda X, W: ops.conv2d(X, W, 1, 1), convolution, (1, 32, 7, 9), (32, 32, 3, 3)),
}


@pytest.mark.parametrize("name", INTEGER_OPERATORS)
@pytest.mark.parametrize("types", [("uint8", "int8"), ("int16", "int16")])
def test_small_integers_use_a_dot_product_and_are_exact(name, types):
    operator, expected, *shapes = INTEGER_OPERATORS[name]
    x, w = (extremes(shape, dtype) for shape, dtype in zip(shapes, types, strict=True))
    X, W = (te.placeholder(each.shape, each.dtype.name) for each in (x, w))
    Y = operator(X, W)
    s = auto.schedule(Y, scheduler=CpuScheduler(AVX2), constants=[W])
    assert "vpmaddwd" in repr(s)
    y = np.full([int(side) for side in Y.shape], 77, "int32")
    tekit.build(s, [X, W, Y])(x, w, y)
    np.testing.assert_array_equal(y, expected(x.astype("int64"), w.astype("int64")).astype("int64").astype("int32"))


@pytest.mark.parametrize("is_constant", [True, False])
def test_one_row_of_bytes_uses_a_dot_product_only_if_the_weights_are_packed_once(is_constant):
    x, w = extremes((1, 515), "uint8"), extremes((515, 530), "int8")
    X, W = te.placeholder(x.shape, "uint8"), te.placeholder(w.shape, "int8")
    Y = ops.matmul(X, W)
    s = auto.schedule(Y, scheduler=CpuScheduler(AVX2), constants=[W] * is_constant)
    assert ("vpmaddwd" in repr(s)) is is_constant
    y = np.empty((1, 530), "int32")
    tekit.build(s, [X, W, Y])(x, w, y)
    np.testing.assert_array_equal(y, x.astype("int32") @ w.astype("int32"))
