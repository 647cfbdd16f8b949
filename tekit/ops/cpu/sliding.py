"""Depthwise convolution and pooling: little arithmetic for each byte, so neighbouring windows share their loads."""

from __future__ import annotations

from typing import Any

from tekit.ops.cpu import machine
from tekit.ops.cpu.generic import any_stage
from tekit.ops.cpu.loops import reduce_tiles
from tekit.ops.scheduling import rule
from tekit.ops.sizing import even_part, knob, size
from tekit.te import Schedule, Tensor


@rule("cpu", "depthwise_conv2d", "pool2d")
def sliding(s: Schedule, cfg: Any, result: Tensor, last: Tensor) -> None:
    """A patch of windows stays in registers, with vectors along the last dimension and the padding inlined."""
    layout, window, padded = (result.op.attrs[name] for name in ("layout", "window", "data"))
    s[padded].compute_inline()
    if size(window.output) == 1:
        any_stage(s, cfg, result, last)
        return
    width, taps = machine.lanes(result.dtype), size(window.kernel)
    down, across = (size([side]) for side in window.output)
    _, _, h, w = layout.named(range(4))
    lane = result.ndim - 1
    most = machine.registers() // 2
    tile = {h: knob(cfg, "rows", range(1, 9), even_part(down, most // 2) if w == lane else 1)}
    if w != lane:
        tile[w] = knob(cfg, "columns", range(1, 15), even_part(across, most))
    tile[lane] = width * knob(cfg, "vectors", (1, 2, 4), 1)

    sums = reduce_tiles(s, result, last, tile, machine.threads(size(result.shape) * (taps + 4) / width))
    ry, rx = sums.op.reduce_axis
    for axis, copies in (rx, size(window.kernel[1:]) ** 2), (ry, taps * 4):
        if copies <= 49:
            sums.unroll(axis)
