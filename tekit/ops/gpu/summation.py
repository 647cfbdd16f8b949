"""A long sum: a thread for each running total, which adds up its own blocks if that keeps the device busy."""

from __future__ import annotations

from tekit import te
from tekit.auto.sizing import size
from tekit.ops.gpu.grids import ENOUGH_THREADS, bind_to_threads, in_local_memory, most_threads
from tekit.ops.gpu.products import finish
from tekit.ops.scheduling import rule
from tekit.te import Schedule, Stage, Tensor
from tekit.tune import Config


@rule("gpu", "comm_reduce")
def long_sum(s: Schedule, cfg: Config, result: Tensor, last: Tensor) -> None:
    """Many blocks for few totals are left to a kernel of their own, with a thread for each."""
    totals = result.op.attrs["parts"]["running"]
    (blocks,) = totals.op.input_tensors
    is_few = size(totals.shape) < ENOUGH_THREADS
    if is_few and 1 < size(totals.shape[-1:]) <= most_threads():
        running = _lanes_as_threads(s, totals, result, last)
    else:
        running = in_local_memory(s, totals, totals)
        running.compute_at(s[totals], bind_to_threads(s[totals], s[totals].op.axis, size(totals.shape)))
        finish(s, result, last)
    if not is_few or size(blocks.shape) < ENOUGH_THREADS:
        s[blocks].set_scope("local")
        s[blocks].compute_at(running, running.op.reduce_axis[-1])


def _lanes_as_threads(s: Schedule, totals: Tensor, result: Tensor, last: Tensor) -> Stage:
    """A thread block for each result. Its threads leave their totals in shared memory, and the first adds them up."""
    if last is not result:
        s[result].compute_inline()
    block, thread = s[last].fuse(*s[last].op.axis), te.thread_axis("threadIdx.x")
    s[last].bind(block, te.thread_axis("blockIdx.x"))
    s[last].set_store_predicate(thread.var.equal(0))
    running = s[totals]
    running.set_scope("shared")
    running.compute_at(s[last], block)
    running.bind(running.op.axis[-1], thread)
    return running
