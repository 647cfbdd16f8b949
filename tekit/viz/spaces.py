"""Controls for a template's knobs. However large a space is, each of its parts has few values."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

from tekit import tune
from tekit.viz.knobs import (
    Choice,
    Control,
    LoopOrder,
    address,
    caption_of,
    clamp,
    field,
    menu,
    position_of,
    refusal,
    slider,
)


def template_knob(declared: tune.DeclaredKnob, value: Any) -> Control:
    """The control for one declared knob, which now has `value`."""
    if declared.kind in ("split", "annotate"):
        return Parts(declared, list(value))
    if declared.kind == "reorder" and len(declared) >= min(math.factorial(len(declared.axes)), 25):
        return LoopOrder(
            declared.name, declared.axes, tuple(value), allows=lambda order: declared.find(order) is not None
        )
    options = declared.choices
    if (at := position_of(value, options)) is None:  # a fallback may choose what is not on offer
        options, at = [value, *options], 0
    if declared.kind == "reorder":
        return Choice.of(declared.name, options, at, [", ".join([declared.axes[n] for n in each]) for each in options])
    return Choice.of(declared.name, options, at)


@dataclass(frozen=True, slots=True)
class Parts:
    """A split, with a slider for each inner loop, or annotations, with a menu for each loop.

    The part that was moved stays where it was put, and the others give way if the space has no such point.
    """

    declared: tune.DeclaredKnob
    value: list[Any]

    @property
    def name(self) -> str:
        return self.declared.name

    def showing(self, value: Any) -> Parts:
        return Parts(self.declared, list(value))

    def options(self, part: int) -> list[Any]:
        offered = list(self.declared.part_choices(part))
        if self.value[part] in offered:
            return offered
        return sorted([*offered, self.value[part]]) if self.declared.kind == "split" else [*offered, self.value[part]]

    def html(self) -> str:
        first = 1 if self.declared.kind == "split" else 0
        return "".join([self._part_html(part) for part in range(first, len(self.value))])

    def _part_html(self, part: int) -> str:
        options, where, axes = self.options(part), address(self.name, part), self.declared.axes
        at = options.index(self.value[part])
        if self.declared.kind != "split":
            label = f"{self.name}: {axes[part]}" if len(axes) == len(self.value) else f"{self.name}[{part}]"
            return field("menu", label, menu(where, [*map(caption_of, options)], at), self.name)
        label = self.name if len(self.value) == 2 else f"{self.name}[{part}]"
        control = slider(where, len(options), at, str(self.value[part]))
        return field("slider", label, control, f"{self.name} = {self.value}, a split of {self.declared.axes[0]}")

    def moved(self, part: int, position: Any) -> Any:
        options = self.options(part)
        wanted = [*self.value[:part], options[clamp(position, len(options))], *self.value[part + 1 :]]
        return wanted if wanted == self.value else self.declared.choices[self.declared.nearest(wanted, keep=part)]

    def accept(self, value: Any) -> Any:
        if (at := self.declared.find(value)) is None:
            raise refusal(self.name, value, f"It is now {self.value}, one of {len(self.declared):,} choices.")
        return self.declared.choices[at]
