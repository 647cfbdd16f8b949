"""The outcome of marking: a row of the CSV and a feedback page for each submission."""

from __future__ import annotations

import csv
import io
import re
from collections.abc import Sequence
from dataclasses import dataclass
from html import escape

from tekit.course.verdicts import Verdict
from tekit.viz.markup import sheet

_LONGEST_NOTE = 200
_WHOLE_NUMBER = re.compile(r"[1-9]\d{0,10}")  # a spreadsheet shows these as they are
_MISREAD = re.compile(r"\s*[=+\-@＝＋－＠]|[\d\s.,:/eE%$()+-]*\d[\s.%)]*$")  # a formula, or a number or date


@dataclass(frozen=True)
class Marked:
    """One submission."""

    name: str
    verdicts: dict[str, Verdict]
    warnings: Sequence[str]  # about the whole of it
    problems: Sequence[str]  # statements that failed

    @property
    def notes(self) -> str:
        failures = [f"{name}: {text}" for name, verdict in self.verdicts.items() for text in verdict.failures]
        causes = [] if all(verdict.correct for verdict in self.verdicts.values()) else self.problems[:1]
        lines = [" ".join(note.split())[:_LONGEST_NOTE] for note in (*self.warnings, *causes, *failures)]
        return " | ".join(lines)


def score(verdict: Verdict) -> str:
    """0 for wrong results. Otherwise those and each goal have an equal share of 1."""
    share = sum(each.met for each in verdict.findings) / len(verdict.findings) if verdict.correct else 0
    return f"{share:.3g}"


def table(exercises: Sequence[str], marked: Sequence[Marked]) -> str:
    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(["submission", *exercises, "notes"])
    for each in marked:
        writer.writerow([as_text(each.name), *[score(each.verdicts[name]) for name in exercises], as_text(each.notes)])
    return text.getvalue()


def as_text(cell: str) -> str:
    """With an apostrophe before whatever a spreadsheet would work out or respell."""
    cell = "".join(letter if letter.isprintable() else " " for letter in cell)
    cell = re.sub(r'(?<=;)(?=[\s"]*[=+\-@])', "'", cell)  # in much of Europe, a semicolon begins another cell
    return f"'{cell}" if _MISREAD.match(cell) and not _WHOLE_NUMBER.fullmatch(cell) else cell


def page(marked: Marked) -> str:
    """A whole HTML page, which loads nothing and runs nothing."""
    passed = sum(map(bool, marked.verdicts.values()))
    parts = [f"<h1>{escape(marked.name)}</h1>", f"<p>Passed {passed} of {len(marked.verdicts)} exercises.</p>"]
    parts += [f'<p class="warning">{escape(warning)}</p>' for warning in marked.warnings]
    for name, verdict in marked.verdicts.items():
        parts += [f"<h2><code>{escape(name)}</code> <span>{score(verdict)} of 1</span></h2>", verdict._repr_html_()]
    if marked.problems:
        parts += ["<h2>Code that did not run</h2>", "<p>These cost no marks unless an answer needed them.</p>"]
        parts += [f"<pre>{escape(problem)}</pre>" for problem in marked.problems]
    head = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
        '<meta name="viewport" content="width=device-width">',
        f"<title>Feedback: {escape(marked.name)}</title><style>{sheet('feedback')}</style>",
    ]
    return "\n".join([*head, *parts, "</html>\n"]).encode(errors="replace").decode()
