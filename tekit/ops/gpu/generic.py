"""A sensible kernel for any stage: a thread for each result, or a block where that reads memory better."""

from __future__ import annotations

from typing import Any

from tekit import ir, te
from tekit.ops.gpu.grids import ENOUGH_THREADS, THREADS, WARP, in_local_memory, most_threads, over_threads, spread
from tekit.ops.scheduling import rule
from tekit.ops.sizing import knob, size
from tekit.te import Schedule, Stage, Tensor

_PARTS = 64


@rule("gpu", "*")
def any_stage(s: Schedule, cfg: Any, result: Tensor, last: Tensor) -> None:
    op = result.op
    if s[result].attachment:  # its consumer's rule has placed it
        return
    if not op.reduce_axis:
        spread(s, last)
        return
    results, steps = size(result.shape), size(axis.dom.extent for axis in op.reduce_axis)
    ends = [end for axis in op.reduce_axis for end in (axis.dom.min, axis.dom.extent)]
    is_plain = all(not end.reads and all(var.role == "size" for var in end.free) for end in ends)
    if (
        is_plain
        and op.reduction.combiner.built_in
        and steps >= 2 * WARP
        and (results < ENOUGH_THREADS or _runs_along_rows(op))
    ):
        block_for_each(s, cfg, result, last)
        return
    sums = in_local_memory(s, result, last)
    sums.compute_at(s[last], over_threads(s[last], s[last].op.axis, results))


def _runs_along_rows(op: Any) -> bool:
    """Whether some read's last index moves with the reduction and not with the results."""
    reduced, spatial = {axis.var for axis in op.reduce_axis}, {axis.var for axis in op.axis}
    ends = [node.args[-1].free for node in ir.nodes(op.body) if isinstance(node, ir.Load) and node.args]
    return any(end & reduced for end in ends) and not any(end & spatial for end in ends)


def block_for_each(s: Schedule, cfg: Any, result: Tensor, last: Tensor) -> None:
    """A block's threads share one result's steps. A very long reduction is first cut into parts for many blocks."""
    steps = size(axis.dom.extent for axis in result.op.reduce_axis)
    widths = [WARP, 2 * WARP, 4 * WARP, THREADS]
    useful = max([WARP] + [each for each in widths if each * 4 <= steps])
    width = knob(cfg, "reducing_threads", widths, min(useful, most_threads()))
    if steps >= 4 * _PARTS * THREADS and size(result.shape) * THREADS < ENOUGH_THREADS:
        stage = s[result]
        parts = s.rfactor(result, stage.split(stage.fuse(*stage.op.reduce_axis), nparts=_PARTS)[0])
        _share_steps(s[parts], s[parts], width)
        width = min(width, _PARTS)
    _share_steps(s[result], s[last], width)


def _share_steps(sums: Stage, output: Stage, width: int) -> None:
    thread = te.thread_axis("threadIdx.x")
    sums.bind(sums.split(sums.fuse(*sums.op.reduce_axis), width)[1], thread)
    block = output.fuse(*output.op.axis)
    output.bind(block, te.thread_axis("blockIdx.x"))
    output.set_store_predicate(thread.var.equal(0))
    if sums is not output:
        sums.compute_at(output, block)
