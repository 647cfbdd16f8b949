"""A sensible schedule for any stage: vectors along contiguous memory, sums in registers, and threads outside."""

from __future__ import annotations

from typing import Any

from tekit.ops.cpu import machine
from tekit.ops.cpu.loops import reads, reduce_tiles, spread, walk_tiles
from tekit.ops.scheduling import rule
from tekit.ops.sizing import knob, size
from tekit.te import Schedule, Tensor


@rule("cpu", "*")
def any_stage(s: Schedule, cfg: Any, result: Tensor, last: Tensor) -> None:
    """A reduction runs in vectors across its results or along itself, whichever reads memory in order."""
    op, lanes = result.op, machine.lanes(result.dtype)
    if not op.reduce_axis:
        spread(s, last)
        return
    spatial, reduced = ([axis for axis in axes if axis.dom.extent.hi > 1] for axes in (op.axis, op.reduce_axis))
    steps = size(axis.dom.extent for axis in reduced)
    threads = machine.threads(size(result.shape) * steps / lanes)
    ends = [end for axis in op.reduce_axis for end in (axis.dom.min, axis.dom.extent)]
    if op.num_outputs == 1 and not any(end.reads or any(var.role != "size" for var in end.free) for end in ends):
        across = _in_order(op, spatial[-1]) if spatial else 0
        if op.reduction.combiner.built_in and steps >= 2 * lanes and _in_order(op, reduced[-1]) > across:
            result_in_lanes(s, cfg, result, last, threads)
            return
        if across:
            reduce_tiles(s, result, last, _tile_of_results(cfg, result), threads)
            return
    walk_tiles(s[last], {}, threads, None if last is result else s[result])


def _in_order(op: Any, axis: Any) -> int:
    """How many reads run through memory as `axis` does, or 0 if any jumps."""
    moving = [read for read in reads(op) if axis.var in read.free]
    for read in moving:
        long = [at for at, extent in zip(read.args, read.source.shape, strict=True) if extent.hi > 1]
        if any(axis.var in at.free for at in long[:-1]):
            return 0
    return len(moving)


def _tile_of_results(cfg: Any, result: Tensor) -> dict[int, int]:
    """Each lane has a result of its own. Several rows share each read that does not depend on the row."""
    *others, column = [at for at, extent in enumerate(result.shape) if extent.hi > 1]
    rows = [at for at in others if any(result.op.axis[at].var not in read.free for read in reads(result.op))]
    height, width = machine.register_tile(
        cfg, size(result.shape[at] for at in rows[-1:]), size([result.shape[column]]), result.dtype
    )
    return {rows[-1]: height, column: width} if rows else {column: width}


def result_in_lanes(s: Schedule, cfg: Any, result: Tensor, last: Tensor, threads: int) -> None:
    """Each lane of a few vectors reduces its own share of the values. The vectors are combined, and then the lanes."""
    stage, lanes = s[result], machine.lanes(result.dtype)
    steps = stage.op.reduce_axis
    # Rows that are shorter than a few vectors lie end to end.
    axis = stage.fuse(*steps) if len(steps) > 1 and size([steps[-1].dom.extent]) < 4 * lanes else steps[-1]
    vectors = knob(cfg, "vectors", (1, 2, 4, 8), 4 if size(step.dom.extent for step in steps) >= 16 * lanes else 1)
    for width in dict.fromkeys([vectors * lanes, lanes]):
        parts = s[s.rfactor(result, stage.split(axis, width)[1], result.ndim)]
        *spatial, lane = parts.op.axis
        parts.reorder(*parts.op.reduce_axis, lane)
        parts.vectorize(lane)
        parts.set_scope("local")
        if spatial:
            parts.compute_at(stage, stage.op.axis[-1])
        if width < vectors * lanes:
            parts.unroll(parts.op.reduce_axis[0])
        (axis,) = stage.op.reduce_axis
    stage.unroll(axis)
    walk_tiles(s[last], {}, threads, None if last is result else stage)
