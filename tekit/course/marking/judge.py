"""The judge's process, which reads a student's data and runs none of their code."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from tekit.backends.verify import MismatchError
from tekit.course.attempts import AnswerError, Attempt, Choice, Shape
from tekit.course.exercise import Exercise
from tekit.course.marking import programs
from tekit.course.marking.homework import Homework, all_shapes
from tekit.course.marking.programs import ReceivedAttempt, ScheduleNeeded
from tekit.course.verdicts import Finding, Verdict
from tekit.errors import caller

_LONGEST = 3000  # characters of a finding


def judge(homework: Homework, files: Sequence[tuple[str, Path]], pipe: Connection) -> None:
    """Send the verdict on each of these exercises and files in turn; or a text, if the exercise is at fault."""
    exercises = homework.exercises()
    for name, file in files:
        try:
            pipe.send(_tidied(verdict_on(exercises[name], file.read_bytes())))
        except ScheduleNeeded:
            pipe.send(
                f"a goal of `{name}` looks at `attempt.schedule`, and a submission hands in only its lowered program. "
                "Let the goal ask `attempt.program`, `attempt.loops` or `attempt.trace`."
            )


def verdict_on(exercise: Exercise, text: bytes) -> Verdict:
    """The verdict on what `student.py` wrote for one exercise, or on whatever stands in its place."""
    shapes = all_shapes(exercise)
    try:
        handed = dict(json.loads(text))
    except (ValueError, TypeError, RecursionError):
        return failed(exercise, "what it handed in is not an answer.")
    if isinstance(exercise.writes, Choice) and "choice" in handed:
        return exercise.grade(partial(exercise.attempt, lambda: handed["choice"]), shapes)
    numbers = iter(range(len(shapes)))

    def attempt_at(shape: Shape) -> Attempt:
        number = next(numbers)
        if isinstance(exercise.writes, Choice) or number >= len(handed["attempts"]):
            raise (MismatchError if handed.get("mismatch") else AnswerError)(str(handed["failure"]))
        entry = handed["attempts"][number]
        return ReceivedAttempt(exercise, shape, programs.decode(entry["program"], exercise, shape), entry["hints"])

    goals = [replace(goal, hint=partial(_handed_hint, number)) for number, goal in enumerate(exercise.goals, 1)]
    hint: Any = [partial(_handed_hint, 0), str(handed["hint"])] if "hint" in handed else exercise.hint
    # One test's inputs come from the answer's own digest: it cannot know them, yet its mark is the same each time.
    seed = int.from_bytes(hashlib.sha256(text).digest()[:4])
    return replace(exercise, goals=goals, hint=hint).grade(attempt_at, shapes, seed)


def failed(exercise: Exercise, reason: str) -> Verdict:
    return Verdict(exercise.title, (Finding(False, reason),))


def _handed_hint(number: int, attempt: Any) -> str:
    return str(attempt.hints[number]) if isinstance(attempt.hints, list) and number < len(attempt.hints) else ""


def _tidied(verdict: Verdict) -> Verdict:
    """An error with no line of the student's points at the line that started this process, which helps nobody."""
    findings = [
        Finding(each.met, each.text.replace(f"\n  {caller()}", "")[:_LONGEST], each.hint[:_LONGEST])
        for each in verdict.findings
    ]
    return Verdict(verdict.title, tuple(findings))
