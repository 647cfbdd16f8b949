"""What the generated OpenCL C looks like. None of this needs a device."""

import re

import pytest

import tekit
from tekit import ops, te
from tests.opencl.programs import bind, by_hand, mirrored, threads


def source(s, args):
    return tekit.opencl.source(tekit.lower(s, args))


def test_a_product_reads_like_one_written_by_hand():
    with tekit.Target("opencl"), tekit.tune.Config({"rows_per_thread": 4, "columns_per_thread": 4}):
        text = source(*ops.templates.matmul((128, 64), (64, 256)))
    assert "__local float A_shared" in text
    assert "float4 matmul_local[4];" in text
    assert "long" not in text
    innermost = re.search(r"for \(int k_inner = 0.*?}", text, re.DOTALL)[0]
    assert re.search(r"matmul_local\[3\] = fma\(.*A_shared.*\.s3\), B_shared.*, matmul_local\[3\]\);", innermost)
    assert innermost.count("*(__local float4 *)&B_shared[") == 1
    assert re.search(r"const int A_at = .*blockIdx.*threadIdx", text[: text.index("for (")])


def test_a_tile_that_fits_runs_with_no_guards():
    with tekit.Target("opencl"):
        text = source(*ops.templates.matmul((67, 64), (64, 61)))
    fitting, *ragged = re.findall(r"for \(int k_inner = 0.*?}", text, re.DOTALL)
    assert "if" not in fitting
    assert ["if" in loop for loop in ragged] == [True, True]  # short of rows or of columns


@pytest.mark.parametrize(("rows", "is_wide"), [(48_000, False), (50_000, True), (te.var("n"), True)])
def test_offsets_are_long_only_where_they_must_be(rows, is_wide):
    A = te.placeholder((rows, 44_000), "uint8", "A")
    B = te.compute((rows,), lambda i: A[i, 43_999], "B")
    s = te.create_schedule(B.op)
    bind(s[B], block_x=B.op.axis[0])
    assert ("long" in source(s, [A, B])) == is_wide


def test_a_barrier_fences_global_memory_only_if_threads_share_it():
    def write(ib, out):
        me = threads(ib, 4)
        out[me] = 1.0
        ib.barrier()
        out[me + 4] = out[3 - me]

    assert "barrier(CLK_LOCAL_MEM_FENCE);" in source(*mirrored())
    text = source(*by_hand([], (8,), "float32", write))
    assert "CLK_GLOBAL_MEM_FENCE" in text
    assert "restrict" not in text


def test_shared_subexpressions_are_written_once():
    A = te.placeholder((8,), name="A")

    def squared_often(i):
        value = A[i]
        for step in range(200):
            value = te.if_then_else(A[7 - i] < step, value * value, value - 1)
        return value

    B = te.compute((8,), squared_often, "B")
    assert len(source(te.create_schedule(B.op), [A, B])) < 60_000
