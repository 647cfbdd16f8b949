"""The student's process. Whatever it hands back is a claim: the judge believes it only where it lowers the mark."""

from __future__ import annotations

import json
import os
import time
from pathlib import Path
from typing import Any

from tekit.backends.verify import MismatchError, intrinsics_of
from tekit.course.attempts import Answer, Attempt, Choice, schedule
from tekit.course.exercise import Exercise, explained
from tekit.course.hints import Hint, choose_hint
from tekit.course.marking import programs
from tekit.course.marking.homework import Homework, all_shapes
from tekit.course.marking.session import Session
from tekit.files import write_atomically

REMARKS = "remarks.json"


def file_of(number: int) -> str:
    """Where the answer to an exercise goes. Each has a file, so that a crash loses only those that come after it."""
    return f"{number}.json"


def hand_in(homework: Homework, folder: Path, outbox: Path, seconds: float) -> None:
    """Run the submission in `folder`, and leave each of its answers in `outbox`."""
    deadline = time.monotonic() + seconds
    os.environ["IPYTHONDIR"] = str(outbox / "ipython")
    exercises = homework.exercises()
    session = Session(deadline)

    def remark(is_finished: bool) -> None:
        remarks = {"problems": session.problems, "warnings": session.warnings, "finished": is_finished}
        write_atomically(outbox / REMARKS, json.dumps(remarks))

    for name, answer in session.answers(folder, exercises):
        remark(is_finished=False)
        exercise, handed = exercises[name], dict[str, Any](attempts=[])
        try:
            with session.allowing(1 / 2):
                if isinstance(exercise.writes, Choice):
                    handed = {"choice": exercise.writes.made_by(answer)}
                else:
                    _add_attempts(exercise, answer, handed)
        except BaseException as error:
            handed |= {"failure": explained(error), "mismatch": isinstance(error, MismatchError)}
        write_atomically(outbox / file_of(list(exercises).index(name)), json.dumps(handed))
    remark(is_finished=True)


def _add_attempts(exercise: Exercise, answer: Answer, handed: dict[str, Any]) -> None:
    """Hints need the schedule, as do the finest checks of a formula, a pass or an intrinsic, so they are done here."""
    for shape in all_shapes(exercise):
        attempt = exercise.attempt(answer, shape)
        handed["hint"] = _hint(exercise.hint, attempt)
        program = programs.encode(attempt.program)
        if exercise.writes is not schedule or intrinsics_of(attempt.schedule):
            exercise.check_results(attempt, exercise.cases(shape))
        hints = [handed["hint"], *[_hint(goal.hint, attempt) for goal in exercise.goals]]
        handed["attempts"].append({"program": program, "hints": hints})


def _hint(hint: Hint, attempt: Attempt) -> str:
    try:
        return choose_hint(hint, attempt)
    except Exception:  # it was written for an attempt that misses its goal, and this one may not
        return ""
