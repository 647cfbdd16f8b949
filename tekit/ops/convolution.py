"""Two-dimensional convolution, as neural networks mean it: the filter is not flipped."""

from __future__ import annotations

from collections.abc import Sequence

from tekit import te
from tekit.errors import DefinitionError
from tekit.ops import winograd, winograd_choice
from tekit.ops.aliases import DType, Padding, Point, Sides, Workload
from tekit.ops.checks import differ, known
from tekit.ops.conversions import accumulator_type, converted
from tekit.ops.layouts import Filters, ImageLayout
from tekit.ops.scheduling import described, shape_of
from tekit.ops.windows import SlidingWindow
from tekit.te import Tensor
from tekit.tir import PrimExpr

ALGORITHMS = ("direct", "im2col", "winograd", "auto")


def conv2d(
    x: Tensor,
    w: Tensor,
    stride: Sides | None = 1,
    padding: Padding = 0,
    dilation: Sides = 1,
    layout: str = "NCHW",
    algorithm: str = "direct",
    *,
    groups: int = 1,
    out_dtype: DType | None = None,
    widen: bool = True,
    output_size: Sides | None = None,
    tile: int | None = None,
    points: Sequence[Point] | None = None,
    cold_weights: bool = False,
) -> Tensor:
    """Convolve the images `x` with the filters `w`.

    layout: "NCHW" with filters OIHW, "NHWC" or "HWCN" with HWIO, or the blocked "NCHWc" with OIHWio.
    stride, dilation: one number or (down, across). With `stride=None`, it is inferred from `output_size`.
    padding: one number, (rows, columns), (top, left, bottom, right), "SAME" or "VALID".
    algorithm: "direct", "im2col", "winograd", or "auto", which takes Winograd where it is clearly faster.
        Winograd mixes the pixels of a tile, so a large or infinite one spoils outputs whose windows do not hold it.
    groups: cuts the input and the output channels alike. Each filter spans the input channels of its own group.
    out_dtype: the result's type. Without it, integers of 8 and 16 bits give int32.
    widen: as for `matmul`.
    tile, points: for "winograd", the m of F(m, r) and the finite points to interpolate at.
    cold_weights: other work pushes the filters out of the caches between calls, as in a network. Winograd's filters
        grow with its tile, so a smaller one is then chosen.
    """
    images = ImageLayout.of(x, layout)
    filters = Filters(w, images)
    image, kernel = images.sizes(x)[2:], filters.sizes[2:]
    groups = _checked_groups(x, filters, groups)
    if algorithm not in ALGORITHMS:
        raise DefinitionError(f"there is no algorithm called {algorithm!r}.", f"Use {', '.join(ALGORITHMS)}.")
    if algorithm != "winograd" and (tile is not None or points is not None):
        raise DefinitionError("`tile` and `points` belong to Winograd's algorithm.", 'Pass algorithm="winograd" too.')
    if groups > 1 and algorithm in ("im2col", "winograd"):
        raise DefinitionError(f"the algorithm {algorithm!r} takes no groups.", 'Use algorithm="direct".')
    window = SlidingWindow.over(x.name, image, kernel, stride, padding, dilation, output=output_size)
    wide, result = accumulator_type("conv2d", x, w, out_dtype, widen)
    if algorithm == "auto":
        algorithm = (
            "winograd" if groups == 1 and winograd_choice.pays(x, filters, window, wide, cold_weights) else "direct"
        )
    if algorithm == "winograd":
        transforms = winograd_choice.transforms_for(x, filters, window, wide, tile, points, cold_weights)
        tile = transforms.tile
    options = (window.stride, window.padding, window.dilation, images.name, algorithm, x.dtype, tile)
    workload: Workload = ("conv2d", shape_of(x), shape_of(w), *options)
    if groups > 1:  # a log knows a convolution of one group without this
        workload += (groups,)
    if algorithm == "winograd":
        return converted(winograd.convolve(x, filters, window, wide, transforms, workload), result)
    if algorithm == "im2col":
        return converted(_im2col(x, filters, window, wide, workload), result)
    return converted(_direct(x, filters, window, groups, wide, workload), result)


def _checked_groups(x: Tensor, filters: Filters, groups: int) -> int:
    """`groups`, once it is known to share out the channels of both the images and the filters."""
    count, w, images = known(groups), filters.tensor, filters.images
    if count is None or count < 1:
        raise DefinitionError(f"conv2d cannot have {groups!r} groups.", "Give a positive whole number.")
    channels, (outputs, expected, _, _) = images.sizes(x)[1], filters.sizes
    if differ(channels, expected * count):
        for_each = f" for each of {count} groups" if count > 1 else ""
        raise DefinitionError(
            f"`{x.name}` has {channels} channels as {images.name}, "
            f"but `{w.name}` takes {expected}{for_each} as {filters.order}.",
            "Check the layout, the order of the filters' dimensions, and `groups`.",
        )
    if count > 1 and (not known(outputs) or outputs % count):
        raise DefinitionError(
            f"the {outputs} filters of `{w.name}` cannot be shared equally among {count} groups.",
            f"Their number must be a constant, and a positive multiple of {count}.",
        )
    return count


def _direct(x: Tensor, filters: Filters, window: SlidingWindow, groups: int, dtype: str, workload: Workload) -> Tensor:
    """Each output is the sum over its window and its group's channels."""
    images, batch = filters.images, filters.images.sizes(x)[0]
    outputs, channels, _, _ = filters.sizes
    padded = window.padded(x, images)
    ry, rx = window.taps()
    rc = te.reduce_axis((0, channels), "rc")
    order = [ry, rx, rc] if filters.order == "HWIO" else [rc, ry, rx]  # as the filters lie in memory

    def element(n: PrimExpr, c: PrimExpr, h: PrimExpr, w: PrimExpr) -> PrimExpr:
        first = c // (outputs // groups) * channels if groups > 1 else 0
        pixel = images.read(padded, n, first + rc, *window.under(h, w, ry, rx))
        total: PrimExpr = te.sum(pixel.astype(dtype) * filters.read(c, rc, ry, rx).astype(dtype), axis=order)
        return total

    is_depthwise = groups > 1 and known(channels) == 1 and not images.block
    facts = {"layout": filters.results, "window": window, "data": padded, "filters": filters, "groups": groups}
    about = described("depthwise_conv2d" if is_depthwise else "conv2d", workload, {"padded": padded}, **facts)
    return filters.results.compute((batch, outputs, *window.output), element, "conv2d", **about)


def _im2col(x: Tensor, filters: Filters, window: SlidingWindow, dtype: str, workload: Workload) -> Tensor:
    """Write each window out as a row of a matrix, and the convolution is one matrix product."""
    images = filters.images
    batch, channels, _, _ = images.sizes(x)
    outputs, _, rows, columns = filters.sizes
    height, width = window.output
    depth = rows * columns * channels
    pixel = window.padded_reader(x, images, window.reach)

    def tap(k: PrimExpr) -> tuple[PrimExpr, PrimExpr, PrimExpr]:
        """The channel, row and column that step `k` of the product stands for."""
        per_tap = te.max(te.const(1), channels)  # with no channels there are no steps
        return k % per_tap, k // per_tap // columns, k // per_tap % columns

    def patch(p: PrimExpr, k: PrimExpr) -> PrimExpr:
        channel, row, column = tap(k)
        under = window.under(p // width % height, p % width, row, column)
        return pixel(p // width // height, channel, *under).astype(dtype)

    def weight(k: PrimExpr, o: PrimExpr) -> PrimExpr:
        return filters.read(o, *tap(k)).astype(dtype)

    patches = te.compute((batch * height * width, depth), patch, "patches")
    weights = te.compute((depth, outputs), weight, "weights")
    k = te.reduce_axis((0, depth), "k")
    product = te.compute(
        (batch * height * width, outputs), lambda p, o: te.sum(patches[p, k] * weights[k, o], axis=k), "product"
    )
    parts = {"patches": patches, "weights": weights, "product": product}
    about = described("conv2d_im2col", workload, parts, layout=filters.results, window=window, filters=filters)
    return filters.results.compute(
        (batch, outputs, height, width), lambda n, c, h, w: product[(n * height + h) * width + w, c], "conv2d", **about
    )


def depthwise_conv2d(
    x: Tensor,
    w: Tensor,
    stride: Sides = 1,
    padding: Padding = 0,
    dilation: Sides = 1,
    layout: str = "NCHW",
    *,
    out_dtype: DType | None = None,
    widen: bool = True,
) -> Tensor:
    """Convolve each channel of `x` with its own filters: output `c * multiplier + m` is channel c by filter m.

    `w` is (channels, multiplier, rows, columns) for NCHW, (rows, columns, channels, multiplier) for NHWC and HWCN,
    and (channels / block, multiplier, rows, columns, block) for NCHWc. The options are those of `conv2d`.
    """
    images = ImageLayout.of(x, layout)
    # The filters are laid out like images, one for each multiple.
    order = {"NCHW": "CNHW", "NCHWc": "CNHWc"}.get(images.name, "HWCN")
    ImageLayout.of(w, "NCHWc" if images.block else "HWCN")
    filters = ImageLayout(order, int(w.shape[4]) if images.block else 0)
    batch, channels, *image = images.sizes(x)
    multiplier, expected, *kernel = filters.sizes(w)
    if differ(channels, expected):
        raise DefinitionError(
            f"`{x.name}` has {channels} channels as {images.name}, but `{w.name}` has filters for {expected}.",
            f"Its dimensions must be in the order {order.replace('N', 'M')}, where M is the multiplier.",
        )
    window = SlidingWindow.over(x.name, tuple(image), tuple(kernel), stride, padding, dilation)
    wide, result = accumulator_type("depthwise_conv2d", x, w, out_dtype, widen)
    padded = window.padded(x, images)
    ry, rx = window.taps()

    def element(n: PrimExpr, c: PrimExpr, h: PrimExpr, column: PrimExpr) -> PrimExpr:
        pixel = images.read(padded, n, c // multiplier, *window.under(h, column, ry, rx))
        weight = filters.read(w, c % multiplier, c // multiplier, ry, rx)
        total: PrimExpr = te.sum(pixel.astype(wide) * weight.astype(wide), axis=[ry, rx])
        return total

    options = (window.stride, window.padding, window.dilation, images.name, x.dtype)
    workload = ("depthwise_conv2d", shape_of(x), shape_of(w), *options)
    parts = {"padded": padded}
    about = described("depthwise_conv2d", workload, parts, layout=images, window=window, data=padded, weights=w)
    sizes = (batch, channels * multiplier, *window.output)
    return converted(images.compute(sizes, element, "depthwise_conv2d", **about), result)
