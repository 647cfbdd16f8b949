"""Parallel loops are right, whoever else is running."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tekit
from tekit import te
from tests.cpu.helpers import result, small_integers


def reversed_rows(width=9001):
    """Each step has scratch of its own, too large for the stack, and a second parallel loop inside."""
    A = te.placeholder((te.var("rows"), width), name="A")
    P = te.compute(A.shape, lambda i, j: A[i, j] + 1, name="P")
    B = te.compute(A.shape, lambda i, j: P[i, width - 1 - j] * P[i, j], name="B")
    s = te.create_schedule(B.op)
    s[P].compute_at(s[B], B.op.axis[0]), s[B].parallel(B.op.axis[0]), s[P].parallel(P.op.axis[1])
    return tekit.build(s, [A, B])


def check(f, rows):
    a = small_integers((rows, 9001))
    for _ in range(3):
        np.testing.assert_array_equal(result(f, a, shape=a.shape), (a[:, ::-1] + 1) * (a + 1))


def check_from_many_threads(f):
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda rows: check(f, rows), [0, 1, 2, 3, 37, 37, 64, 50]))


def test_calls_and_builds_from_several_threads():
    check_from_many_threads(reversed_rows())
    with ThreadPoolExecutor(3) as pool:
        assert len({f.compiled.address for f in pool.map(reversed_rows, [11, 12, 13])}) == 3


def test_the_number_of_threads_can_change_between_calls():
    f, before = reversed_rows(), tekit.get_num_threads()
    try:
        for count in (1, 10_000, 1):
            tekit.set_num_threads(count)
            assert 1 <= tekit.get_num_threads() <= min(count, os.cpu_count())
            check(f, 23)
    finally:
        tekit.set_num_threads(before)
    with pytest.raises(tekit.ArgumentError, match="at least 1"):
        tekit.set_num_threads(0)


def test_a_fault_in_a_worker_ends_the_call():
    A, picks = te.placeholder((8,), name="Table"), te.placeholder((999,), "int32", "picks")
    B = te.compute((999,), lambda i: A[picks[i]], name="B")
    s = te.create_schedule(B.op)
    s[B].parallel(B.op.axis[0])
    f, a, p = tekit.build(s, [A, picks, B]), np.arange(8, dtype="float32"), np.arange(999, dtype="int32") % 8
    for _ in range(2):
        np.testing.assert_array_equal(result(f, a, p), p)
        with pytest.raises(tekit.RunError, match="`Table` at index 8, outside"):
            result(f, a, np.where(np.arange(999) == 900, 8, p))


SCRIPT = """
import os
from tests.cpu.test_threads import *
f = reversed_rows()
check_from_many_threads(f)
if hasattr(os, "fork"):
    if not (child := os.fork()):
        check(f, 9)
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
check(f, 9)
"""


@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_a_fork_and_overlapping_calls_with_no_home_to_write_to(layer, tmp_path, request):
    environment = {"NUMBA_THREADING_LAYER": layer, "NUMBA_NUM_THREADS": "5", "HOME": str(tmp_path / "absent")}
    subprocess.run(
        [sys.executable, "-c", SCRIPT], env=os.environ | environment, cwd=request.config.rootpath, check=True
    )
    assert not list(tmp_path.iterdir())


MEETING = """
import threading
from tests.cpu.test_threads import *
from tekit import tir
meeting = threading.Barrier(3, timeout=60)
tekit.register_func("meet", meeting.wait)
B = te.compute((3,), lambda i: tir.call_extern("int32", "meet"))
s = te.create_schedule(B.op)
s[B].parallel(B.op.axis[0])
assert sorted(result(tekit.build(s, [B]))) == [0, 1, 2]
"""


@pytest.mark.parametrize("layer", ["default", "workqueue"])
def test_fewer_steps_than_threads_still_run_at_once(layer, request):
    environment = {"NUMBA_THREADING_LAYER": layer, "NUMBA_NUM_THREADS": "5", "CPU_LIMIT": "5"}
    subprocess.run(
        [sys.executable, "-c", MEETING], env=os.environ | environment, cwd=request.config.rootpath, check=True
    )
