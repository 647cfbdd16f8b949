import pytest

from tekit import te
from tekit.course.exercises import first_schedule as exercises
from tests.course.lessons import fails


def test_edges_need_the_absolute_value():
    def signed(image):
        return te.compute((image.shape[0], image.shape[1] - 1), lambda y, x: image[y, x + 1] - image[y, x])

    fails(exercises.edges, signed, "wrong results")


@pytest.mark.parametrize(("rows", "because"), [(8, "recomputed"), (32, "scratch bytes")])
def test_strips_of_the_wrong_height(rows, because):
    def answer(s, image, across, blurred):
        s[across].compute_at(s[blurred], s[blurred].split(blurred.op.axis[0], rows)[0])

    fails(exercises.strips, answer, because)


def test_tiles_still_overlap():
    def tiles(s, image, across, blurred):
        y_outer, x_outer, _, _ = s[blurred].tile(*blurred.op.axis, 16, 16)
        s[across].compute_at(s[blurred], x_outer)
        s[blurred].parallel(y_outer)

    fails(exercises.no_waste, tiles, "recomputed")
