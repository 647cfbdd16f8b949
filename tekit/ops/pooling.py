"""Max and average pooling, by PyTorch's rules."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from tekit import te
from tekit.errors import DefinitionError
from tekit.ops.aliases import Padding, Sides, Workload
from tekit.ops.checks import differ, known
from tekit.ops.conversions import is_float, working_type
from tekit.ops.layouts import ImageLayout
from tekit.ops.scheduling import described, shape_of
from tekit.ops.summation import is_long, long_sum
from tekit.ops.windows import SlidingWindow, pair
from tekit.te import Tensor
from tekit.tir import IterVar, PrimExpr


def pool2d(
    x: Tensor,
    kind: str,
    window: Sides,
    stride: Sides | None = None,
    padding: Padding = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str = "NCHW",
    *,
    compensated: bool = True,
) -> Tensor:
    """The "max" or "avg" of each window of each channel.

    window, stride: one number or (down, across). The stride is the window's size unless given.
    padding: as for `conv2d`. It never wins a maximum, and counts in an average only if `count_include_pad`.
    ceil_mode: also keep a last window that overhangs the padded image; the overhang never counts.
    compensated: as for `sum`.
    Integer averages never overflow, and are rounded toward zero.
    """
    images = ImageLayout.of(x, layout)
    kernel = pair(window, "window")
    stride = kernel if stride is None else stride
    sliding = SlidingWindow.over(x.name, images.sizes(x)[2:], kernel, stride, padding, ceil_mode=ceil_mode)
    if any(side >= size for side, size in zip(sliding.padding, kernel * 2, strict=True)):
        raise DefinitionError(
            f"a padding of {padding!r} leaves some windows of {kernel[0]} x {kernel[1]} with nothing of `{x.name}`.",
            "Pad by less than the window's size.",
        )
    return pool_windows(x, kind, sliding, images, bool(ceil_mode), bool(count_include_pad), compensated)


def global_pool2d(x: Tensor, kind: str, layout: str = "NCHW", *, compensated: bool = True) -> Tensor:
    """The "max" or "avg" of each whole channel, as images of 1 x 1."""
    images = ImageLayout.of(x, layout)
    image = images.sizes(x)[2:]
    return pool_windows(x, kind, SlidingWindow.over(x.name, image, image, 1, 0), images, False, True, compensated)


def adaptive_pool2d(x: Tensor, kind: str, output: Sides, layout: str = "NCHW") -> Tensor:
    """The "max" or "avg" of each cell of a grid of `output = (rows, columns)` that is laid over each channel.

    A cell takes every pixel that it touches, so neighbours overlap where the sizes do not divide.
    """
    _check_kind(kind)
    images, counts = ImageLayout.of(x, layout), pair(output, "output size")
    sizes = images.sizes(x)
    image = pair(sizes[2:], "size of the images")
    if not any(side % count for side, count in zip(image, counts, strict=True)):
        return pool2d(x, kind, [side // count for side, count in zip(image, counts, strict=True)], layout=layout)

    def cell(side: int, at: PrimExpr) -> tuple[PrimExpr, PrimExpr]:
        """Its first pixel along one side, and how many it has."""
        first = at * image[side] // counts[side]
        return first, te.ceildiv((at + 1) * image[side], counts[side]) - first

    ry, rx = (te.reduce_axis((0, image[side] // counts[side] + 2), name) for side, name in enumerate(("ry", "rx")))
    dtype = working_type(x.dtype) if is_float(x.dtype) else "int64"

    def reduced(n: PrimExpr, c: PrimExpr, h: PrimExpr, w: PrimExpr) -> PrimExpr:
        (top, rows), (left, columns) = cell(0, h), cell(1, w)
        pixel = images.read(x, n, c, te.min(top + ry, image[0] - 1), te.min(left + rx, image[1] - 1))
        reducer, term = (te.max, pixel) if kind == "max" else (te.sum, pixel.astype(dtype))
        result: PrimExpr = reducer(term, [ry, rx], where=te.all(ry < rows, rx < columns))
        return result

    def average(n: PrimExpr, c: PrimExpr, h: PrimExpr, w: PrimExpr) -> PrimExpr:
        count = cell(0, h)[1] * cell(1, w)[1]
        return te.div(images.read(cells, n, c, h, w), count.astype(dtype)).astype(x.dtype)

    cells = images.compute((*sizes[:2], *counts), reduced, "cell_max" if kind == "max" else "cell_sum")
    return cells if kind == "max" else images.compute(images.sizes(cells), average, "avg_pool", "elemwise")


def _check_kind(kind: str) -> None:
    if kind not in ("max", "avg"):
        raise DefinitionError(f"there is no pooling called {kind!r}.", 'Use "max" or "avg".')


def pool_windows(
    x: Tensor,
    kind: str,
    window: SlidingWindow,
    images: ImageLayout,
    ceil_mode: bool,
    count_include_pad: bool,
    compensated: bool,
    may_be_empty: bool = False,
) -> Tensor:
    """Pool any windows. If they `may_be_empty` of pixels, such a one gives the lowest finite value, or averages 0."""
    _check_kind(kind)
    options = (window.kernel, window.stride, window.padding, ceil_mode, count_include_pad, images.name, x.dtype)
    workload = ("pool2d", shape_of(x), kind, *options)
    if kind == "max":
        lowest = -math.inf if is_float(x.dtype) and not may_be_empty else te.min_value(x.dtype)
        padded = window.padded(x, images, lowest)
        return _reduce_windows(padded, window, images, te.max, "max_pool", workload)

    dtype = _sum_type(x.dtype, window)
    if compensated and is_float(dtype) and is_long(window.kernel):
        sums = _long_window_sums(x, window, images, workload)
    else:
        sums = _reduce_windows(
            window.padded(x, images),
            window,
            images,
            lambda pixel, taps: te.sum(pixel.astype(dtype), taps),
            "window_sum",
            workload,
        )
    high_sums = None
    if x.dtype in ("int64", "uint64"):  # no type is wider, so a second sum keeps what the first loses as it wraps
        high_sums = _reduce_windows(
            window.padded(x, images), window, images, lambda pixel, taps: te.sum(pixel >> 32, taps), "high_sum", None
        )

    def average(n: PrimExpr, c: PrimExpr, h: PrimExpr, w: PrimExpr) -> PrimExpr:
        rows, columns = _counted(window, 0, h, count_include_pad), _counted(window, 1, w, count_include_pad)
        count = te.max(rows, 1) * te.max(columns, 1) if may_be_empty else rows * columns
        total = images.read(sums, n, c, h, w)
        if high_sums is None:
            return te.div(total, count.astype(dtype)).astype(x.dtype)
        return _long_division(total, images.read(high_sums, n, c, h, w), count.astype(dtype))

    return images.compute(images.sizes(sums), average, "avg_pool", "elemwise", {"workload": workload})


def _reduce_windows(
    padded: Tensor,
    window: SlidingWindow,
    images: ImageLayout,
    reducer: Callable[[PrimExpr, list[IterVar]], PrimExpr],
    name: str,
    workload: Workload | None,
) -> Tensor:
    """One stage of `reducer(pixel, taps)`. With no workload, it is scheduled like any other reduction."""
    ry, rx = window.taps()

    def element(n: PrimExpr, c: PrimExpr, h: PrimExpr, w: PrimExpr) -> PrimExpr:
        return reducer(images.read(padded, n, c, *window.under(h, w, ry.var, rx.var)), [ry, rx])

    about = (
        described("pool2d", workload, {"padded": padded}, layout=images, window=window, data=padded) if workload else {}
    )
    return images.compute((*images.sizes(padded)[:2], *window.output), element, name, **about)


def _long_window_sums(x: Tensor, window: SlidingWindow, images: ImageLayout, workload: Workload) -> Tensor:
    """The sums of windows of floats so large that one running total would drift."""
    pixel = window.padded_reader(x, images, window.reach)

    def term(at: Sequence[PrimExpr], taps: Sequence[PrimExpr]) -> PrimExpr:
        n, c, h, w = images.logical_indices(at)
        return pixel(n, c, *window.under(h, w, *taps)).astype(working_type(x.dtype))

    contiguous = 0
    if images.name == "NCHW" and known(window.output[1]) == 1:  # else vectors run across neighbouring windows
        contiguous = 1 if differ(window.kernel[1], window.image[1]) else 2
    shape = images.shape((*images.sizes(x)[:2], *window.output))
    return long_sum(shape, window.kernel, term, contiguous, "window_sum", workload)


def _sum_type(dtype: str, window: SlidingWindow) -> str:
    """A type that holds the sum of a window, or else the widest that there is."""
    if is_float(dtype) or dtype == "uint64":
        return working_type(dtype)
    taps, largest = known(window.kernel[0] * window.kernel[1]), 2 ** (8 * np.dtype(dtype).itemsize)
    return "int32" if taps is not None and taps * largest < 2**31 else "int64"


def _long_division(wrapped: PrimExpr, high: PrimExpr, count: PrimExpr) -> PrimExpr:
    """The average of 64-bit integers, rounded toward zero, from their wrapped sum and the sum of their high halves."""
    low = wrapped - (high << 32)
    rest, divisor = (((high % count) << 32) + low).astype("uint64"), count.astype("uint64")
    floor = ((high // count) << 32) + (rest // divisor).astype(high.dtype)
    return floor + te.all(floor < 0, rest % divisor != 0).astype(high.dtype)


def _counted(window: SlidingWindow, side: int, position: PrimExpr, with_padding: bool) -> PrimExpr:
    """How many rows (side 0) or columns (side 1) of the window at `position` count in its average."""
    before, after = window.padding[side::2]
    start = position * window.stride[side] - before
    first = start if with_padding else te.max(start, 0)
    limit = window.image[side] + after if with_padding else window.image[side]
    gap = window.dilation[side]
    end = te.min(start + window.kernel[side] * gap, limit)
    count: PrimExpr = te.ceildiv(end - start, gap) - te.ceildiv(first - start, gap)
    return count
