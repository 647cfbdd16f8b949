import pytest

from tekit.course.exercises import loop_transformations as exercises
from tests.course.lessons import fails


@pytest.mark.parametrize("tile", [(2, 2), (80, 80)])
def test_tiles_too_small_or_too_large(tile):
    fails(exercises.cache_friendly, lambda s, A, T: s[T].tile(*T.op.axis, *tile), "cache misses")


def test_lanes_across_pixels_are_not_neighbours():
    def answer(s, image, bright):
        s[bright].vectorize(s[bright].split(bright.op.axis[1], 8)[1])

    fails(exercises.full_vectors, answer, "neighbours")


def test_sixteen_lanes_need_a_guard():
    def answer(s, image, bright):
        s[bright].vectorize(s[bright].split(s[bright].fuse(*bright.op.axis[1:]), 16)[1])

    fails(exercises.full_vectors, answer, "no guard")
