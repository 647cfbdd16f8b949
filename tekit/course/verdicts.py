"""What an exercise says about an answer, as text and as HTML."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass

from tekit.viz.markup import with_code


@dataclass(frozen=True, slots=True)
class Finding:
    """One thing that was checked. The hint is shown only if it is not `met`."""

    met: bool
    text: str
    hint: str = ""

    def __str__(self) -> str:
        hint = f"\nHint: {self.hint}" if self.hint and not self.met else ""
        return f"{'✓' if self.met else '✗'} {self.text}{hint}"


@dataclass(frozen=True, slots=True, repr=False)
class Verdict:
    """True if the answer passed. The first finding is about its results, and the rest are about the goals."""

    title: str
    findings: tuple[Finding, ...]

    @property
    def correct(self) -> bool:
        """Whether the results are right, whatever the goals say."""
        return self.findings[0].met

    @property
    def failures(self) -> list[str]:
        """The text of each finding that is not met."""
        return [finding.text for finding in self.findings if not finding.met]

    def __bool__(self) -> bool:
        return not self.failures

    def _heading(self) -> str:
        return f"{'Passed' if self else 'Not yet'}: {self.title}"

    def __repr__(self) -> str:
        lines = [self._heading()]
        for finding in self.findings:
            first, newline, rest = str(finding).partition("\n")
            lines.append(f"  {first}{newline}{textwrap.indent(rest, '    ')}")
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        row = '<div style="white-space: pre-wrap; padding-left: 1.2em; text-indent: -1.2em">{}</div>'
        rows = "".join(row.format(with_code(str(finding))) for finding in self.findings)
        colour = "#009e73" if self else "#e69f00"
        style = f"border-left: 4px solid {colour}; background: {colour}1a; padding: 6px 12px; line-height: 1.7"
        return f'<div style="{style}" role="status"><b>{with_code(self._heading())}</b>{rows}</div>'
