import pytest

from tekit import te
from tekit.course.exercises import winograd as exercises
from tests.course.lessons import fails, solutions

pick = solutions("07_winograd")["pick"]


def product(d, g, t, i, half=0.5):
    U = [g[0], (g[0] + g[1]) * half, (g[0] - g[1]) * half, g[1]]
    V = [d[t, 0] - d[t, 2], d[t, 1] + d[t, 2], d[t, 2] - d[t, 1], d[t, 3] - d[t, 1]]
    return U[i] * V[i]


def outputs(tiles, m):
    return te.compute(
        (tiles, 3), lambda t, i: pick(i, [m(t, 0) + m(t, 1) + m(t, 2), m(t, 1) - m(t, 2), m(t, 1) + m(t, 2) + m(t, 3)])
    )


def with_a_stage(d, g, half=0.5):
    M = te.compute((d.shape[0], 4), lambda t, i: pick(i, [product(d, g, t, k, half) for k in range(4)]))
    return outputs(d.shape[0], lambda t, k: M[t, k])


def test_only_the_chosen_product_counts_and_constants_are_free():
    assert exercises.products(exercises.four_products.attempt(with_a_stage, 5)) == 20


def test_the_halves_matter():
    fails(exercises.four_products, lambda d, g: with_a_stage(d, g, half=1), "wrong results")


def test_each_output_may_not_make_its_own_products():
    fails(exercises.four_products, lambda d, g: outputs(d.shape[0], lambda t, k: product(d, g, t, k)), "products")


def test_products_inside_a_sum_count():
    def answer(d, g):
        k = te.reduce_axis((0, 2), "k")
        return te.compute((d.shape[0], 3), lambda t, i: te.sum(d[t, i + k] * g[k], k))

    fails(exercises.four_products, answer, "filter: 66")


@pytest.mark.parametrize(
    ("points", "because"),
    [
        (range(7), "growth"),
        ([0, 1, -1, "1/2", "-1/2", "1/3", "-1/3"], "growth"),
        ([0, 1, -1, 1, 2, -2, 3], "different"),
    ],
)
def test_poor_points(points, because):
    fails(exercises.points, lambda: points, because)
