"""The simulator reports what is wrong with a program, and nothing that is not."""

import itertools
from dataclasses import replace

import numpy as np
import pytest

import tekit
from tekit import ir, te, tir
from tekit.backends.sim import loops, state
from tests.sim.programs import by_hand, gpu_product, launch, product, run, without

RAMP = np.arange(8, dtype="float32")


def only_fault(program, kind):
    """The first fault, which the "sim" target must raise too."""
    faults = tekit.trace(program, inputs=[RAMP]).faults
    assert {fault.kind for fault in faults} == {kind}
    with pytest.raises(tekit.RunError) as raised:
        run(program, RAMP)
    assert str(faults[0]) in str(raised.value)
    assert str(program).splitlines()[faults[0].line - 1].strip() == faults[0].text
    return faults[0]


def test_each_barrier_of_a_tiled_product_is_needed():
    program = tekit.lower(*gpu_product(19, 13, 21))
    assert tekit.trace(program).faults == []
    barriers = [stmt for stmt in ir.walk(program) if isinstance(stmt, ir.Barrier)]
    assert len(barriers) == 2
    for barrier in barriers:
        faults = tekit.trace(without(program, barrier)).faults
        assert {(fault.kind, fault.buffer) for fault in faults} == {("race", "A.shared"), ("race", "B.shared")}
        assert all(len(set(fault.threads)) == 2 and len(fault.element) == 2 for fault in faults)


def reverse(ib, A, B, wait=lambda ib, t: ib.barrier()):
    t = launch(ib, "threadIdx.x", 8)
    held = ib.allocate("float32", 8, "held", "shared")
    held[t] = A[t]
    wait(ib, t)
    B[t] = held[7 - t]


def test_a_barrier_orders_threads():
    assert run(by_hand(reverse), RAMP).tolist() == RAMP[::-1].tolist()
    fault = only_fault(by_hand(lambda *given: reverse(*given, wait=lambda ib, t: None)), "race")
    assert (fault.threads, fault.element) == (("thread 0 of block 0", "thread 7 of block 0"), (7,))
    assert "B[t] = held[7 - t]" in fault.location.text


def test_a_barrier_that_some_threads_miss():
    def wait(ib, t):
        with ib.if_scope(t < 5):
            ib.barrier()

    fault = only_fault(by_hand(lambda *given: reverse(*given, wait=wait)), "divergent barrier")
    assert fault.threads == ("thread 0 of block 0", "thread 5 of block 0")


def test_a_barrier_counts_only_for_the_blocks_that_reach_it():
    def write(ib, A, B):
        b, t = launch(ib, "blockIdx.x", 2), launch(ib, "threadIdx.x", 4)
        held = ib.allocate("float32", 4, "held", "shared")
        held[t] = A[b * 4 + t]
        with ib.if_scope(b == 0):
            ib.barrier()
        B[b * 4 + t] = held[3 - t]

    assert only_fault(by_hand(write), "race").threads == ("thread 0 of block 1", "thread 3 of block 1")


def test_no_barrier_orders_blocks(monkeypatch):
    def write(ib, A, B):
        b = launch(ib, "blockIdx.x", 8)
        B[b] = A[b]
        ib.barrier()
        with ib.if_scope(b == 7):
            B[0] = 5.0

    for lanes in (1, 1000):
        monkeypatch.setattr(state, "LANES", lanes)
        assert only_fault(by_hand(write), "race").threads == ("block 7", "block 0")


def concurrently(kind, statement):
    def write(ib, A, B):
        with ib.for_range(0, 8) as i:
            B[i] = 0.0
        if "Idx" in kind:
            return statement(A, B, launch(ib, kind, 7))
        with ib.for_range(0, 7, "step", kind=kind) as i:
            statement(A, B, i)

    return by_hand(write)


@pytest.mark.parametrize("kind", ["threadIdx.x", "blockIdx.x", "parallel", "vectorize"])
def test_rivals_may_write_one_value_but_not_two_nor_read_it(kind):
    assert run(concurrently(kind, lambda A, B, i: B.__setitem__(i // 4, A[i // 4 + 1])), RAMP)[:3].tolist() == [1, 2, 0]
    assert only_fault(concurrently(kind, lambda A, B, i: B.__setitem__(i // 4, A[i])), "race").element == (0,)
    only_fault(concurrently(kind, lambda A, B, i: B.__setitem__(0, B[0] + 1)), "race")
    only_fault(concurrently(kind, lambda A, B, i: B.__setitem__(i, B[i + 1])), "race")


@pytest.mark.parametrize("seed", range(40))
def test_races_are_just_those_of_the_definition(seed):
    """Random straight-line kernels, against a comparison of every pair of accesses."""
    rng = np.random.default_rng(seed)
    steps = [(rng.choice(["read", "write", "wait"]), *rng.integers(4, size=3).tolist()) for _ in range(4)]

    def write(ib, A, B):
        with ib.for_range(0, 16) as i:
            B[i] = 0.0
        b, t = launch(ib, "blockIdx.x", 2), launch(ib, "threadIdx.x", 2)
        for number, (verb, across, along, start) in enumerate(steps):
            at = b * (across + 1) * 2 + t * along + start
            if verb == "read":
                ib.let("seen", B[at])
            elif verb == "write":
                B[at] = (b * 2 + t + number * 4 + 1).astype("float32")
            else:
                ib.barrier()

    touches = [
        ((b, t), [step[0] for step in steps[:number]].count("wait"), verb, b * (across + 1) * 2 + t * along + start)
        for number, (verb, across, along, start) in enumerate(steps)
        for b, t in itertools.product(range(2), repeat=2)
        if verb != "wait"
    ]
    races = any(
        x[0] != y[0] and (x[0][0] != y[0][0] or x[1] == y[1]) and "write" in (x[2], y[2]) and x[3] == y[3]
        for x, y in itertools.combinations(touches, 2)
    )
    assert bool(tekit.trace(by_hand(write, 16)).faults) == races


def test_new_memory_is_unwritten_at_every_step():
    def write(ib, A, B):
        with ib.for_range(0, 8) as i:
            held = ib.allocate("float32", 2, "held")
            with ib.if_scope(i < 3):
                held[1] = A[i]
            B[i] = held[1]

    fault = only_fault(by_hand(write), "unwritten read")
    assert (fault.buffer, fault.element) == ("held", (1,))
    adds_to_rubbish = by_hand(lambda ib, A, B: B.__setitem__(0, B[0] + A[0]), size=1)
    assert [(fault.kind, fault.buffer) for fault in tekit.trace(adds_to_rubbish).faults] == [("unwritten read", "B")]


def test_indices_are_checked_in_ir_that_nothing_judged():
    s, args = product(5, 3, 4)
    s[args[2]].split(args[2].op.axis[1], 2)
    program = tekit.lower(s, args)
    unguarded = ir.transform(program, lambda stmt: stmt.body if isinstance(stmt, ir.If) else None)
    longer = ir.transform(
        program, lambda x: replace(x, extent=x.extent + 1) if isinstance(x, ir.For) and x.var.name == "k" else None
    )
    for broken, buffer, element in (unguarded, "C", (0, 3)), (longer, "A", (0, 4)):
        trace = tekit.trace(broken)
        assert [(f.kind, f.buffer, f.element) for f in trace.faults] == [("out of range", buffer, element)]
        assert trace.stopped


def test_a_bad_gather_is_the_fault_of_given_inputs_only():
    A, at = te.placeholder((5,), name="A"), te.placeholder((40,), "int32", name="at")
    B = te.compute((40,), lambda i: A[at[i] + 1])
    s = te.create_schedule(B.op)
    assert tekit.trace(s, [A, at, B]).faults == []
    (fault,) = tekit.trace(s, [A, at, B], {at: np.full(40, 8, "int32")}).faults
    assert fault.kind == "failed check" and "9" in fault.cause


@pytest.mark.parametrize(("change", "reason"), [(0.0, "never end"), (-1.0, "1,000 trips")])
def test_an_endless_loop_is_stopped(change, reason, monkeypatch):
    def write(ib, A, B):
        B[0] = A[0]
        with ib.while_loop(B[0] < 1):
            B[0] = B[0] + change * A[1]

    monkeypatch.setattr(loops, "MOST_TRIPS", 1000)
    assert reason in only_fault(by_hand(write), "endless loop").cause


def test_a_function_works_after_an_interrupt():
    interrupts = [KeyboardInterrupt()]

    @tekit.register_func("twice_unless_interrupted")
    def twice(x):
        if interrupts:
            raise interrupts.pop()
        return 2 * x

    def write(ib, A, B):
        t = launch(ib, "threadIdx.x", 8)
        B[7 - t] = tir.call_extern("float32", "twice_unless_interrupted", A[t])

    f, out = tekit.build(by_hand(write), target="sim"), np.zeros(8, "float32")
    with pytest.raises(KeyboardInterrupt):
        f(RAMP, out)
    f(RAMP, out)
    assert out.tolist() == (2 * RAMP[::-1]).tolist()


def test_too_large_a_run_is_refused_before_it_starts():
    s, args = product(2048, 2048, 2048)
    out = np.zeros((2048, 2048), "float32")
    with pytest.raises(tekit.LimitError, match="simulator's limit"):
        tekit.build(s, args, "sim")(out + 1, out + 1, out)
    assert not out.any()
