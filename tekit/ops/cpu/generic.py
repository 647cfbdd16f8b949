"""A sensible schedule for any stage: vectors along contiguous memory, sums in registers, and threads outside."""

from __future__ import annotations

from tekit.ops.cpu import machine
from tekit.ops.cpu.loops import reduce_tiles, schedule_injective, sums_by_tile, tile_loops, unroll_and_vectorize
from tekit.ops.scheduling import rule
from tekit.ops.sizing import (
    can_regroup,
    ceil_div,
    even_part,
    has_fixed_bounds,
    knob,
    long_dimensions,
    reads,
    size,
    trip_count,
)
from tekit.te import ComputeOp, Schedule, Tensor
from tekit.tir import IterVar
from tekit.tune import Config

# Up to this many rows of a product, the operand that they share is read once, in order, rather than packed.
FEW_ROWS = 24


@rule("cpu", "*")
def any_stage(s: Schedule, cfg: Config, result: Tensor, last: Tensor) -> None:
    """A reduction runs in vectors across its results or along itself, whichever reads memory in order."""
    op, lanes = result.compute_op, machine.lanes(result.dtype)
    if not op.reduce_axis:
        schedule_injective(s, last)
        return
    spatial = [axis for axis in op.axis if axis.range.extent.hi > 1]
    reduced = [axis for axis in op.reduce_axis if axis.range.extent.hi > 1]
    steps = trip_count(reduced)
    threads = machine.threads(size(result.shape) * steps / lanes * machine.STREAMING)
    if has_fixed_bounds(op):
        across = _contiguous_reads(op, spatial[-1]) if spatial else 0
        if can_regroup(op) and steps >= 2 * lanes and _contiguous_reads(op, reduced[-1]) > across:
            _reduce_in_lanes(s, cfg, result, last, threads)
            return
        if across and op.num_outputs == 1:
            _reduce_across(s, cfg, result, last, threads)
            return
    attached = [] if last is result else [s[result]]
    tile_loops(s[last], {}, threads, *attached)


def _contiguous_reads(op: ComputeOp, axis: IterVar) -> int:
    """How many reads run through memory as `axis` does, or 0 if any jumps."""
    moving = [read for read in reads(op) if axis.var in read.free]
    for read in moving:
        long = [at for at, extent in zip(read.args, read.source.shape, strict=True) if extent.hi > 1]
        if any(axis.var in at.free for at in long[:-1]):
            return 0
    return len(moving)


def _reuse_dimensions(result: Tensor) -> list[int]:
    """The dimensions along which neighbouring results have a read in common."""
    long = long_dimensions(result.op)
    return [at for at in long if any(result.op.axis[at].var not in read.free for read in reads(result.compute_op))]


def _reduce_across(s: Schedule, cfg: Config, result: Tensor, last: Tensor, threads: int) -> None:
    """Each lane has a result of its own. Several rows share each read that does not depend on the row."""
    column = long_dimensions(result.op)[-1]
    row = [at for at in _reuse_dimensions(result) if at != column][-1:]
    rows, columns = size(result.shape[at] for at in row), size([result.shape[column]])
    line = machine.line(result.dtype)
    is_cache_blocked = rows <= FEW_ROWS and columns >= 16 * line
    height, width = machine.register_tile(cfg, rows, line if is_cache_blocked else columns, result.dtype)
    if not is_cache_blocked:
        reduce_tiles(s, result, last, dict.fromkeys(row, height) | {column: width}, threads)
        return
    # Going down a narrow strip of a wide array would miss the cache at every step. So long rows of sums wait
    # in the cache, and each pass over them takes in a few steps.
    fitting = machine.CACHE // (max(rows, 16) * width * machine.bytes_of(result.dtype))
    ways = ceil_div(threads * rows * columns, size(result.shape))  # threads that the other dimensions leave idle
    block = width * even_part(ceil_div(columns, width), fitting, ways)
    sums = sums_by_tile(s, result, last, dict.fromkeys(row, rows) | {column: block}, threads)
    for at in row:
        sums.storage_align(sums.op.axis[at], 8 * line, 4 * line)  # so that the rows fall in different sets of the cache
    across, lane = sums.split(sums.op.axis[column], width)
    inner = [sums.split(sums.op.axis[at], height)[1] for at in row] + [lane]
    outer = [axis for axis in sums.leaf_iter_vars if not axis.is_reduction and axis not in (across, *inner)]
    *steps, step = sums.op.reduce_axis
    run, step = sums.split(step, knob(cfg, "run", (2, 4, 8, 16), 8))
    sums.reorder(*steps, run, across, *outer, step, *inner)
    unroll_and_vectorize(sums, *inner)


def _reduce_in_lanes(s: Schedule, cfg: Config, result: Tensor, last: Tensor, threads: int) -> None:
    """Each lane of a few vectors reduces its own share of the values. The vectors are combined, and then the lanes."""
    stage, lanes = s[result], machine.lanes(result.dtype)
    tile = {at: knob(cfg, "rows", (1, 2, 4, 8), 4) for at in _reuse_dimensions(result)[-1:]}
    steps = stage.op.reduce_axis
    is_long = trip_count(steps) >= 16 * lanes
    chains = 2 if tile else 4  # independent ones for each row, to hide the latency of a step
    vectors = knob(cfg, "vectors", (1, 2, 4, 8), chains if is_long else 1)
    # Rows that are shorter than a few vectors lie end to end.
    axis = stage.fuse(*steps) if len(steps) > 1 and trip_count([steps[-1]]) < 4 * lanes else steps[-1]
    partial = []
    for width in dict.fromkeys([vectors * lanes, lanes]):
        made = s.rfactor(result, stage.split(axis, width)[1], result.ndim)
        parts = s[made[0] if isinstance(made, tuple) else made]
        parts.reorder(*parts.op.reduce_axis, *parts.op.axis)
        unroll_and_vectorize(parts, *[parts.op.axis[at] for at in tile], parts.op.axis[-1])
        partial.append(parts)
        (axis,) = stage.op.reduce_axis
    stage.unroll(axis)
    if last is not result:
        partial.append(stage)
    tile_loops(s[last], tile, threads, *partial)
