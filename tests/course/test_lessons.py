"""What holds for every lesson. Each has a file of its own for plausible wrong answers, and nbval runs the notebooks."""

import re

import nbformat
import pytest

from tests.course.lessons import LESSONS, NOTEBOOKS, ROOT, exercises, solutions
from tests.course.store import WIDGET


def read(name):
    return nbformat.read(ROOT / "notebooks" / f"{name}.ipynb", as_version=4)


@pytest.mark.parametrize("lesson", LESSONS)
def test_solutions_pass(lesson):
    assert len(exercises(lesson)) >= 2
    for name, exercise in exercises(lesson).items():
        assert exercise.goals, name
        exercise.require(solutions(lesson)[name])


@pytest.mark.parametrize("lesson", LESSONS)
def test_starting_code_fails_with_a_hint(lesson):
    """nbval holds the stored verdicts to what the starting code really gets."""
    outputs = [output for cell in read(lesson).cells for output in cell.get("outputs", [])]
    texts = [output.get("data", {}).get("text/plain", "") for output in outputs]
    for exercise in exercises(lesson).values():
        (verdict,) = [text for text in texts if text.partition("\n")[0].endswith(f": {exercise.title}")]
        assert verdict.startswith("Not yet") and "Hint: " in verdict
        assert not re.search(r"NameError|AttributeError|TypeError", verdict)


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_notebook_is_stored_run_and_small(name):
    text = (ROOT / "notebooks" / f"{name}.ipynb").read_text(encoding="utf-8")
    code = [cell for cell in read(name).cells if cell.cell_type == "code" and cell.source]
    assert [cell.execution_count for cell in code] == list(range(1, len(code) + 1))
    assert len(text) < 300_000 and WIDGET not in text and str(ROOT) not in text
    assert all(len(cell.source.splitlines()) <= 45 for cell in code)


@pytest.mark.parametrize("name", NOTEBOOKS)
def test_links_lead_to_notebooks(name):
    linked = set(re.findall(r"\]\((\w+)\.ipynb\)", "\n".join(cell.source for cell in read(name).cells)))
    assert linked <= set(NOTEBOOKS)
    assert name != "00_index" or linked == set(NOTEBOOKS[1:])
