"""Long schedules, deep rules and deep nests cost no more than their size asks."""

import contextlib
import sys

import numpy as np
import pytest

import tekit
from tekit import te, tir
from tests.core.running import run, small


def test_rounds_of_fusing_and_splitting_keep_names_and_history_short():
    A = te.placeholder((12, 10), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, j] + 1, "B")
    s, axes = te.create_schedule(B.op), B.op.axis
    for turn in range(60):
        axes = s[B].split(s[B].fuse(*axes), 3 + turn % 5)
    names = [axis.name for axis in s[B].all_iter_vars]
    assert len(set(names)) == len(names)
    assert max(map(len, names)) < 32
    assert len(s[B].axis_steps[axes[0]]) == 120
    assert np.array_equal(run(s, [A, B], small(12, 10)), small(12, 10) + 1)


def calls_made(action):
    count = 0

    def counter(frame, event, argument):
        nonlocal count
        count += 1

    sys.setprofile(counter)
    try:
        action()
    finally:
        sys.setprofile(None)
    return count


def test_loading_takes_steps_in_proportion_to_depth(tmp_path):
    def steps(depth):
        A = te.placeholder((8,), name="A")
        B = te.compute((8,), lambda i: sum(A[(i + n) % 8] for n in range(depth)), "B")
        tekit.save(tekit.build(te.create_schedule(B.op), [A, B], "sim"), tmp_path / "deep.json")
        return calls_made(lambda: tekit.load(tmp_path / "deep.json"))

    assert steps(800) < 5 * steps(200)


def nested_loops(count):
    def body(ins, outs):
        ib = tir.ir_builder.create()
        with contextlib.ExitStack() as stack:
            counters = [stack.enter_context(ib.for_range(0, 1 + (level % 100 == 0))) for level in range(count)]
            ib.buffer_ptr(outs[0])[counters[0]] = ib.buffer_ptr(ins[0])[counters[0]] + 1
        return ib.get()

    A = te.placeholder((2,), name="A")
    return [A, te.extern((2,), [A], body)]


@pytest.mark.parametrize("target", ["sim", "cpu"])
def test_hundreds_of_nested_hand_written_loops_run(target, tmp_path):
    args, found = nested_loops(400), np.zeros(2, "float32")
    tekit.save(tekit.build(te.create_schedule(args[1].op), args, "sim"), tmp_path / "nested.json")
    tekit.load(tmp_path / "nested.json", target)(np.float32([1, 2]), found)
    assert found.tolist() == [2, 3]


def test_thousands_of_nested_loops_are_refused_by_the_limit():
    with pytest.raises(tekit.LimitError, match="2500 levels"):
        nested_loops(3000)
