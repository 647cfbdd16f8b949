"""Tensor cores and shuffles: right through their emulation, and refused where a GPU would hang or give rubbish."""

import numpy as np
import pytest

import tekit
from tekit import te, tir
from tekit.passes.emulate_matrices import emulate_matrices
from tekit.passes.emulate_shuffles import emulate_shuffles
from tests.core.warp_programs import kernel, row_sums, tensor_core_matmul


def emulated(schedule, args):
    return tekit.build(emulate_shuffles(emulate_matrices(tekit.lower(schedule, args))), target="sim")


def numbers(shape, dtype):
    return np.random.default_rng(0).integers(-4, 5, shape).astype(dtype)


@pytest.mark.parametrize(
    ("shape", "transposed", "dtype", "shared"),
    [
        ((16, 16, 16), False, "float32", True),
        ((16, 16, 16), True, "float16", False),
        ((32, 8, 16), True, "float32", True),
        ((8, 32, 16), False, "float16", False),
    ],
)
def test_emulated_tensor_cores(shape, transposed, dtype, shared):
    schedule, args = tensor_core_matmul(128, 64, 48, shape, transposed, dtype, shared=shared)
    a, b, c = numbers((128, 48), "float16"), numbers((48, 64), "float16"), np.full((128, 64), 77, dtype)
    emulated(schedule, args)(a, b.T.copy() if transposed else b, c)
    np.testing.assert_array_equal(c, a.astype("float32") @ b.astype("float32"))


def test_emulated_shuffles_where_only_one_warp_goes():
    x, y = numbers((5, 96), "float32"), np.full(5, 77, "float32")
    emulated(*row_sums(5))(x, y)
    np.testing.assert_array_equal(y, x.sum(1))


def test_emulated_shuffles_in_a_loop_whose_length_differs_by_warp():
    def write(ib, block, thread, x, y):
        y[thread] = x[thread]
        with ib.for_range(0, thread // 32 + 1):
            y[thread] = ib.shuffle(y[thread], thread + 1)

    x, y = numbers(96, "int32"), np.full(96, 77, "int32")
    emulated(*kernel((96,), [te.placeholder((96,), "int32")], 1, 96, write))(x, y)
    np.testing.assert_array_equal(y.reshape(3, 32), [np.roll(row, -1 - n) for n, row in enumerate(x.reshape(3, 32))])


def test_tvms_calls_by_hand():
    A, B = te.placeholder((16, 16), "float16", "A"), te.placeholder((16, 16), "float16", "B")

    def write(ib, block, thread, a, b, y):
        left, right = (ib.allocate("float16", (16, 16), "part", f"wmma.matrix_{side}") for side in "ab")
        total = ib.allocate("float32", (2, 16, 16), "total", "wmma.accumulator")
        ib.emit(tir.tvm_fill_fragment(total, 16, 16, 16, 0, 3))
        ib.emit(tir.tvm_load_matrix_sync(left, 16, 16, 16, 0, a, 16, "row_major"))
        ib.emit(tir.tvm_load_matrix_sync(right, 16, 16, 16, 0, b, 16, "col_major"))
        ib.emit(tir.tvm_mma_sync(total, 1, left, 0, right, 0, total, 0))
        ib.emit(tir.tvm_store_matrix_sync(total, 16, 16, 16, 1, y, 16, "col_major"))

    (a, b), y = numbers((2, 16, 16), "float16"), np.full((16, 16), 77, "float32")
    emulated(*kernel((16, 16), [A, B], 1, 32, write, "float32"))(a, b, y)
    np.testing.assert_array_equal(y, (a @ b.T + 3).T)


def divergent(ib, block, thread, x, y):
    with ib.if_scope(thread < 20):
        y[thread] = ib.shuffle_down(x[thread], 1)


def private_atomic(ib, block, thread, x, y):
    ib.atomic_add(ib.allocate("float32", 1, "own")[0], 1)


@pytest.mark.parametrize(
    ("threads", "write", "words"),
    [
        (32, divergent, "under `threadIdx.x < 20`, on which the threads of a warp may disagree"),
        (24, lambda ib, block, thread, x, y: ib.shuffle_xor(x[thread], 1), "has the extent 24"),
        (32, private_atomic, "`own`, which is in local memory"),
        (32, lambda ib, block, thread, x, y: ib.atomic_max(x[0], 1), "writes to its input"),
        (32, lambda ib, block, thread, x, y: ib.atomic_max(y[thread + 1], 1), "outside its extent"),
        (32, lambda ib, block, thread, x, y: ib.shuffle(x[0].astype("float64"), 1), "cannot work on float64"),
    ],
)
def test_refusals(threads, write, words):
    with pytest.raises(tekit.TekitError, match=words):
        tekit.lower(*kernel((32,), [te.placeholder((32,), name="X")], 1, threads, write))


@pytest.mark.parametrize(("sizes", "words"), [((72, 32, 32), "single elements"), ((64, 32, 20), "single elements")])
def test_ragged_tiles_are_refused(sizes, words):
    with pytest.raises(tekit.ScheduleError, match=words):
        tekit.lower(*tensor_core_matmul(*sizes))


def test_verify_takes_a_schedule_with_tensor_cores_but_not_one_of_its_intrinsics_alone():
    tekit.verify(*tensor_core_matmul(32, 16, 32, tiles=(1, 1)), "sim")
    with pytest.raises(tekit.ArgumentError, match="Verify a schedule that uses it"):
        tekit.verify(tir.wmma.mma())
