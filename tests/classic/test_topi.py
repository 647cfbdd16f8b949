"""topi's reductions keep the stages that TVM's programs schedule by hand."""

import numpy as np
import pytest
from tvm import te, topi

from tekit import ops
from tekit.backends import oracle
from tests.classic.running import numbers, run, same


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("length", [101, te.var("n")], ids=["long", "symbolic"])
@pytest.mark.parametrize("name", ["sum", "prod"])
def test_a_reduction_is_one_stage(name, length, dtype):
    A = te.placeholder((3, length), dtype, "A")
    B = getattr(topi, name)(A, axis=1)
    assert list(B.op.input_tensors) == [A] and len(B.op.reduce_axis) == 1 and B.dtype == dtype


def test_a_long_sum_is_split_and_factored_by_hand():
    A = te.placeholder((3, 101), name="A")
    B = topi.sum(A, axis=1)
    s = te.create_schedule(B.op)
    _, inner = s[B].split(B.op.reduce_axis[0], factor=16)
    assert s.rfactor(B, inner).shape[0].value == 16
    a = numbers(3, 101)
    same(run(s, [A, B], a), np.sum(a, axis=1))


@pytest.mark.parametrize(
    ("classic", "compensated", "reductions"),
    [
        (lambda x: topi.mean(x, 3), lambda x: ops.mean(x, 3), [[37]]),
        (topi.nn.softmax, ops.softmax, [[37], [37]]),
        (topi.nn.log_softmax, ops.log_softmax, [[37], [37]]),
        (lambda x: topi.nn.pool(x, 7, 7, 0, "avg"), lambda x: ops.pool2d(x, "avg", 7), [[7, 7]]),
        (lambda x: topi.nn.global_pool(x, "avg"), lambda x: ops.global_pool2d(x, "avg"), [[11, 37]]),
    ],
)
def test_an_operator_with_a_long_sum_reduces_over_its_own_axes(classic, compensated, reductions):
    x = te.placeholder((1, 2, 11, 37), name="x")
    y, accurate = classic(x), compensated(x)
    stages = [stage.op for stage in te.create_schedule(y.op).stages if getattr(stage.op, "reduce_axis", ())]
    assert [[axis.range.extent.value for axis in op.reduce_axis] for op in stages] == reductions

    a = numbers(1, 2, 11, 37)
    found = run(ops.schedule(y, "cpu"), [x, y], a)
    np.testing.assert_allclose(found, oracle.evaluate(accurate, {x: a}), rtol=1e-5)


def test_a_float16_product_is_its_own_reduction():
    a, x = te.placeholder((3, 5), "float16"), te.placeholder((1, 2, 7, 5), "float16")
    w = te.placeholder((2, 2, 3, 3), "float16")
    results = [topi.matmul(a, a, transp_b=True), topi.nn.dense(a, a)]
    results += [topi.nn.conv2d(x, w, 1, 1), topi.nn.depthwise_conv2d_nchw(x, w, 1, 1)]
    assert [(y.dtype, len(y.op.reduce_axis)) for y in results] == [("float16", count) for count in (1, 1, 3, 2)]

    for y in results[2:]:
        inputs = numbers(1, 2, 7, 5).astype("float16"), numbers(2, 2, 3, 3).astype("float16")
        same(
            run(ops.schedule(y, "cpu"), [x, w, y], *inputs), oracle.evaluate(y, dict(zip((x, w), inputs, strict=True)))
        )


def test_the_helpers_of_the_library_are_not_names_of_topi():
    assert {"relu", "sum"} <= set(dir(topi))
    assert not {"working_type", "product", "AxisReduction"} & set(dir(topi))


def test_take_clips_and_slices_may_give_sizes():
    A, At = te.placeholder((4, 5), name="A"), te.placeholder((3,), "int32", "At")
    a, at = numbers(4, 5), np.int32([-1, 2, 9])
    taken = topi.take(A, At, axis=1)
    same(run(te.create_schedule(taken.op), [A, At, taken], a, at), a[:, [0, 2, 4]])
    for B, expected in [
        (topi.strided_slice(A, [3, 1], [0, 99], [-1, 2]), a[3:0:-1, 1::2]),
        (topi.strided_slice(A, [-3, 1], [2, -1], slice_mode="size"), a[1:3, 1:]),
    ]:
        same(run(te.create_schedule(B.op), [A, B], a), expected)


def test_batch_matmul_transposes_its_second_operand():
    A, B = te.placeholder((2, 3, 5), name="A"), te.placeholder((1, 4, 5), name="B")
    C = topi.nn.batch_matmul(A, B, (2, 3, 4))
    a, b = numbers(2, 3, 5), numbers(1, 4, 5)
    same(run(topi.x86.schedule_batch_matmul([C]), [A, B, C], a, b), a @ b[0].T)


def test_grouped_convolutions():
    for layout, shapes in ("nchw", [(1, 6, 5, 7), (4, 3, 3, 3)]), ("nhwc", [(1, 5, 7, 6), (3, 3, 3, 4)]):
        X, W = map(te.placeholder, shapes)
        Y = getattr(topi.nn, f"group_conv2d_{layout}")(X, W, 1, 1, 1, 2)
        x, w = (numbers(*shape) for shape in shapes)
        expected = getattr(topi.testing, f"conv2d_{layout}_python")(x, w, 1, 1, 2)
        same(run(te.create_schedule(Y.op), [X, W, Y], x, w), expected)
