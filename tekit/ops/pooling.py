"""Max and average pooling, by PyTorch's rules."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tekit import te
from tekit.errors import DefinitionError
from tekit.ops.layouts import Layout
from tekit.ops.scheduling import described, shape_of
from tekit.ops.windows import Window, pair
from tekit.te import Tensor


def pool2d(
    x: Tensor,
    kind: str,
    window: Any,
    stride: Any = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    layout: str = "NCHW",
) -> Tensor:
    """The "max" or "avg" of each window of each channel.

    window, stride: one number or (down, across). The stride is the window's size unless given.
    padding: as for `conv2d`. It never wins a maximum, and counts in an average only if `count_include_pad`.
    ceil_mode: also keep a last window that overhangs the padded image; the overhang never counts.
    Integer averages are summed in a wide type and rounded toward zero.
    """
    images = Layout.of(x, layout)
    kernel = pair(window, "window")
    stride = kernel if stride is None else stride
    sliding = Window.over(x.name, images.sizes(x)[2:], kernel, stride, padding, ceil_mode=ceil_mode)
    if any(side >= size for side, size in zip(sliding.padding, kernel * 2, strict=True)):
        raise DefinitionError(
            f"a padding of {padding!r} leaves some windows of {kernel[0]} x {kernel[1]} with nothing of `{x.name}`.",
            "Pad by less than the window's size.",
        )
    return _pool(x, kind, sliding, images, bool(ceil_mode), bool(count_include_pad))


def global_pool2d(x: Tensor, kind: str, layout: str = "NCHW") -> Tensor:
    """The "max" or "avg" of each whole channel, as images of 1 x 1."""
    images = Layout.of(x, layout)
    image = images.sizes(x)[2:]
    return _pool(x, kind, Window.over(x.name, image, image, 1, 0), images, False, True)


def _pool(x: Tensor, kind: str, window: Window, images: Layout, ceil_mode: bool, count_include_pad: bool) -> Tensor:
    if kind not in ("max", "avg"):
        raise DefinitionError(f"there is no pooling called {kind!r}.", 'Use "max" or "avg".')
    is_float = np.dtype(x.dtype).kind == "f"
    padded = window.padded(x, images, 0 if kind == "avg" else -math.inf if is_float else te.min_value(x.dtype))
    ry, rx = window.taps()

    def element(n: Any, c: Any, h: Any, w: Any) -> Any:
        pixel = images.read(padded, n, c, *window.under(h, w, ry, rx))
        if kind == "max":
            return te.max(pixel, axis=[ry, rx])
        return te.sum(pixel.astype(_wide_type(x.dtype, window)), axis=[ry, rx])

    options = (window.kernel, window.stride, window.padding, ceil_mode, count_include_pad, images.name, x.dtype)
    parts = {"padded": padded}
    about = described(
        "pool2d", ("pool2d", shape_of(x), kind, *options), parts, layout=images, window=window, data=padded
    )
    sizes = (*images.sizes(x)[:2], *window.output)
    pooled = images.compute(sizes, element, "max_pool" if kind == "max" else "window_sum", **about)
    if kind == "max":
        return pooled

    def average(n: Any, c: Any, h: Any, w: Any) -> Any:
        count = _counted(window, 0, h, count_include_pad) * _counted(window, 1, w, count_include_pad)
        return te.div(images.read(pooled, n, c, h, w), count.astype(pooled.dtype)).astype(x.dtype)

    return images.compute(sizes, average, "avg_pool", tag="elemwise")


def _wide_type(dtype: str, window: Window) -> str:
    """A type that holds the sum of a window."""
    narrow, taps = np.dtype(dtype), window.kernel[0] * window.kernel[1]
    if narrow.kind == "f" or narrow.itemsize == 8:
        return "float32" if dtype == "float16" else dtype
    return "int32" if isinstance(taps, int) and taps << 8 * narrow.itemsize < 1 << 31 else "int64"


def _counted(window: Window, side: int, position: Any, with_padding: bool) -> Any:
    """How many rows (side 0) or columns (side 1) of the window at `position` count in its average."""
    before, after = window.padding[side::2]
    start = position * window.stride[side] - before
    if with_padding:
        return te.min(start + window.kernel[side], window.image[side] + after) - start
    return te.min(start + window.kernel[side], window.image[side]) - te.max(start, 0)
