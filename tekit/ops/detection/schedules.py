"""The rules by which `ops.schedule` picks a sort and an NMS for each target, and their knobs."""

from __future__ import annotations

from functools import partial

from tekit.ops.detection.grid import by_grid
from tekit.ops.detection.sorting import by_merging, by_radix
from tekit.ops.detection.tiles import by_tiles
from tekit.ops.scheduling import rule
from tekit.te import Schedule, Tensor
from tekit.tir import PrimExpr
from tekit.tune import Config

_BLOCKS = [32, 64, 128, 256]


def _block_for(length: PrimExpr) -> int:
    """The smallest block that holds `length`, or else the largest."""
    return next((threads for threads in _BLOCKS if length.hi <= threads), _BLOCKS[-1])


@rule("cpu", "argsort")
def sort_on_cpu(s: Schedule, cfg: Config, result: Tensor, last: Tensor) -> None:
    """Wider digits mean fewer passes, but more buckets to clear and add up in each."""
    sort = result.op.attrs["sort"]
    length = sort.length.hi
    cfg.define_knob("digit_bits", [4, 8, 11], default=4 if length < 64 else 8 if length < 768 else 11)
    s[result].implement(sort.order(partial(by_radix, bits=cfg["digit_bits"].val)))


@rule("gpu", "argsort")
def sort_on_gpu(s: Schedule, cfg: Config, result: Tensor, last: Tensor) -> None:
    """A thread for each value."""
    sort = result.op.attrs["sort"]
    cfg.define_knob("sort_threads", _BLOCKS, default=_block_for(sort.length))
    s[result].implement(sort.order(partial(by_merging, threads=cfg["sort_threads"].val)))


@rule("cpu", "nms")
def nms_on_cpu(s: Schedule, cfg: Config, result: Tensor, last: Tensor) -> None:
    """Test `lanes` boxes at once, in a grid whose bands are fewer as `band_cost` is higher."""
    call = result.op.attrs["suppression"]
    sort_on_cpu(s, cfg, call.order, call.order)
    cfg.define_knob("lanes", [1, 4, 8, 16], default=8)
    cfg.define_knob("band_cost", [4, 8, 16, 32, 64, 128], default=16)
    s[result].implement(call.kept(partial(by_grid, lanes=cfg["lanes"].val, band_cost=cfg["band_cost"].val)))


@rule("gpu", "nms")
def nms_on_gpu(s: Schedule, cfg: Config, result: Tensor, last: Tensor) -> None:
    """A larger tile means fewer launches, but more work for the one block that suppresses within it."""
    call = result.op.attrs["suppression"]
    sort_on_gpu(s, cfg, call.order, call.order)
    cfg.define_knob("tile", _BLOCKS, default=_block_for(call.most))
    s[result].implement(call.kept(partial(by_tiles, tile=cfg["tile"].val)))
