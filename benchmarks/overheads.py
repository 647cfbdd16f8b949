"""What does not depend on the work's size: a call, the import, and the cost of one more stage or access."""

from __future__ import annotations

import subprocess
import sys

import numpy as np

import tekit
from benchmarks.harness import Contestant, Race, Table, random, timed
from tekit import te

FIRST_LOWERING = """import tekit
from tekit import te
A = te.placeholder((8,))
B = te.compute((8,), lambda i: A[i] + 1)
str(tekit.lower(te.create_schedule(B.op), [A, B]))"""


def tiny_call(size: object) -> Race:
    A, B = te.placeholder((size,)), te.placeholder((size,))
    C = te.compute((size,), lambda i: A[i] + B[i])
    function = tekit.build(te.create_schedule(C.op), [A, B, C], "cpu")
    a, b, out = random(8), random(8)[::-1].copy(), np.empty(8, "float32")
    peer = timed("numpy.add", lambda: np.add(a, b, out=out))
    return Race(timed("tekit", lambda: function(a, b, out), lambda: out), [peer], a + b)


def _in_a_new_process(name: str, code: str) -> Contestant:
    program = f"import time\nstart = time.perf_counter()\n{code}\nprint(time.perf_counter() - start)"
    return Contestant(name, lambda: float(subprocess.check_output([sys.executable, "-c", program])))


def start_up() -> Race:
    return Race(_in_a_new_process("tekit", FIRST_LOWERING), [_in_a_new_process("import numpy", "import numpy")])


def lower_chain(length: int) -> None:
    first = last = te.placeholder((64, 64))
    for _ in range(length):
        last = te.compute((64, 64), lambda i, j, before=last: before[j, i] + 1)
    str(tekit.lower(te.create_schedule(last.op), [first, last]))


def chain() -> Race:
    short = timed("10 chains of 100", lambda: [lower_chain(100) for _ in range(10)])
    return Race(timed("tekit", lambda: lower_chain(1000)), [short], turns=2)


def trace() -> Race:
    A, B, k = te.placeholder((64, 64)), te.placeholder((64, 64)), te.reduce_axis((0, 64))
    C = te.compute(A.shape, lambda i, j: te.sum(A[i, k] * B[k, j], axis=k))
    return Race(timed("tekit", lambda: tekit.trace(te.create_schedule(C.op), [A, B, C]).cache_misses), [], turns=1)


CALLS = {"fixed sizes": lambda: tiny_call(8), "symbolic sizes": lambda: tiny_call(te.var("n"))}
TABLES = [
    Table("a call on tiny arrays", CALLS, each_goal=0.1),
    Table("start-up", {"import tekit and a first lower": start_up}, each_goal=0.5),
    Table("growth of lowering", {"a chain of 1,000 stages": chain}),
    Table("the tracer", {"a million accesses of a matmul, with cache misses": trace}),
]
