"""The manual's examples print what it says they do. `python -m tests.core.test_manual` writes the outputs afresh."""

import contextlib
import io
import re
from pathlib import Path

import pytest

import tekit

DOCS = Path(__file__).parents[2] / "docs"
PAGES = ["primitives.md", "hand-written-ir.md", "tensorize.md", "npu.md"]
EXAMPLE = re.compile(r"(```python\n((?:(?!```).)*)```\n\n```text\n)((?:(?!```).)*)```", re.DOTALL)


def output(setup, code):
    """What an example prints after its page's first block, or else the IR or refusal of its schedule."""
    names, printed = {"passes": []}, io.StringIO()
    with contextlib.redirect_stdout(printed):
        exec(setup + code, names)
    try:
        return printed.getvalue() or f"{tekit.lower(names['s'], [names['A'], names['C']], passes=names['passes'])}\n"
    except tekit.TekitError as error:
        return f"{type(error).__name__}: {error.cause}\n{error.remedy}\n"


def refreshed(text):
    setup = re.search(r"```python\n(.*?)```", text, re.DOTALL)[1]
    return EXAMPLE.sub(lambda found: f"{found[1]}{output(setup, found[2])}```", text)


@pytest.mark.parametrize("page", PAGES)
def test_the_examples_are_true(page):
    text = (DOCS / page).read_text(encoding="utf-8")
    assert EXAMPLE.search(text) and refreshed(text) == text


if __name__ == "__main__":
    for page in PAGES:
        (DOCS / page).write_text(refreshed((DOCS / page).read_text(encoding="utf-8")), encoding="utf-8")
