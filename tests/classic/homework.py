"""A test file as homework has them, which `test_testing` gives to pytest. It uses only names that TVM has."""

import numpy as np
import pytest
import tvm
import tvm.testing
import tvm.topi.testing
from tvm import te, topi
from tvm.contrib.pickle_memoize import memoize

batch, depth = tvm.testing.parameters((2, 3), (1, 5))
dtype = tvm.testing.parameter(by_dict={"single": "float32"})
made = []


@tvm.testing.fixture(cache_return_value=True)
def operands(batch, depth, dtype):
    made.append((batch, depth))
    return np.arange(batch * 4 * depth, dtype=dtype).reshape(batch, 4, depth)


def test_batch_matmul(target, dev, operands):
    implementations = {
        "generic": (topi.nn.batch_matmul, topi.generic.schedule_batch_matmul),
        "gpu": (topi.cuda.batch_matmul, topi.cuda.schedule_batch_matmul),
    }
    X = te.placeholder(operands.shape)
    with tvm.target.Target(target):
        define, schedule = tvm.topi.testing.dispatch(target, implementations)
        Y = define(X, X)
        s = schedule([Y])
    y = tvm.nd.empty((len(operands), 4, 4), "float32", dev)
    tvm.build(s, [X, Y], target)(tvm.nd.array(operands, dev), y)
    tvm.testing.assert_allclose(y.numpy(), tvm.topi.testing.batch_matmul(operands, operands))
    operands[:] = -1  # the next test has its own copy


def test_a_fixture_is_made_once(operands):
    assert operands.min() == 0 and len(made) == len(set(made))


class TestSlices:
    begin, end = tvm.testing.parameters(((1, 0), (3, 4)))

    @tvm.testing.requires_llvm
    @tvm.testing.exclude_targets("opencl")
    def test_slice_and_take(self, target, dev, begin, end):
        @memoize("homework.slices")
        def reference():
            x = np.random.rand(4, 5).astype("float32")
            return x, tvm.topi.testing.strided_slice_python(x, begin, end, [1, 2])[[1, 1, 0]]

        (x, right), X, rows = reference(), te.placeholder((4, 5)), te.placeholder((3,), "int32")
        assert (reference()[0] == x).all()
        Y = topi.take(topi.strided_slice(X, begin, end, [1, 2]), rows, 0)
        with tvm.target.Target(target):
            s = tvm.topi.testing.get_injective_schedule(target)(Y)
        arrays = [tvm.nd.array(each, dev) for each in (x, np.array([1, 7, 0], "int32"), 0 * right)]
        tvm.build(s, [X, rows, Y], target)(*arrays)
        tvm.testing.assert_allclose(arrays[-1].numpy(), right)


@tvm.testing.known_failing_targets("llvm")
def test_known_to_fail(target):
    assert target != "llvm"


@tvm.testing.requires_hexagon
def test_on_an_absent_device():
    pytest.fail("it ran")


@tvm.testing.requires_package("a_package_that_is_absent")
def test_with_an_absent_package():
    pytest.fail("it ran")


if __name__ == "__main__":
    tvm.testing.main()
