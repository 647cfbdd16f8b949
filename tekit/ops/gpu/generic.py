"""A sensible kernel for any stage: a thread for each result, or a block where that reads memory better."""

from __future__ import annotations

from tekit import te
from tekit.auto.accesses import has_fixed_bounds
from tekit.auto.sizing import size, trip_count
from tekit.ops.gpu.grids import (
    ENOUGH_THREADS,
    THREADS,
    WARP,
    bind_to_threads,
    in_local_memory,
    most_threads,
    schedule_injective,
)
from tekit.ops.scheduling import rule
from tekit.ops.sizing import knob, reads
from tekit.te import ComputeOp, Schedule, Stage, Tensor
from tekit.tune import Config

_PARTS = 64


@rule("gpu", "*")
def any_stage(s: Schedule, cfg: Config, result: Tensor, last: Tensor) -> None:
    op = result.compute_op
    if not op.reduce_axis:
        schedule_injective(s, last)
        return
    results, steps = size(result.shape), trip_count(op.reduce_axis)
    can_regroup = has_fixed_bounds(op) and op.combiner.built_in
    if can_regroup and steps >= 2 * WARP and (results < ENOUGH_THREADS or _runs_along_rows(op)):
        cross_thread_reduction(s, cfg, result, last)
        return
    sums = in_local_memory(s, result, last)
    sums.compute_at(s[last], bind_to_threads(s[last], s[last].op.axis, results))


def _runs_along_rows(op: ComputeOp) -> bool:
    """Whether some read's last index moves with the reduction and not with the results."""
    reduced, spatial = {axis.var for axis in op.reduce_axis}, {axis.var for axis in op.axis}
    ends = [node.args[-1].free for node in reads(op) if node.args]
    return any(end & reduced for end in ends) and not any(end & spatial for end in ends)


def cross_thread_reduction(s: Schedule, cfg: Config, result: Tensor, last: Tensor) -> None:
    """A block's threads share one result's steps. A very long reduction is first cut into parts for many blocks."""
    steps = trip_count(result.op.reduce_axis)
    widths = [WARP, 2 * WARP, 4 * WARP, THREADS]
    useful = max([WARP] + [each for each in widths if each * 4 <= steps])
    width = knob(cfg, "reducing_threads", widths, min(useful, most_threads()))
    if steps >= 4 * _PARTS * THREADS and size(result.shape) * THREADS < ENOUGH_THREADS:
        stage = s[result]
        parts = s.rfactor(result, stage.split(stage.fuse(*stage.op.reduce_axis), nparts=_PARTS)[0])
        _reduce_across_threads(s[parts], s[parts], width)
        width = min(width, _PARTS)
    _reduce_across_threads(s[result], s[last], width)


def _reduce_across_threads(sums: Stage, output: Stage, width: int) -> None:
    thread = te.thread_axis("threadIdx.x")
    sums.bind(sums.split(sums.fuse(*sums.op.reduce_axis), width)[1], thread)
    block = output.fuse(*output.op.axis)
    output.bind(block, te.thread_axis("blockIdx.x"))
    output.set_store_predicate(thread.var.equal(0))
    if sums is not output:
        sums.compute_at(output, block)
