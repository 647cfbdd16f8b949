"""Find a lesson's three parts by its name: the notebook, its exercises and their solutions."""

import functools
import importlib
import runpy
from pathlib import Path

from tekit.course import Exercise

ROOT = Path(__file__).parents[2]
NOTEBOOKS = sorted(path.stem for path in (ROOT / "notebooks").glob("*.ipynb"))
LESSONS = [name for name in NOTEBOOKS if name not in ("00_index", "15_playground")]


def exercises(lesson):
    module = importlib.import_module(f"tekit.course.exercises.{lesson[3:]}")
    return {name: value for name, value in vars(module).items() if isinstance(value, Exercise)}


@functools.cache
def solutions(lesson):
    return runpy.run_path(str(ROOT / "solutions" / f"{lesson}.py"))


def fails(exercise, answer, because):
    """Assert that an answer fails, and for the reason meant."""
    verdict = exercise.check(answer)
    assert any(because in failure for failure in verdict.failures), verdict
