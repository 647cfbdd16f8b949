"""Direct convolution, depthwise convolution and pooling: a block takes a patch of the output and a few channels.

The knob "memory" says how a thread gets its inputs: from a tile in "shared" memory that the block fetches together,
straight from "global" memory, or, for images in NCHW4c, through the cache of a "texture".
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence

import numpy as np

from tekit.auto.sizing import even_part, size, trip_count
from tekit.ops.gpu.generic import any_stage
from tekit.ops.gpu.grids import SHARED_BYTES, WARP, Side, Tiled, schedule_injective, tile, tile_knobs
from tekit.ops.scheduling import rule, shape_of
from tekit.ops.sizing import knob
from tekit.te import Schedule, Tensor
from tekit.tir import IterVar
from tekit.tune import Config

# For each layout, the most (threads, elements for each) along three dimensions. Threads lie along memory's last one.
_CONVOLUTION = {
    "NCHW": {"C": (8, 4), "H": (4, 1), "W": (8, 4)},
    "NHWC": {"H": (4, 1), "W": (4, 4), "C": (16, 4)},
    "HWCN": {"W": (2, 2), "C": (8, 4), "N": (16, 4)},
    "NCHWc": {"C": (8, 1), "H": (4, 1), "W": (8, 4)},
}
# Where channels are separate, a block gains only from windows that overlap.
_CHANNELWISE = {
    "NCHW": {"C": (1, 1), "H": (8, 2), "W": (32, 1)},
    "NHWC": {"H": (4, 1), "W": (4, 2), "C": (8, 4)},
    "HWCN": {"W": (4, 2), "C": (4, 1), "N": (16, 4)},
    "NCHWc": {"C": (1, 1), "H": (8, 2), "W": (16, 1)},
}
_KNOB_NAMES = {"N": "images", "C": "channels", "H": "rows", "W": "columns"}
_LONGEST_UNROLLED = 7


def convolution(s: Schedule, cfg: Config, result: Tensor, last: Tensor, memory: str = "shared") -> None:
    """The block goes through the input channels `step` at a time."""
    about = result.op.attrs
    data, filters = about["data"], about["filters"]
    sides = _sides(cfg, result, _CONVOLUTION)
    in_block, (outputs, channels, *kernel) = filters.images.block or 1, filters.sizes
    lengths = _lengths(result, sides)
    weights_bytes = lengths["C"] * size(kernel) * np.dtype(filters.tensor.dtype).itemsize
    step_bytes = (_patch_bytes(result, lengths) + weights_bytes) * in_block
    if about["groups"] > 1 and outputs // about["groups"] % lengths["C"]:
        memory = "global"  # the tile straddles groups, so its threads read different channels
    memory = _memory(cfg, result, memory, step_bytes, [data, filters.tensor])
    step = in_block
    if memory == "shared":
        most = min(SHARED_BYTES // step_bytes, WARP // in_block)
        step *= knob(cfg, "step", (1, 2, 4, 8, 16), even_part(size([channels]) // in_block, most))
    caches = _place(s, result, memory, data, filters.tensor)
    tiled = tile(s, result, last, sides)
    axes = {axis.name: axis for axis in tiled.sums.op.reduce_axis}
    outer, inner = tiled.sums.split(axes["rc"], step)
    inner, lane = tiled.sums.split(inner, in_block)
    tiled.sums.reorder(outer, inner, axes["ry"], axes["rx"], lane)
    if in_block <= _LONGEST_UNROLLED:
        tiled.sums.unroll(lane)
    if memory == "texture":  # a thread's neighbouring outputs then share the texels under them
        _unroll_if_short(tiled, [axes["rx"]])
    for cache in caches:
        tiled.cooperative_fetch(s[cache], outer)


def depthwise(s: Schedule, cfg: Config, result: Tensor, last: Tensor, memory: str = "shared") -> None:
    _channelwise(s, cfg, result, last, memory, result.op.attrs.get("weights"))


rule("gpu", "conv2d")(convolution)
rule("gpu", "depthwise_conv2d")(depthwise)


@rule("gpu", "pool2d")
def pooling(s: Schedule, cfg: Config, result: Tensor, last: Tensor) -> None:
    """A large window, as in global pooling, is a long reduction like any other."""
    if size(result.op.attrs["window"].kernel) >= 2 * WARP:
        s[result.op.attrs["data"]].compute_inline()
        any_stage(s, cfg, result, last)
    else:
        _channelwise(s, cfg, result, last, "global")


def _channelwise(
    s: Schedule, cfg: Config, result: Tensor, last: Tensor, memory: str, weights: Tensor | None = None
) -> None:
    data, sides = result.op.attrs["data"], _sides(cfg, result, _CHANNELWISE)
    lengths = _lengths(result, sides)
    # With a channel multiplier, a tile of output channels can straddle whole blocks of input channels.
    spare = 0 if shape_of(data)[1:2] == shape_of(result)[1:2] else result.op.attrs["layout"].block
    operands = [data] if weights is None else [data, weights]
    memory = _memory(cfg, result, memory, _patch_bytes(result, lengths) * (lengths["C"] + spare), operands)
    caches = _place(s, result, memory, data, weights if memory == "texture" else None)
    tiled = tile(s, result, last, sides)
    _unroll_if_short(tiled, tiled.sums.op.reduce_axis)
    for cache in caches:
        tiled.cooperative_fetch(s[cache])


def _unroll_if_short(tiled: Tiled, taps: Sequence[IterVar]) -> None:
    for axis in taps:
        if trip_count([axis]) <= _LONGEST_UNROLLED:
            tiled.sums.unroll(axis)


def _sides(cfg: Config, result: Tensor, limits: Mapping[str, Mapping[str, tuple[int, int]]]) -> dict[int, Side]:
    layout = result.op.attrs["layout"]
    places = {letter: layout.name.index(letter) for letter in limits[layout.name]}
    wanted = {_KNOB_NAMES[letter]: (result.shape[at], *limits[layout.name][letter]) for letter, at in places.items()}
    sides = dict(zip(places.values(), tile_knobs(cfg, **wanted), strict=True))
    return sides | {4: Side(each=even_part(layout.block, 8))} if layout.block else sides


def _lengths(result: Tensor, sides: Mapping[int, Side]) -> dict[str, int]:
    """A block's tile, in images, channels, rows and columns."""
    lengths = [sides.get(at, Side()).length for at in range(result.ndim)]
    named = dict(zip(result.op.attrs["layout"].name, lengths, strict=True))
    return named | {"C": named["C"] * named.get("c", 1)}


def _patch_bytes(result: Tensor, lengths: Mapping[str, int]) -> int:
    """How much of one input channel lies under a block's tile."""
    window, data = result.op.attrs["window"], result.op.attrs["data"]
    corner = window.under(lengths["H"] - 1, lengths["W"] - 1, *[size([taps]) - 1 for taps in window.kernel])
    return lengths["N"] * math.prod(int(last) + 1 for last in corner) * int(np.dtype(data.dtype).itemsize)


def _memory(cfg: Config, result: Tensor, wanted: str, shared_bytes: int, operands: list[Tensor]) -> str:
    """The knob, with the choices that suit these operands."""
    choices = ["global"]
    if all(isinstance(taps, int) for taps in result.op.attrs["window"].kernel):
        choices.append("shared")
    if result.op.attrs["layout"].block and all(
        shape_of(each)[-1:] == (4,) and each.dtype in ("float16", "float32") for each in operands
    ):
        choices.append("texture")
    suits = wanted in choices and (wanted != "shared" or shared_bytes <= SHARED_BYTES)
    return str(knob(cfg, "memory", choices, wanted if suits else "global"))


def _place(s: Schedule, result: Tensor, memory: str, padded: Tensor, weights: Tensor | None) -> list[Tensor]:
    """Put the operands in `memory`, and return the shared caches that are still to be attached."""
    if memory == "global":
        s[padded].compute_inline()
        return []
    s[padded].set_scope("shared" if memory == "shared" else "global.texture")
    scope = "shared" if memory == "shared" else "global.texture-weight"
    copies = [padded] if weights is None else [padded, s.cache_read(weights, scope, [result])]
    if memory == "shared":
        return copies
    for copy in copies:
        schedule_injective(s, copy)
    return []
