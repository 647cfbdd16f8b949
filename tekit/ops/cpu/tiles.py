"""Packing, for a rule that knows its operand's layout."""

from __future__ import annotations

from collections.abc import Sequence

from tekit.auto.cpu.packing import change_layout
from tekit.te import Schedule, Tensor


def in_panels(s: Schedule, tensor: Tensor, rows: Sequence[int], columns: int, width: int) -> Tensor:
    """Store a computed tensor as (panel, the dimensions `rows`..., `width` of the dimension `columns`)."""
    axes = s[tensor].op.axis
    panel, column = s[tensor].split(axes[columns], width)
    return change_layout(s, tensor, panel, *[axes[at] for at in rows], column)
