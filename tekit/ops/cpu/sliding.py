"""Depthwise convolution and pooling: little arithmetic for each byte, so neighbouring windows share their loads."""

from __future__ import annotations

import math
from collections.abc import Mapping

from tekit.auto.cpu.loops import Tiling, parallelize_outer, tile_loops, unroll_and_vectorize
from tekit.auto.sizing import ceil_div, even_part, size, trip_count
from tekit.ir.dtypes import size_of
from tekit.ops.cpu import machine
from tekit.ops.cpu.tiles import in_panels
from tekit.ops.scheduling import rule
from tekit.ops.sizing import knob
from tekit.te import Operation, Schedule, Stage, Tensor
from tekit.tune import Config

_MOST_UNROLLED = 240  # multiply-adds or comparisons for one patch


Tile = Mapping[int, int]  # each dimension's number with the patch's side along it; the last named is the vector's


def _has_several_windows(op: Operation) -> bool:
    return size(op.attrs["window"].output) > 1


@rule("cpu", "depthwise_conv2d", "pool2d", when=_has_several_windows)
def sliding(s: Schedule, cfg: Config, result: Tensor, last: Tensor) -> None:
    """A patch of windows stays in registers, with vectors along the last dimension."""
    layout, window, padded = (result.op.attrs[name] for name in ("layout", "window", "data"))
    taps, lanes = size(window.kernel), machine.lanes(result.dtype)
    threads = machine.threads(size(result.shape) * (taps + 2 * machine.STREAMING) / lanes)
    overlap = taps / size(window.stride) if layout.name != "NCHW" else 0
    # Large windows spill from the registers.
    is_crowded = overlap > 9 or (overlap > 4 and _conflicts_in_cache(padded))
    staged = layout.name == "NHWC" and bool(knob(cfg, "staged", (False, True), is_crowded))
    tile = _patch(cfg, result, overlap, staged)
    steps = size(tile.values()) // lanes
    if staged:
        sums = _from_a_copy(s, result, last, tile, threads)
    else:
        s[padded].compute_inline()
        shares_rows = size(window.kernel[:1]) > size(window.stride[:1])
        if _is_maximum(result) and shares_rows and steps * taps <= _MOST_UNROLLED:
            _row_by_row(s, result, last, tile, threads)
            return
        sums = _in_patches(s, result, last, tile, threads)
    for axis in reversed(sums.op.reduce_axis):
        steps *= trip_count([axis])
        if steps <= _MOST_UNROLLED:
            sums.unroll(axis)


def _in_patches(s: Schedule, result: Tensor, last: Tensor, tile: Tile, threads: int) -> Stage:
    """Keep a patch of results in registers through all its steps, and return the stage that does so."""
    sums = s[s.cache_write(result, "local") if last is result else result]
    tile_loops(s[last], Tiling(tile, "a patch of windows stays in registers, and shares its loads", [sums]), threads)
    sums.reorder(*sums.op.reduce_axis, *sums.op.axis)
    unroll_and_vectorize(sums, *[sums.op.axis[at] for at in tile])
    return sums


def _is_maximum(result: Tensor) -> bool:
    return bool(result.compute_op.combiner.name == "max")


def _conflicts_in_cache(images: Tensor) -> bool:
    """Whether NHWC pixels lie a multiple of 4 KiB apart, so that they compete for one set of the cache."""
    return size(images.shape[-1:]) * size_of(images.dtype) % 4096 == 0


def _row_by_row(s: Schedule, result: Tensor, last: Tensor, tile: Tile, threads: int) -> None:
    """Reduce each row of a window first. Once unrolled, a row that two windows share is computed just once."""
    rows = s[s.rfactor(result, result.op.reduce_axis[0], 0)]
    sums = _in_patches(s, result, last, tile, threads)
    sums.unroll(sums.op.reduce_axis[0])
    rows.compute_at(sums, sums.op.axis[min(tile)])
    *others, lane = rows.op.axis
    rows.reorder(*others, *rows.op.reduce_axis, lane)
    unroll_and_vectorize(rows, *others, *rows.op.reduce_axis, lane)


def _patch(cfg: Config, result: Tensor, overlap: float, staged: bool) -> Tile:
    """Windows that overlap a lot gain from sharing their loads. The others only move data, fastest in long runs."""
    _, _, h, w = result.op.attrs["layout"].named(range(4))
    lane, lanes, room = result.ndim - 1, machine.lanes(result.dtype), machine.registers() // 2
    pixel = size(result.shape[-1:])
    if w == lane:
        # Each row of the input is one more stream for the hardware prefetcher, so only shared ones are worth it.
        window = result.op.attrs["window"]
        height, stride = size(window.kernel[:1]), size(window.stride[:1])
        rows, columns = room // 2 // stride if height > stride else 1, 0
        # In a row two vectors wide, both touch the padding. As one tile, their guards fold to constants.
        vectors = 2 if lanes < size(result.shape[-1:]) <= 2 * lanes else 1
    elif staged:
        rows, columns, vectors = 1, room, 1
    elif overlap > 4:
        rows, columns, vectors = room // 4, 3 if pixel <= 8 * machine.line(result.dtype) else 2, 1
    else:
        rows, columns = 2, 1
        # Overlapping maxima also keep each row's own maximum in a register.
        most = room // 4 if overlap > 1 and _is_maximum(result) else room // 2
        vectors = min(ceil_div(min(pixel, 2 * machine.line(result.dtype)), lanes), most)
    tile = {h: knob(cfg, "rows", range(1, 9), even_part(size([result.shape[h]]), rows))}
    if columns:
        tile[w] = knob(cfg, "columns", range(1, 9), even_part(size([result.shape[w]]), columns))
    return tile | {lane: lanes * knob(cfg, "vectors", (1, 2, 4), vectors)}


def _from_a_copy(s: Schedule, result: Tensor, last: Tensor, tile: Tile, threads: int) -> Stage:
    """For NHWC: copy a few channels of a band of rows, with its padding, and run the patches over that."""
    padded, window = result.op.attrs["data"], result.op.attrs["window"]
    sums, stage = s[s.cache_write(result, "local") if last is result else result], s[last]
    batch, height, _, channels = (size([extent]) for extent in result.shape)
    # As many channels as let the rows under a window stay in the nearest cache.
    line = machine.line(result.dtype)
    channel_bytes = size([padded.shape[2]]) * size_of(padded.dtype)  # of one channel of one row
    fitting = min(machine.cache_size(1) // size([window.kernel[0], channel_bytes, line]), channels // line)
    lines = max([count for count in (1, 2, 4, 8) if count <= fitting], default=1)
    width = max(line * lines, tile[3])
    # Threads take bands of their own. Sharing out the channels would have them write to the same lines of the cache.
    most = machine.cache_size(2) // 4 // size([window.stride[0], channel_bytes, width])
    ways = threads // math.gcd(batch, threads) if height >= 3 * threads else 1
    rows = even_part(height, most, ways)
    n, h, w, c = stage.op.axis
    band, block, h, c = stage.tile(h, c, rows, width)
    outer, inner = zip(*[stage.split(axis, tile[at]) for at, axis in enumerate((h, w, c), 1)], strict=True)
    stage.reorder(band, block, *outer, *inner)
    unroll_and_vectorize(stage, *inner)
    sums.compute_at(stage, outer[-1])
    sums.reorder(*sums.op.reduce_axis, *sums.op.axis)
    unroll_and_vectorize(sums, *sums.op.axis[1:])
    s[padded].compute_at(stage, block)
    s[padded].vectorize(s[padded].split(padded.op.axis[3], width)[1])
    weights = result.op.attrs.get("weights")
    if weights is not None and size(weights.shape[3:]) == 1 and _conflicts_in_cache(result):
        packed = s[in_panels(s, s.cache_read(weights, "global", [sums.op]), [0, 1, 3], 2, tile[3])]
        packed.vectorize(packed.op.axis[-1])
    parallelize_outer(stage, {n: batch, band: ceil_div(height, rows), block: ceil_div(channels, width)}, threads)
    return sums
