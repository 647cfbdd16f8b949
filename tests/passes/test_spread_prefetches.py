"""A burst of prefetches is shared among the steps of the work after it, and still asks for every line."""

import itertools

import numpy as np
import pytest

import tekit
from tekit import ir, ops, te
from tekit.ir.evaluate import evaluate
from tekit.passes.spread_prefetches import spread_prefetches


def blocked_product(rows, depth):
    A, B = te.placeholder((rows, depth), name="A"), te.placeholder((3, depth, 32), name="B")
    k = te.reduce_axis((0, depth), "k")
    C = te.compute((3, rows, 32), lambda panel, i, j: te.sum(A[i, k] * B[panel, k, j], k), "C")
    s = te.create_schedule(C.op)
    panel, _, j = C.op.axis
    s[C].reorder(k, j)
    s[C].vectorize(j)
    s[C].prefetch(B, panel, 1)
    return s, [A, B, C]


def asked(body, known):
    """Each element that is prefetched, in order, with the loops that stand around the request."""
    for stmt in body:
        if isinstance(stmt, ir.Prefetch):
            yield tuple(int(evaluate(at, known)) for at in stmt.indices), {var.name for var in known}
        elif isinstance(stmt, ir.For) and stmt.kind == "serial":
            for step in range(int(stmt.extent)):
                yield from asked(stmt.body, {**known, stmt.var: step})


@pytest.mark.parametrize(("rows", "depth"), [(1, 17), (2, 23), (7, 31)])
def test_the_same_lines_are_asked_for_inside_the_sums(rows, depth):
    s, args = blocked_product(rows, depth)
    program = tekit.lower(s, args)
    before, after = (list(asked(each.body, {})) for each in (program, spread_prefetches(program)))
    assert [line for line, _ in itertools.groupby(line for line, _ in after)] == [line for line, _ in before]
    assert all("k" in loops for _, loops in after) and not any("k" in loops for _, loops in before)
    tekit.verify(s, args, "cpu")


def test_a_short_burst_stays():
    program = tekit.lower(*blocked_product(5, 15))
    assert str(spread_prefetches(program)) == str(program)


def test_only_large_weights_are_prefetched():
    def prefetches(columns, is_constant):
        A, B = te.placeholder((49, 512)), te.placeholder((512, columns))
        C = ops.matmul(A, B)
        s = ops.schedule(C, constants=[B] if is_constant else [])
        b = np.random.default_rng(0).integers(-4, 5, (512, columns)).astype("float32")
        tekit.verify(s, [A, B, C], "cpu", constants={B: b})
        return ".prefetch(" in str(s)

    assert prefetches(1500, True) and not prefetches(1500, False) and not prefetches(64, True)
