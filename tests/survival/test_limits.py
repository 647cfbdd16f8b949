"""Past a limit, the refusal names the call to blame, within a cap on memory and time. Below it, memory stays small."""

import json
import tracemalloc

import numpy as np
import pytest

import tekit
from tekit import npu, te
from tests.survival.oversized import CASES
from tests.survival.programs import row_sums, run_alone
from tests.viz.examples import poll


@pytest.fixture(scope="module")
def refusals():
    return json.loads(run_alone("tests.survival.oversized", OPENBLAS_NUM_THREADS="1"))


@pytest.mark.parametrize("case", CASES)
def test_the_refusal_names_its_cause(refusals, case):
    assert CASES[case][1] in refusals[case]


def test_the_simulator_takes_wide_vectors_in_parts():
    A = te.placeholder((1999, 2003), "int8", "A")
    B = te.compute(A.shape, lambda i, j: -A[i, j], name="B")
    s = te.create_schedule(B.op)
    s[B].vectorize(B.op.axis[1])
    function, values = tekit.build(s, [A, B], "sim"), np.random.default_rng(0).integers(-9, 9, (1999, 2003), "int8")
    out = np.full_like(values, 77)
    tracemalloc.start()
    function(values, out)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.array_equal(out, -values)
    assert peak < 8 * values.size  # less than one index for each element


def wide_block(threads):
    A = te.placeholder((1 << 16,), name="A")
    B = te.compute(A.shape, lambda i: A[i] + 1, name="B")
    s = te.create_schedule(B.op)
    for axis, tag in zip(s[B].split(B.op.axis[0], threads), ("blockIdx.x", "threadIdx.x"), strict=True):
        s[B].bind(axis, te.thread_axis(tag))
    return s, [A, B]


@pytest.mark.parametrize(
    ("template", "target", "words"),
    [
        (lambda size: wide_block(size), "opencl", "threads per block"),
        (lambda size: row_sums("npu", (size, 16))[:2], npu.Environment(vector_size=4), "buffer0"),
    ],
)
def test_the_explorer_shows_a_limit_of_the_device_with_no_run(template, target, words):
    explorer = tekit.explore(template, size=[16, 1 << 16], target=target)
    assert explorer.error is None
    explorer.set(size=1 << 16)
    poll(explorer)
    assert words in explorer._frame["notice"]
    assert isinstance(explorer.error, tekit.LimitError)
    assert "65536" in explorer.ir
    explorer.set(size=16)
    assert explorer.error is None
    assert not explorer._frame["notice"]
    explorer.close()
