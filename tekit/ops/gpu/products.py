"""Matrix products: a block walks along a strip of each operand, which its threads fetch together and all reuse."""

from __future__ import annotations

import numpy as np

from tekit.auto.sizing import even_part, size, trip_count
from tekit.ops.gpu.generic import any_stage
from tekit.ops.gpu.grids import SHARED_BYTES, schedule_injective, tile, tile_knobs
from tekit.ops.scheduling import rule
from tekit.ops.sizing import knob, reads
from tekit.te import Schedule, Tensor
from tekit.tune import Config


@rule("gpu", "matmul")
def matmul(s: Schedule, cfg: Config, result: Tensor, last: Tensor) -> None:
    """A product with a vector reuses nothing, so it is scheduled as any reduction."""
    if min(size([extent]) for extent in result.shape[-2:]) == 1:
        any_stage(s, cfg, result, last)
    else:
        product(s, cfg, result, last)


def product(s: Schedule, cfg: Config, result: Tensor, last: Tensor) -> None:
    """The last two dimensions are the rows and columns; any before them count separate products."""
    rank, operands = result.ndim, result.op.input_tensors
    rows, columns = tile_knobs(cfg, rows=(result.shape[-2], 16, 4), columns=(result.shape[-1], 16, 4))
    if knob(cfg, "memory", ("shared", "global"), "shared") == "global":
        tile(s, result, last, {rank - 2: rows, rank - 1: columns})
        return
    bytes_in_step = (rows.length + columns.length) * max(np.dtype(each.dtype).itemsize for each in operands)
    most = min(16, SHARED_BYTES // bytes_in_step - 1)
    step = knob(cfg, "step", (4, 8, 16, 32), even_part(trip_count([result.op.reduce_axis[0]]), most))
    caches = [s.cache_read(operand, "shared", [result]) for operand in operands]
    kernel = tile(s, result, last, {rank - 2: rows, rank - 1: columns})
    outer, _ = kernel.sums.split(kernel.sums.op.reduce_axis[0], step)
    for cache in caches:
        if step % 8 == 0 and _runs_along_the_sum(result, cache):  # pad its rows, against bank conflicts
            s[cache].storage_align(cache.op.axis[-2], 2, 1)
        kernel.cooperative_fetch(s[cache], outer)


def _runs_along_the_sum(result: Tensor, cache: Tensor) -> bool:
    (operand,) = cache.op.input_tensors
    read = next(read for read in reads(result.compute_op) if read.source.op is operand.op)
    return read.args[-1] is result.op.reduce_axis[0].var


@rule("gpu", "conv2d_im2col")
def im2col(s: Schedule, cfg: Config, result: Tensor, last: Tensor) -> None:
    """Write the patches out, multiply, and put the product's rows in the output's layout."""
    parts = result.op.attrs["parts"]
    schedule_injective(s, parts["patches"])
    schedule_injective(s, parts["weights"])
    product(s, cfg, parts["product"], parts["product"])
    finish(s, result, last)


def finish(s: Schedule, result: Tensor, last: Tensor) -> None:
    """The kernel of an operator whose last stage only moves data, with its followers."""
    if last is not result:
        s[result].compute_inline()
    schedule_injective(s, last)
