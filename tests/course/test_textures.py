import pytest

from tekit.course.exercises import textures as exercises
from tests.course.lessons import fails, solutions

fill, in_patches = (solutions("09_textures")[name] for name in ("fill", "in_patches"))


@pytest.mark.parametrize(("scope", "because"), [("global.texture-weight", "side: 2,048"), ("global", "from textures")])
def test_other_scopes_do_not_fit(scope, because):
    def answer(s, X, Y):
        fill(s, s.cache_read(X, scope, [Y]))
        fill(s, Y)

    fails(exercises.fold_to_fit, answer, because)


def test_the_copy_needs_threads_too():
    def answer(s, X, Y):
        s.cache_read(X, "global.texture-nhwc", [Y])
        fill(s, Y)

    fails(exercises.fold_to_fit, answer, "32 to 256 threads")


@pytest.mark.parametrize(("patch", "because"), [((32, 2), "texture misses"), ((16, 16), "blocks: 8")])
def test_thin_patches_miss_and_large_ones_are_too_few(patch, because):
    def answer(s, X, Y):
        fill(s, s.cache_read(X, "global.texture", [Y]))
        in_patches(s, Y, *patch)

    fails(exercises.blur, answer, because)


def test_no_texture_is_no_way_to_avoid_its_misses():
    fails(exercises.blur, lambda s, X, Y: in_patches(s, Y, 8, 8), "from textures")


def test_a_copy_made_for_each_row_saves_nothing():
    def answer(s, A, B, C):
        left, right = (s.cache_read(operand, "global.texture", [C]) for operand in (A, B))
        fill(s, left)
        fill(s, right)
        sums = in_patches(s, C, 16, 8, each=4)
        texel = s.cache_read(right, "local", [sums])
        s[texel].compute_at(s[sums], s[sums].op.axis[0])
        s[texel].vectorize(texel.op.axis[-1])

    fails(exercises.reuse, answer, "texels of B fetched: 8,192")
