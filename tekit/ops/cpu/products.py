"""matmul and convolution: a tile of sums in registers, fed from packed panels that stay in the cache."""

from __future__ import annotations

import math
from typing import Any

from tekit.ops.cpu import machine
from tekit.ops.cpu.generic import any_stage
from tekit.ops.cpu.loops import spread
from tekit.ops.cpu.tiles import Matrix, in_panels, pack, sum_in_registers
from tekit.ops.layouts import Layout
from tekit.ops.scheduling import rule
from tekit.ops.sizing import ceil_div, even_part, knob, size
from tekit.te import Schedule, Tensor


class Product:
    """Schedules `result` as a matrix product, and `last` as the loops that write each tile of it out."""

    def __init__(self, s: Schedule, cfg: Any, result: Tensor, matrix: Matrix) -> None:
        self.s, self.cfg, self.result = s, cfg, result
        self.rows, self.columns = (size(result.shape[at] for at in part) for part in (matrix.rows, matrix.columns))
        self.depth = size(axis.dom.extent for axis in result.op.reduce_axis)
        self.height, self.width = machine.register_tile(cfg, self.rows, self.columns, result.dtype)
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
        # Threads that each pack panels of their own should have as many as each other.
        by_columns = packs is not None and (panels >= 4 * self.threads or panels % self.threads == 0)
        count = even_part(panels, fitting, self.threads if by_columns else 1)
        count = knob(self.cfg, "panels", [n for n in (1, 2, 4, 8, 16, 32) if n <= panels], count)

        down, across, row, column = matrix.tile(stage, self.height, self.width)
        others = stage.leaf_iter_vars[:-4]
        block, panel = stage.split(across, count)
        if packs is None:
            stage.reorder(block, down, panel)
            outer = stage.fuse(*others, block, down)
        else:
            part, down = stage.split(down, nparts=1 if by_columns else self.threads)
            stage.reorder(part, block, down, panel)
            outer = stage.fuse(*others, part, block)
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
    if 1 in (rows, columns):
        any_stage(s, cfg, result, last)
        return
    matrix = Matrix([0], [1])
    product = Product(s, cfg, result, matrix)
    panels = pack(s, right, product.sums, [0 if is_weights else 1], product.width)
    s[product.sums].unroll(
        s[product.sums].split(s[product.sums].op.reduce_axis[0], knob(cfg, "unroll", (1, 2, 4, 8), 4))[1]
    )
    if is_weights:
        product.pack_ahead(panels)
    else:
        panel, k, _ = s[panels].op.axis
        s[panels].reorder(k, panel)
    product.write_out(last, matrix, None if is_weights else panels)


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
        panels = in_panels(s, padded, [2, 3], product.width)
        panel, _, channel, column = s[panels].op.axis
        s[panels].reorder(channel, panel)
        s[panels].vectorize(column)
        product.write_out(last, matrix, panels)
        return
    matrix = pixels_by_channels(layout)
    product = Product(s, cfg, result, matrix)
    outputs = [at for at, letter in enumerate(filters.order) if letter in "Oo"]
    product.pack_ahead(pack(s, filters.tensor, product.sums, outputs, product.width))
    product.write_out(last, matrix, run=_run_of_channels(layout))

    sums = s[product.sums]
    steps = list(sums.op.reduce_axis)
    if filters.images.block:
        block, channel = sums.split(steps[0], filters.images.block)
        steps = [block, *steps[1:], channel]
        sums.reorder(*steps)
    innermost = size([filters.images.block or steps[-1].dom.extent])
    sums.unroll(steps[-1] if innermost <= 8 else sums.split(steps[-1], 4 if innermost % 4 == 0 else 1)[1])
    if window.leaves_the_image:
        spread(s, padded)
    else:
        s[padded].compute_inline()


@rule("cpu", "conv2d_im2col")
def im2col(s: Schedule, cfg: Any, result: Tensor, last: Tensor) -> None:
    """The patches are written out whole, and then multiplied like any matrix."""
    layout, parts = result.op.attrs["layout"], result.op.attrs["parts"]
    product = Product(s, cfg, parts["product"], Matrix([0], [1]))
    panels = in_panels(s, parts["weights"], [1], product.width)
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
