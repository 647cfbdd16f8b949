"""Programs past each stated limit. Run as a module, it caps its memory and CPU time and prints each refusal."""

import functools
import json
import sys

import numpy as np

import tekit
from tekit import te


def increment(size):
    A = te.placeholder((size,), name="A")
    B = te.compute((size,), lambda i: A[i] + 1, name="B")
    return te.create_schedule(B.op), A, B


def simulate(s, A, B):
    tekit.build(s, [A, B], "sim")(*[np.ones([*map(int, each.shape)], "float32") for each in (A, B)])


def unrolled():
    s, A, B = increment(10**8)
    s[B].unroll(B.op.axis[0])
    tekit.lower(s, [A, B])


def virtual_threads():
    s, A, B = increment(10**8)
    s[B].bind(B.op.axis[0], te.thread_axis("vthread"))
    tekit.lower(s, [A, B])


def wide_vector():
    s, A, B = increment(te.var("n"))
    s[B].vectorize(s[B].split(B.op.axis[0], 2**30)[1])
    return tekit.trace(s, [A, B]).accesses


def wide_block():
    s, A, B = increment(7)
    s[B].bind(s[B].split(B.op.axis[0], 2**30)[1], te.thread_axis("threadIdx.x"))
    simulate(s, A, B)


def deep_expression():
    A = te.placeholder((4,), name="A")
    te.compute((4,), lambda i: functools.reduce(lambda total, _: total * A[i], range(10**6), A[i]))


def inlined(count, rule):
    chain = [te.placeholder((64,), name="A")]
    for _ in range(count):
        chain.append(te.compute((64,), lambda i: rule(chain[-1], i)))
    s = te.create_schedule(chain[-1].op)
    for tensor in chain[1:-1]:
        s[tensor].compute_inline()
    tekit.lower(s, [chain[0], chain[-1]])


def allocation(target):
    A = te.placeholder((4,), name="A")
    table = te.compute((10**7, 10**7), lambda i, j: A[(i + j) % 4], name="table")
    B = te.compute((4,), lambda i: table[i * 3_333_333, i * 3_333_333], name="B")
    s = te.create_schedule(B.op)
    s[table].compute_root()
    tekit.build(s, [A, B], target)


def long_run():
    A, k = te.placeholder((4,), name="A"), te.reduce_axis((0, 10**12), "k")
    B = te.compute((4,), lambda i: te.sum(A[(i + k) % 4], axis=k), name="B")
    simulate(te.create_schedule(B.op), A, B)


def long_trace():
    s, A, B = increment(5 * 10**6)
    s[B].vectorize(B.op.axis[0])
    return tekit.trace(s, [A, B]).accesses


# Each with what its refusal must quote: the call to blame, where there is one.
CASES = {
    "unrolled size": (unrolled, ".unroll("),
    "virtual threads": (virtual_threads, ".bind("),
    "traced vector": (wide_vector, ".vectorize("),
    "simulated block": (wide_block, ".bind("),
    "depth": (deep_expression, "te.compute("),
    "depth by inlining": (lambda: inlined(1500, lambda T, i: T[i] * T[i] + 1), ".compute_inline("),
    "growth": (lambda: inlined(30, lambda T, i: T[te.max(i - 1, 0)] + T[te.min(i + 1, 63)]), ".compute_inline("),
    "allocation on cpu": (lambda: allocation("cpu"), ".compute_root("),
    "allocation on sim": (lambda: allocation("sim"), ".compute_root("),
    "simulated run": (long_run, "accesses"),
    "trace length": (long_trace, "accesses"),
}


def refusal(attempt):
    try:
        attempt()
    except tekit.LimitError as error:
        return str(error)
    return "accepted"


if __name__ == "__main__":
    if sys.platform == "linux":  # other systems lack these caps, or do not enforce them
        import resource

        resource.setrlimit(resource.RLIMIT_DATA, (1 << 30, 1 << 30))
        resource.setrlimit(resource.RLIMIT_CPU, (60, 60))
    print(json.dumps({name: refusal(attempt) for name, (attempt, _) in CASES.items()}))
