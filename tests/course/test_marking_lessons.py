"""Every exercise of the course can be marked from data alone."""

import csv

import nbformat
import pytest

from tekit.course.marking.classes import mark_class
from tekit.course.marking.processes import Limits
from tests.course.lessons import LESSONS, ROOT, exercises


@pytest.mark.parametrize("lesson", LESSONS)
def test_the_lesson_with_its_solutions_gets_full_marks(lesson, tmp_path):
    notebook = nbformat.read(ROOT / "notebooks" / f"{lesson}.ipynb", as_version=4)
    solutions = (ROOT / "solutions" / f"{lesson}.py").read_text(encoding="utf-8")
    notebook.cells.append(nbformat.v4.new_code_cell(solutions))
    (tmp_path / "class").mkdir()
    nbformat.write(notebook, tmp_path / "class" / "solved.ipynb")
    module = f"tekit.course.exercises.{lesson[3:]}"
    mark_class(tmp_path / "class", module, tmp_path / "marks.csv", tmp_path / "pages", Limits(120, 2), 1)
    (row,) = csv.DictReader((tmp_path / "marks.csv").read_text(encoding="utf-8").splitlines())
    assert row == {"submission": "solved.ipynb", **dict.fromkeys(exercises(lesson), "1"), "notes": ""}
    assert (tmp_path / "pages" / "solved.ipynb.html").read_text(encoding="utf-8").partition("did not run")[2] == ""
