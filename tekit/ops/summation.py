"""Sums of floats that stay within a few units in the last place, however many terms they have.

One running total drifts, because each term is rounded to the total's precision: in float32, 2**24 + 1 is 2**24.
A wider total is no cure on a device without float64. So a long sum takes three stages:

    blocks    add up to 8 terms at a time, plainly. Nearly all of the work is here.
    running   adds the blocks by Kahan's compensated summation, whose error does not grow with their number.
    the sum   adds a few such totals pairwise. There are several so that vector lanes and threads each have their own.

The stages are part of the definition, so the accuracy holds under every schedule.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tekit import te
from tekit.auto.sizing import ceil_div, even_part, size
from tekit.ops.aliases import Extent, Workload
from tekit.ops.checks import known
from tekit.te import Tensor
from tekit.tir import PrimExpr

# One term, from the indices of the result and the positions along the reduced axes.
Term = Callable[[Sequence[PrimExpr], Sequence[PrimExpr]], PrimExpr]

_SHORT = 32  # a sum of this many terms or fewer is one plain reduction
_BLOCK = 8  # terms. A set of the cache holds as many rows, which matters when they lie a power of two apart.
_FEW_BLOCKS = 8  # this many blocks or fewer are added without compensation
_SHORT_ROW = 64  # terms; a shorter row would leave many vector lanes idle
_SEGMENT = 256  # the fewest blocks that are worth a thread of their own
_MOST_SEGMENTS = 64
_ENOUGH_TOTALS = 1024  # this many running totals keep every thread busy, so no axis is cut into segments


def _add_compensated(running: Sequence[PrimExpr], following: Sequence[PrimExpr]) -> tuple[PrimExpr, PrimExpr]:
    """Kahan's step, on pairs of a total and what rounding has left out of it."""
    (total, error), (term, term_error) = running, following
    corrected = term + term_error + error
    new_total = total + corrected
    new_error = corrected - (new_total - total)
    # An infinite total has a NaN for its error, which must not reach the next total.
    return new_total, te.if_then_else(te.isfinite(new_error), new_error, te.const(0, total.dtype))


_compensated_sum = te.comm_reducer(_add_compensated, lambda *dtypes: (0, 0), "compensated_sum")


@dataclass(frozen=True, slots=True, eq=False)
class AxisSplit:
    """A reduced axis, cut into `segments` of `steps` blocks. A block holds `block` terms for each of `lanes`."""

    extent: Extent
    segments: int = 1
    block: int = 1
    lanes: int = 1

    @property
    def steps(self) -> PrimExpr:
        return te.ceildiv(self.extent, self.segments * self.block * self.lanes)

    def position(self, segment: Extent, step: PrimExpr, term: PrimExpr, lane: Extent) -> PrimExpr:
        segment = segment if self.segments > 1 else 0
        lane = lane if self.lanes > 1 else 0
        return ((segment * self.steps + step) * self.block + term) * self.lanes + lane

    def terms(self, step: PrimExpr) -> Extent:
        """How many terms a block has for each lane. A symbolic axis may be far shorter than one block."""
        if known(self.extent) is not None:
            return self.block
        count: PrimExpr = te.min(te.ceildiv(self.extent, self.lanes) - step * self.block, self.block)
        return count

    def guard(self, position: PrimExpr) -> PrimExpr:
        """Whether `position` is on the axis, which only a ragged last block has to ask."""
        overhang = self.segments * self.steps * self.block * self.lanes - self.extent
        return te.const(True) if known(overhang) == 0 else position < self.extent


def is_long(extents: Sequence[Extent]) -> bool:
    """Whether a plain sum of floats over axes of these extents could drift."""
    count = known(math.prod(extents))
    return count is None or count > _SHORT


def long_sum(
    shape: Sequence[Extent],
    extents: Sequence[Extent],
    term: Term,
    contiguous: int,
    name: str,
    workload: Workload | None = None,
) -> Tensor:
    """A tensor of `shape`, each element of which sums `term` over axes of `extents`.

    The terms lie side by side in memory along the last `contiguous` of those axes.
    """
    if contiguous > 1 and (row := known(extents[-1])) and row < _SHORT_ROW:
        joined = [*extents[:-2], extents[-2] * row]

        def end_to_end(at: Sequence[PrimExpr], over: Sequence[PrimExpr]) -> PrimExpr:
            return term(at, [*over[:-1], over[-1] // row, over[-1] % row])

        return long_sum(shape, joined, end_to_end, contiguous - 1, name, workload)

    splits = _split_axes(extents, size(shape), along_memory=contiguous > 0)
    segments, lanes = math.prod(split.segments for split in splits), splits[-1].lanes
    running = _running_totals(_block_sums(shape, splits, term, name), len(splits), name)

    def over_lanes(segment: Extent, *at: PrimExpr) -> PrimExpr:
        return _pairwise([running(segment, *at, lane) for lane in range(lanes)])

    def over_segments(*at: PrimExpr) -> PrimExpr:
        return _pairwise([partial(segment, *at) for segment in range(segments)])

    attrs = {"workload": workload, "parts": {"running": running}}  # for ops.schedule
    result: Tensor
    if segments == 1:
        result = te.compute(shape, lambda *at: over_lanes(0, *at), name, "comm_reduce", attrs)
    else:
        partial = te.compute((segments, *shape), over_lanes, f"{name}.segments", "comm_reduce", attrs)
        result = te.compute(shape, over_segments, name, "comm_reduce")
    tensor: Tensor = result
    return tensor


def _split_axes(extents: Sequence[Extent], results: int, along_memory: bool) -> list[AxisSplit]:
    """Fill a block from the innermost axis outwards, and cut segments if there are too few results to share out."""
    splits = [AxisSplit(extent) for extent in extents]
    if along_memory:
        row = size(extents[-1:])
        splits[-1] = replace(splits[-1], lanes=16 if row >= 256 else min(row, 8))
    room = _BLOCK
    for number, split in reversed(list(enumerate(splits))):
        block = even_part(size([split.steps]), room)
        splits[number] = replace(split, block=block)
        room //= block
    longest = max(range(len(splits)), key=lambda number: known(splits[number].steps) or 0)
    if results * splits[-1].lanes < _ENOUGH_TOTALS and (steps := known(splits[longest].steps)):
        wanted = min(size(split.steps for split in splits) // _SEGMENT, _MOST_SEGMENTS)
        splits[longest] = replace(splits[longest], segments=ceil_div(steps, ceil_div(steps, max(wanted, 1))))
    return splits


def _block_sums(shape: Sequence[Extent], splits: Sequence[AxisSplit], term: Term, name: str) -> Tensor:
    """The plain sum of each block, indexed by (a step along each reduced axis..., segment, result..., lane)."""
    count = len(splits)

    def block_sum(*indices: PrimExpr) -> PrimExpr:
        steps, (segment, *at, lane) = indices[:count], indices[count:]
        axes, positions, guards = [], [], []
        for number, (split, step) in enumerate(zip(splits, steps, strict=True)):
            axes.append(te.reduce_axis((0, split.terms(step)), f"k{number}"))
            positions.append(split.position(segment, step, axes[-1].var, lane))
            guards.append(split.guard(positions[-1]))
        value, row = term(at, positions), splits[-1]
        if row.lanes > 1 and known(row.extent) is None:
            # Only a row's last vector needs a mask. One scalar test spares the others the cost of working it out.
            is_whole = steps[-1] * row.block + axes[-1] < row.extent // row.lanes
            masked = te.if_then_else(guards.pop(), value, te.const(0, value.dtype))
            value = te.if_then_else(is_whole, value, masked)
        total: PrimExpr = te.sum(value, axes, where=te.all(*guards))
        return total

    segments = math.prod(split.segments for split in splits)
    extents = [*[split.steps for split in splits], segments, *shape, splits[-1].lanes]
    names = [*[f"step{n}" for n in range(count)], "segment", *[f"ax{n}" for n in range(len(shape))], "lane"]
    blocks: Tensor = te.compute(extents, block_sum, f"{name}.blocks", varargs_names=names)
    return blocks


def _running_totals(blocks: Tensor, count: int, name: str) -> Tensor:
    """The sum of `blocks` over its first `count` dimensions."""
    steps = [te.reduce_axis((0, axis.range.extent), axis.name) for axis in blocks.op.axis[:count]]
    number = known(math.prod(blocks.shape[:count]))

    def total(*at: PrimExpr) -> object:
        if number is not None and number <= _FEW_BLOCKS:
            return te.sum(blocks(*steps, *at), steps)
        return _compensated_sum((blocks(*steps, *at), te.const(0, blocks.dtype)), steps)

    names = [axis.name for axis in blocks.op.axis[count:]]
    made = te.compute(blocks.shape[count:], total, f"{name}.running", "comm_reduce", varargs_names=names)
    totals: Tensor = made[0] if isinstance(made, tuple) else made
    return totals


def _pairwise(terms: Sequence[PrimExpr]) -> PrimExpr:
    """The sum as a balanced tree, in which a term is rounded only log2(n) times."""
    if len(terms) == 1:
        return terms[0]
    return _pairwise(terms[::2]) + _pairwise(terms[1::2])
