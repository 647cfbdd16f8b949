"""The explorer's bar of tabs and buttons, and the code that Copy as code shows under it."""

from __future__ import annotations

from collections.abc import Sequence
from html import escape

from tekit.viz.code import source_html


def bar_html(titles: Sequence[str], selected: str, status: str, *, working: bool, running: bool, refused: bool) -> str:
    """Run keeps its place while a run goes on, so that another press adds a run and never lands on Stop."""
    tabs = "".join(_tab_html(title, title == selected) for title in titles)
    state = ' class="tk-working"' if working else ""
    disabled = " disabled" if refused else ""
    return (
        f'<div role="tablist">{tabs}</div><span role="status"{state}>{escape(status)}{"…" if working else ""}</span>'
        f'<button type="button" data-action="stop"{"" if running else " hidden"}>Stop</button>'
        f'<button type="button" data-action="copy"{disabled}>Copy as code</button>'
        f'<button type="button" data-action="run"{disabled}>Run</button>'
    )


def _tab_html(title: str, selected: bool) -> str:
    """The Tab key stops at the selected one alone, and the arrow keys reach the others."""
    state = 'tabindex="0" aria-selected="true"' if selected else 'tabindex="-1" aria-selected="false"'
    return f'<button type="button" role="tab" data-tab="{escape(title)}" {state}>{escape(title)}</button>'


def copied_html(code: str) -> str:
    """Only the page can tell whether the clipboard took it, so the page fills in the `span`."""
    return f'<p class="tk-note">This setting as code. <span data-clipboard></span></p>{source_html(code)}'
