"""A long sum: a thread for each running total, which adds up its own blocks if that keeps the device busy."""

from __future__ import annotations

from tekit.ops.gpu.grids import ENOUGH_THREADS, bind_to_threads, in_local_memory
from tekit.ops.gpu.products import finish
from tekit.ops.scheduling import rule
from tekit.ops.sizing import size
from tekit.te import Schedule, Tensor
from tekit.tune import Config


@rule("gpu", "comm_reduce")
def long_sum(s: Schedule, cfg: Config, result: Tensor, last: Tensor) -> None:
    """With few totals, the blocks are left to a kernel of their own, with a thread for each."""
    totals = result.op.attrs["parts"]["running"]
    (blocks,) = totals.op.input_tensors
    running = in_local_memory(s, totals, totals)
    running.compute_at(s[totals], bind_to_threads(s[totals], s[totals].op.axis, size(totals.shape)))
    if size(totals.shape) >= ENOUGH_THREADS or size(blocks.shape) < ENOUGH_THREADS:
        s[blocks].set_scope("local")
        s[blocks].compute_at(running, running.op.reduce_axis[-1])
    finish(s, result, last)
