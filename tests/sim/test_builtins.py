"""Atomics, shuffles and tensor cores on the simulator: against NumPy, against their emulation, and their faults."""

import numpy as np
import pytest

import tekit
from tekit import ir, te, tir
from tekit.ir.builtins import MATRIX_SHAPES
from tekit.passes.emulate_matrices import emulate_matrices
from tekit.passes.emulate_shuffles import emulate_shuffles
from tests.core.warp_programs import histograms, kernel, row_sums, tensor_core_matmul
from tests.sim.programs import without


def result(program, *inputs):
    out = program.params[-1]
    array = np.full([int(side) for side in out.shape], 77, out.dtype)
    tekit.build(program, target="sim")(*inputs, array)
    return array


def native_and_emulated(schedule, args, *inputs):
    program = tekit.lower(schedule, args)
    return result(program, *inputs), result(emulate_shuffles(emulate_matrices(program)), *inputs)


@pytest.mark.parametrize("seed", range(12))
def test_random_tensor_core_products(seed):
    rng = np.random.default_rng(seed)
    shape, tiles = MATRIX_SHAPES[seed % 3], rng.integers(1, 3, 2).tolist()
    m, n, depth = (np.array(shape) * [2 * tiles[0], tiles[1], 1] * rng.integers(1, 4, 3)).tolist()
    transposed, shared = (rng.random(2) < 0.5).tolist()
    dtype = str(rng.choice(["float16", "float32"]))
    n *= 2 if shape[1] == 8 else 1
    transposed |= shape[1] == 8  # a tile of 8 columns would start at no multiple of 32 bytes
    dtype = "float32" if shape[1] == 8 else dtype
    made = tensor_core_matmul(m, n, depth, shape, transposed, dtype, tiles, shared)
    for is_exact in True, False:
        a, b = (
            rng.integers(-3, 4, sides) if is_exact else rng.normal(size=sides) for sides in ((m, depth), (depth, n))
        )
        stored = [np.ascontiguousarray(each, "float16") for each in (a, b.T if transposed else b)]
        native, emulated = native_and_emulated(*made, *stored)
        np.testing.assert_array_equal(native, emulated)
        np.testing.assert_allclose(native, a @ b, atol=0 if is_exact else 0.05)


@pytest.mark.parametrize("seed", range(12))
def test_random_shuffles(seed):
    rng = np.random.default_rng(seed)
    blocks, threads = int(rng.integers(1, 4)), 32 * int(rng.integers(1, 4))
    x = rng.integers(-99, 99, (blocks, threads)).astype("int32")
    steps = [(rng.choice(["", "_up", "_down", "_xor"]), *rng.integers([3, 32]).tolist()) for _ in range(3)]

    def write(ib, block, thread, x, y):
        value = x[block, thread]
        for name, slope, start in steps:
            value = getattr(ib, f"shuffle{name}")(value, (thread * slope + start) % 32)
        y[block, thread] = value

    expected, thread = x, np.arange(threads)
    for name, slope, start in steps:
        lane, operand = thread % 32, (thread * slope + start) % 32
        source = {"": operand, "_up": lane - operand, "_down": lane + operand, "_xor": lane ^ operand}[name]
        expected = expected[:, thread - lane + np.where((source >= 0) & (source < 32), source, lane)]
    for found in native_and_emulated(*kernel(x.shape, [te.placeholder(x.shape, "int32")], blocks, threads, write), x):
        np.testing.assert_array_equal(found, expected)


def test_shuffles_where_only_one_warp_goes():
    x = np.random.default_rng(0).integers(-4, 5, (5, 96)).astype("float32")
    np.testing.assert_array_equal(result(tekit.lower(*row_sums(5)), x), x.sum(1))


@pytest.mark.parametrize("dtype", ["int32", "uint32", "float32"])
@pytest.mark.parametrize(("name", "combine"), [("add", np.add), ("max", np.maximum), ("min", np.minimum)])
def test_each_atomic_finds_what_the_one_before_it_left(name, combine, dtype):
    x = np.random.default_rng(0).integers(1, 99, (3, 50)).astype(dtype)

    def write(ib, block, thread, x, y):
        cells = ib.allocate(dtype, 7, "cells", "shared")
        with ib.if_scope(thread < 7):
            cells[thread] = 50
        ib.barrier()
        y[block, thread] = getattr(ib, f"atomic_{name}")(cells[thread * thread % 7], x[block, thread])

    cells, expected = np.full((3, 7), 50, dtype), np.empty_like(x)
    for thread in range(50):
        expected[:, thread] = cells[:, thread**2 % 7]
        cells[:, thread**2 % 7] = combine(expected[:, thread], x[:, thread])
    program = tekit.lower(*kernel(x.shape, [te.placeholder(x.shape, dtype)], 3, 50, write))
    np.testing.assert_array_equal(result(program, x), expected)


def test_an_atomic_races_with_a_plain_access_but_not_with_an_atomic():
    program, x = tekit.lower(*histograms(3)), np.random.default_rng(0).integers(7, size=(3, 64)).astype("int32")
    assert result(program, x).tolist() == [np.bincount(row, minlength=7).tolist() for row in x]
    barriers = [stmt for stmt in ir.walk(program) if isinstance(stmt, ir.Barrier)]
    before, after = (tekit.trace(without(program, each), inputs=[x]).faults[0].cause for each in barriers)
    assert "atomically updates `counts[" in before and "writes it" in before
    assert "reads `counts[" in after and "atomically updates it" in after


def test_a_block_cannot_clear_what_others_add_to():
    def write(ib, block, thread, x, y):
        with ib.if_scope(te.all(block == 0, thread == 0)):
            y[0] = 0.0
        ib.barrier()
        ib.atomic_add(y[0], x[thread])

    (fault,) = tekit.trace(*kernel((1,), [te.placeholder((32,))], 2, 32, write)).faults
    assert (fault.kind, fault.threads) == ("race", ("block 1", "block 0"))


def test_the_barrier_before_each_fragments_load_is_needed():
    program = tekit.lower(*tensor_core_matmul(64, 32, 32))
    assert tekit.trace(program).faults == []
    barriers = [stmt for stmt in ir.walk(program) if isinstance(stmt, ir.Barrier)]
    assert [tekit.trace(without(program, each)).faults[0].kind for each in barriers[1:]] == ["race", "race"]


def test_a_fragment_that_nothing_filled_is_reported():
    def write(ib, block, thread, y):
        total = ib.allocate("float32", (2, 16, 16), "total", "wmma.accumulator")
        ib.emit(tir.tvm_fill_fragment(total, 16, 16, 16, 0, 3))
        ib.emit(tir.tvm_store_matrix_sync(total, 16, 16, 16, 1, y, 16, "row_major"))

    (fault,) = tekit.trace(*kernel((16, 16), [], 1, 32, write, "float32")).faults
    assert (fault.kind, fault.buffer, fault.element) == ("unwritten read", "total", (1, 0, 0))


def test_two_warps_cannot_store_to_one_tile():
    def write(ib, block, thread, y):
        total = ib.allocate("float32", (16, 16), "total", "wmma.accumulator")
        ib.emit(tir.tvm_fill_fragment(total, 16, 16, 16, 0, (thread // 32).astype("float32")))
        ib.emit(tir.tvm_store_matrix_sync(total, 16, 16, 16, 0, y, 16, "col_major"))

    assert [fault.kind for fault in tekit.trace(*kernel((16, 16), [], 1, 64, write, "float32")).faults] == ["race"]
