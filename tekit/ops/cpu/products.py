"""Matrix products: a tile of sums in registers, fed from packed panels that stay in the cache."""

from __future__ import annotations

import math

from tekit.ops.cpu import machine
from tekit.ops.cpu.generic import FEW_ROWS, any_stage
from tekit.ops.cpu.loops import unroll_and_vectorize
from tekit.ops.cpu.tiles import MatrixView, pack, sum_in_registers, unroll_steps
from tekit.ops.scheduling import rule
from tekit.ops.sizing import ceil_div, even_part, knob, size, trip_count
from tekit.te import Schedule, Tensor
from tekit.tune import Config


class Product:
    """Schedules `result` as a matrix product, and `last` as the loops that write each tile of it out.

    `run` is as for `machine.register_tile`.
    """

    def __init__(self, s: Schedule, cfg: Config, result: Tensor, matrix: MatrixView, run: int = 0) -> None:
        self.s, self.cfg, self.result, self.run = s, cfg, result, run
        self.rows, self.columns = (size(result.shape[at] for at in part) for part in (matrix.rows, matrix.columns))
        self.columns //= matrix.groups
        self.depth = trip_count(result.op.reduce_axis)
        self.height, self.width = machine.register_tile(cfg, self.rows, self.columns, result.dtype, self.depth, run)
        self.threads = machine.threads(size(result.shape) * self.depth / machine.lanes(result.dtype))
        self.sums = sum_in_registers(s, result, matrix, self.height, self.width)

    def write_out(
        self, last: Tensor, matrix: MatrixView, packs: Tensor | None = None, pads: Tensor | None = None, piece: int = 0
    ) -> None:
        """Share the tiles out in jobs, each a band of rows by a block of panels.

        A job first makes its own part of `packs`, the right operand, or of `pads`, the left: that is faster than
        fetching it from another core's cache. A tile's row lies in memory in runs of `piece`, if not as one.
        """
        stage = self.s[last]
        if last is not self.result:
            self.s[self.result].compute_inline()
        panels, ways = self._columns(packs is not None)
        # Each job first packs, pads or fetches data, so its band of rows must be long enough to be worth that.
        strips = ceil_div(self.rows, self.height)
        if packs:
            longest = strips
        elif pads or panels * self.width < self.columns:
            longest = max(64, 16 * self.run // self.height)
        else:
            longest = 1
        matrices = size(last.shape) // (self.rows * self.columns)
        bands = ceil_div(self.threads, ways * math.gcd(matrices, self.threads))

        down, across, row, column = matrix.tile(stage, self.height, self.width)
        others = stage.leaf_iter_vars[:-4]
        band, block, _, panel = stage.tile(down, across, even_part(strips, longest, bands), panels)
        if pads:  # one job for each thread's blocks, so that it pads its band only once
            block, _ = stage.split(block, nparts=ways)
        job = stage.fuse(*others, band, block)
        if self.threads > 1:
            stage.parallel(job)
        if first := packs or pads:
            self.s[first].compute_at(stage, job)
        self.s[self.sums].compute_at(stage, panel)
        if piece == 1:
            stage.reorder(column, row)
            unroll_and_vectorize(stage, column, row)
        elif piece:
            unroll_and_vectorize(stage, row, *stage.split(column, math.gcd(piece, self.width)))
        else:
            unroll_and_vectorize(stage, row, column)

    def _columns(self, packs: bool) -> tuple[int, int]:
        """How many panels make a block, which should stay in the cache, and how many threads share the blocks out."""
        panels = ceil_div(self.columns, self.width)
        cached = machine.CACHE // (self.depth * machine.bytes_of(self.result.dtype))  # rows or columns
        most = cached // self.width
        if panels <= 1.5 * most and not packs:
            most = panels  # a second pass over the rows would cost more
        # Threads take rows of their own if there are many, and else columns, so that less is fetched or packed twice.
        rows = size(self.result.shape) // self.columns
        is_tall = rows >= max(self.columns / 2, 32 * self.threads) and (panels <= most or not packs)
        divides = panels >= 4 * self.threads or panels % self.threads == 0
        by_columns = knob(self.cfg, "by_columns", (False, True), divides and not is_tall)
        if by_columns and self.rows <= cached:
            most = min(most, 2)  # the rows stay in the cache, so short jobs cost nothing, and they even out the load
        ways = self.threads if by_columns else 1
        block = even_part(panels, most, ways)
        # Prefer a slightly smaller block that leaves no ragged one.
        block = next((count for count in range(block, block // 2, -1) if panels % (count * ways) == 0), block)
        return knob(self.cfg, "panels", [count for count in (1, 2, 4, 8, 16, 32) if count <= panels], block), ways

    def pack_ahead(self, panels: Tensor) -> None:
        """Pack weights in a stage of their own, which `build(constants=)` can then run just once."""
        if machine.threads(self.depth * self.columns / machine.lanes(panels.dtype)) > 1:
            self.s[panels].parallel(self.s[panels].op.axis[0])


@rule("cpu", "matmul")
def matmul(s: Schedule, cfg: Config, result: Tensor, last: Tensor) -> None:
    """The right operand is packed as it is needed, or ahead if it is a layer's weights."""
    right, is_transposed = result.op.attrs["right"], result.op.attrs["transpose_b"]
    rows, columns = (size([extent]) for extent in result.shape[-2:])
    is_small = size(right.shape[-2:]) * machine.bytes_of(right.dtype) <= machine.NEAREST_CACHE
    if 1 in (rows, columns) or (rows <= FEW_ROWS and not is_transposed and not is_small):  # packing would not pay
        any_stage(s, cfg, result, last)
        return
    matrix = MatrixView([-2], [-1])
    product = Product(s, cfg, result, matrix)
    unroll_steps(s[product.sums], cfg)
    if is_transposed:
        panels = pack(s, right, product.sums, MatrixView([-1], [-2]), product.width)
        if right.ndim == 2:
            product.pack_ahead(panels)
        product.write_out(last, matrix, None if right.ndim == 2 else panels)
    elif knob(cfg, "pack", (False, True), not is_small):
        panels = pack(s, right, product.sums, matrix, product.width)
        *_, panel, k, _ = s[panels].op.axis
        s[panels].reorder(k, panel)
        product.write_out(last, matrix, panels)
    else:
        product.write_out(last, matrix)
