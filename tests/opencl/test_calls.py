"""Calls take any array, from any thread, and can be timed."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np

import tekit
from tekit import te
from tests.opencl.programs import bind, mirrored, whole_numbers


def test_arrays_that_start_anywhere():
    A = te.placeholder((64,), name="A")
    B = te.compute(A.shape, lambda i: A[i] * 2, "B")
    s = te.create_schedule(B.op)
    thread, lane = s[B].split(B.op.axis[0], 4)
    bind(s[B], thread_x=thread)
    s[B].vectorize(lane)
    f = tekit.build(s, [A, B], "opencl")
    for start in range(4):
        a, b = whole_numbers(68), np.zeros(68, "float32")
        a.flags.writeable = False
        f(a[start:][:64], b[3 - start :][:64])
        np.testing.assert_array_equal(b, np.pad(a[start:][:64] * 2, (3 - start, 1 + start)))


def test_device_arrays_strided_arrays_and_timing():
    f, a = tekit.build(*mirrored(), "opencl"), whole_numbers(3, 16)
    on_device, out = tekit.nd.array(a, "opencl"), tekit.nd.empty(a.shape, device="opencl")
    assert isinstance(on_device, tekit.opencl.DeviceArray)
    timing = f.time_evaluator(f.entry_name, out.device, number=3, repeat=2)(on_device, out)
    assert len(timing.results) == 2
    assert timing.min > 0
    np.testing.assert_array_equal(out.numpy(), a[:, ::-1] * 2)
    f(out, out)
    wide = np.zeros((3, 32), "float32")
    f(out, wide[:, ::2])
    np.testing.assert_array_equal(wide[:, ::2], a[:, ::-1] * 8)
    assert not wide[:, 1::2].any()


def test_threads_can_share_functions_and_their_temporaries():
    A = te.placeholder((te.var("n"),), name="A")
    P = te.compute(A.shape, lambda i: A[i] + 1, "P")
    B = te.compute(A.shape, lambda i: P[A.shape[0] - 1 - i], "B")
    functions = [tekit.build(te.create_schedule(B.op), [A, B], "opencl") for _ in range(2)]

    def work(size):
        a, b = whole_numbers(size), np.empty(size, "float32")
        functions[size % 2](a, b)
        return np.array_equal(b, a[::-1] + 1)

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(work, range(1, 120)))
