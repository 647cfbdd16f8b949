"""The arithmetic that a definition asks for."""

from tekit import te, tune


def test_only_the_branch_taken_counts():
    A = te.placeholder((100,), name="A")
    B = te.compute((100,), lambda i: te.if_then_else(i < 30, A[i] * 2 + 1, A[i] - 1))
    assert tune.count_flop(te.create_schedule(B.op)) == 30 * 2 + 70
