"""The explorer's controls. Each knob knows its value, its HTML, and what a move or a `set` means for it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from html import escape
from numbers import Integral, Real
from typing import Any, Literal, Protocol

from tekit.errors import ArgumentError


class Control(Protocol):
    """What the page shows for one knob: its name, its value, and one or more sliders or menus, its parts."""

    @property
    def name(self) -> str: ...
    @property
    def value(self) -> Any: ...

    def showing(self, value: Any) -> Control:
        """The same knob at another value."""

    def html(self) -> str:
        """Its controls, showing its value."""

    def moved(self, part: int, position: Any) -> Any:
        """The value after a control was moved to `position`."""

    def accept(self, value: object) -> Any:
        """A value from Python as this knob holds it. It raises if there is none such."""


def field(kind: str, label: str, control: str, hint: str) -> str:
    """A control under its label. The tooltip has the name that `explorer.set` takes."""
    return f'<label class="tk-{kind}" title="{escape(hint)}"><span>{escape(label)}</span>{control}</label>'


def address(name: str, part: int = 0) -> str:
    """The attributes by which the browser tells which control moved."""
    return f'data-knob="{escape(name)}" data-part="{part}"'


def slider(where: str, count: int, at: int, caption: str) -> str:
    """A slider with `count` positions."""
    disabled = " disabled" if count < 2 else ""
    return (
        f'<b aria-hidden="true">{escape(caption)}</b><input type="range" {where} min="0" max="{count - 1}" '
        f'value="{at}" aria-valuetext="{escape(caption)}"{disabled}>'
    )


def menu(where: str, captions: Sequence[str], at: int) -> str:
    """A drop-down list."""
    options = [f'<option value="{number}">{escape(caption)}</option>' for number, caption in enumerate(captions)]
    return f'<select {where} data-chosen="{at}">{"".join(options)}</select>'


def caption_of(value: object) -> str:
    """A value in a few characters, the same in every run."""
    if isinstance(value, float):
        return f"{value:.6g}"
    return str(getattr(value, "__name__", value))


def clamp(position: int, count: int) -> int:
    """A position that exists: the browser may report one from before the options changed."""
    return max(0, min(position, count - 1))


def position_of(value: object, options: Sequence[object]) -> int | None:
    """Where `value` stands among `options`. Lists and tuples count as alike."""
    if isinstance(options, range):
        if isinstance(value, Integral) or (isinstance(value, float) and value.is_integer()):
            return options.index(int(value)) if int(value) in options else None
        return None
    return next((at for at, option in enumerate(options) if _alike(option, value)), None)


def _alike(one: object, other: object) -> bool:
    if isinstance(one, list | tuple) and isinstance(other, list | tuple):
        return len(one) == len(other) and all(map(_alike, one, other))
    if isinstance(one, Real | str) and isinstance(other, Real | str):
        return one == other
    return one is other or (type(one) is type(other) and (one == other) is True)


def refusal(name: str, value: object, remedy: str) -> ArgumentError:
    return ArgumentError(f"`{name}` cannot be set to {value!r:.80}.", remedy)


@dataclass(frozen=True, slots=True)
class Choice:
    """One of a list of values."""

    name: str
    options: Sequence[Any]
    at: int
    label: str = ""
    style: Literal["slider", "menu", "switch"] = "slider"
    captions: Sequence[str] = ()
    any_whole_number: bool = False  # `set` may give one that the slider does not stop at

    @staticmethod
    def of(name: str, options: Sequence[Any], at: int, captions: Sequence[str] = ()) -> Choice:
        """A switch for a truth value, a slider for numbers in rising order, and a menu for anything else."""
        if isinstance(options, range):
            return Choice(name, options, at)
        if not captions and len(options) == 2 and {*map(repr, options)} == {"False", "True"}:
            return Choice(name, (False, True), int(options[at]), style="switch")
        if not captions and all(isinstance(option, Real) for option in options):
            rising = sorted(options)
            return Choice(name, rising, rising.index(options[at]))
        return Choice(name, options, at, style="menu" if len(options) <= 100 else "slider", captions=captions)

    @property
    def value(self) -> Any:
        return self.options[self.at]

    def showing(self, value: Any) -> Choice:
        at = position_of(value, self.options)
        if at is None and self.any_whole_number:
            return replace(self, options=sorted([*self.options, value])).showing(value)
        return self if at is None else replace(self, at=at)

    def caption(self, at: int) -> str:
        return self.captions[at] if self.captions else caption_of(self.options[at])

    def html(self) -> str:
        where, count = address(self.name), len(self.options)
        if self.style == "switch":
            control = f'<input type="checkbox" role="switch" {where}{" checked" if self.at else ""}>'
        elif self.style == "menu":
            control = menu(where, [self.caption(at) for at in range(count)], self.at)
        else:
            control = slider(where, count, self.at, self.caption(self.at))
        return field(self.style, self.label or self.name, control, self.name)

    def moved(self, part: int, position: Any) -> Any:
        return self.options[clamp(position, len(self.options))]

    def accept(self, value: object) -> Any:
        at = position_of(value, self.options)
        if at is None:
            at = position_of(value, self.captions)
        if at is not None:
            return self.options[at]
        if self.any_whole_number and hasattr(value, "__index__"):
            return int(value)
        count = len(self.options)
        shown = [self.caption(at) for at in range(min(count, 12))]
        if count > 12:
            shown += ["…", self.caption(count - 1)]
        raise refusal(self.name, value, f"Its values are {', '.join(shown)}.")


@dataclass(frozen=True, slots=True)
class LoopOrder:
    """Loops in a row, outermost first, to drag or to move with the arrow keys. The value lists their numbers."""

    name: str
    items: Sequence[str]
    value: tuple[int, ...]
    label: str = ""
    allows: Callable[[list[int]], bool] = lambda order: True

    def showing(self, value: Any) -> LoopOrder:
        return replace(self, value=tuple(value))

    def html(self) -> str:
        chips = [
            f'<button type="button" draggable="true" data-item="{item}">{escape(self.items[item])}</button>'
            for item in self.value
        ]
        label = escape(self.label or self.name)
        return (
            f'<div class="tk-order" title="{escape(self.name)}"><span>{label}</span>'
            f'<div role="group" aria-label="{label}" {address(self.name)}>{"".join(chips)}</div>'
            "<small>drag, or use ← →</small></div>"
        )

    def moved(self, part: int, position: Any) -> Any:
        return tuple(position) if sorted(position) == sorted(self.value) else self.value

    def accept(self, value: object) -> Any:
        given = value if isinstance(value, list | tuple) else ()
        names = [getattr(each, "name", each) for each in given]
        order: list[Any] = [
            self.items.index(each) if isinstance(each, str) and each in self.items else each for each in names
        ]
        if not all(isinstance(each, int) for each in order) or sorted(order) != sorted(self.value):
            raise refusal(self.name, value, f"List each of {', '.join(self.items)} once, by name or by number.")
        if not self.allows(order):
            raise refusal(self.name, value, "The template does not offer that order.")
        return tuple(order)
