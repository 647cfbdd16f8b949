"""Winograd's algorithm, a block of tiles at a time, so that what the transforms make is used while still in cache."""

from __future__ import annotations

import itertools
import math

from tekit.auto.cpu.loops import fused, tile_loops, unroll_and_vectorize
from tekit.auto.cpu.pointwise import pointwise
from tekit.auto.cpu.tiles import register_tile
from tekit.auto.model.processor import Processor
from tekit.auto.sizing import ceil_div, size
from tekit.ir.dtypes import size_of
from tekit.ops.checks import known
from tekit.ops.cpu import machine
from tekit.ops.cpu.tiles import in_panels
from tekit.ops.scheduling import rule
from tekit.ops.sizing import knob
from tekit.te import Schedule, Stage, Tensor
from tekit.tir import IterVar
from tekit.tune import Config


@rule("cpu", "conv2d_winograd")
def winograd(s: Schedule, cfg: Config, result: Tensor, last: Tensor) -> None:
    """For each block of tiles: transform them; then for each panel of output channels, multiply and transform back."""
    layout, m, parts = (result.op.attrs[name] for name in ("layout", "tile", "parts"))
    padded, Gg, U, Bd, V, M, AM, Y = parts.values()
    tiles, outputs, channels = (size([extent]) for extent in (*M.shape[2:], V.shape[3]))
    lanes = machine.lanes(M.dtype)
    threads = machine.threads(size(M.shape) * channels / lanes)
    best = register_tile(Processor.host(), tiles, ceil_div(outputs, lanes), channels)
    height = knob(cfg, "rows", range(1, min(tiles, 14) + 1), best.height)
    width = lanes * knob(cfg, "vectors", range(1, min(ceil_div(outputs, lanes), 6) + 1), best.vectors)
    strips, ways = _partition_work(cfg, ceil_div(tiles, height), ceil_div(outputs, width), U, threads)

    # The products. A panel of filters meets each of the block's strips of tiles in turn.
    sums = _in_registers(s, cfg, M, height, width)
    down, across, row, column = s[M].tile(M.op.axis[2], M.op.axis[3], height, width)
    s[M].reorder(across, *s[M].op.axis[:2], down)
    unroll_and_vectorize(s[M], row, column)
    sums.compute_at(s[M], down)

    # The output, and its transform.
    stage = s[last]
    s[Y].compute_inline()
    if last is not result:
        s[result].compute_inline()
    n, c, h, w = layout.named(stage.op.axis)
    planes = [c, *stage.op.axis[4:]]
    y, x, i, j = stage.tile(h, w, m, m)
    stage.reorder(n, y, x, *planes, i, j)
    block, panel, _, channel = stage.tile(stage.fuse(n, y, x), fused(stage, planes), strips * height, width)
    _transform(stage, s[AM], channel, i, j, math.gcd(layout.block or lanes, lanes))
    way, panel = stage.split(panel, nparts=ways)
    job = stage.fuse(block, way)
    s[M].compute_at(stage, panel)

    # The input's transform.
    i, j, tile, channel = s[V].op.axis
    s[V].reorder(tile, channel, i, j)
    _transform(s[V], s[Bd], channel, i, j, lanes)
    s[V].compute_at(stage, job)
    if layout.name == "NHWC" or layout.block:
        s[padded].compute_inline()
    else:
        tile_loops(s[padded], pointwise(s[padded], Processor.host()), threads)
    # A transform touches one line of each of the matrices, which must not all fall in the same set of the cache.
    for each in s[V], s[M]:
        each.storage_align(each.op.axis[1], 2 * machine.line(M.dtype), machine.line(M.dtype))

    # The filters' transform, written straight into panels.
    filters = s[in_panels(s, U, [0, 1, 2], 3, width)]
    panel, i, j, channel, column = filters.op.axis
    filters.reorder(channel, column, i, j)
    _transform(filters, s[Gg], column, i, j, lanes)
    if knob(cfg, "prefetch", (False, True), strips > 1):  # the next matrix of filters, while strips share this one
        s[M].prefetch(filters.op.output(0), s[M].op.axis[1], 1)
    if threads > 1:
        stage.parallel(job)
        filters.parallel(panel)


def _in_registers(s: Schedule, cfg: Config, M: Tensor, height: int, width: int) -> Stage:
    """The stage that holds a tile of the products' sums."""
    s[M].tile(M.op.axis[2], M.op.axis[3], height, width)
    sums = s[s.cache_write(M, "local")]
    (channel,), (*_, row, column) = sums.op.reduce_axis, sums.op.axis
    sums.reorder(channel, row, column)
    unroll_and_vectorize(sums, row, column)
    divisors = [count for count in (1, 2, 3, 4, 8) if (known(channel.range.extent) or 1) % count == 0]
    sums.unroll(sums.split(channel, knob(cfg, "unroll", divisors, max(each for each in divisors if each <= 4)))[1])
    return sums


def _partition_work(cfg: Config, strips: int, panels: int, U: Tensor, threads: int) -> tuple[int, int]:
    """How many strips of tiles make a block, and how many ways a block's output channels are shared among threads.

    Each block fetches all the filters again, and each way transforms the block's tiles again.
    """
    megabytes = size(U.shape) * size_of(U.dtype) / 2**20
    fetch = 0.15 if megabytes < 6 else 0.4 if megabytes < 12 else 1.5  # in the time of one strip's products

    def time(choice: tuple[int, int]) -> float:
        block, ways = choice
        rounds = ceil_div(ceil_div(strips, block) * ways, threads)
        products = (block + fetch) * ceil_div(panels, ways) * (1 + 0.015 * block)  # long blocks fall out of the cache
        return rounds * (products + 0.6 * block)

    blocks, shares = range(1, min(strips, 12) + 1), range(1, min(threads, panels) + 1)
    block, ways = min(itertools.product(blocks, shares), key=time)
    return knob(cfg, "strips", blocks, block), knob(cfg, "ways", shares, ways)


def _transform(second: Stage, first: Stage, channel: IterVar, i: IterVar, j: IterVar, lanes: int) -> None:
    """Both halves of a transform, for a few vectors of channels. Unrolling the matrix's row folds it into the code."""
    chunk, channel = second.split(channel, lanes * 8)
    vector, lane = second.split(channel, lanes)
    second.reorder(chunk, i, vector, j, lane)
    unroll_and_vectorize(second, j, lane)
    first.compute_at(second, chunk)
    first.set_scope("local")
    i, j, other, channel = first.op.axis
    vector, lane = first.split(channel, lanes)
    first.reorder(other, j, vector, i, lane)
    unroll_and_vectorize(first, i, lane)
