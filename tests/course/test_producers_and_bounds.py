from tekit import te
from tekit.course.exercises import producers_and_bounds as exercises
from tests.course.lessons import fails


def test_a_row_at_a_time_recomputes_too_much():
    def answer(s, image, toned, slope, strength):
        s[slope].compute_inline()
        s[toned].compute_at(s[strength], strength.op.axis[0])

    fails(exercises.place_stages, answer, "operations")


def padding_with(border):
    def answer(image):
        height, width = image.shape

        def rule(y, x):
            return te.if_then_else(te.all(x >= 1, x <= width), image[y, x - 1], border(image, y, x))

        padded = te.compute((height, width + 2), rule)
        return te.compute(image.shape, lambda y, x: padded[y, x] + padded[y, x + 1] + padded[y, x + 2])

    return answer


def test_zeros_are_not_the_border():
    fails(exercises.same_size, padding_with(lambda image, y, x: 0.0), "wrong results")


def test_stored_padding_takes_memory():
    answer = padding_with(lambda image, y, x: image[y, te.min(x, image.shape[1] - 1)])
    fails(exercises.same_size, answer, "scratch bytes")
