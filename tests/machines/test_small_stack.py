"""The deepest programs need little of the C stack, which is small on Windows and ends the process if it overflows."""

import functools
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import tekit
from tekit import te
from tekit.backends.cpu import host
from tekit.backends.cpu.entry import translate
from tekit.ir.depth import MAX_DEPTH
from tekit.runtime import program_json

DEPTH = MAX_DEPTH - 100
VALUES = np.array([0, 2, 1, 3], "float32")
# How many links make a chain that deep, and a link in tekit and in NumPy.
CHAINS = {
    "arithmetic": (DEPTH, lambda A, i, x: x + A[i], lambda x: x + VALUES),
    "rounding": (DEPTH // 2, lambda A, i, x: te.round(x + 1), lambda x: x + 1),
    "choices": (DEPTH, lambda A, i, x: te.if_then_else(A[i] > 2, A[0], x), lambda x: np.where(VALUES > 2, 0, x)),
    "gathers": (DEPTH // 5, lambda A, i, x: A[x.astype("int32") % 4], lambda x: VALUES[x.astype("int32") % 4]),
}


def use_chain(name):
    print(name, flush=True)
    links, link, expected_link = CHAINS[name]
    A = te.placeholder((4,), name="A")
    B = te.compute((4,), lambda i: functools.reduce(lambda x, _: link(A, i, x), range(links), A[i]))
    program = tekit.lower(te.create_schedule(B.op), [A, B])
    found = np.full(4, 77, "float32")
    tekit.build(program, target="sim")(VALUES, found)
    np.testing.assert_array_equal(found, functools.reduce(lambda x, _: expected_link(x), range(links), VALUES))
    assert (trace := tekit.trace(program)).stores == trace.accesses.writes.sum() == 4
    assert "A[" in str(program)
    assert len(program_json.encode(program)["nodes"]) > links
    assert "load float" in "".join(translate(program, [], host()).texts())


def test_at_the_greatest_depth(request):
    done = subprocess.run([sys.executable, "-m", "tests.machines.test_small_stack"], cwd=request.config.rootpath)
    assert done.returncode == 0


if __name__ == "__main__":
    threading.stack_size(256 * 1024)
    with ThreadPoolExecutor(1) as pool:
        list(pool.map(use_chain, CHAINS))
