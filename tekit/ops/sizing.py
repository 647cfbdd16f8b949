"""How a rule offers a size as a knob."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TypeVar

from tekit.tune import Config

Choice = TypeVar("Choice", int, str)


def knob(cfg: Config, name: str, choices: Iterable[Choice], default: Choice) -> Choice:
    """Declare a knob whose choices include its default, and return its value."""
    cfg.define_knob(name, sorted(set(choices) | {default}), default=default)
    value: Choice = cfg[name].val
    return value
