"""Matrix products: a tile of sums in registers, fed from packed panels that stay in the cache."""

from __future__ import annotations

import math
from typing import Any

from tekit.ops.cpu import machine
from tekit.ops.cpu.generic import FEW_ROWS, any_stage
from tekit.ops.cpu.loops import in_registers
from tekit.ops.cpu.tiles import Matrix, pack, sum_in_registers, unroll_steps
from tekit.ops.scheduling import rule
from tekit.ops.sizing import ceil_div, even_part, knob, size
from tekit.te import Schedule, Tensor


class Product:
    """Schedules `result` as a matrix product, and `last` as the loops that write each tile of it out.

    `run` is as for `machine.register_tile`.
    """

    def __init__(self, s: Schedule, cfg: Any, result: Tensor, matrix: Matrix, run: int = 0) -> None:
        self.s, self.cfg, self.result = s, cfg, result
        self.rows, self.columns = (size(result.shape[at] for at in part) for part in (matrix.rows, matrix.columns))
        self.depth = size(axis.dom.extent for axis in result.op.reduce_axis)
        self.height, self.width = machine.register_tile(cfg, self.rows, self.columns, result.dtype, self.depth, run)
        self.threads = machine.threads(size(result.shape) * self.depth / machine.lanes(result.dtype))
        self.sums = sum_in_registers(s, result, matrix, self.height, self.width)

    def write_out(self, last: Tensor, matrix: Matrix, packs: Tensor | None = None, piece: int = 0) -> None:
        """Share the tiles out in jobs, each a band of rows by a block of panels. A job first packs its part of `packs`.

        A tile's row lies in memory in contiguous parts of `piece`, if not as one.
        """
        stage = self.s[last]
        if last is not self.result:
            self.s[self.result].compute_inline()
        strips, panels = self._job(packs is not None)
        down, across, row, column = matrix.tile(stage, self.height, self.width)
        others = stage.leaf_iter_vars[:-4]
        band, block, _, panel = stage.tile(down, across, strips, panels)
        job = stage.fuse(*others, band, block)
        if self.threads > 1:
            stage.parallel(job)
        if packs is not None:
            self.s[packs].compute_at(stage, job)
        self.s[self.sums].compute_at(stage, panel)
        if piece == 1:
            stage.reorder(column, row)
            in_registers(stage, column, row)
        else:
            in_registers(stage, row, *stage.split(column, math.gcd(piece, self.width)) if piece else [column])

    def _job(self, packs: bool) -> tuple[int, int]:
        """How many strips of rows and panels of columns make a job, whose panels should stay in the cache."""
        strips, panels = ceil_div(self.rows, self.height), ceil_div(self.columns, self.width)
        cached = machine.CACHE // (self.depth * machine.bytes_of(self.result.dtype))  # rows or columns
        most = cached // self.width
        if panels <= 1.5 * most and not packs:
            most = panels  # a second pass over the rows would cost more
        # Threads take rows of their own if there are many, and else columns, so that less is fetched or packed twice.
        is_tall = self.rows >= max(self.columns / 2, 64 * self.threads) and (panels <= most or not packs)
        divides = panels >= 4 * self.threads or panels % self.threads == 0
        by_columns = knob(self.cfg, "by_columns", (False, True), divides and not is_tall)
        if by_columns and self.rows <= cached:
            most = min(most, 2)  # the rows stay in the cache, so short jobs cost nothing, and they even out the load
        choices = [count for count in (1, 2, 4, 8, 16, 32) if count <= panels]
        block = knob(self.cfg, "panels", choices, even_part(panels, most, self.threads if by_columns else 1))
        # A band is long enough to repay packing the block, or fetching it.
        longest = strips if packs else 64 if block < panels else 1
        return even_part(strips, longest, 1 if by_columns else self.threads), block

    def pack_ahead(self, panels: Tensor) -> None:
        """Pack weights in a stage of their own, which `build(constants=)` can then run just once."""
        if machine.threads(self.depth * self.columns / machine.lanes(panels.dtype)) > 1:
            self.s[panels].parallel(self.s[panels].op.axis[0])


@rule("cpu", "matmul")
def matmul(s: Schedule, cfg: Any, result: Tensor, last: Tensor) -> None:
    """The right operand is packed as it is needed, or ahead if it is a layer's weights."""
    right, is_weights = result.op.attrs["right"], result.op.attrs["transpose_b"]
    rows, columns = (size([extent]) for extent in result.shape)
    is_small = size(right.shape) * machine.bytes_of(right.dtype) <= machine.NEAREST_CACHE
    if 1 in (rows, columns) or (rows <= FEW_ROWS and not is_weights and not is_small):  # packing would not pay
        any_stage(s, cfg, result, last)
        return
    matrix = Matrix([0], [1])
    product = Product(s, cfg, result, matrix)
    unroll_steps(s[product.sums], cfg)
    if is_weights:
        product.pack_ahead(pack(s, right, product.sums, Matrix([1], [0]), product.width))
        product.write_out(last, matrix)
    elif knob(cfg, "pack", (False, True), not is_small):
        panels = pack(s, right, product.sums, matrix, product.width)
        panel, k, _ = s[panels].op.axis
        s[panels].reorder(k, panel)
        product.write_out(last, matrix, panels)
    else:
        product.write_out(last, matrix)
