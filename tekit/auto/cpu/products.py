"""A matrix product, in the loops that every fast BLAS has. `blocking.py` decides their sizes.

for job in parallel:                        a band of rows by a block of columns
    pack the block of the right operand     which then stays in L2
    for strip in the band:                  whose rows of the left operand stay in L1
        for panel in the block:
            for k:  update a register tile
            write the tile out, through the epilogue

If the sums are so long that a block would not fit, a job takes them a slice at a time, and writes out at the end.
"""

from __future__ import annotations

import math
from functools import partial

from tekit.auto.contractions import Operand, split_into_digits
from tekit.auto.cpu.blocking import Blocking, Place
from tekit.auto.cpu.loops import fused, parallelize_outer, put_in_order, tile_loops, unroll_and_vectorize
from tekit.auto.cpu.matrices import can_pack, last_digit
from tekit.auto.cpu.packing import Panels, change_layout, in_panels, outer_steps
from tekit.auto.cpu.pointwise import pointwise
from tekit.auto.decisions import because
from tekit.dsl.axes import IterVar
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage

Site = tuple[Stage, IterVar]


def schedule_product(s: Schedule, plan: Blocking) -> None:
    last, result, sides = s[plan.group.sink], s[plan.result], plan.sides
    tile = f"a {plan.height} x {plan.width} tile of `{result.name}`"
    with because(s, f"{tile} stays in registers, in vectors along `{sides.columns[-1].counter.name}`"):
        _tile(result, plan)
        sums = s[s.cache_write(plan.result, "local")]
        *_, down, across, row, column = sums.op.axis
        steps = split_into_digits(sums, plan.steps, {step.axis: step.axis for step in plan.steps})
        put_in_order(sums, *steps.values(), row, column)
        if last is not result:
            result.compute_inline()
    job, block, panel = _write_out(last, plan)
    right_site, left_site = (last, block), (last, job)
    if plan.slice:
        with because(s, "the sums are long, so a job takes them in slices whose operands fit in the cache"):
            slices, steps[plan.sliced_step] = sums.split(steps[plan.sliced_step], plan.slice)
            tiles = (across, down) if plan.right == "in place" else (down, across)
            sums.reorder(slices, *tiles, *steps.values())
            sums.compute_at(last, block)
        right_site = left_site = sums, slices
    else:
        with because(s, "each tile is written out while it is in registers"):
            sums.compute_at(last, panel)
    _update_tile(sums, plan, steps[plan.steps[-1]], row, column)

    instruction = plan.instruction
    columns = Panels(sides.columns, plan.width, plan.steps, plan.lanes, instruction.group if instruction else 1)
    for operand in {operand.tensor: operand for operand in sides.right}.values():
        panels = columns if can_pack([operand], sides.columns) else None
        _copy(s, plan, operand, instruction.right if instruction else None, panels, plan.right, sums, right_site)
    for operand in {operand.tensor: operand for operand in sides.left}.values():
        jumps = can_pack([operand], sides.rows) and operand.stride(plan.steps[-1]) != 1 and not instruction
        panels = Panels(sides.rows, plan.height, plan.steps, plan.lanes) if jumps else None
        _copy(s, plan, operand, instruction.left if instruction else None, panels, plan.left, sums, left_site)


def _tile(stage: Stage, plan: Blocking) -> tuple[IterVar, IterVar, IterVar, IterVar]:
    """Walk each matrix of a stage with the result's shape tile by tile: `(down, across, row, column)`."""
    axes = dict(zip(plan.contraction.op.axis, stage.op.axis, strict=True))
    loops = split_into_digits(stage, plan.contraction.spatial, axes)
    outer, rows, columns = (
        [loops[digit] for digit in digits] for digits in (plan.matrices.outer, plan.sides.rows, plan.sides.columns)
    )
    put_in_order(stage, *outer, *rows, *columns)
    return stage.tile(fused(stage, rows), fused(stage, columns), plan.height, plan.width)


def _write_out(stage: Stage, plan: Blocking) -> tuple[IterVar, IterVar, IterVar]:
    """The loops over jobs, over a job's blocks, and over a block's panels."""
    height, width = min(plan.strips * plan.height, plan.rows), min(plan.panels * plan.width, plan.columns)
    with because(stage, f"a job is {height} rows by {width} columns, whose operands stay in the cache"):
        down, across, row, column = _tile(stage, plan)
        outer = stage.leaf_iter_vars[:-4]
        band, block, _, panel = stage.tile(down, across, plan.strips, plan.panels)
        if plan.left == "job" and not plan.slice:  # a job takes all of a thread's blocks, to copy its band just once
            way, block = stage.split(block, nparts=plan.ways)
            job = stage.fuse(*outer, band, way)
        else:
            job = block = stage.fuse(*outer, band, block)
        if plan.threads > 1:
            stage.parallel(job)
    long, columns = [digit for digit in plan.contraction.spatial if digit.extent > 1], plan.sides.columns
    with because(stage, f"`{stage.name}` is written in the order that it lies in memory"):
        if last_digit(plan.contraction) is plan.sides.rows[-1]:
            stage.reorder(column, row)
            unroll_and_vectorize(stage, column, row)
        elif long.index(columns[-1]) - long.index(columns[0]) >= len(columns):  # a tile's row lies in pieces
            unroll_and_vectorize(stage, row, *stage.split(column, math.gcd(columns[-1].extent, plan.width)))
        else:
            unroll_and_vectorize(stage, row, column)
    return job, block, panel


def _update_tile(sums: Stage, plan: Blocking, step: IterVar, row: IterVar, column: IterVar) -> None:
    if instruction := plan.instruction:
        with because(sums, f"`{instruction.intrinsic.name}` takes {instruction.group} steps of the sum at once"):
            step, in_group = sums.split(step, instruction.group)
            vector, lane = sums.split(column, instruction.lanes)
            sums.reorder(row, vector, lane, in_group)
            sums.unroll(row)
            sums.unroll(vector)
            sums.tensorize(lane, instruction.intrinsic)
    else:
        with because(sums, "each load serves a whole row or column of the tile"):
            unroll_and_vectorize(sums, row, column)
    if plan.unrolled > 1:
        with because(sums, "unrolled steps share the loop's overhead"):
            sums.unroll(sums.split(step, plan.unrolled)[1])


def _copy(
    s: Schedule,
    plan: Blocking,
    operand: Operand,
    dtype: str | None,
    panels: Panels | None,
    place: Place,
    sums: Stage,
    site: Site,
) -> None:
    if place == "in place":
        return
    threads, when = (plan.threads, "ahead") if place == "ahead" else (1, "by each job")
    readers = [each.reader for each in plan.contraction.operands if each.tensor is operand.tensor]
    readers = [sums.compute_op if reader is plan.contraction.op else reader for reader in readers]
    how = f"packed {when} in panels of {panels.width}, which tiles read in order" if panels else f"copied {when}"
    with because(s, f"`{operand.tensor.name}` is {how}"):
        read = partial(s.cache_read, operand.tensor, "global", readers)
        copy = read(dtype) if dtype else read()
        stage = in_panels(s, copy, operand, panels) if panels else s[copy]
        if not panels and plan.is_left_reordered and operand in plan.sides.left:
            inner = stage.op.axis[operand.dimension(plan.steps[-1]) or 0]
            stage = s[change_layout(s, copy, *[axis for axis in stage.op.axis if axis is not inner], inner)]
        if place == "job":
            stage.compute_at(*site)
    if plan.prefetches and operand in plan.sides.right:
        with because(s, f"the next block of `{stage.name}` comes from memory while this one is used"):
            site[0].prefetch(stage.op.output(0), site[1], 1)
    if panels:
        parallelize_outer(stage, outer_steps(stage), threads)
    else:
        tile_loops(stage, pointwise(stage, plan.processor), threads)
