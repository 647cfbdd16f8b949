"""Plausible wrong answers to lesson 16."""

import pytest

from tekit.course.exercises import sliding_windows as exercises
from tests.course.lessons import fails


def strips(rows, slides=True, parallel=True):
    def answer(s, image, toned, streak):
        strip, y = s[streak].split(streak.op.axis[0], rows)
        if parallel:
            s[streak].parallel(strip)
        s[toned].compute_at(s[streak], y if slides else strip)
        if slides:
            s[toned].rolling_buffer()

    return answer


@pytest.mark.parametrize(
    ("answer", "because"),
    [
        (lambda s, image, toned, streak: None, "scratch bytes"),
        (lambda s, image, toned, streak: s[toned].compute_inline(), "operations"),
        (strips(16), "operations"),
    ],
)
def test_once_each_needs_one_ring(answer, because):
    fails(exercises.once_each, answer, because)


@pytest.mark.parametrize(
    ("answer", "because"),
    [
        (strips(8), "operations"),
        (strips(32), "parallel steps"),
        (strips(16, parallel=False), "parallel steps"),
        (strips(16, slides=False), "scratch bytes"),
    ],
)
def test_strips_must_be_few_parallel_and_sliding(answer, because):
    fails(exercises.four_cores, answer, because)


def test_a_rolling_buffer_will_do():
    exercises.four_cores.require(strips(16))


def test_both_stages_of_the_chain_must_slide():
    def answer(s, image, toned, small, large, detail):
        s[large].compute_inline()
        for stage in s[toned], s[small]:
            stage.compute_at(s[detail], detail.op.axis[0])
        s[small].store_root()

    fails(exercises.the_detail, answer, "operations")
    assert "Let `toned` slide too" in repr(exercises.the_detail.check(answer))
