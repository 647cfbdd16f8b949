"""Atomics, shuffles and tensor cores give NumPy's values: in CUDA's own instructions, and emulated on OpenCL."""

import numpy as np
import pytest

import tekit
from tekit import te, tir
from tests.core.warp_programs import histograms, kernel, row_sums, tensor_core_matmul
from tests.opencl.programs import run, threads, whole_numbers

OPERATORS = {"add": np.add, "max": np.maximum, "min": np.minimum}


def contended(dtype, blocks=6, count=64, bins=5):
    """Each operator folds values into bins: through a block's shared memory, and straight into global memory."""
    X = te.placeholder((blocks, count), dtype, "X")

    def body(ins, outs):
        ib = tir.ir_builder.create()
        x, y = ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0])
        with ib.for_range(0, 6) as row, ib.for_range(0, bins) as at:
            y[row, at] = te.const(1, dtype)
        block, me = threads(ib, blocks, "blockIdx.x"), threads(ib, count)
        parts = ib.allocate(dtype, (3, bins), "parts", "shared")
        for row, name in enumerate(OPERATORS):
            atomic = getattr(ib, f"atomic_{name}")
            atomic(y[row, me % bins], x[block, me])
            with ib.if_scope(me < bins):
                parts[row, me] = x[block, me]
            ib.barrier()
            with ib.if_scope(me >= bins):
                atomic(parts[row, me % bins], x[block, me])
            ib.barrier()
            with ib.if_scope(me < bins):
                atomic(y[row + 3, me], parts[row, me])
        return ib.get()

    Y = te.extern((6, bins), [X], body, "Y", dtype)
    return te.create_schedule(Y.op), [X, Y]


@pytest.mark.parametrize("dtype", ["int32", "uint32", "float32"])
def test_atomics(target, dtype):
    x = (whole_numbers(6, 64, dtype="int32") * np.arange(64)).astype(dtype)  # as uint32, half are huge, and sums wrap
    if dtype == "float32":
        x[2, 5], x[4, 11], x[:, 2::5] = np.nan, -np.inf, -0.5
    folds = [[each.reduce(x[:, at::5], None, dtype, initial=1) for at in range(5)] for each in OPERATORS.values()]
    np.testing.assert_array_equal(run(target, *contended(dtype), x), folds * 2)


@pytest.mark.parametrize("dtype", ["int32", "float32"])
def test_an_atomic_gives_each_thread_another_old_value(target, dtype):
    def write(ib, block, thread, y):
        ticket = ib.atomic_add(y[0], 1)
        y[block * 50 + thread + 1] = ticket

    y = np.full(401, 7, dtype)
    tekit.build(*kernel((401,), [], 8, 50, write, dtype), target)(y)
    np.testing.assert_array_equal([*np.sort(y[1:]), y[0]], np.arange(7, 408))


def test_an_atomics_index_is_checked(target):
    f, x, y = tekit.build(*histograms(3), target), whole_numbers(3, 64, dtype="int32") % 7, np.empty((3, 7), "int32")
    f(x, y)
    np.testing.assert_array_equal(y, [np.bincount(row, minlength=7) for row in x])
    x[1, 40] = 7
    with pytest.raises(tekit.RunError, match="counts"):
        f(x, y)


def test_a_barrier_cannot_depend_on_an_atomics_result(target):
    def write(ib, block, thread, y):
        with ib.if_scope(ib.atomic_add(y[0], 1) < 3):
            ib.barrier()

    with pytest.raises(tekit.DefinitionError, match="differ between threads"):
        tekit.build(*kernel((1,), [], 1, 8, write, "int32"), target)


@pytest.mark.parametrize("dtype", ["uint32", "float32"])
def test_each_shuffle(target, dtype):
    def write(ib, block, thread, x, y):
        y[0, thread] = ib.shuffle(x[thread], thread * 3 + 40)
        y[1, thread] = ib.shuffle_up(x[thread], 5)
        y[2, thread] = ib.shuffle_down(x[thread], thread % 7)
        y[3, thread] = ib.shuffle_xor(x[thread], 9)

    x, lane = np.arange(100, 164).astype(dtype), np.arange(64) % 32
    down = lane + np.arange(64) % 7
    sources = [(lane * 3 + 40) % 32, np.where(lane < 5, lane, lane - 5), np.where(down < 32, down, lane), lane ^ 9]
    found = run(target, *kernel((4, 64), [te.placeholder((64,), dtype)], 1, 64, write), x)
    np.testing.assert_array_equal(found, x[np.arange(64) - lane + sources])


def test_shuffles_where_only_one_warp_goes(target):
    x = whole_numbers(5, 96)
    np.testing.assert_array_equal(run(target, *row_sums(5), x), x.sum(1))


def test_a_fault_ends_a_loop_of_shuffles_for_the_whole_warp(target):
    def write(ib, block, thread, picks, flags, y):
        y[thread] = thread
        with ib.while_loop(flags[0] > 0):
            y[thread] = ib.shuffle_xor(flags[picks[thread]], 1)

    inputs = [te.placeholder((32,), "int32", "Picks"), te.placeholder((1,), "int32", "Flags")]
    with pytest.raises(tekit.RunError, match="Flags"):
        run(target, *kernel((32,), inputs, 1, 32, write), np.eye(32, dtype="int32")[9], np.ones(1, "int32"))


@pytest.mark.parametrize(
    ("shape", "transposed", "dtype", "shared"),
    [
        ((16, 16, 16), False, "float32", True),
        ((32, 8, 16), True, "float32", True),
        ((8, 32, 16), False, "float16", False),
    ],
)
def test_tensor_cores(target, shape, transposed, dtype, shared):
    a, b = whole_numbers(128, 48, dtype="float16") // 3, whole_numbers(48, 64, dtype="float16") // 3
    program = tensor_core_matmul(128, 64, 48, shape, transposed, dtype, shared=shared)
    np.testing.assert_array_equal(run(target, *program, a, b.T.copy() if transposed else b), a.astype("float32") @ b)


def test_an_accumulator_is_loaded_and_stored_by_columns(target):
    def write(ib, block, thread, a, c, y):
        left, right = (ib.allocate("float16", (16, 16), "part", f"wmma.matrix_{side}") for side in "ab")
        total = ib.allocate("float32", (2, 16, 16), "total", "wmma.accumulator")
        ib.emit(tir.tvm_load_matrix_sync(total, 16, 16, 16, 0, c, 16, "col_major"))
        ib.emit(tir.tvm_load_matrix_sync(left, 16, 16, 16, 0, a, 16, "col_major"))
        ib.emit(tir.tvm_fill_fragment(right, 16, 16, 16, 0, 3))
        ib.emit(tir.tvm_mma_sync(total, 1, left, 0, right, 0, total, 0))
        ib.emit(tir.tvm_store_matrix_sync(total, 16, 16, 16, 1, y, 16, "col_major"))

    inputs = [te.placeholder((16, 16), dtype) for dtype in ("float16", "float32")]
    a, c = whole_numbers(16, 16, dtype="float16"), whole_numbers(16, 17)[:, 1:]
    np.testing.assert_array_equal(
        run(target, *kernel((16, 16), inputs, 1, 32, write, "float32"), a, c), a.sum(0) * 3 + c
    )
