"""Sliding windows, tight bounds under fused loops and attached scans: how much is computed, and how much is kept."""

import math

import pytest

import tekit
from tekit import ir, te
from tekit.analysis.counts import ProgramCounts


def work_and_room(schedule, args, name):
    """How many elements of a stage are computed, and the shape of its memory."""
    tekit.verify(schedule, args)
    program = tekit.lower(schedule, args)
    (buffer,) = [stmt.buffer for stmt in ir.walk(program) if isinstance(stmt, ir.Allocate) and stmt.buffer.name == name]
    return sum(site.times for site in ProgramCounts(program, {}).computing(buffer)), tuple(map(int, buffer.shape))


def blur(rows=lambda y: (y, y + 1, y + 2), height=30, tall=32):
    A = te.placeholder((tall, 23), name="A")
    P = te.compute(A.shape, lambda y, x: A[y, x] * 2, "P")
    C = te.compute((height, 21), lambda y, x: sum(P[row, x] - P[row, x + 2] for row in rows(y)), "C")
    return te.create_schedule(C.op), A, P, C


@pytest.mark.parametrize(
    ("rows", "height", "computed", "ring"),
    [
        pytest.param(lambda y: (y, y + 1, y + 2), 30, 32, 3, id="stencil"),
        pytest.param(lambda y: (2 * y, 2 * y + 2), 15, 31, 3, id="downsampling"),
        pytest.param(lambda y: (y // 2, y // 2 + 1), 61, 32, 2, id="upsampling"),
        pytest.param(lambda y: (31 - y, 29 - y), 30, 32, 3, id="flipped"),
        pytest.param(lambda y: (te.max(y - 1, 0), y, te.min(y + 1, 31)), 32, 32, 3, id="clamped"),
    ],
)
@pytest.mark.parametrize("split", [False, True])
def test_each_row_is_computed_once_into_a_ring(rows, height, computed, ring, split):
    s, A, P, C = blur(rows, height)
    y = (
        s[C].split(C.op.axis[0], 1 if height == 61 else height // 3 if height % 3 == 0 else 8)[1]
        if split
        else C.op.axis[0]
    )
    s[P].compute_at(s[C], y)
    s[P].store_root()
    assert work_and_room(s, [A, C], "P") == (computed * 23, (ring, 23))


def test_a_window_slides_along_two_loops():
    s, A, P, C = blur()
    s[P].compute_at(s[C], C.op.axis[1])
    s[P].store_root()
    assert work_and_room(s, [A, C], "P") == (32 * 23, (3, 23))


def test_a_stage_slides_inside_another_that_slides():
    A = te.placeholder((21, 5), name="A")
    Q = te.compute(A.shape, lambda y, x: A[y, x] * 2, "Q")
    P = te.compute((10, 5), lambda y, x: Q[2 * y, x] + Q[2 * y + 2, x], "P")
    C = te.compute((16, 5), lambda y, x: P[y // 2, x] + P[y // 2 + 2, x], "C")
    s = te.create_schedule(C.op)
    for producer, consumer in (P, C), (Q, P):
        s[producer].compute_at(s[consumer], consumer.op.axis[0])
        s[producer].store_root()
    assert [work_and_room(s, [A, C], name) for name in "PQ"] == [(10 * 5, (3, 5)), (21 * 5, (7, 5))]


def test_a_rolling_buffer_with_no_serial_loop_to_roll_along_is_refused():
    s, A, P, C = blur()
    s[C].parallel(C.op.axis[0])
    s[P].compute_at(s[C], C.op.axis[0])
    s[P].rolling_buffer()
    with pytest.raises(tekit.ScheduleError, match="outside `y` and compute it inside: that loop is parallel"):
        tekit.lower(s, [A, C])


def test_a_rolling_buffer_starts_again_in_each_parallel_strip():
    s, A, P, C = blur()
    strip, y = s[C].split(C.op.axis[0], 10)
    s[C].parallel(strip)
    s[P].compute_at(s[C], y)
    s[P].rolling_buffer()
    assert work_and_room(s, [A, C], "P") == (3 * 12 * 23, (3, 23))
    s[P].store_root()
    with pytest.raises(tekit.ScheduleError, match=r"outside `y.outer` and compute it inside: that loop is parallel"):
        tekit.lower(s, [A, C])


@pytest.mark.parametrize(
    ("place", "words"),
    [
        (lambda s, P, C: s[P].compute_at(s[C], C.op.axis[0]), "must be stored there or further out"),
        (lambda s, P, C: s[P].compute_inline(), "is inlined, so it has no memory"),
        (lambda s, P, C: None, "whole, outside every loop"),
    ],
)
def test_storage_must_enclose_the_computation(place, words):
    s, A, P, C = blur()
    s[P].store_at(s[C], C.op.axis[1])
    place(s, P, C)
    with pytest.raises(tekit.ScheduleError, match=words):
        tekit.lower(s, [A, C])


@pytest.mark.parametrize(("shape", "run"), [((12, 1001), 64), ((101, 7), 16), ((5, 11, 13), 32), ((3, 4, 101), 16)])
def test_under_a_fused_loop_a_chain_computes_each_element_once(shape, run):
    A = te.placeholder(shape, name="A")
    Q = te.compute(shape[::-1], lambda *at: A[at[::-1]] * 2, "Q")
    P = te.compute(shape, lambda *at: Q[at[::-1]] + 1, "P")
    C = te.compute(shape, lambda *at: P[at] * P[at], "C")
    s = te.create_schedule(C.op)
    outer, _ = s[C].split(s[C].fuse(*C.op.axis), run)
    for tensor in P, Q:
        s[tensor].compute_at(s[C], outer)
    assert [work_and_room(s, [A, C], name)[0] for name in "PQ"] == [math.prod(shape)] * 2


def test_under_a_fused_loop_a_stencil_computes_what_it_reads():
    A = te.placeholder((14, 1003), name="A")
    P = te.compute(A.shape, lambda y, x: A[y, x] * 2, "P")
    C = te.compute((12, 1001), lambda y, x: sum(P[y + dy, x + dx] for dy in range(3) for dx in range(3)), "C")
    s = te.create_schedule(C.op)
    s[P].compute_at(s[C], s[C].split(s[C].fuse(*C.op.axis), 64)[0])
    runs = [range(start, min(start + 64, 12012)) for start in range(0, 12012, 64)]
    read = sum(
        len({(f // 1001 + dy, f % 1001 + dx) for f in run for dy in range(3) for dx in range(3)}) for run in runs
    )
    assert read <= work_and_room(s, [A, C], "P")[0] < read * 1.01
    loops = [stmt for stmt in ir.walk(dict(tekit.build(s, [A, C]).passes)["trim loops"]) if isinstance(stmt, ir.For)]
    assert 1003 not in [loop.extent.lo for loop in loops]


def running_sum(read, shift=0):
    X, state = te.placeholder((9, 12, 5), name="X"), te.placeholder((9, 12, 5), name="state")
    first = te.compute((1, 12, 5), lambda t, i, j: X[0, i, j], "first")
    step = te.compute(
        X.shape, lambda t, i, j: state[t - 1, i, te.max(j - shift, 0) if shift else j] + X[t, i, j], "step"
    )
    S = te.scan(first, step, state, name="S")
    Y = te.compute((12, 5), lambda i, j: S[read(i), i, j], "Y")
    return te.create_schedule(Y.op), X, S, Y


def test_a_scan_keeps_only_the_rows_that_are_still_read():
    s, X, _, Y = running_sum(lambda i: 8)
    assert work_and_room(s, [X, Y], "S") == (9 * 60, (2, 12, 5))


@pytest.mark.parametrize(("shift", "width"), [(0, 1), (1, 5)])
def test_an_attached_scan_computes_what_is_read_and_stops_there(shift, width):
    s, X, S, Y = running_sum(lambda i: i // 4 + 1, shift)
    i, _ = s[Y].split(Y.op.axis[0], 4)
    s[Y].reorder(i, Y.op.axis[1], s[Y].leaf_iter_vars[1])
    s[S].compute_at(s[Y], Y.op.axis[1])
    assert work_and_room(s, [X, Y], "S") == ((2 + 3 + 4) * 4 * 5 * width, (2, 4, width))


def test_a_scan_that_is_wanted_whole_cannot_be_attached():
    s, X, S, Y = running_sum(lambda i: 8)
    s[S].compute_at(s[Y], Y.op.axis[0])
    with pytest.raises(tekit.ScheduleError, match="wanted whole"):
        tekit.lower(s, [X, S, Y])
