import numpy as np
import pytest

import tekit
from tekit import te
from tekit.course import ladder
from tekit.course.exercises import gpu_ladder as exercises
from tests.course.lessons import fails, solutions

solved = solutions("19_gpu_ladder")


@pytest.mark.parametrize("name", ladder.RUNGS)
def test_each_rung_is_a_matrix_product(name):
    a, b = np.random.default_rng(0).integers(-3, 4, (2, 36, 36)).astype("float32")
    c = np.full((36, 36), 77, "float32")
    tekit.build(*ladder.RUNGS[name].schedule(36), "sim")(a, b, c)
    np.testing.assert_array_equal(c, a @ b)


def test_a_tile_of_results_saves_nothing_until_its_operands_are_in_registers(monkeypatch):
    real = te.Stage.compute_at

    def inline_the_copies(stage, parent, axis):
        return stage.compute_inline() if stage.op.name.endswith("shared.local") else real(stage, parent, axis)

    monkeypatch.setattr(te.Stage, "compute_at", inline_the_copies)
    fails(exercises.register_tile, solved["register_tile"], "loads from shared memory")


def test_shuffling_down_leaves_the_maximum_in_one_thread():
    def answer(ib, row, column, X, Y):
        own = top = ib.let("own", X[row, column])
        for distance in 16, 8, 4, 2, 1:
            top = ib.let("top", te.max(top, ib.shuffle_down(top, distance)))
        Y[row, column] = own - top

    fails(exercises.row_maximum, answer, "wrong results")


def test_a_histogram_needs_its_barriers_and_its_atomics(monkeypatch):
    def plain(ib, row, column, X, Y):
        Y[X[row, column] % 16] += 1

    fails(exercises.histogram, plain, "a race")
    monkeypatch.setattr("tekit.dsl.ir_builder.IRBuilder.barrier", lambda ib: None)
    fails(exercises.histogram, solved["histogram"], "a race")


@pytest.mark.parametrize(("factor", "offset", "because"), [(2, 1, "multiple of 8"), (32, 16, "bank conflicts")])
def test_not_any_padding_will_do(factor, offset, because):
    def answer(s, A, B, C):
        for tile in solved["on_tensor_cores"](s, A, B, C):
            s[tile].storage_align(tile.op.axis[0], factor, offset)

    fails(exercises.padded_tiles, answer, because)
