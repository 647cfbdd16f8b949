"""A hint names the next step, and never one that the attempt has taken."""

import pytest

from tekit import TekitError, course
from tekit.course.exercises import first_schedule, loop_transformations, matmul, producers_and_bounds, reductions
from tekit.course.hints import HintStep, choose_hint
from tekit.dsl.axes import several
from tests.course.lessons import LESSONS, exercises, solutions


def hints(exercise, answer):
    return " ".join(finding.hint for finding in exercise.check(answer).findings)


@pytest.mark.parametrize("lesson", LESSONS)
def test_each_step_of_a_hint_is_one_that_the_solution_takes(lesson):
    for name, exercise in exercises(lesson).items():
        attempt = exercise.attempt(solutions(lesson)[name])
        for hint in exercise.hint, *[goal.hint for goal in exercise.goals]:
            *steps, last = several(hint)
            assert not isinstance(last, HintStep), f"{name} has nothing to say once its steps are taken"
            assert all(step.done(attempt) for step in steps), name


def upright_strips(width, reorder=True):
    def answer(s, image, across, blurred):
        y, x = blurred.op.axis
        strips, columns = s[blurred].split(x, width)
        if reorder:
            s[blurred].reorder(strips, y, columns)
        s[across].compute_at(s[blurred], strips)
        s[blurred].parallel(strips)

    return answer


def strips_of_16(s, image, toned, slope, strength):
    s[slope].compute_inline()
    s[toned].compute_at(s[strength], s[strength].split(strength.op.axis[0], 16)[0])


def only_split(s, X, Y, D):
    s[D].split(D.op.reduce_axis[0], 16)


def flat_tile(s, A, B, C):
    solutions("05_matmul")["register_tile"](s, C, 2, 16)


@pytest.mark.parametrize(
    ("exercise", "answer", "shown", "taken"),
    [
        (first_schedule.no_waste, upright_strips(32), "You hold 72 × 32 values of `across`", "compute_at"),
        (first_schedule.no_waste, upright_strips(16, reorder=False), "Reorder", "split `x`"),
        (first_schedule.no_waste, upright_strips(16, reorder=False), "inside another", "Call `parallel`"),
        (producers_and_bounds.place_stages, strips_of_16, "You hold 18 × 64 values of `toned`", "a piece at a time"),
        (loop_transformations.cache_friendly, lambda s, A, T: s[T].tile(*T.op.axis, 2, 2), "Size the tile", "tile so"),
        (reductions.fast_dot, only_split, "`rfactor` the inner part", "Split `k`"),
        (matmul.small_registers, flat_tile, "Your tile is 2 × 16", "unroll"),
    ],
)
def test_a_near_miss_is_told_its_next_step(exercise, answer, shown, taken):
    told = hints(exercise, answer)
    assert shown in told and taken not in told


def test_a_hint_copes_with_no_attempt_and_with_a_refused_one():
    hint = [course.unless(lambda attempt: attempt.loops("parallel"), "first"), course.held("second"), "last"]
    assert choose_hint(hint, None) == "first"

    attempt = first_schedule.strips.attempt(lambda *tensors: None)
    attempt.args = attempt.args[1:]  # the input is missing
    assert choose_hint(hint, attempt) == "last"
    with pytest.raises(TekitError, match="no primitive called 'vectorise'"):
        course.called("vectorise")
