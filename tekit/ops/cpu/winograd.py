"""Winograd's algorithm, a block of tiles at a time, so that what the transforms make is used while still in cache."""

from __future__ import annotations

import math
from typing import Any

from tekit.ops.cpu import machine
from tekit.ops.cpu.loops import fused, spread
from tekit.ops.cpu.tiles import Matrix, in_panels, sum_in_registers
from tekit.ops.scheduling import rule
from tekit.ops.sizing import ceil_div, even_part, knob, size
from tekit.te import Schedule, Stage, Tensor


@rule("cpu", "conv2d_winograd")
def winograd(s: Schedule, cfg: Any, result: Tensor, last: Tensor) -> None:
    """For each block of tiles: transform them; then for each group of output channels, multiply and transform back."""
    layout, m, parts = (result.op.attrs[name] for name in ("layout", "tile", "parts"))
    padded, Gg, U, Bd, V, M, AM, Y = parts.values()
    side, tiles, outputs, channels = (size([extent]) for extent in (M.shape[0], *M.shape[2:], V.shape[3]))
    lanes = machine.lanes(M.dtype)
    threads = machine.threads(size(M.shape) * channels / lanes)
    height, width = machine.register_tile(cfg, tiles, outputs, M.dtype)
    strips, panels = ceil_div(tiles, height), ceil_div(outputs, width)
    # With few tiles, the threads share the filters out instead, so that each is fetched once.
    by_channels = knob(cfg, "share_filters", (False, True), tiles < 32 * threads and channels >= 128)
    block = knob(
        cfg,
        "strips",
        (1, 2, 3, 4, 6, 8, 12, 16),
        even_part(
            strips, 10 if by_channels else 4 if channels * outputs <= 128 * 128 else 8, 1 if by_channels else threads
        ),
    )
    group = knob(cfg, "panels", (1, 2, 4, 8, 16), min(2, panels))

    # The products. Each panel of filters meets all the block's strips of tiles in turn.
    sums = sum_in_registers(s, M, Matrix([2], [3]), height, width)
    s[sums].unroll(s[sums].split(s[sums].op.reduce_axis[0], knob(cfg, "unroll", (1, 2, 4, 8), 4))[1])
    down, across, row, column = Matrix([2], [3]).tile(s[M], height, width)
    s[M].reorder(across, *s[M].op.axis[:2], down)
    s[M].unroll(row)
    s[M].vectorize(column)
    s[sums].compute_at(s[M], down)

    # The output, and its transform.
    stage = s[last]
    for inlined in [Y] if last is result else [Y, result]:
        s[inlined].compute_inline()
    n, c, h, w = layout.named(stage.op.axis)
    channel = [c, *stage.op.axis[4:]]
    y, x, i, j = stage.tile(h, w, m, m)
    stage.reorder(n, y, x, *channel, i, j)
    blocks, groups, tile, channel = stage.tile(
        stage.fuse(n, y, x), fused(stage, channel), block * height, group * width
    )
    _transform(stage, s[AM], channel, i, j, math.gcd(layout.block or lanes, lanes))
    outer = stage.fuse(blocks, groups) if by_channels else blocks
    s[M].compute_at(stage, groups)
    if threads > 1:
        stage.parallel(outer)

    # The input's transform.
    i, j, tile, channel = s[V].op.axis
    s[V].reorder(tile, channel, i, j)
    _transform(s[V], s[Bd], channel, i, j, lanes)
    if not by_channels:
        s[V].compute_at(stage, blocks)
    elif threads > 1:
        s[V].parallel(tile)
    if layout.name == "NHWC" or layout.block:
        s[padded].compute_inline()
    else:
        spread(s, padded)
    # A transform touches one line of each of the matrices, which must not all fall in the same set of the cache.
    line = 64 // machine.bytes_of(M.dtype)
    for each in s[V], s[M]:
        each.storage_align(each.op.axis[1], 2 * line, line)

    # The filters' transform, written straight into panels.
    filters = s[in_panels(s, U, [3], width)]
    panel, i, j, channel, column = filters.op.axis
    filters.reorder(channel, column, i, j)
    _transform(filters, s[Gg], column, i, j, lanes)
    if threads > 1:
        filters.parallel(panel)


def _transform(second: Stage, first: Stage, channel: Any, i: Any, j: Any, lanes: int) -> None:
    """Both halves of a transform for one vector of channels, unrolled, which folds the matrices into the code."""
    vector, lane = second.split(channel, lanes)
    second.reorder(vector, i, j, lane)
    first.compute_at(second, vector)
    first.set_scope("local")
    first.reorder(first.op.axis[1], first.op.axis[0])
    for stage, axes in (second, (i, j, lane)), (first, (*first.op.axis[:2], first.op.axis[3])):
        stage.unroll(axes[0])
        stage.unroll(axes[1])
        stage.vectorize(axes[2])
