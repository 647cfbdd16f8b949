"""The launcher checks what it is given, asks for what it needs, and frees it all whatever happens."""

import numpy as np
import pytest

import tekit
from tekit import te
from tests.cuda.compilers import MARKS, StandIn, on_device
from tests.opencl.programs import bind, by_hand, run, threads, whole_numbers

pytestmark = MARKS


def test_arguments_and_sizes_are_checked():
    n, m = te.var("n"), te.var("m")
    A = te.placeholder((n,), name="A")
    P = te.compute((m, m, m), lambda i, j, k: A[i] + 1, "P")
    B = te.compute((m,), lambda i: P[i, m - 1 - i, i], "B")
    s = te.create_schedule(B.op)
    bind(s[P], block_x=P.op.axis[0])
    bind(s[B], block_y=B.op.axis[0])
    f = tekit.build(s, [A, B], StandIn())
    a, b = on_device(whole_numbers(16)), on_device(np.zeros(8, "float32"))
    assert "long long n,\n" in f.text.partition("long long m,\n")[0]
    assert f.launch(a, b, -1, 0) == "`n` must be at least 0."
    assert "`A`" in f.launch(a, b, 7, 8)
    assert f.launch(None, b, 16, 8) == "`A` is a null pointer."
    assert f.launch(a[1:], b, 15, 8) == "`A` must start on a multiple of 16 bytes."
    assert f.launch(a, a[12:], 13, 4) == "`A` shares memory with `B`, which is written."
    assert not b.any()
    assert f.launch(a, a[12:], 12, 4) is f.launch(None, None, 0, 0) is f.launch(a, b, 16, 8) is None
    np.testing.assert_array_equal(b, a[:8] + 1)
    big = np.zeros((2, 1 << 22), "float32")  # P's bytes would wrap to 0 in 64 bits
    assert f.launch(*map(on_device, big), 1 << 22, 1 << 22) == "CUDA failed at `P`: out of memory."
    assert f.launch(a, b, 16, 8) is None


def mirrored_rows(length):
    """Two shared arrays of different types, each as long as a row."""
    A = te.placeholder((te.var("rows"), length), "int8", "A")
    P = te.compute(A.shape, lambda i, j: A[i, j].astype("float32") / 2, "P")
    B = te.compute(A.shape, lambda i, j: P[i, length - 1 - j] + P[i, j] * 4, "B")
    s = te.create_schedule(B.op)
    cache = s.cache_read(A, "shared", [P])
    s[P].set_scope("shared")
    bind(s[B], block_y=B.op.axis[0])
    for each in cache, P, B:
        bind(s[each], thread_x=s[each].split(each.op.axis[1], 64)[1])
    for each in cache, P:
        s[each].compute_at(s[B], B.op.axis[0])
    return tekit.build(s, [A, B], StandIn())


def check_rows(f, shape):
    a, b = whole_numbers(*shape, dtype="int8"), np.full(shape, 77, "float32")
    f(a, b)
    np.testing.assert_array_equal(b, a[:, ::-1] / 2 + a * 2)


@pytest.mark.parametrize(("length", "is_dynamic"), [(9_801, False), (9_901, True)])
def test_shared_memory_is_asked_for_above_48_kib(length, is_dynamic):
    f = mirrored_rows(length)
    assert ("extern __shared__" in f.text) == ("cudaFuncSetAttribute" in f.text) == is_dynamic
    check_rows(f, (2, length))


def test_limits_on_symbolic_sizes_are_checked_at_the_launch():
    f = mirrored_rows(te.var("n"))
    for shape, words in [
        ((65_536, 1), "`B` needs more than CUDA's 65,535 along blockIdx.y"),
        ((1, 50_000), "`B` needs more than CUDA's 232,448 bytes of shared memory"),
        ((1, 40_000), "CUDA failed at the shared memory of `B`: invalid argument"),  # too much for this GPU
    ]:
        with pytest.raises(tekit.RunError, match=words):
            check_rows(f, shape)
    for shape in (3, 7), (0, 5), (2, 0), (1, 30_001):
        check_rows(f, shape)


def test_a_launch_that_the_gpu_refuses_is_named():
    n = te.var("n")

    def write(ib, out):
        out[threads(ib, n, "threadIdx.y"), threads(ib, n)] = 1.0

    f = tekit.build(*by_hand([], (n, n), "float32", write), StandIn())
    with pytest.raises(tekit.RunError, match="the launch of `Mine`"):
        f(np.empty((33, 33), "float32"))


def test_the_host_works_out_values_as_a_kernel_would():
    x, h, bits = te.var("x", "float32"), te.var("h", "float16"), te.var("bits", "int8")

    def write(ib, a, out):
        known = [
            x * x - (x + 1) * (x - 1),
            te.max(x, te.const(np.inf, "float32")),
            h * h,
            te.popcount(bits),
            a[1],
            a[0] < 0,
        ]
        named = [ib.let("known", each) for each in known]
        me = threads(ib, 1)
        for at, value in enumerate(named):
            out[me + at] = value.astype("float64")

    s, args = by_hand([te.placeholder((2,), "float16")], (6,), "float64", write)
    given, a = np.float32(4097), np.array([-1, 0.3], "float16")
    expected = [given * given - (given + 1) * (given - 1), np.inf, np.float16(0.1) ** 2, 7, a[1], 1]
    np.testing.assert_array_equal(
        run(StandIn(), s, [x, h, bits, *args], given, 0.1, -2, a), np.array(expected, "float64")
    )
