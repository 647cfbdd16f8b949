"""The cost model names the right limit, and ranks schedules as every processor does."""

import numpy as np
import pytest

import tekit
from tekit import auto, ir, ops, te
from tests.fuzz.trial import make

CORE = auto.Processor(vector_bytes=32, registers=16, threads=1)
CORES = auto.Processor(vector_bytes=32, registers=16, threads=4)


def product(n=512):
    A, B, k = te.placeholder((n, n), name="A"), te.placeholder((n, n), name="B"), te.reduce_axis((0, n), "k")
    C = te.compute((n, n), lambda i, j: te.sum(A[i, k] * B[k, j], k), "C")
    return te.create_schedule(C.op), [A, B, C]


def tiled(height, width, n=96):
    s, args = product(n)
    C = s[args[2]]
    outer, _, row, column = C.tile(*C.op.axis, height, width)
    C.reorder(*C.op.reduce_axis, row, column)
    C.unroll(row)
    C.vectorize(column)
    return s, args, outer


def test_a_register_tile_runs_near_the_peak():
    found = auto.estimate(*tiled(6, 16)[:2], processor=CORE)
    peak = 96**3 / 8 / 2 / CORE.hertz
    assert found.costs[0].limit == "arithmetic"
    assert peak < found.seconds < 1.3 * peak
    assert sum(found.by_limit.values()) == pytest.approx(found.seconds)


@pytest.mark.parametrize(("tile", "limit"), [((1, 8), "latency"), ((8, 32), "register spills")])
def test_a_poor_tile_is_named_for_its_fault(tile, limit):
    poor, good = (auto.estimate(*tiled(*each)[:2], processor=CORE) for each in (tile, (6, 16)))
    assert poor.costs[0].limit == limit
    assert poor.seconds > 2 * good.seconds


def test_a_short_vector_wastes_its_width():
    A = te.placeholder((512, 2), name="A")
    E = te.compute(A.shape, lambda i, j: te.exp(A[i, j]), "E")
    s = te.create_schedule(E.op)
    s[E].vectorize(E.op.axis[1])
    found = auto.estimate(s, [A, E], processor=CORE).by_limit
    assert found["vector width"] == pytest.approx(3 * found["arithmetic"])


def test_a_column_walk_is_blamed_on_its_buffer_and_loop():
    s, args = product(1024)
    program = tekit.lower(s, args)
    before = auto.estimate(program, processor=CORE)
    worst = before.costs[0]
    assert (worst.limit, worst.buffer.name, worst.loop.var.name) == ("L3 traffic", "B", "k")
    assert worst.stmt in set(ir.walk(program))
    assert "down a column of `B`" in repr(before)
    s[args[2]].reorder(args[2].op.reduce_axis[0], args[2].op.axis[1])
    assert auto.estimate(s, args, processor=CORE).seconds < before.seconds / 5


def test_lanes_that_lie_apart_are_strided():
    A = te.placeholder((40, 40), name="A")
    T = te.compute((40, 40), lambda i, j: A[j, i], "T")
    s = te.create_schedule(T.op)
    s[T].vectorize(T.op.axis[1])
    worst = auto.estimate(s, [A, T], processor=CORE).costs[0]
    assert (worst.limit, worst.buffer.name) == ("strided access", "A")


def test_threads_help_large_work_and_hurt_tiny_work():
    for n, helps in (192, True), (12, False):
        s, args, outer = tiled(6, 16, n)
        alone = auto.estimate(s, args, processor=CORES)
        s[args[2]].parallel(outer)
        shared = auto.estimate(s, args, processor=CORES)
        assert (shared.seconds < alone.seconds / 2) == helps
        assert (alone if helps else shared).costs[0].limit == ("idle threads" if helps else "starting threads")


def test_guarded_steps_cost_nothing():
    A = te.placeholder((256, 256), name="A")
    times = []
    for where in (lambda i, k: k >= 0, lambda i, k: k <= i):
        k = te.reduce_axis((0, 256), "k")
        S = te.compute((256,), lambda i: te.sum(te.tan(A[i, k]), k, where=where(i, k)), "S")  # noqa: B023
        times.append(auto.estimate(te.create_schedule(S.op), [A, S], processor=CORE).seconds)
    assert times[1] / times[0] == pytest.approx(0.5, rel=0.05)


def test_symbolic_sizes_scale_the_time():
    n = te.var("n")
    s, args = product(n)
    small, large = (auto.estimate(s, args, sizes={n: size}, processor=CORE).seconds for size in (50, 100))
    assert 6 < large / small < 12


def test_stages_of_constants_cost_nothing():
    X, W = te.placeholder((8,), name="X"), te.placeholder((4096,), name="W")
    U = te.compute((4096,), lambda i: te.exp(W[i]), "U")
    k = te.reduce_axis((0, 4096), "k")
    V = te.compute((1,), lambda _: te.max(U[k], k), "V")
    Y = te.compute((8,), lambda i: X[i] * V[0], "Y")
    s = te.create_schedule(Y.op)
    assert auto.estimate(s, [X, W, Y], constants=[W]).seconds < auto.estimate(s, [X, W, Y]).seconds / 100


def test_hand_written_loops_get_a_time():
    s, args = ops.templates.nms((1, 100, 6))
    assert 0 < auto.estimate(s, args).seconds < np.inf


@pytest.mark.parametrize("seed", range(40))
def test_every_random_schedule_gets_a_time(seed):
    pipeline, schedule = make("cpu", seed)
    assert 0 <= auto.estimate(schedule, pipeline.args).seconds < np.inf


@pytest.mark.parametrize("rows", [2, 4])
def test_unrolled_rows_of_a_stencil_still_move_the_whole_image(rows):
    A = te.placeholder((4098, 4096), name="A")
    B = te.compute((4096, 4096), lambda y, x: A[y, x] + A[y + 1, x] + A[y + 2, x], "B")

    def traffic(height):
        s = te.create_schedule(B.op)
        _, _, row, column = s[B].tile(*B.op.axis, height, 8)
        s[B].unroll(row)
        s[B].vectorize(column)
        return auto.estimate(s, [A, B], processor=CORE).by_limit["memory traffic"]

    assert traffic(rows) == pytest.approx(traffic(1), rel=0.2)
