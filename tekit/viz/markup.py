"""The pieces of HTML that every view shares. Whatever a person typed goes through `escape`."""

from __future__ import annotations

import functools
import re
import sysconfig
import traceback
from collections.abc import Container, Iterable, Mapping
from html import escape
from importlib import resources
from typing import TYPE_CHECKING

from tekit.errors import Location, TekitError

if TYPE_CHECKING:
    from IPython.lib.pretty import RepresentationPrinter

LIBRARIES = (sysconfig.get_path("stdlib"), sysconfig.get_path("purelib"))


class Html(str):
    """HTML or SVG that carries its own styles. It is a string, and a notebook shows it rendered."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        return str(self)

    def _repr_pretty_(self, printer: RepresentationPrinter, cycle: bool) -> None:
        printer.text("<a tekit picture>")


@functools.cache
def asset(name: str) -> str:
    """The text of a file in `static/`."""
    return (resources.files("tekit.viz") / "static" / name).read_text(encoding="utf-8")


@functools.cache
def sheet(name: str) -> str:
    """A style sheet of `static/`, on one line."""
    return " ".join(re.sub(r"/\*.*?\*/", "", asset(f"{name}.css"), flags=re.DOTALL).split())


def styled(body: str, *sheets: str) -> Html:
    """`body` with the colours and the named style sheets of `static/`, so that it looks right anywhere."""
    return Html(f'<div class="tk"><style>{" ".join(map(sheet, ("colours", *sheets)))}</style>{body}</div>')


def note(text: str) -> str:
    """A line of quiet explanation."""
    return f'<p class="tk-note">{escape(text)}</p>'


def chooser(option: str, choices: Mapping[str, str], chosen: str, idle: Container[str] = ()) -> str:
    """A row of buttons, from value to caption. In the explorer, a click sets the view's `option` and draws it again.

    Those in `idle` have little to show, and say so.
    """
    remarks = {value: ' class="tk-idle" title="No change"' for value in choices if value in idle}
    buttons = [
        f'<button type="button" data-option="{escape(option)}" value="{escape(value)}" '
        f'aria-pressed="{str(value == chosen).lower()}"{remarks.get(value, "")}>{escape(caption)}</button>'
        for value, caption in choices.items()
    ]
    return f'<div class="tk-chooser" role="group" aria-label="{escape(option)}">{"".join(buttons)}</div>'


def figures(pairs: Iterable[tuple[str, str]]) -> str:
    """A row of large numbers, each a (value, caption)."""
    cells = [f"<div><b>{escape(value)}</b> <span>{escape(caption)}</span></div>" for value, caption in pairs]
    return f'<div class="tk-figures">{"".join(cells)}</div>'


def error_html(error: BaseException) -> str:
    """A refusal, or any other exception, with its cause, its line and its way out."""
    if isinstance(error, TekitError):
        cause, location, remedy = error.cause, error.location, error.remedy
    else:
        frames = traceback.extract_tb(error.__traceback__)
        cause, remedy = str(error), ""
        own = [each for each in frames if not each.filename.startswith(LIBRARIES)]
        location = Location(own[-1].filename, own[-1].lineno or 0) if own else None
    parts = [f"<div><b>{escape(type(error).__name__)}:</b> {with_code(cause)}</div>"]
    # An error from a slider or a background view is located in a library, which would only mislead.
    if location and location.text and not location.file.startswith(LIBRARIES):
        parts.append(f'<div class="tk-where">{escape(location.place)}: <code>{escape(location.text)}</code></div>')
    if remedy:
        parts.append(f"<div>{with_code(remedy)}</div>")
    return f'<div class="tk-error" role="alert">{"".join(parts)}</div>'


def with_code(text: str) -> str:
    """A message as HTML, with what stands in backticks as code."""
    return re.sub(r"`([^`\n]+)`", r"<code>\1</code>", escape(text))


def bytes_text(count: float) -> str:
    """For example "512 B" or "1.5 MiB"."""
    power = min((int(count).bit_length() - 1) // 10, 4) if count >= 1 else 0
    return f"{count / 1024**power:.4g} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"


def seconds_text(seconds: float) -> str:
    """For example "12.5 ms"."""
    for scale, unit in (1, "s"), (1e3, "ms"), (1e6, "µs"):
        if seconds * scale >= 1:
            return f"{number_text(seconds * scale)} {unit}"
    return f"{number_text(seconds * 1e9)} ns"


def plural(count: object, noun: str, ending: str = "s") -> str:
    """For example "1 pass" or "3 passes"."""
    return f"{count} {noun}" if str(count) == "1" else f"{count} {noun}{ending}"


def number_text(value: float) -> str:
    """Three digits, or all of those before the point."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
