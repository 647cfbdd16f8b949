"""Plausible wrong answers to lesson 11."""

import functools

import pytest

from tekit.course.exercises import pooling as exercises
from tests.course.lessons import fails


def test_swapping_the_window_loops_still_stalls():
    def answer(s, image, pooled):
        running = s.cache_write(pooled, "npu.buffer1")
        s.cache_read(image, "npu.buffer0", [running])
        (i, j, c), (y, x) = s[running].op.axis, s[running].op.reduce_axis
        s[running].reorder(x, i, j, y, c)
        s[running].tensorize(c, exercises.env.intrin("VGTMMerge"))

    fails(exercises.no_stalls, answer, "stalls")


def test_the_npu_cannot_vectorize():
    fails(exercises.no_stalls, lambda s, image, pooled: s[pooled].vectorize(pooled.op.axis[2]), "untensorized")


def mean_by_cells(s, image, sums, mean, inside, double):
    staged, quotients = s.cache_read(image, "npu.buffer0", [sums]), s.cache_write(mean, "npu.buffer2")
    s[sums].set_scope("npu.buffer1")
    groups, lanes = s[sums].split(sums.op.axis[2], 16)
    s[sums].reorder(*sums.op.reduce_axis, *[groups] * inside, lanes)
    s[sums].tensorize(lanes, exercises.env.intrin("VAddMerge"))
    s[quotients].tensorize(s[quotients].split(s[quotients].op.axis[2], 16)[1], exercises.env.intrin("VDivI"))
    for tensor in staged, sums, quotients:
        s[tensor].compute_at(s[mean], mean.op.axis[1])
    if double:
        s[staged].double_buffer()


@pytest.mark.parametrize(("inside", "double"), [(True, False), (False, True)])
def test_half_of_the_cure_is_too_slow(inside, double):
    fails(exercises.mean_that_fits, functools.partial(mean_by_cells, inside=inside, double=double), "cycles")


def test_the_whole_cure_needs_no_fusing():
    assert exercises.mean_that_fits.check(functools.partial(mean_by_cells, inside=True, double=True))
