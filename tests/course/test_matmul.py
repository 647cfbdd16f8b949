import pytest

from tekit.course.exercises import matmul as exercises
from tests.course.lessons import fails, solutions

register_tile = solutions("05_matmul")["register_tile"]


@pytest.mark.parametrize(("tile", "because"), [((2, 16), "values fetched"), ((6, 16), "sums in the tile")])
def test_tiles_too_flat_or_too_large(tile, because):
    fails(exercises.small_registers, lambda s, A, B, C: register_tile(s, C, *tile), because)


def test_packing_for_each_tile_does_not_pay():
    def answer(s, A, B, C):
        sums, _ = register_tile(s, C, 4, 16)
        s[s.cache_read(B, "local", [sums])].compute_at(s[C], s[C].leaf_iter_vars[1])

    fails(exercises.pack, answer, "cache misses")


def test_one_huge_tile_is_no_way_out():
    fails(exercises.pack, lambda s, A, B, C: register_tile(s, C, 32, 16), "sums in the tile")
