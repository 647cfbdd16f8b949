"""Regions under fused loops stay as small as what is read."""

import tekit
from tekit import ir, te


def test_a_fused_axis_of_extent_one_may_be_read_at_zero():
    A = te.placeholder((1, 10, 10), name="A")
    P = te.compute((100,), lambda p: A[0, p // 10, p % 10] + 1, "P")
    Q = te.compute(A.shape, lambda n, y, x: P[n * 100 + y * 10 + x], "Q")
    C = Q * 2  # broadcasting reads Q[0, y, x]
    s = te.create_schedule(C.op)
    s[Q].compute_inline()
    s[P].compute_at(s[C], s[C].split(s[C].fuse(*C.op.axis), 18)[0])
    (region,) = [stmt.buffer for stmt in ir.walk(tekit.lower(s, [A, C])) if isinstance(stmt, ir.Allocate)]
    assert int(region.size) == 18
    tekit.verify(s, [A, C], "sim")
