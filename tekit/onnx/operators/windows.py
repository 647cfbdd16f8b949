"""Convolution and pooling. On images they are those of `ops`, and in other ranks they are written out here.

The layout pass sets `layout` and `algorithm`, which are no attributes of ONNX's.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tekit import ops, te
from tekit.errors import DefinitionError
from tekit.onnx.operators.layers import by_channel
from tekit.onnx.operators.shapes import Numbers, computed, sides
from tekit.ops.conversions import converted, is_float, working_type
from tekit.te import Tensor
from tekit.tir import IterVar, PrimExpr


@dataclass(frozen=True, slots=True)
class Side:
    """How a window slides along one dimension."""

    size: int
    kernel: int
    stride: int
    dilation: int
    before: int
    after: int
    positions: int

    def place(self, position: Any, tap: Any) -> Any:
        """Where a tap of the window at `position` lies, counted from the start of the unpadded data."""
        return position * self.stride + tap * self.dilation - self.before


def _slide(
    image: Numbers, kernel: Numbers, strides: Numbers, dilations: Numbers, pads: Numbers, auto_pad: str, ceil: int = 0
) -> list[Side]:
    if auto_pad not in ("NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"):
        raise DefinitionError(f"there is no auto_pad called {auto_pad!r}.")
    rank, found = len(image), []
    for axis, (size, taps) in enumerate(zip(image, kernel, strict=True)):
        stride, dilation = strides[axis] if strides else 1, dilations[axis] if dilations else 1
        before, after = pads[axis::rank] if pads else (0, 0)
        span = (taps - 1) * dilation + 1
        if auto_pad.startswith("SAME"):
            total = max((math.ceil(size / stride) - 1) * stride + span - size, 0)
            before = total // 2 if auto_pad == "SAME_UPPER" else total - total // 2
            after = total - before
        last = (before + size + after - span) // stride
        if ceil:  # the last window may overhang the end, but must start inside the data
            last = min(math.ceil((before + size + after - span) / stride), (before + size - 1) // stride)
        if last < 0:
            raise DefinitionError(f"a window of {span} does not fit on a padded side of {before + size + after}.")
        found.append(Side(size, taps, stride, dilation, before, after, last + 1))
    return found


def _image(x: Tensor, layout: str) -> Numbers:
    return sides(x)[1:3] if layout == "NHWC" else sides(x)[2:]


def _padding(window: Sequence[Side]) -> tuple[int, ...]:
    return (*[side.before for side in window], *[side.after for side in window])


def _taps(window: Sequence[Side]) -> list[IterVar]:
    return [te.reduce_axis((0, side.kernel), f"r{axis}") for axis, side in enumerate(window)]


def _under(window: Sequence[Side], positions: Sequence[Any], taps: Sequence[Any]) -> tuple[list[Any], PrimExpr]:
    """The indices under a tap, and whether they are inside the data."""
    places = [side.place(position, tap) for side, position, tap in zip(window, positions, taps, strict=True)]
    return places, te.all(*[te.all(at >= 0, at < side.size) for at, side in zip(places, window, strict=True)])


def conv(
    x: Tensor,
    w: Tensor,
    bias: Tensor | None = None,
    *,
    kernel_shape: Numbers = (),
    strides: Numbers = (),
    dilations: Numbers = (),
    pads: Numbers = (),
    auto_pad: str = "NOTSET",
    group: int = 1,
    layout: str = "NCHW",
    algorithm: str = "direct",
) -> Tensor:
    kernel = sides(w)[:2] if layout == "NHWC" else sides(w)[2:]
    if tuple(kernel_shape) not in ((), kernel):
        raise DefinitionError(f"its kernel_shape is {kernel_shape}, but its filters are {kernel}.")
    window = _slide(_image(x, layout), kernel, strides, dilations, pads, auto_pad)
    if x.ndim == 4:
        options = tuple(strides) or 1, _padding(window), tuple(dilations) or 1
        result = ops.conv2d(x, w, *options, layout, algorithm, groups=group, cold_weights=True)
    else:
        result = _convolved(x, w, window, group)
    if bias is not None:
        result += bias if layout == "NHWC" else by_channel(bias, x)
    return result


def _convolved(x: Tensor, w: Tensor, window: list[Side], groups: int) -> Tensor:
    (batch, channels), (outputs, depth), dtype = sides(x)[:2], sides(w)[:2], working_type(x.dtype)
    if channels != depth * groups or outputs % groups:
        raise DefinitionError(f"{outputs} filters of {depth} channels do not fit {channels} in {groups} groups.")
    padded = ops.pad(x, [0, 0, *[side.before for side in window]], [0, 0, *[side.after for side in window]])
    rc, taps = te.reduce_axis((0, depth), "rc"), _taps(window)

    def element(n: PrimExpr, c: PrimExpr, *at: PrimExpr) -> object:
        places = [side.place(i, tap) + side.before for side, i, tap in zip(window, at, taps, strict=True)]
        pixel = padded(n, c // (outputs // groups) * depth + rc, *places)
        return te.sum(pixel.astype(dtype) * w(c, rc, *taps).astype(dtype), [rc, *taps])

    return converted(computed([batch, outputs, *[side.positions for side in window]], element, "conv"), x.dtype)


def is_plain_pool(rank: int, attributes: Any) -> bool:
    """Whether `ops.pool2d` has this pooling: on images, with no gaps, and with some data in every window."""
    widest = max(attributes.get("pads") or [0])
    return rank == 4 and max(attributes.get("dilations") or [1]) == 1 and widest < min(attributes["kernel_shape"])


def _pooled(x: Tensor, window: list[Side], reduce: Callable[..., object], name: str) -> Tensor:
    """`reduce(result's indices, indices under a tap, axis=, where=)`, over the taps that are inside the data."""
    taps = _taps(window)

    def element(*at: PrimExpr) -> object:
        places, inside = _under(window, at[2:], taps)
        return reduce(at, [*at[:2], *places], axis=taps, where=inside)

    return computed([*sides(x)[:2], *[side.positions for side in window]], element, name)


def max_pool(
    x: Tensor,
    *,
    kernel_shape: Numbers,
    strides: Numbers = (),
    dilations: Numbers = (),
    pads: Numbers = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    storage_order: int = 0,
    layout: str = "NCHW",
) -> list[Tensor]:
    """The maxima, and where each is among all of `x`. With `storage_order`, places count down the columns."""
    window = _slide(_image(x, layout), kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    if is_plain_pool(x.ndim, {"kernel_shape": kernel_shape, "dilations": dilations, "pads": pads}):
        options = tuple(kernel_shape), tuple(strides) or 1, _padding(window), bool(ceil_mode)
        maxima = ops.pool2d(x, "max", *options, layout=layout)
    else:
        maxima = _pooled(x, window, lambda _, under, **over: te.max(x(*under), **over), "max_pool")
    if layout == "NHWC":
        return [maxima]

    def first_largest(at: Sequence[PrimExpr], under: Sequence[PrimExpr], **over: Any) -> object:
        spatial = range(2, x.ndim)
        place = te.const(0, "int64")
        for axis in 0, 1, *(reversed(spatial) if storage_order else spatial):
            place = place * sides(x)[axis] + under[axis]
        return te.min(te.if_then_else(x(*under) == maxima(*at), place, te.max_value("int64")), **over)

    return [maxima, _pooled(x, window, first_largest, "places")]


def average_pool(
    x: Tensor,
    *,
    kernel_shape: Numbers,
    strides: Numbers = (),
    dilations: Numbers = (),
    pads: Numbers = (),
    auto_pad: str = "NOTSET",
    ceil_mode: int = 0,
    count_include_pad: int = 0,
    layout: str = "NCHW",
) -> Tensor:
    window = _slide(_image(x, layout), kernel_shape, strides, dilations, pads, auto_pad, ceil_mode)
    if is_plain_pool(x.ndim, {"kernel_shape": kernel_shape, "dilations": dilations, "pads": pads}):
        options = tuple(kernel_shape), tuple(strides) or 1, _padding(window), bool(ceil_mode)
        return ops.pool2d(x, "avg", *options, bool(count_include_pad), layout)
    dtype = working_type(x.dtype) if is_float(x.dtype) else x.dtype
    sums = _pooled(x, window, lambda _, under, **over: te.sum(x(*under).astype(dtype), **over), "window_sum")

    def counted(side: Side, position: PrimExpr) -> Any:
        """How many taps lie on the data, or on its padding too."""
        low, high = (-side.before, side.size + side.after) if count_include_pad else (0, side.size)
        start = side.place(position, 0)
        first, end = (te.ceildiv(limit - start, side.dilation) for limit in (low, high))
        return te.min(end, side.kernel) - te.max(first, 0)

    def element(*at: PrimExpr) -> object:
        count = math.prod(counted(side, position) for side, position in zip(window, at[2:], strict=True))
        return (sums(*at) / te.const(count).astype(dtype)).astype(x.dtype)

    return computed(sides(sums), element, "average_pool")


def global_pool(reduce: Callable[..., Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: reduce(x, list(range(2, x.ndim)), keepdims=True)
