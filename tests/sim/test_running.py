"""Running steps together is only for speed: results and records are those of one step after another."""

import numpy as np
import pytest

import tekit
from tekit import te, tir
from tekit.backends.sim import state
from tests.fuzz.trial import make
from tests.sim.programs import by_hand, gpu_product, launch, product, run


@pytest.mark.parametrize("lanes", [1, 7, 100, 1 << 14])
def test_a_sum_rounds_in_the_order_of_its_loops(lanes, monkeypatch):
    monkeypatch.setattr(state, "LANES", lanes)
    s, args = product(3, 5, 37)
    outer, inner = s[args[2]].split(args[2].op.reduce_axis[0], 5)
    s[args[2]].reorder(outer, args[2].op.axis[1], inner)
    a, b = (np.random.default_rng(0).normal(size=shape).astype("float32") for shape in ((3, 37), (37, 5)))
    out = np.empty((3, 5), "float32")
    tekit.build(s, args, "sim")(a, b, out)
    assert np.array_equal(out, np.cumsum(a[:, :, None] * b, axis=1)[:, -1])


@pytest.mark.parametrize("kind", ["cpu", "gpu"])
def test_records_do_not_depend_on_how_many_steps_run_together(kind, monkeypatch):
    compared = 0
    for seed in range(12):
        try:
            pipeline, s = make(kind, seed)
            program = tekit.lower(s, pipeline.args)
        except tekit.TekitError:
            continue
        monkeypatch.setattr(state, "LANES", 1 << 14)
        wide = tekit.trace(program, limit=2000)
        monkeypatch.setattr(state, "LANES", 1)
        narrow = tekit.trace(program, limit=2000)
        assert wide.faults == narrow.faults == [], seed
        for column in ("order", "buffer", "offset", "element", "writes", "line", "block", "thread"):
            assert np.array_equal(getattr(wide.accesses, column), getattr(narrow.accesses, column)), (seed, column)
        assert wide.tally() == narrow.tally()
        compared += 1
    assert compared > 7


def test_steps_that_depend_on_each_other_run_in_turn():
    def write(ib, A, B):
        with ib.for_range(0, 8) as i:
            B[i] = A[i]
        with ib.for_range(0, 3) as i, ib.for_range(0, 4) as j:
            B[i * 2 + j] = B[i * 2 + j] * 2 + j
        with ib.for_range(1, 8) as i:
            B[i] += B[i - 1]

    expected = np.arange(8, dtype="float32")
    for i in range(3):
        expected[i * 2 : i * 2 + 4] = expected[i * 2 : i * 2 + 4] * 2 + np.arange(4)
    assert run(by_hand(write), np.arange(8, dtype="float32")).tolist() == expected.cumsum().tolist()


def test_each_thread_leaves_a_loop_in_its_own_time():
    def collatz(ib, A, B):
        t = launch(ib, "threadIdx.x", 8)
        n = ib.allocate("int32", 1, "n")
        n[0], B[t] = A[t], 0
        with ib.while_loop(n[0] != 1):
            n[0] = te.if_then_else(n[0] % 2 == 0, n[0] // 2, 3 * n[0] + 1)
            B[t] += 1
        with ib.for_range(0, A[t]):
            B[t] += 100

    assert run(by_hand(collatz, dtype="int32"), np.arange(1, 9, dtype="int32")).tolist() == [
        steps + 100 * n for n, steps in enumerate([0, 1, 7, 2, 5, 8, 16, 3], 1)
    ]


def test_a_call_writes_through_its_pointer():
    @tekit.register_func("negate_two")
    def negate_two(target, source):
        target[:2] = -source[:2]

    def write(ib, A, B):
        with ib.for_range(0, 4, kind="parallel") as i:
            pair = ib.allocate("float32", 2, "pair")
            ib.emit(tir.call_extern("", "negate_two", pair, A.buffer.access_ptr("r", offset=i * 2)))
            B[i * 2], B[i * 2 + 1] = pair[1], pair[0]

    assert run(by_hand(write), np.arange(8, dtype="float32")).tolist() == [-1, 0, -3, -2, -5, -4, -7, -6]


def test_a_ragged_tiled_kernel_is_exact():
    report = tekit.verify(*gpu_product(19, 13, 21), "sim")
    assert report.exact
