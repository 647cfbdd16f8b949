"""A matrix product, in the loops that every fast BLAS has.

for job in parallel:                    a band of rows by a block of columns
    pack the block of the right operand     which then stays in L2
    for strip in the band:                  whose rows of the left operand stay in L1
        for panel in the block:
            for k:  update a register tile
            write the tile out, through the epilogue

If the sums are so long that a block would not fit, the job takes them a slice of `depth` steps at a time.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tekit.auto.contractions import Contraction, Digit, Operand, extent_of, split_into_digits
from tekit.auto.cpu.loops import fused, parallelize_outer, put_in_order, tile_loops, unroll_and_vectorize
from tekit.auto.cpu.matrices import Matrices, can_pack, is_computed, last_digit
from tekit.auto.cpu.packing import change_layout, in_panels, outer_steps
from tekit.auto.cpu.pointwise import pointwise
from tekit.auto.decisions import Decisions, because
from tekit.auto.graph import Group
from tekit.auto.model.processor import Processor
from tekit.auto.sizing import ceil_div, even_part, size
from tekit.dsl.axes import IterVar
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage
from tekit.ir.dtypes import size_of

# Up to this many rows, the right operand is read once, in order, rather than packed.
_FEW_ROWS = 24
_STREAMED_STEPS = 8  # rows of such an operand that are read side by side
_SLICE = 256  # steps
_MOST_UNROLLED = 4


class Product:
    """Takes the decisions for one group, and then makes the loops."""

    def __init__(
        self,
        s: Schedule,
        group: Group,
        contraction: Contraction,
        matrices: Matrices,
        threads: int,
        processor: Processor,
        decisions: Decisions,
    ) -> None:
        self.s, self.group, self.contraction, self.matrices = s, group, contraction, matrices
        self.threads, self.processor, self.decisions = threads, processor, decisions
        self.sides, self.result = matrices.sides, contraction.op.output(0)
        self.rows, self.columns = extent_of(self.sides.rows), extent_of(self.sides.columns)
        self.lanes = processor.lanes(self.result.dtype)
        self.steps = self._order_of_steps(self.sides.left[0])
        self.element_bytes = sum(size_of(operand.tensor.dtype) for operand in self.sides.right)
        self.cache = processor.caches[1].size // 2

        self.height = decisions.pick("rows", [matrices.tile.height], range(1, min(self.rows, 14) + 1))
        most = min(ceil_div(self.columns, self.lanes), 6)
        self.width = self.lanes * decisions.pick("vectors", [matrices.tile.vectors], range(1, most + 1))
        self.right = self._place_right()
        self.left = self._place_left()
        self.is_reordered = self._reorder_left()
        self.slice = self._slice()
        self.panels, self.ways = self._block()
        self.strips = self._band()

    # The decisions

    def _order_of_steps(self, left: Operand) -> list[Digit]:
        """Those that a condition tests go outermost, and the rest as the left operand lies in memory."""
        condition = self.contraction.condition
        if not self.contraction.op.combiner.built_in:
            return self.contraction.reduced
        return sorted(
            self.contraction.reduced,
            key=lambda step: (step.extent > 1, step.counter not in condition.free, -abs(left.stride(step) or 0)),
        )

    def _place(self, name: str, operands: Sequence[Operand], likely: Sequence[bool]) -> str:
        """Whether operands are read "in place", or from a copy that is made "ahead" or by each "job"."""
        if not self.decisions.pick(name, likely, (False, True)):
            return "in place"
        if all(operand.tensor.op in self.group.constants for operand in operands) or self._is_on_both_sides(operands):
            ahead = [True]
        else:
            # Fetching a copy from another core's cache takes longer than making it, unless many jobs make the same.
            is_repeated = any(not operands[0].uses(digit) for digit in self.matrices.outer if digit.extent > 1)
            ahead = [False, True] if is_repeated or not can_pack(operands, self.sides.columns) else [False]
        return "ahead" if self.decisions.pick(f"{name}_ahead", ahead, (False, True)) else "job"

    def _is_on_both_sides(self, operands: Sequence[Operand]) -> bool:
        tensors = [operand.tensor for operand in self.contraction.operands]
        return any(tensors.count(operand.tensor) > 1 for operand in operands)

    def _place_right(self) -> str:
        right, columns = self.sides.right, self.sides.columns
        needs_work = any(is_computed(operand, self.group) for operand in right)
        if not can_pack(right, columns):
            return self._place("pack", right, [needs_work])
        is_stored = all(operand.tensor.op not in self.group.stages for operand in right)
        is_in_order = is_stored and all(operand.stride(columns[-1]) == 1 for operand in right)
        if not is_in_order or all(operand.tensor.op in self.group.constants for operand in right):
            return self._place("pack", right, [True])
        matrix_bytes = extent_of(self.steps) * self.columns * self.element_bytes
        pays = self.rows > _FEW_ROWS and matrix_bytes > self.processor.caches[0].size
        return self._place("pack", right, [pays, not pays])

    def _place_left(self) -> str:
        left = self.sides.left
        if self.right != "in place" and self._is_on_both_sides(self.sides.right):
            return "in place"  # which is now the right operand's copy
        if any(is_computed(operand, self.group) for operand in left):
            return self._place("pack_rows", left, [True, False])
        is_view = any(operand.tensor.op in self.group.stages for operand in left)
        jumps = is_view or any(operand.stride(self.steps[-1]) not in (0, 1) for operand in left)
        return self._place("pack_rows", left, [False, True] if jumps and can_pack(left, self.sides.rows) else [False])

    def _reorder_left(self) -> bool:
        """A copy may as well lie in order along the longest step, as an image with its channels last does."""
        longest = max(reversed(self.steps), key=lambda step: step.extent)
        is_free = self.left != "in place" and self.contraction.op.combiner.built_in
        is_free = is_free and can_pack(self.sides.left, [longest]) and not can_pack(self.sides.left, self.sides.rows)
        if not is_free or longest is self.steps[-1] or longest.radix:
            return False
        if reordered := self.decisions.pick("reorder_rows", [True], (False, True)):
            self.steps = [*[step for step in self.steps if step is not longest], longest]
        return bool(reordered)

    def _slice(self) -> int:
        """How many steps of the outermost long loop of the sum a job takes at a time, or 0 for all."""
        first = self._first_long_step()
        inner = extent_of(self.steps) // first.extent
        likely, panel_bytes = [0], extent_of(self.steps) * self.width * self.element_bytes
        is_streamed = (
            self.right == "in place" and self.rows <= _FEW_ROWS and can_pack(self.sides.right, self.sides.columns)
        )
        if is_streamed and self.columns >= 16 * self.width and inner == 1 and first.extent > 2 * _STREAMED_STEPS:
            likely.insert(0, _STREAMED_STEPS)
        elif panel_bytes > (self.cache // 2 if self.right == 'job' else 2 * self.cache) and not first.is_symbolic:
            likely.append(even_part(first.extent, ceil_div(_SLICE, inner)))
        return self.decisions.pick("depth", likely, [count for count in (8, 64, 256, 512) if count < first.extent])

    def _first_long_step(self) -> Digit:
        return next((step for step in self.steps if step.extent > 1), self.steps[0])

    def _block(self) -> tuple[int, int]:
        """How many panels make a block, which should stay in the cache, and how many threads share the blocks out."""
        panels, threads = ceil_div(self.columns, self.width), self.threads
        depth = extent_of(self.steps)
        if self.slice:
            depth = max(depth // self._first_long_step().extent * self.slice, 2 * min(self.rows, _FEW_ROWS), 16)
        cached = self.cache // (depth * self.element_bytes)  # rows or columns
        most = cached // self.width
        packs = self.right == "job"
        if panels <= 1.5 * most and not packs:
            most = panels  # a second pass over the rows would cost more
        # Threads take rows of their own if there are many, and else columns, so that less is fetched or packed twice.
        rows = size(self.result.shape) // self.columns
        is_tall = rows >= max(self.columns / 2, 32 * threads) and (panels <= most or not packs)
        divides = panels >= 4 * threads or panels % threads == 0
        has_batches = self._batches() == threads and packs
        by_columns = self.decisions.pick("by_columns", [divides and not is_tall and not has_batches], (False, True))
        if by_columns and self.rows <= cached and not self.slice:
            most = min(most, 2)  # the rows stay in the cache, so short jobs cost nothing, and they even out the load
        ways = threads if by_columns else 1
        block = even_part(panels, most, ways)
        # Prefer a slightly smaller block that leaves no ragged one.
        block = next((count for count in range(block, block // 2, -1) if panels % (count * ways) == 0), block)
        return self.decisions.pick(
            "panels", [block], [count for count in (1, 2, 4, 8, 16, 32) if count <= panels]
        ), ways

    def _batches(self) -> int:
        """How many threads the loops outside the matrices keep equally busy."""
        count = extent_of(self.matrices.outer)
        return self.threads if count >= 8 * self.threads else math.gcd(count, self.threads)

    def _band(self) -> int:
        """How many strips a job has. It first packs or fetches data, so its band must be long enough to repay that."""
        strips = ceil_div(self.rows, self.height)
        if self.slice:
            longest = 8 * self.cache // (self.panels * self.width * self.height * size_of(self.result.dtype))
        elif self.right == "job" or not can_pack(self.sides.right, self.sides.columns):
            longest = strips
        elif self.left == "job" or self.panels * self.width < self.columns:
            longest = max(64, 16 * self.sides.rows[-1].extent // self.height if len(self.sides.rows) > 1 else 0)
        else:
            longest = 1
        bands = ceil_div(self.threads, self.ways * self._batches())
        return even_part(strips, longest, bands)

    # The loops

    def apply(self) -> None:
        s, last = self.s, self.s[self.group.sink]
        tile = f"{self.height} x {self.width}"
        with because(
            s, f"a {tile} tile of `{self.result.name}` stays in registers, in vectors along `{self.matrices.name}`"
        ):
            self._tile(s[self.result])
            sums = s[s.cache_write(self.result, "local")]
            *_, down, across, row, column = sums.op.axis
            steps = split_into_digits(sums, self.steps, {step.axis: step.axis for step in self.steps})
            put_in_order(sums, *steps.values(), row, column)
            unroll_and_vectorize(sums, row, column)
            if last is not s[self.result]:
                s[self.result].compute_inline()
        job, block, panel = self._write_out(last)
        site: tuple[Stage, IterVar] = last, block
        if self.slice:
            with because(
                s, "the sums are long, so a job takes a slice of them at a time, whose operands fit in the cache"
            ):
                first = self._first_long_step()
                slices, steps[first] = sums.split(steps[first], self.slice)
                tiles = (across, down) if self.right == "in place" else (down, across)
                sums.reorder(slices, *tiles, *steps.values())
                sums.compute_at(last, block)
            site = sums, slices
        else:
            with because(s, "each tile goes through the epilogue while it is in registers"):
                sums.compute_at(last, panel)
        self._unroll(sums, steps[self.steps[-1]])
        self._copy(self.sides.right, self.right, sums, site, self.sides.columns, self.width)
        self._copy(self.sides.left, self.left, sums, site if self.slice else (last, job), self.sides.rows, self.height)

    def _tile(self, stage: Stage) -> tuple[IterVar, IterVar, IterVar, IterVar]:
        """Walk each matrix of a stage with the result's shape tile by tile: `(down, across, row, column)`."""
        axes = dict(zip(self.contraction.op.axis, stage.op.axis, strict=True))
        loops = split_into_digits(stage, self.contraction.spatial, axes)
        outer, rows, columns = (
            [loops[digit] for digit in digits] for digits in (self.matrices.outer, self.sides.rows, self.sides.columns)
        )
        put_in_order(stage, *outer, *rows, *columns)
        return stage.tile(fused(stage, rows), fused(stage, columns), self.height, self.width)

    def _write_out(self, stage: Stage) -> tuple[IterVar, IterVar, IterVar]:
        """The loops over jobs, over a job's blocks, and over a block's panels."""
        rows, columns = min(self.strips * self.height, self.rows), min(self.panels * self.width, self.columns)
        with because(stage, f"a job is {rows} rows by {columns} columns, whose operands stay in the cache"):
            down, across, row, column = self._tile(stage)
            outer = stage.leaf_iter_vars[:-4]
            band, block, _, panel = stage.tile(down, across, self.strips, self.panels)
            if (
                self.left == "job" and not self.slice
            ):  # a job takes all of a thread's blocks, so it copies its band once
                way, block = stage.split(block, nparts=self.ways)
                job = stage.fuse(*outer, band, way)
            else:
                job = block = stage.fuse(*outer, band, block)
            if self.threads > 1:
                stage.parallel(job)
        with because(stage, f"`{stage.name}` is written in the order that it lies in memory"):
            last, columns_digits = last_digit(self.contraction), self.sides.columns
            if last is self.sides.rows[-1]:
                stage.reorder(column, row)
                unroll_and_vectorize(stage, column, row)
            elif len(columns_digits) > 1 and not self._are_adjacent(columns_digits):
                unroll_and_vectorize(stage, row, *stage.split(column, math.gcd(columns_digits[-1].extent, self.width)))
            else:
                unroll_and_vectorize(stage, row, column)
        return job, block, panel

    def _are_adjacent(self, digits: Sequence[Digit]) -> bool:
        long = [digit for digit in self.contraction.spatial if digit.extent > 1]
        return long.index(digits[-1]) - long.index(digits[0]) == len(digits) - 1

    def _unroll(self, sums: Stage, loop: IterVar) -> None:
        """A few steps of the innermost loop, as many as divide it."""
        step, rows = self.steps[-1], self.sides.rows
        count = self.slice if self.slice and step is self._first_long_step() else step.extent
        count = 1 if step.is_symbolic else math.gcd(count, step.extent)
        divisors = [factor for factor in (1, 2, 3, 4, 8) if count % factor == 0]
        # Rows that read each other's taps would keep them in registers, which the tile needs.
        overlaps = len(rows) == 1 and not can_pack(self.sides.left, rows)
        overlaps = overlaps and any({step.counter, rows[0].counter} <= at.free for at in self.sides.left[0].read.args)
        best = 1 if overlaps else max(factor for factor in divisors if factor <= _MOST_UNROLLED)
        if (factor := self.decisions.pick("unroll", [best], divisors)) > 1:
            with because(sums, "unrolled steps share the loop's overhead"):
                sums.unroll(sums.split(loop, factor)[1])

    def _copy(
        self,
        operands: Sequence[Operand],
        place: str,
        sums: Stage,
        site: tuple[Stage, IterVar],
        digits: Sequence[Digit],
        width: int,
    ) -> None:
        if place == "in place":
            return
        s = self.s
        threads = self.threads if place == "ahead" else 1
        when = "ahead" if place == "ahead" else "by each job"
        for operand in {operand.tensor: operand for operand in operands}.values():
            readers = [each.reader for each in self.contraction.operands if each.tensor is operand.tensor]
            stages = [sums.op if reader is self.contraction.op else reader for reader in readers]
            is_in_order = digits is self.sides.rows and operand.stride(self.steps[-1]) == 1
            is_packed = can_pack([operand], digits) and not is_in_order
            how = f"packed {when} in panels of {width}, which tiles read in order" if is_packed else f"computed {when}"
            with because(s, f"`{operand.tensor.name}` is {how}"):
                copy = s.cache_read(operand.tensor, "global", stages)
                if is_packed:
                    stage = in_panels(s, copy, operand, digits, self.steps, width, self.lanes)
                    parallelize_outer(stage, outer_steps(stage), threads)
                else:
                    stage = s[copy]
                    if self.is_reordered and digits is self.sides.rows:
                        inner = stage.op.axis[operand.dimension(self.steps[-1]) or 0]
                        stage = s[change_layout(s, copy, *[axis for axis in stage.op.axis if axis is not inner], inner)]
                    tile_loops(stage, pointwise(stage, self.processor), threads)
                if place == "job":
                    stage.compute_at(*site)
