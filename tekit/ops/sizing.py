"""What a schedule for any target asks of a definition: its extents and its reads."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import TypeVar

from tekit import ir
from tekit.ir.expr import is_static
from tekit.ops.aliases import Extent
from tekit.ops.checks import known
from tekit.te import ComputeOp
from tekit.tir import IterVar, PrimExpr
from tekit.tune import Config

# A symbolic extent is scheduled as if it were this.
TYPICAL_EXTENT = 256

Choice = TypeVar("Choice", int, str)


def extent_of(axis: IterVar) -> PrimExpr:
    """The extent of an axis of a definition. Only the loops that a schedule makes have none yet."""
    assert axis.dom is not None
    return axis.range.extent


def trip_count(axes: Iterable[IterVar]) -> int:
    """How many steps a nest of these loops takes, as far as choosing a schedule goes."""
    return size(map(extent_of, axes))


def reads(op: ComputeOp) -> list[ir.Load]:
    return [node for node in ir.nodes(op.body) if isinstance(node, ir.Load)]


def has_fixed_bounds(op: ComputeOp) -> bool:
    """Whether the ends of its reduction axes depend on neither data nor other axes."""
    return op.reduction is None or all(is_static(end) for end in op.reduction.starts + op.reduction.extents)


def size(extents: Iterable[Extent]) -> int:
    """How many elements these extents span, as far as choosing a schedule goes."""
    counts = [known(extent) for extent in extents]
    return math.prod(TYPICAL_EXTENT if count is None else max(count, 1) for count in counts)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def even_part(total: int, most: int, ways: int = 1) -> int:
    """The size, at most `most`, that cuts `total` into near-equal parts, as many as a multiple of `ways`."""
    return ceil_div(total, ceil_div(ceil_div(total, max(most, 1)), ways) * ways)


def knob(cfg: Config, name: str, choices: Iterable[Choice], default: Choice) -> Choice:
    """Declare a knob whose choices include its default, and return its value."""
    cfg.define_knob(name, sorted(set(choices) | {default}), default=default)
    value: Choice = cfg[name].val
    return value
