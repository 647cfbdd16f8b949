"""Depthwise convolution and pooling: little arithmetic for each byte, so neighbouring windows share their loads."""

from __future__ import annotations

from typing import Any

from tekit.ops.cpu import machine
from tekit.ops.cpu.generic import any_stage
from tekit.ops.cpu.loops import Tile, in_registers, reduce_tiles, share
from tekit.ops.scheduling import rule
from tekit.ops.sizing import ceil_div, even_part, knob, size
from tekit.te import Schedule, Stage, Tensor

_MOST_UNROLLED = 240  # multiply-adds or comparisons for one patch


@rule("cpu", "depthwise_conv2d", "pool2d")
def sliding(s: Schedule, cfg: Any, result: Tensor, last: Tensor) -> None:
    """A patch of windows stays in registers, with vectors along the last dimension."""
    layout, window, padded = (result.op.attrs[name] for name in ("layout", "window", "data"))
    if size(window.output) == 1:
        s[padded].compute_inline()
        any_stage(s, cfg, result, last)
        return
    taps, lanes = size(window.kernel), machine.lanes(result.dtype)
    threads = machine.threads(size(result.shape) * (taps + 2 * machine.STREAMING) / lanes)
    overlap = taps / size(window.stride) if layout.name != "NCHW" else 0
    # Pixels that lie 4 KiB apart all fall in one set of the cache, and large windows spill from the registers.
    is_crowded = overlap > 9 or (overlap > 4 and size(padded.shape[-1:]) * machine.bytes_of(padded.dtype) % 4096 == 0)
    staged = layout.name == "NHWC" and knob(cfg, "staged", (False, True), is_crowded)
    tile = _patch(cfg, result, overlap, staged)
    if staged:
        sums = _from_a_copy(s, result, last, tile, threads)
    else:
        s[padded].compute_inline()
        sums = reduce_tiles(s, result, last, tile, threads)
    steps = size(tile.values()) // lanes
    for axis in reversed(sums.op.reduce_axis):
        steps *= size([axis.dom.extent])
        if steps <= _MOST_UNROLLED:
            sums.unroll(axis)


def _patch(cfg: Any, result: Tensor, overlap: float, staged: bool) -> Tile:
    """Windows that overlap a lot gain from sharing their loads. The others only move data, fastest in long runs."""
    _, _, h, w = result.op.attrs["layout"].named(range(4))
    lane, lanes, room = result.ndim - 1, machine.lanes(result.dtype), machine.registers() // 2
    pixel = size(result.shape[-1:])
    if w == lane:
        rows, columns, vectors = room // 2, 0, 1
    elif staged:
        rows, columns, vectors = 1, room, 1
    elif overlap > 4:
        rows, columns, vectors = room // 4, 3 if pixel <= 8 * machine.line(result.dtype) else 2, 1
    else:
        rows, columns, vectors = 2, 1, min(ceil_div(min(pixel, 2 * machine.line(result.dtype)), lanes), room // 2)
    tile = {h: knob(cfg, "rows", range(1, 9), even_part(size([result.shape[h]]), rows))}
    if columns:
        tile[w] = knob(cfg, "columns", range(1, 9), even_part(size([result.shape[w]]), columns))
    return tile | {lane: lanes * knob(cfg, "vectors", (1, 2, 4), vectors)}


def _from_a_copy(s: Schedule, result: Tensor, last: Tensor, tile: Tile, threads: int) -> Stage:
    """For NHWC: copy a few channels of a band of rows, with its padding, and run the patches over that."""
    padded, window = result.op.attrs["data"], result.op.attrs["window"]
    sums, stage = s[s.cache_write(result, "local") if last is result else result], s[last]
    batch, height, _, channels = (size([extent]) for extent in result.shape)
    width = max(2 * machine.line(result.dtype), tile[3])
    row_bytes = size([padded.shape[2], window.stride[0], width, machine.bytes_of(padded.dtype)])
    rows = even_part(height, machine.CACHE // 2 // row_bytes)
    n, h, w, c = stage.op.axis
    band, block, h, c = stage.tile(h, c, rows, width)
    outer, inner = zip(*[stage.split(axis, tile[at]) for at, axis in enumerate((h, w, c), 1)], strict=True)
    stage.reorder(band, block, *outer, *inner)
    in_registers(stage, *inner)
    sums.compute_at(stage, outer[-1])
    sums.reorder(*sums.op.reduce_axis, *sums.op.axis)
    in_registers(sums, *sums.op.axis[1:])
    s[padded].compute_at(stage, block)
    s[padded].vectorize(s[padded].split(padded.op.axis[3], width)[1])
    share(stage, {n: batch, band: ceil_div(height, rows), block: ceil_div(channels, width)}, threads)
    return sums
