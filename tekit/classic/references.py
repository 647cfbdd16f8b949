"""`topi.testing`: the NumPy versions of operators that tutorials check their results against."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tekit.ops.basic import get_pad_tuple

Values = NDArray[Any]
Sizes = int | Sequence[int]  # one for all sides, or one for each


def conv2d_nchw_python(a_np: Values, w_np: Values, stride: Sizes, padding: Sizes | str, groups: int = 1) -> Values:
    """Convolve NCHW data with OIHW weights."""
    top, left, bottom, right = map(int, get_pad_tuple(padding, w_np.shape[2:]))
    down, across = np.broadcast_to(stride, 2)
    padded = np.pad(a_np, [(0, 0), (0, 0), (top, bottom), (left, right)])
    windows = np.lib.stride_tricks.sliding_window_view(padded, w_np.shape[2:], (2, 3))[:, :, ::down, ::across]
    wide = np.result_type(a_np, w_np, np.int64)
    parts = [
        np.einsum("nchwrs,kcrs->nkhw", data, weights, dtype=wide, optimize=True)
        for data, weights in zip(np.split(windows, groups, 1), np.split(w_np.astype(wide), groups), strict=True)
    ]
    result = np.concatenate(parts, 1)
    return result.astype(a_np.dtype) if a_np.dtype.kind == "f" else result


def conv2d_nhwc_python(a_np: Values, w_np: Values, stride: Sizes, padding: Sizes | str, groups: int = 1) -> Values:
    """Convolve NHWC data with HWIO weights."""
    nchw = conv2d_nchw_python(a_np.transpose(0, 3, 1, 2), w_np.transpose(3, 2, 0, 1), stride, padding, groups)
    return nchw.transpose(0, 2, 3, 1)


def conv2d_hwcn_python(a_np: Values, w_np: Values, stride: Sizes, padding: Sizes | str) -> Values:
    """Convolve HWCN data with HWIO weights."""
    return conv2d_nhwc_python(a_np.transpose(3, 0, 1, 2), w_np, stride, padding).transpose(1, 2, 3, 0)


def depthwise_conv2d_python_nchw(input_np: Values, filter_np: Values, stride: Sizes, padding: Sizes | str) -> Values:
    """Convolve each channel of NCHW data with its own filters, given as (channel, multiplier, height, width)."""
    return conv2d_nchw_python(input_np, filter_np.reshape(-1, 1, *filter_np.shape[2:]), stride, padding, len(filter_np))


def depthwise_conv2d_python_nhwc(input_np: Values, filter_np: Values, stride: Sizes, padding: Sizes | str) -> Values:
    """The same for NHWC data, and filters given as (height, width, channel, multiplier)."""
    nchw = depthwise_conv2d_python_nchw(
        input_np.transpose(0, 3, 1, 2), filter_np.transpose(2, 3, 0, 1), stride, padding
    )
    return nchw.transpose(0, 2, 3, 1)


def dilate_python(input_np: Values, strides: Sequence[int], dilation_value: float = 0.0) -> Values:
    """Spread the elements `strides` apart."""
    shape = [(extent - 1) * stride + 1 for extent, stride in zip(input_np.shape, strides, strict=True)]
    result = np.full(shape, dilation_value, input_np.dtype)
    result[tuple(slice(None, None, stride) for stride in strides)] = input_np
    return result


def log_softmax_python(a_np: Values, axis: int = 1) -> Values:
    """The logarithm of the softmax along `axis`."""
    shifted = a_np - a_np.max(axis, keepdims=True)
    result: Values = shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))
    return result


def softmax_python(a_np: Values, axis: int = 1) -> Values:
    """The softmax along `axis`."""
    return np.exp(log_softmax_python(a_np, axis))


def batch_matmul(
    x: Values, y: Values, out_dtype: str | None = None, trans_x: bool = False, trans_y: bool = True
) -> Values:
    """A product for each of a batch of matrices. The second is read transposed unless told otherwise."""
    x, y = (side.astype(out_dtype or x.dtype) for side in (x, y))
    result: Values = (x.swapaxes(1, 2) if trans_x else x) @ (y.swapaxes(1, 2) if trans_y else y)
    return result


def strided_slice_python(
    data: Values,
    begin: Sequence[int],
    end: Sequence[int],
    strides: Sequence[int] | None,
    slice_mode: str = "end",
    axes: Sequence[int] | None = None,
) -> Values:
    """A slice of `data`. In the mode "size", `end` holds its extents, with -1 for all the rest."""
    parts = [slice(None)] * data.ndim
    ranges = zip_longest(begin, end, strides or ())
    for axis, (first, last, stride) in zip(axes or range(data.ndim), ranges, strict=False):
        if slice_mode == "size":
            last, stride = None if last is None or last < 0 else (first or 0) + last, None
        parts[axis] = slice(first, last, stride)
    return data[tuple(parts)]


def adaptive_pool(np_data: Values, out_size: Sequence[int], pool_type: str, layout: str) -> Values:
    """The "max" or "avg" of each cell of a grid of `out_size` over each channel."""
    reduce = getattr(np, {"max": "max", "avg": "mean"}[pool_type])
    result = np_data
    for axis, count in zip([layout.index(side) for side in "DHW" if side in layout], out_size, strict=True):
        size = np_data.shape[axis]
        cells = [range(cell * size // count, math.ceil((cell + 1) * size / count)) for cell in range(count)]
        result = np.stack([reduce(result.take(cell, axis), axis) for cell in cells], axis)
    return result.astype(np_data.dtype)
