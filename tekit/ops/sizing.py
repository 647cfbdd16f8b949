"""Arithmetic on extents for choosing a schedule, on any target."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import Any

from tekit.ops.checks import known

# A symbolic extent is scheduled as if it were this.
TYPICAL_EXTENT = 256


def size(extents: Iterable[Any]) -> int:
    """How many elements these extents span, as far as choosing a schedule goes."""
    counts = [known(extent) for extent in extents]
    return math.prod(TYPICAL_EXTENT if count is None else max(count, 1) for count in counts)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def even_part(total: int, most: int, ways: int = 1) -> int:
    """The size, at most `most`, that cuts `total` into near-equal parts, as many as a multiple of `ways`."""
    return ceil_div(total, ceil_div(ceil_div(total, max(most, 1)), ways) * ways)


def knob(cfg: Any, name: str, choices: Iterable[Any], default: Any) -> Any:
    """Declare a knob whose choices include its default, and return its value."""
    cfg.define_knob(name, sorted({*choices, default}), default=default)
    return cfg[name].val
