"""matmul and convolution: a tile of sums in registers, fed from packed panels that stay in the cache."""

from __future__ import annotations

import math
from typing import Any

from tekit.ops.cpu import machine
from tekit.ops.cpu.generic import FEW_ROWS, any_stage
from tekit.ops.cpu.loops import spread
from tekit.ops.cpu.tiles import Matrix, in_panels, laid_out, pack, sum_in_registers, unroll_steps
from tekit.ops.layouts import Layout
from tekit.ops.scheduling import rule
from tekit.ops.sizing import ceil_div, even_part, knob, size
from tekit.te import Schedule, Tensor


class Product:
    """Schedules `result` as a matrix product, and `last` as the loops that write each tile of it out."""

    def __init__(self, s: Schedule, cfg: Any, result: Tensor, matrix: Matrix, run: int = 0) -> None:
        self.s, self.cfg, self.result = s, cfg, result
        self.rows, self.columns = (size(result.shape[at] for at in part) for part in (matrix.rows, matrix.columns))
        self.depth = size(axis.dom.extent for axis in result.op.reduce_axis)
        self.height, self.width = machine.register_tile(cfg, self.rows, self.columns, result.dtype, self.depth, run)
        self.threads = machine.threads(size(result.shape) * self.depth / machine.lanes(result.dtype))
        self.sums = sum_in_registers(s, result, matrix, self.height, self.width)

    def write_out(self, last: Tensor, matrix: Matrix, packs: Tensor | None = None, run: int = 0) -> None:
        """Take the panels a cacheful at a time, and run all rows past them. `packs` is packed just before that.

        A row of the tile lies in memory in contiguous pieces of `run`, if not as one.
        """
        stage, panels = self.s[last], ceil_div(self.columns, self.width)
        if last is not self.result:
            self.s[self.result].compute_inline()
        fitting = machine.CACHE // (self.depth * self.width * machine.bytes_of(self.result.dtype))
        fitting = panels if panels <= 1.5 * fitting and packs is None else fitting  # not worth a second pass
        # Threads take rows of their own if there are many, and else columns, so that less is fetched or packed twice.
        is_tall = self.rows >= max(self.columns / 2, 64 * self.threads) and (packs is None or panels <= fitting)
        divides = panels >= 4 * self.threads or panels % self.threads == 0
        by_columns = knob(self.cfg, "by_columns", (False, True), divides and not is_tall)
        count = even_part(panels, fitting, self.threads if by_columns else 1)
        count = knob(self.cfg, "panels", [n for n in (1, 2, 4, 8, 16, 32) if n <= panels], count)

        down, across, row, column = matrix.tile(stage, self.height, self.width)
        others = stage.leaf_iter_vars[:-4]
        block, panel = stage.split(across, count)
        # A job is a block of panels and a band of rows, long enough to repay fetching or packing the block.
        strips = ceil_div(self.rows, self.height)
        longest = strips if packs is not None else 64 if count < panels else 1
        band, down = stage.split(down, even_part(strips, longest, 1 if by_columns else self.threads))
        stage.reorder(band, block, down, panel)
        outer = stage.fuse(*others, band, block)
        if packs is not None:
            self.s[packs].compute_at(stage, outer)
        if self.threads > 1:
            stage.parallel(outer)
        self.s[self.sums].compute_at(stage, panel)
        if run == 1:
            stage.reorder(column, row)
            row, column = column, row
        elif run:
            piece, column = stage.split(column, math.gcd(run, self.width))
            stage.unroll(piece)
        stage.unroll(row)
        stage.vectorize(column)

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


def pixels_by_channels(layout: Layout) -> Matrix:
    n, c, h, w = layout.named(range(4))
    return Matrix(sorted([n, h, w]), [c, 4] if layout.block else [c])


def _run_of_channels(layout: Layout) -> int:
    return 0 if layout.name == "NHWC" else layout.block or 1


@rule("cpu", "conv2d")
def direct(s: Schedule, cfg: Any, result: Tensor, last: Tensor) -> None:
    """Pixels are the rows and output channels the columns, whatever the layout."""
    layout, window, filters, padded = (result.op.attrs[name] for name in ("layout", "window", "filters", "data"))
    if layout.name == "NCHW" and size(window.kernel) == size(window.stride) == 1:
        # Here the images are the right operand as they lie, and nothing has to be transposed.
        matrix = Matrix([1], [2, 3])
        product = Product(s, cfg, result, matrix)
        unroll_steps(s[product.sums], cfg, s[product.sums].op.reduce_axis[0])
        panels = in_panels(s, padded, Matrix([0, 1], [2, 3]), product.width)
        panel, _, channel, column = s[panels].op.axis
        s[panels].reorder(channel, panel)
        s[panels].vectorize(column)
        product.write_out(last, matrix, panels)
        return
    matrix = pixels_by_channels(layout)
    if layout.name != "NHWC" and layout.name != "HWCN":
        matrix = Matrix(matrix.rows[1:], matrix.columns)  # the next image does not follow on in memory
    is_pointwise = size(window.kernel) == size(window.stride) == 1
    product = Product(s, cfg, result, matrix, 0 if is_pointwise else size([result.shape[matrix.rows[-1]]]))
    sums = s[product.sums]
    ry, rx, rc = sorted(sums.op.reduce_axis, key=lambda axis: ["ry", "rx", "rc"].index(axis.name))
    if filters.images.block:
        block, rc = sums.split(rc, filters.images.block)
        sums.reorder(block, ry, rx, rc)
        sums.unroll(sums.split(rc, 8)[1])
    else:
        sums.reorder(ry, rx, rc)
        unroll_steps(sums, cfg, rc)
    steps, outputs = ("IHWi", "Oo") if filters.images.block else ("HWI", "O")
    weights = Matrix(*[[filters.order.index(letter) for letter in part] for part in (steps, outputs)])
    product.pack_ahead(pack(s, filters.tensor, product.sums, weights, product.width))
    product.write_out(last, matrix, run=_run_of_channels(layout))

    if layout.name in ("NCHW", "HWCN"):
        n, c, h, w = layout.named(s[padded].op.axis)
        spread(s, laid_out(s, padded, n, h, w, c))
    elif window.leaves_the_image:
        spread(s, padded)
    else:
        s[padded].compute_inline()


@rule("cpu", "conv2d_im2col")
def im2col(s: Schedule, cfg: Any, result: Tensor, last: Tensor) -> None:
    """The patches are written out whole, and then multiplied like any matrix."""
    layout, parts = result.op.attrs["layout"], result.op.attrs["parts"]
    product = Product(s, cfg, parts["product"], Matrix([0], [1]))
    panels = in_panels(s, parts["weights"], Matrix([0], [1]), product.width)
    product.pack_ahead(panels)
    if last is not result:
        s[result].compute_inline()
    product.write_out(last, pixels_by_channels(layout), run=_run_of_channels(layout))

    patches = s[parts["patches"]]
    pixel, k = patches.op.axis
    _, channel = patches.split(k, result.op.attrs["filters"].sizes[1])
    patches.vectorize(patches.split(channel, machine.lanes(result.dtype))[1])
    if product.threads > 1:
        patches.parallel(pixel)
