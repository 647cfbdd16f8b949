"""A long sum as one loop nest: each block is added up in registers, and goes straight into its running total."""

from __future__ import annotations

import math

from tekit.ops.cpu import machine
from tekit.ops.cpu.loops import tile_loops
from tekit.ops.scheduling import rule
from tekit.ops.sizing import ceil_div, even_part, knob, size
from tekit.te import Schedule, Tensor
from tekit.tune import Config


@rule("cpu", "comm_reduce")
def long_sum(s: Schedule, cfg: Config, result: Tensor, last: Tensor) -> None:
    """Vectors run along the lanes of one result, or else across a row of results."""
    totals = result.op.attrs["parts"]["running"]
    (block_sums,) = totals.op.input_tensors
    running, blocks, lanes = s[totals], s[block_sums], machine.lanes(result.dtype)
    terms = size(block_sums.shape) * math.prod(axis.range.extent.hi for axis in blocks.op.reduce_axis)
    threads = machine.threads(terms / lanes * machine.STREAMING)
    if last is not result:
        s[result].compute_inline()

    # Dimensions are counted from the end, where the three stages agree: -1 is the lane, and -2 the result's last.
    column = max([at for at in range(-totals.ndim, 0) if totals.shape[at].hi > 1], default=-1)
    if column == -1:
        tile, width = {}, size(totals.shape[-1:])
    else:
        # Going down a narrow strip of a wide array would miss the cache at every step, so a long row of totals waits
        # in the cache, and each block of rows passes over it.
        columns = size([totals.shape[column]])
        width = min(lanes * knob(cfg, "vectors", (1, 2, 4, 8), 4), columns)
        fitting = machine.NEAREST_CACHE // (4 * width * machine.bytes_of(result.dtype))
        ways = ceil_div(threads * columns, size(result.shape))
        tile = {result.ndim + 1 + column: width * even_part(ceil_div(columns, width), fitting, ways)}
    tile_loops(s[last], tile, threads, running)

    others = [axis for axis in running.op.axis if axis is not running.op.axis[column]]
    across, lane = running.split(running.op.axis[column], width)
    running.reorder(*others, *running.op.reduce_axis, across, lane)
    running.vectorize(lane)
    blocks.set_scope("local")
    blocks.compute_at(running, across)
    blocks.reorder(*blocks.op.reduce_axis, *blocks.op.axis)
    blocks.vectorize(blocks.op.axis[column])
