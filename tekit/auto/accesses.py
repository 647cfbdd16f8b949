"""How a compute body reads memory. Nothing here depends on the target."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence
from functools import lru_cache

import numpy as np

from tekit.analysis.access_patterns import lane_stride
from tekit.auto.sizing import long_dimensions, trip_count, typical, unclamped
from tekit.dsl.associativity import counterexample
from tekit.dsl.axes import IterVar
from tekit.dsl.tensor import ComputeOp, Operation
from tekit.ir import index
from tekit.ir.evaluate import evaluate
from tekit.ir.expr import Expr, Load, Op, Var, is_static
from tekit.ir.rewrite import loads, substitute
from tekit.ir.stmt import Buffer


def reads_of(reader: ComputeOp, source: Operation) -> list[Load]:
    return [read for read in loads(reader.body) if read.source.op is source]


def formula_of(read: Load) -> Expr:
    """What a read of a computed tensor stands for, in the reader's variables."""
    op: ComputeOp = read.source.op
    places = {axis.var: at for axis, at in zip(op.axis, read.args, strict=True)}
    return substitute(op.body[read.source.value_index], places)


def stride(read: Load, var: Var) -> int | None:
    """How many elements a read moves with each step of `var`, away from any edge. None if that varies."""
    if var not in read.free:
        return 0
    offset = Buffer("", read.dtype, tuple(read.source.shape)).offset(read.args)
    return lane_stride(unclamped(typical(offset)), var)


def contiguous_reads(reads: Iterable[Load], var: Var) -> int:
    """How many of `reads` run through memory with `var`, less those that jump."""
    strides = [stride(read, var) for read in reads if not _is_in_long_runs(read, var)]
    return sum(1 if step is not None and abs(step) <= 2 else -1 for step in strides if step != 0)


def _is_in_long_runs(read: Load, var: Var) -> bool:
    """Whether many neighbouring steps read one element, as the outputs of a group do in `X[o // 32]`."""
    atoms = [atom for at in read.args for atom in index.terms_of(at)[0] if var in atom.free]
    return all(type(atom) is Op and atom.name == "floordiv" and atom.args[1].lo >= 8 for atom in atoms)


def long_axes(axes: Iterable[IterVar]) -> list[IterVar]:
    return [axis for axis in axes if trip_count([axis]) > 1]


def points(op: ComputeOp) -> int:
    """How often its body is worked out."""
    return trip_count(op.axis + op.reduce_axis)


def is_elementwise(reader: ComputeOp, source: Operation) -> bool:
    """Whether `reader` has the shape of `source`, and reads each element of it just where it writes its own."""
    if reader.reduce_axis or reader.num_outputs > 1 or reader.shape != source.shape:
        return False
    long = long_dimensions(reader.shape)
    return all(read.args[at] is reader.axis[at].var for read in reads_of(reader, source) for at in long)


def is_read_once(reads: Sequence[Load], reader: ComputeOp) -> bool:
    """Whether these are one read that moves with every loop of `reader`, and so visits an element about once."""
    if len(reads) != 1:
        return False
    uses_every_loop = all(axis.var in reads[0].free for axis in long_axes(reader.axis + reader.reduce_axis))
    return uses_every_loop and points(reader) <= 1.25 * trip_count(reads[0].source.op.axis)


def is_view(op: ComputeOp) -> bool:
    """Whether it only moves data, by indices that are affine: a transposition, a slice or a broadcast."""
    (value, *others) = op.body
    if others or (value.args and not isinstance(value, Load)):
        return False
    return not isinstance(value, Load) or all(
        not at.reads and lane_stride(at, var) is not None for at in value.args for var in at.free
    )


def slides(read: Load, var: Var, op: ComputeOp) -> bool:
    """Whether neighbours along `var` read overlapping windows, as in `A[i + k]`."""
    return any(var in at.free and any(axis.var in at.free for axis in long_axes(op.reduce_axis)) for at in read.args)


def has_fixed_bounds(op: ComputeOp) -> bool:
    """Whether the ends of its reduction axes depend on neither data nor other axes."""
    return op.reduction is None or all(is_static(end) for end in op.reduction.starts + op.reduction.extents)


@lru_cache(64)
def can_regroup(op: ComputeOp) -> bool:
    """Whether a reduction's terms may be taken in any order. One that breaks ties by order keeps its order."""
    combiner = op.combiner
    if combiner.built_in:
        return True
    assert op.reduction is not None
    if len(combiner.lhs) > 4 or counterexample(op.reduction, regrouped=True):
        return False
    ties = np.array(list(itertools.product((1, 2), repeat=2 * len(combiner.lhs)))).T
    one_way = dict(zip(combiner.lhs + combiner.rhs, ties, strict=True))
    other_way = dict(zip(combiner.rhs + combiner.lhs, ties, strict=True))
    return all(
        value.free <= one_way.keys() and np.array_equal(evaluate(value, one_way), evaluate(value, other_way))
        for value in combiner.result
    )
