"""The judge gives `check`'s verdict on honest data, and is not taken in by forged data."""

import json
import random
from dataclasses import replace

import pytest

from tekit import course, ir, te, tir
from tekit.course.exercises import first_schedule, nms, winograd
from tekit.course.marking import programs
from tekit.course.marking.judge import verdict_on
from tests.course.test_grading import doubled, inline

STRIPS = replace(first_schedule.strips, shapes=[(72, 72)], hidden=(), target="sim")
SMALL = course.Exercise("", doubled, shapes=[8], target="sim", goals=[course.at_most("loads", 8)])


def handed(exercise, answer, change=lambda program: program):
    lowered = [change(exercise.attempt(answer, shape).program) for shape in exercise.shapes]
    return {"attempts": [{"program": programs.encode(program), "hints": []} for program in lowered]}


def judged(exercise, data):
    return verdict_on(exercise, json.dumps(data).encode())


def thin_strips(s, image, across, blurred):
    s[across].compute_at(s[blurred], s[blurred].split(blurred.op.axis[0], 2)[0])


def test_the_counts_are_those_of_check():
    counts = ["recomputed", "footprint", "loads", "operations", "cache misses", "scratch bytes"]
    exercise = replace(STRIPS, shapes=[(21, 17)], goals=[course.at_most(count, 0) for count in counts])
    verdict = judged(exercise, handed(exercise, thin_strips))
    assert verdict == exercise.check(thin_strips) and len(verdict.failures) == len(counts)


def test_recomputation_shows_without_its_labels():
    def unlabelled(program):
        return ir.transform(program, lambda s: replace(s, element=(), region_reads=()) if type(s) is ir.Store else None)

    assert judged(STRIPS, handed(STRIPS, thin_strips, unlabelled)).failures[0].startswith("recomputed: 15,872")


def test_symbolic_sizes_are_the_exercises_own():
    exercise = course.Exercise("", lambda: doubled(te.var("n")), target="sim")
    assert judged(exercise, handed(exercise, inline))


def test_an_argument_cannot_be_renamed_or_moved():
    goal = course.at_most("", 0, lambda attempt: attempt.trace.of("A", scope="global").loads)
    data = json.dumps(handed(SMALL, inline)).replace('"A", "float32", "global"', '"Z", "float32", "local"')
    assert '"Z"' in data and "8 (the goal" in verdict_on(replace(SMALL, goals=[goal]), data.encode()).failures[0]


def test_a_program_of_another_problem_fails():
    assert "not the exercise's" in judged(SMALL, handed(replace(SMALL, shapes=[4]), inline)).failures[0]


def test_a_program_may_not_leave_its_arrays():
    def longer(program):
        return ir.transform(program, lambda s: replace(s, extent=s.extent * 9999) if type(s) is ir.For else None)

    assert "outside its extent of 8" in judged(replace(SMALL, target="cpu"), handed(SMALL, inline, longer)).failures[0]


def test_only_the_exercises_own_python_runs():
    def answer(A):
        return te.extern(A.shape, [A], lambda ins, outs: tir.call_packed("lent", outs[0], ins[0]))

    def lent(result, a):
        result[:] = a * 2 + 1

    exercise = replace(SMALL, writes=course.definition, goals=())
    assert not judged(exercise, handed(exercise, answer)).correct
    assert judged(replace(exercise, calls={"lent": lent}), handed(exercise, answer))


def test_results_learnt_by_heart_fail():
    exercise = replace(nms.fewer_tests, shapes=[23], target="sim", hidden=())

    def answer(ib, boxes, state, n):
        for at, value in enumerate(exercise.cases((n,))[0].results[0].data.tolist()):
            state[at] = value

    assert exercise.check(answer) and "wrong results" in judged(exercise, handed(exercise, answer)).failures[0]


def test_a_choice_is_handed_in_as_itself():
    assert "growth" in judged(winograd.points, {"choice": list(range(7))}).failures[0]
    assert not judged(winograd.points, handed(winograd.points, lambda: range(7))).correct


@pytest.mark.parametrize("text", ["", "\x80\x04K\x01.", "[]", "1", '{"attempts": 1}', '{"findings": []}', "[" * 9999])
def test_rubbish_is_a_failure(text):
    assert not verdict_on(SMALL, text.encode("latin-1")).correct


def test_no_damage_passes_a_program_that_loads_too_much():
    text, rng = json.dumps(handed(SMALL, lambda *args: None)), random.Random(0)
    digits = [at for at, letter in enumerate(text) if letter.isdigit()]
    for at in rng.choices(digits, k=60):
        assert not verdict_on(SMALL, f"{text[:at]}{rng.randrange(10)}{text[at + 1 :]}".encode())
