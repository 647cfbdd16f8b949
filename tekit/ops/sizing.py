"""What a schedule for any target asks of a definition: its extents and its reads."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import TypeVar

from tekit import ir
from tekit.ir.expr import is_static
from tekit.ops.aliases import Extent
from tekit.ops.checks import known
from tekit.te import ComputeOp, Operation
from tekit.tir import IterVar, PrimExpr
from tekit.tune import Config

# A symbolic extent is scheduled as if it were this.
TYPICAL_EXTENT = 256

Choice = TypeVar("Choice", int, str)
Readers = Mapping[Operation, list[Operation]]


def extent_of(axis: IterVar) -> PrimExpr:
    """The extent of an axis of a definition. Only the loops that a schedule makes have none yet."""
    assert axis.dom is not None
    return axis.range.extent


def trip_count(axes: Iterable[IterVar]) -> int:
    """How many steps a nest of these loops takes, as far as choosing a schedule goes."""
    return size(map(extent_of, axes))


def reads(op: ComputeOp) -> list[ir.Load]:
    return [node for node in ir.nodes(op.body) if isinstance(node, ir.Load)]


def reads_of(op: Operation, reader: ComputeOp) -> list[ir.Load]:
    return [read for read in reads(reader) if read.source.op is op]


def long_dimensions(op: Operation) -> list[int]:
    """The dimensions whose extent may be more than 1."""
    return [at for at, extent in enumerate(op.shape) if extent.hi > 1]


def moves_with_every_axis(read: ir.Load, reader: ComputeOp) -> bool:
    """Whether no loop of `reader` comes back to the same element."""
    return all(axis.var in read.free for axis in reader.axis + reader.reduce_axis if axis.range.extent.hi > 1)


def is_read_once(op: ComputeOp, reader: Operation) -> bool:
    """Whether inlining `op` repeats no work: it only moves data, or its reader visits each element about once."""
    if not isinstance(reader, ComputeOp):
        return False
    if all(isinstance(value, ir.Load | ir.Const) for value in op.body) and not reader.reduce_axis:
        return True
    found = reads_of(op, reader)
    return len(found) == 1 and moves_with_every_axis(found[0], reader)


def can_regroup(op: ComputeOp) -> bool:
    """Whether a reduction may be done in parts. A person's own reducer may break ties by order, so it keeps that."""
    return has_fixed_bounds(op) and (op.combiner.built_in or op.tag == "comm_reduce")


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
