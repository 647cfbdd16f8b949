"""Direct and im2col convolution, each scheduled as the matrix product that it is."""

from __future__ import annotations

from tekit.ops.cpu import machine
from tekit.ops.cpu.loops import reduce_tiles, schedule_injective
from tekit.ops.cpu.products import Product
from tekit.ops.cpu.tiles import MatrixView, change_layout, in_panels, pack, unroll_steps
from tekit.ops.layouts import ImageLayout
from tekit.ops.scheduling import rule
from tekit.ops.sizing import even_part, knob, size, trip_count
from tekit.te import Schedule, Tensor
from tekit.tune import Config


@rule("cpu", "conv2d")
def direct(s: Schedule, cfg: Config, result: Tensor, last: Tensor) -> None:
    """Vectors run across the output channels, but for two kinds of NCHW convolution that do better along the pixels."""
    layout, window = result.op.attrs["layout"], result.op.attrs["window"]
    groups = result.op.attrs["groups"]
    planes = size([layout.sizes(result)[1]]) // groups
    if layout.name == "NCHW" and groups == size(window.kernel) == size(window.stride) == 1:
        _pointwise_planes(s, cfg, result, last)
    elif layout.name == "NCHW" and planes < min(machine.lanes(result.dtype), size(window.output[1:])):
        _few_planes(s, cfg, result, last, planes)
    else:
        _across_channels(s, cfg, result, last)


def _across_channels(s: Schedule, cfg: Config, result: Tensor, last: Tensor) -> None:
    """Pixels are the rows and output channels the columns. The filters are packed ahead."""
    layout, window, filters, padded = (result.op.attrs[name] for name in ("layout", "window", "filters", "data"))
    matrix, groups = _pixels_by_channels(layout), result.op.attrs["groups"]
    is_pointwise = size(window.kernel) == size(window.stride) == 1
    is_copied = window.leaves_the_image or layout.name in ("NCHW", "HWCN")
    # Each image is a matrix of its own, unless the batch is contiguous in memory or one image has too few pixels.
    by_image = layout.name.startswith("NCHW") or (layout.name == "NHWC" and is_copied and size(window.output) >= 100)
    matrix = MatrixView(matrix.rows[1:] if by_image else sorted(matrix.rows), matrix.columns, groups)
    product = Product(s, cfg, result, matrix, 0 if is_pointwise else size([result.shape[matrix.rows[-1]]]))

    sums = s[product.sums]
    rc, rx, ry = sorted(sums.op.reduce_axis, key=lambda axis: axis.name)
    if layout.block:
        block, rc = sums.split(rc, filters.images.block)
        sums.reorder(block, ry, rx, rc)
        sums.unroll(sums.split(rc, 8)[1])
    else:
        sums.reorder(ry, rx, rc)
        unroll_steps(sums, cfg, rc)
    steps, outputs = ("IHWi", "Oo") if layout.block else ("HWI", "O")
    weights = MatrixView(
        [filters.order.index(letter) for letter in steps], [filters.order.index(letter) for letter in outputs], groups
    )
    product.pack_ahead(pack(s, filters.tensor, product.sums, weights, product.width))

    if layout.name in ("NCHW", "HWCN"):  # the padded copy may as well have its channels last
        n, c, h, w = layout.named(s[padded].op.axis)
        padded = change_layout(s, padded, n, h, w, c)
    in_jobs = is_copied and (by_image or size([layout.sizes(result)[0]]) == 1)
    product.write_out(last, matrix, pads=padded if in_jobs else None, piece=_adjacent_channels(layout))
    if is_copied:
        schedule_injective(s, padded, in_parallel=not in_jobs)
    else:
        s[padded].compute_inline()


def _pointwise_planes(s: Schedule, cfg: Config, result: Tensor, last: Tensor) -> None:
    """With 1 x 1 filters an NCHW image is the right operand as it lies, and nothing has to be transposed."""
    matrix = MatrixView([1], [2, 3])
    product = Product(s, cfg, result, matrix)
    unroll_steps(s[product.sums], cfg, s[product.sums].op.reduce_axis[0])
    panels = in_panels(s, result.op.attrs["data"], MatrixView([0, 1], [2, 3]), product.width)
    panel, _, channel, column = s[panels].op.axis
    s[panels].reorder(channel, panel)
    s[panels].vectorize(column)
    product.write_out(last, matrix, panels)


def _few_planes(s: Schedule, cfg: Config, result: Tensor, last: Tensor, count: int) -> None:
    """A group's `count` of output channels is too few to fill a vector, as in a photograph: vectors run along rows."""
    lanes, room = machine.lanes(result.dtype), machine.registers() // 2
    planes = even_part(count, room)
    tile = {1: planes, 3: lanes * knob(cfg, "vectors", (1, 2, 4, 8), min(room // planes, 4))}
    steps = trip_count(result.op.reduce_axis)
    sums = reduce_tiles(s, result, last, tile, machine.threads(size(result.shape) * steps / lanes))
    unroll_steps(sums, cfg)
    s[result.op.attrs["data"]].compute_inline()


@rule("cpu", "conv2d_im2col")
def im2col(s: Schedule, cfg: Config, result: Tensor, last: Tensor) -> None:
    """The patches are written out whole, and then multiplied like any matrix."""
    layout, parts = result.op.attrs["layout"], result.op.attrs["parts"]
    product = Product(s, cfg, parts["product"], MatrixView([0], [1]))
    unroll_steps(s[product.sums], cfg)
    product.pack_ahead(in_panels(s, parts["weights"], MatrixView([0], [1]), product.width))
    if last is not result:
        s[result].compute_inline()
    product.write_out(last, _pixels_by_channels(layout), piece=_adjacent_channels(layout))

    patches = s[parts["patches"]]
    pixel, k = patches.op.axis
    _, channel = patches.split(k, size(result.op.attrs["filters"].sizes[1:2]))
    patches.vectorize(patches.split(channel, machine.lanes(result.dtype))[1])
    if product.threads > 1:
        patches.parallel(pixel)


def _pixels_by_channels(layout: ImageLayout) -> MatrixView:
    n, c, h, w = layout.named(range(4))
    return MatrixView([n, h, w], [c, 4] if layout.block else [c])


def _adjacent_channels(layout: ImageLayout) -> int:
    """How many of a pixel's channels lie side by side, or 0 for all."""
    return 0 if layout.name == "NHWC" else layout.block or 1
