"""A softmax or a norm as one kernel: a block takes a row, or a few side by side, through all of the stages."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tekit import te
from tekit.auto.sizing import size
from tekit.ops.gpu.grids import SHARED_BYTES, WARP, most_threads
from tekit.ops.rows import SIDE_BY_SIDE, RowRule, Rows, feeds_a_reduction
from tekit.ops.scheduling import row_rules
from tekit.ops.sizing import can_regroup, is_read_once
from tekit.te import ComputeOp, Operation, Schedule, Stage
from tekit.tir import IterVar

_STEPS_FOR_EACH_THREAD = 8  # fewer would not be worth the barriers of merging the threads' results
_MOST_PARTIAL_RESULTS = 1024  # of one reduction, in a block's shared memory
_FEW_BLOCKS, _LONG_BLOCK = 64, 1 << 18  # fewer blocks, of more elements, would leave most of a GPU idle for long


def pays(rows: Rows) -> bool:
    """Whether the reductions' results fit in shared memory, and the work is not all left to a few blocks."""
    stored = [op for op in rows.stages if op.reduce_axis and not feeds_a_reduction(op, rows.readers(op))]
    if any((rows.elements(op) or 0) * rows.together > _MOST_PARTIAL_RESULTS for op in stored):
        return False
    return rows.count >= _FEW_BLOCKS * rows.together or rows.length * rows.together <= _LONG_BLOCK


def by_rows(s: Schedule, rows: Rows) -> IterVar:
    """Each stage is shared among all the threads of the block, and leaves its results in shared memory."""
    output, loops = s[rows.last], list(rows.last.axis)
    tiled = _side_by_side(rows)
    threads = _block(rows, tiled)
    height = 1 if tiled is None else threads["threadIdx.x"]
    blocks = [loops[at] for at in rows.dimensions]
    if tiled is not None:
        blocks[rows.dimensions.index(tiled)], loops[tiled] = output.split(loops[tiled], height)
    inside = [loop for loop in loops if loop not in blocks]
    if blocks:
        output.reorder(*blocks, *inside)
    block = output.fuse(*blocks)
    output.bind(block, te.thread_axis("blockIdx.x"))
    _spread(output, inside, threads)

    across, down = ({tag: count} for tag, count in threads.items())
    for op in reversed(_choose_stored(s, rows, height)):
        stage, readers = s[op], rows.readers(op)
        if op.reduce_axis and rows.elements(op) != 1 and feeds_a_reduction(op, readers):
            stage.set_scope("local")
            stage.compute_at(s[readers[0]], s[readers[0]].leaf_iter_vars[-1])
            continue
        stage.set_scope("shared")
        stage.compute_at(output, block)
        if not op.reduce_axis:
            _spread(stage, op.axis, threads)
            continue
        # A reduction's results go side by side, and its steps to the threads that are left.
        has_one_result = rows.elements(op) == height == 1
        if not has_one_result:
            _spread(stage, op.axis, across)
        if can_regroup(op):
            _spread(stage, op.reduce_axis, threads if has_one_result else down)
    return block


def _choose_stored(s: Schedule, rows: Rows, height: int) -> list[ComputeOp]:
    """What several stages read is stored for `height` rows while there is room. The rest is read or computed again."""
    stored, room = [], SHARED_BYTES
    for source in rows.inputs:
        readers = rows.readers(source)
        if len(readers) > 1 and source.num_outputs == 1 and (needed := _row_bytes(rows, source) * height) <= room:
            stored.append(s.cache_read(source.output(0), "shared", readers).compute_op)
            room -= int(needed)
    for op in [op for op in rows.stages if not s[op].inlined]:
        readers, needed = rows.readers(op), _row_bytes(rows, op) * height
        if op.reduce_axis or rows.elements(op) == 1:
            stored.append(op)
        elif needed <= room and (len(readers) > 1 or not is_read_once(op, readers[0])):
            stored.append(op)
            room -= int(needed)
        else:
            s[op].compute_inline()
    return stored


def _row_bytes(rows: Rows, op: Operation) -> float:
    """A row of symbolic length fits nowhere."""
    return (rows.elements(op) or math.inf) * sum(np.dtype(tensor.dtype).itemsize for tensor in op.outputs)


def _side_by_side(rows: Rows) -> int | None:
    """The dimension along which a block takes several rows: if they lie so, or if one cannot keep a warp busy."""
    is_serial = any(op.reduce_axis and not can_regroup(op) for op in rows.stages)
    if rows.contiguous is None and rows.dimensions and (rows.length < WARP or is_serial):
        return rows.dimensions[-1]
    return rows.contiguous


def _block(rows: Rows, tiled: int | None) -> dict[str, int]:
    """How many threads lie across, along memory, and how many down the steps of the reductions."""
    most = most_threads()
    across = min(SIDE_BY_SIDE, most) if tiled is None else min(SIDE_BY_SIDE, most, size([rows.last.shape[tiled]]))
    steps = rows.length // across if tiled is None else rows.length
    down = max(steps // _STEPS_FOR_EACH_THREAD, WARP // across if tiled is None else 1)
    down = min(1 << (down.bit_length() - 1), most // across)
    if tiled is not None:  # short rows leave threads for more of them
        across = min(most // down, size([rows.last.shape[tiled]]))
    return {"threadIdx.x": across, "threadIdx.y": down}


def _spread(stage: Stage, loops: Sequence[IterVar], threads: dict[str, int]) -> None:
    """Share the steps of these loops among threads, neighbours side by side."""
    if not loops:
        return
    rest = stage.fuse(*loops)
    for tag, count in threads.items():
        rest, thread = stage.split(rest, count)
        stage.bind(thread, te.thread_axis(tag))


row_rules["gpu"] = RowRule(pays, by_rows)
