"""A softmax or a norm, a few rows at a time: they are read from memory once, and then found in the cache."""

from __future__ import annotations

from tekit.ops.cpu import machine
from tekit.ops.cpu.loops import parallelize_outer
from tekit.ops.rows import SIDE_BY_SIDE, RowRule, Rows
from tekit.ops.scheduling import row_rules
from tekit.ops.sizing import ceil_div, even_part, long_dimensions, size, trip_count
from tekit.te import Schedule
from tekit.tir import IterVar


def _threads(rows: Rows) -> int:
    """For about three passes over each row."""
    vectors = rows.count * rows.length / machine.lanes(rows.last.output(0).dtype)
    return machine.threads(3 * vectors * machine.STREAMING)


def pays(rows: Rows) -> bool:
    """With fewer rows than threads, it is better that all the threads share each stage."""
    return rows.count >= _threads(rows) * rows.together


def by_rows(s: Schedule, rows: Rows) -> IterVar:
    """Threads take tiles of rows. Inside a tile, each of the other stages has the loops that its own rule gives it."""
    stage, dtype = s[rows.last], rows.last.output(0).dtype
    lanes, threads, loops = machine.lanes(dtype), _threads(rows), list(stage.op.axis)
    steps = {loops[at]: trip_count([loops[at]]) for at in rows.dimensions}
    if steps:
        tiled = rows.dimensions[-1] if rows.contiguous is None else rows.contiguous
        count, row_bytes = steps.pop(loops[tiled]), rows.length * machine.bytes_of(dtype)
        # Rows that lie side by side are read in strips, which must be wide for the processor to fetch them ahead.
        # That matters more than which of the caches holds a strip.
        unit, room = (1, machine.NEAREST_CACHE // 4) if rows.contiguous is None else (SIDE_BY_SIDE, 4 * machine.CACHE)
        ways = ceil_div(threads, size(steps.values()))
        height = unit * even_part(ceil_div(count, unit), room // (row_bytes * unit), ways)
        tile, loops[tiled] = stage.split(loops[tiled], height)
        steps[tile] = ceil_div(count, height)
    else:
        steps[stage.fuse()] = 1
    stage.reorder(*steps, *[loop for loop in loops if loop not in steps])
    inside = [loops[at] for at in long_dimensions(rows.last) if loops[at] not in steps]
    if inside:
        stage.vectorize(stage.split(inside[-1], lanes)[1])
    parallelize_outer(stage, steps, threads)
    return stage.follow(list(steps)[-1])


row_rules["cpu"] = RowRule(pays, by_rows)
