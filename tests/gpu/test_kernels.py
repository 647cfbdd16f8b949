"""Kernels run, and give NumPy's values: vectors, names, sizes, hand-written loops, and the host's part."""

import numpy as np
import pytest

import tekit
from tekit import te
from tests.opencl.programs import bind, by_hand, run, threads, whole_numbers


@pytest.mark.parametrize("width", [3, 31, 100])
def test_vectors_of_any_width_with_a_tail_a_gather_and_a_scatter(target, width):
    A = te.placeholder((2, 211), name="A")
    B = te.compute((211, 2), lambda j, i: te.if_then_else(j >= 2, A[i, j - 2], A[1 - i, 210 - j]) + A[i, j // 3], "B")
    C = te.compute((2, 211), lambda i, j: B[j, i] + A[i, j], "C")
    s = te.create_schedule(C.op)
    for stage, i, j in (s[B], *B.op.axis[::-1]), (s[C], *C.op.axis):
        outer, lane = stage.split(j, width)
        bind(stage, block_x=i, thread_x=outer)
        stage.vectorize(lane)
    a, j = whole_numbers(2, 211), np.arange(211)
    expected = np.where(j >= 2, np.roll(a, 2, 1), a[::-1, ::-1]) + a[:, j // 3] + a
    np.testing.assert_array_equal(run(target, s, [A, C], a), expected)


def test_any_name_will_do(target):
    names = [
        "kernel",
        "for",
        "a.b",
        "a_b",
        "*/",
        "张量",
        "",
        "float4",
        "max",
        "NAN",
        "M_PI",
        "2x",
        "x",
        "x",
        "x_1",
        "dot",
    ]
    names += [
        "__global",
        "fault",
        "vload4",
        "size_t",
        "a\\\n??/",
        "max_float",
        "threadIdx.x",
        "y" * 500,
        "main",
        "PIPE",
    ]
    inputs = [te.placeholder((4,), name=name) for name in names]
    k = te.reduce_axis((0, 2), "int")
    B = te.compute((4,), lambda half: te.max(sum(each[half] for each in inputs) + k, k), "*/ 名 \\")
    s = te.create_schedule(B.op)
    bind(s[B], thread_x=B.op.axis[0])
    arrays = whole_numbers(len(names), 4)
    np.testing.assert_array_equal(run(target, s, [*inputs, B], *arrays), arrays.sum(0) + 1)


def test_one_build_serves_every_size_even_of_shared_and_private_arrays(target):
    A = te.placeholder((te.var("m"), te.var("n")), name="A")
    P = te.compute(A.shape, lambda i, j: A[i, j] + 1, "P")
    k = te.reduce_axis((0, A.shape[1]), "k")
    B = te.compute((A.shape[0], 2), lambda i, j: te.sum(P[i, k] * (j + 1), k), "B")
    s = te.create_schedule(B.op)
    shared = s.cache_read(P, "shared", [B])
    private = s.cache_read(shared, "local", [B])
    bind(s[P], block_x=P.op.axis[0])
    bind(s[B], block_x=B.op.axis[0], thread_x=B.op.axis[1])
    s[shared].compute_at(s[B], B.op.axis[0])
    bind(s[shared], thread_x=s[shared].split(shared.op.axis[1], 2)[1])
    s[private].compute_at(s[B], B.op.axis[1])
    f = tekit.build(s, [A, B], target)
    for shape in (3, 7), (1, 5), (0, 5), (2, 0), (5, 300):
        a, b = whole_numbers(*shape), np.full((shape[0], 2), 77, "float32")
        f(a, b)
        np.testing.assert_array_equal(b, np.outer((a + 1).sum(1), [1, 2]))


def test_the_host_runs_a_scan_one_launch_a_row(target):
    X = te.placeholder((te.var("m"), 5), name="X")
    state = te.placeholder(X.shape, name="state")
    first = te.compute((1, 5), lambda _, j: X[0, j], "first")
    following = te.compute(X.shape, lambda t, j: state[t - 1, 4 - j] + X[t, j], "following")
    scan = te.scan(first, following, state, [X])
    s = te.create_schedule(scan.op)
    bind(s[following], block_x=following.op.axis[1])
    x = whole_numbers(1500, 5)
    expected = x.copy()
    for t in range(1, len(x)):
        expected[t] += expected[t - 1, ::-1]
    np.testing.assert_array_equal(run(target, s, [X, scan], x, shape=x.shape), expected)


def test_data_can_steer_the_host(target):
    def write(ib, start, out):
        steps = ib.allocate("int32", (1,), "steps")
        steps[0] = 0
        out[0] = start[0]
        with ib.while_loop(out[0] != 1):
            value = ib.let("value", out[0])
            with ib.if_scope(out[0] % 2 == 0):
                out[threads(ib, 1)] = value // 2
            with ib.else_scope():
                out[threads(ib, 1)] = value * 3 + 1
            steps[0] += 1
        with ib.for_range(0, steps[0]) as step:
            out[threads(ib, 1) + 1] = step + 1

    program = by_hand([te.placeholder((1,), "int32", "start")], (2,), "int32", write)
    np.testing.assert_array_equal(run(target, *program, np.array([27], "int32")), [1, 111])


def test_while_and_let_in_a_kernel(target):
    def write(ib, numbers, digits):
        me = threads(ib, 6)
        rest = ib.allocate("int32", (1,), "rest")
        rest[0], digits[me] = numbers[me], 0
        with ib.while_loop(rest[0] > 0):
            old = ib.let("old", rest[0])
            rest[0] = old // 10
            digits[me] += old % 10

    program = by_hand([te.placeholder((6,), "int32", "numbers")], (6,), "int32", write)
    np.testing.assert_array_equal(
        run(target, *program, np.array([0, 7, 19, 1234, 99999, -5], "int32")), [0, 7, 10, 10, 45, 0]
    )


def test_an_unbound_stage_runs_on_one_thread_and_may_prefetch(target):
    A = te.placeholder((10, 2000), name="A")
    P = te.compute(A.shape, lambda i, j: A[i, j] + 1, "P")
    B = te.compute(A.shape, lambda i, j: P[i, 1999 - j] * 2, "B")
    s = te.create_schedule(B.op)
    s[P].compute_at(s[B], B.op.axis[0])
    s[B].prefetch(A, B.op.axis[0], 3)
    a = whole_numbers(10, 2000)
    assert "prefetch(" in tekit.build(s, [A, B], target).get_source()
    np.testing.assert_array_equal(run(target, s, [A, B], a), (a[:, ::-1] + 1) * 2)


def test_a_loop_with_a_barrier_whose_tail_tests_its_counter(target):
    """The shape of loop on which PoCL before 7.0 can abort."""

    def write(ib, a, out):
        me = threads(ib, 3)
        tile = ib.allocate("float32", (15,), "tile", "shared")
        with ib.for_range(0, 2) as step:
            ib.barrier()
            with ib.for_range(0, 5) as at, ib.if_scope(step * 15 + at * 3 + me < 19):
                tile[at * 3 + me] = a[step * 15 + at * 3 + me] + 1
            ib.barrier()
            with ib.for_range(0, 5, kind="unroll") as at, ib.if_scope(step * 15 + me * 5 + at < 19):
                out[step * 15 + me * 5 + at] = tile[me * 5 + at]

    a = whole_numbers(19)
    np.testing.assert_array_equal(run(target, *by_hand([te.placeholder((19,))], (19,), "float32", write), a), a + 1)


def test_threads_reduce_together_inside_a_loop_of_symbolic_length(target):
    A = te.placeholder((te.var("m"), te.var("n")), name="A")
    k = te.reduce_axis((0, A.shape[1]), "k")
    B = te.compute((A.shape[0],), lambda i: te.sum(A[i, k], k), "B")
    s = te.create_schedule(B.op)
    bind(s[B], thread_x=s[B].split(k, 6)[1])
    f = tekit.build(s, [A, B], target)
    for shape in (3, 20), (5, 4), (0, 7):
        a, b = whole_numbers(*shape), np.full(shape[0], 77, "float32")
        f(a, b)
        np.testing.assert_array_equal(b, a.sum(1))


def test_faults_read_as_on_the_cpu_and_do_not_last(target):
    table, picks = te.placeholder((te.var("n"),), "int32", "Table"), te.placeholder((4,), "int64", "Picks")
    B = te.compute((4,), lambda i: te.if_then_else(picks[i] == -1, 0, 60 // table[picks[i]]), "B")
    s = te.create_schedule(B.op)
    s[B].vectorize(B.op.axis[0])
    functions = [tekit.build(s, [table, picks, B], each) for each in (target, "cpu")]
    values, out = np.array([0, 2, 3], "int32"), np.empty(4, "int32")
    for length, bad in (3, 3), (3, -(2**40)), (3, 0), (0, 0):
        messages = []
        for f in functions:
            with pytest.raises(tekit.RunError) as caught:
                f(values[:length], np.array([-1, -1, bad, -1]), out)
            messages.append(str(caught.value) if target == "opencl" else caught.value.cause)
        assert messages[0] == messages[1]
    functions[0](values, np.array([1, -1, 2, 1]), out)
    np.testing.assert_array_equal(out, [30, 0, 20, 30])


@pytest.mark.parametrize("together", [False, True])
def test_a_fault_ends_a_loop_that_would_then_run_for_ever(target, together):
    def write(ib, text, out):
        me = threads(ib, 4)
        at = ib.allocate("int64", (1,), "at")
        at[0] = 0
        with ib.while_loop(text[at[0]] != 0):
            at[0] += 1
            if together:
                ib.barrier()
        out[me] = at[0]

    program = by_hand([te.placeholder((3,), "int32", "Text")], (4,), "int64", write)
    np.testing.assert_array_equal(run(target, *program, np.array([5, 5, 0], "int32")), [2] * 4)
    with pytest.raises(tekit.RunError, match="Text"):
        run(target, *program, np.array([5, 5, 5], "int32"))
