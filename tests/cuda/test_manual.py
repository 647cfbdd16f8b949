"""The examples on the manual's CUDA page print what it says. `python -m tests.cuda.test_manual` writes them afresh."""

from tests.core.test_manual import DOCS, refreshed

PAGE = DOCS / "cuda.md"


def test_the_examples_are_true():
    text = PAGE.read_text(encoding="utf-8")
    assert refreshed(text) == text


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text(encoding="utf-8")), encoding="utf-8")
