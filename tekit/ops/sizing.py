"""What a schedule for any target asks of a definition: its extents and its reads."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeVar

from tekit import ir
from tekit.auto.accesses import has_fixed_bounds
from tekit.te import ComputeOp, Operation
from tekit.tir import IterVar, PrimExpr
from tekit.tune import Config

Choice = TypeVar("Choice", int, str)
Readers = Mapping[Operation, list[Operation]]


def extent_of(axis: IterVar) -> PrimExpr:
    """The extent of an axis of a definition. Only the loops that a schedule makes have none yet."""
    assert axis.dom is not None
    return axis.range.extent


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


def knob(cfg: Config, name: str, choices: Iterable[Choice], default: Choice) -> Choice:
    """Declare a knob whose choices include its default, and return its value."""
    cfg.define_knob(name, sorted(set(choices) | {default}), default=default)
    value: Choice = cfg[name].val
    return value
