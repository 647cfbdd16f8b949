"""The usual shape of a stage's loops: threads outermost, then tiles, each unrolled down and vectorized across."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

from tekit.ops.cpu import machine
from tekit.ops.sizing import ceil_div, extent_of, long_dimensions, reads, size, trip_count
from tekit.te import ComputeOp, Schedule, Stage, Tensor
from tekit.tir import IterVar

# Each dimension's number with the tile's side along it. The last one named is the vector's.
Tile = Mapping[int, int]


def fused(stage: Stage, axes: Sequence[IterVar]) -> IterVar:
    """One loop for `axes`, with no step in the log if there is just one."""
    return axes[0] if len(axes) == 1 else stage.fuse(*axes)


def unroll_and_vectorize(stage: Stage, *axes: IterVar) -> None:
    """Vectorize the last of `axes`, and unroll the others, so that their values can stay in registers."""
    for axis in axes[:-1]:
        stage.unroll(axis)
    stage.vectorize(axes[-1])


def parallelize_outer(stage: Stage, steps: Mapping[IterVar, int], threads: int) -> None:
    """Run the outermost of these loops in parallel, fusing as many as it takes to keep the threads equally busy."""
    loops, counts = list(steps), list(steps.values())
    if threads > 1 and math.prod(counts) > 1 and not stage.attachment:  # else its consumer has the threads
        for taken in range(1, len(loops) + 1):
            iterations = math.prod(counts[:taken])
            if iterations % threads == 0 or iterations >= 16 * threads:
                break
        stage.parallel(fused(stage, loops[:taken]))


def tile_loops(stage: Stage, tile: Tile, threads: int, *attached: Stage) -> None:
    """Go through a stage tile by tile, computing the `attached` stages for each."""
    steps, inner = {}, {}
    for at, axis in enumerate(stage.op.axis):
        count = ceil_div(trip_count([axis]), tile.get(at, 1))
        if at in tile:
            axis, inner[at] = stage.split(axis, tile[at])
        steps[axis] = count
    steps = steps or {stage.fuse(): 1}  # a scalar has no loop of its own to attach to
    if inner:
        stage.reorder(*steps, *[inner[at] for at in tile])
        unroll_and_vectorize(stage, *[inner[at] for at in tile])
    for other in attached:
        if not other.scope:
            other.set_scope("local")
        other.compute_at(stage, list(steps)[-1])
    parallelize_outer(stage, steps, threads)


def sums_by_tile(s: Schedule, result: Tensor, last: Tensor, tile: Tile, threads: int) -> Stage:
    """Finish a reduction a tile at a time before `last` writes it out, and return the stage that holds the tile."""
    sums = s[s.cache_write(result, "local") if last is result else result]
    tile_loops(s[last], tile, threads, sums)
    return sums


def reduce_tiles(s: Schedule, result: Tensor, last: Tensor, tile: Tile, threads: int) -> Stage:
    """Keep a tile of a reduction in registers through all its steps, and return the stage that does so."""
    sums = sums_by_tile(s, result, last, tile, threads)
    sums.reorder(*sums.op.reduce_axis, *sums.op.axis)
    unroll_and_vectorize(sums, *[sums.op.axis[at] for at in tile])
    return sums


def schedule_injective(s: Schedule, tensor: Tensor, in_parallel: bool = True) -> None:
    """A stage that is no reduction: vectors along its last long dimension, and threads over the first ones."""
    stage, width = s[tensor], machine.lanes(tensor.dtype)
    long = long_dimensions(tensor.op)
    if not long:
        return
    first = long[-1]  # the first of the dimensions that are fused to make the vectors
    threads = machine.threads(size(tensor.shape) / width * machine.STREAMING) if in_parallel else 1
    if crossing := sorted(_read_in_order(s, stage.compute_op) - {first}):
        # A transposition goes by squares, so that each line of the cache is used up while it is there.
        tile_loops(stage, dict.fromkeys([crossing[-1], first], machine.line(tensor.dtype)), threads)
        return
    while first and size(tensor.shape[first:]) % width and _is_one_row(s, stage.compute_op, tensor.ndim - first + 1):
        first -= 1
    steps = {axis: trip_count([axis]) for axis in stage.op.axis[:first]}
    vector, lane = stage.split(fused(stage, stage.op.axis[first:]), width)
    stage.vectorize(lane)
    steps[vector] = ceil_div(size(tensor.shape[first:]), width)
    parallelize_outer(stage, steps, threads)


def _read_in_order(s: Schedule, op: ComputeOp) -> set[int]:
    """The dimensions of `op` along which some read, perhaps in an inlined stage, runs through memory in order."""
    found = set()
    for read in reads(op):
        long = [at for at, extent in enumerate(read.source.shape) if extent.hi > 1]
        if op.axis[-1].var not in read.free:
            continue
        contiguous = _read_in_order(s, read.source.op) if s[read.source].inlined else long[-1:]
        for at in contiguous:
            moving = [number for number, axis in enumerate(op.axis) if axis.var in read.args[at].free]
            found.update(moving[-1:])
    return found


def _is_one_row(s: Schedule, op: ComputeOp, count: int) -> bool:
    """Whether each read either ignores the last `count` axes or runs straight through memory with them."""
    axes = op.axis[-count:]
    if any(extent.lo != extent.hi for extent in op.shape[-count:]):
        return False
    for read in reads(op):
        if all(axis.var not in read.free for axis in axes):
            continue
        straight = read.source.shape[-count:] == op.shape[-count:] and all(
            at is axis.var or extent_of(axis).hi == 1 for at, axis in zip(read.args[-count:], axes, strict=True)
        )
        elsewhere = any(axis.var in at.free for axis in axes for at in read.args[:-count])
        if not straight or elsewhere or (s[read.source].inlined and not _is_one_row(s, read.source.op, count)):
            return False
    return True
