"""Plain NumPy versions of convolution and pooling, in NCHW and wide types, and conversions to the other layouts."""

import math

import numpy as np

LAYOUTS = ("NCHW", "NHWC", "HWCN", "NCHWc")


def images_as(layout, x, block=1):
    if layout == "NCHWc":
        n, c, h, w = x.shape
        return np.ascontiguousarray(x.reshape(n, c // block, block, h, w).transpose(0, 1, 3, 4, 2))
    return np.ascontiguousarray(np.einsum(f"NCHW->{layout}", x))


def filters_as(layout, w, in_block=1, out_block=1):
    if layout == "NCHWc":
        o, i, rows, columns = w.shape
        blocked = w.reshape(o // out_block, out_block, i // in_block, in_block, rows, columns)
        return np.ascontiguousarray(blocked.transpose(0, 2, 4, 5, 3, 1))
    return w if layout == "NCHW" else np.ascontiguousarray(w.transpose(2, 3, 1, 0))


def depthwise_filters_as(layout, w, block=1):
    """From (channels, multiplier, rows, columns)."""
    if layout == "NCHWc":
        return np.ascontiguousarray(w.reshape(-1, block, *w.shape[1:]).transpose(0, 2, 3, 4, 1))
    return w if layout == "NCHW" else np.ascontiguousarray(w.transpose(2, 3, 0, 1))


def _wide(x):
    return x.astype("float64" if x.dtype.kind == "f" else "int64")


def _windows(x, kernel, stride, padding, dilation):
    """(n, c, h, w, row, column)"""
    top, left, bottom, right = padding
    padded = np.pad(_wide(x), [(0, 0), (0, 0), (top, bottom), (left, right)])
    span = [(side - 1) * gap + 1 for side, gap in zip(kernel, dilation, strict=True)]
    every = np.lib.stride_tricks.sliding_window_view(padded, span, axis=(2, 3))
    return every[:, :, :: stride[0], :: stride[1], :: dilation[0], :: dilation[1]]


def conv2d(x, w, stride=(1, 1), padding=(0, 0, 0, 0), dilation=(1, 1)):
    return np.einsum("nchwrs,ocrs->nohw", _windows(x, w.shape[2:], stride, padding, dilation), _wide(w), optimize=True)


def depthwise_conv2d(x, w, stride=(1, 1), padding=(0, 0, 0, 0), dilation=(1, 1)):
    y = np.einsum("nchwrs,cmrs->ncmhw", _windows(x, w.shape[2:], stride, padding, dilation), _wide(w))
    return y.reshape(len(x), -1, *y.shape[3:])


def pool2d(x, kind, window, stride, padding=(0, 0, 0, 0), ceil_mode=False, count_include_pad=True):
    def ranges(size, side, step, before, after):
        count = (math.ceil if ceil_mode else math.floor)((size + before + after - side) / step) + 1
        starts = [at for at in range(-before, count * step - before, step) if at < size]
        return [(slice(max(at, 0), at + side), min(at + side, size + after) - at) for at in starts]

    rows, columns = (ranges(x.shape[2 + d], window[d], stride[d], padding[d], padding[d + 2]) for d in (0, 1))
    y = np.empty((*x.shape[:2], len(rows), len(columns)), x.dtype)
    for h, (down, height) in enumerate(rows):
        for w, (across, width) in enumerate(columns):
            part = _wide(x[:, :, down, across])
            total, count = part.sum((2, 3)), height * width if count_include_pad else part[0, 0].size
            mean = total / count if x.dtype.kind == "f" else np.sign(total) * (abs(total) // count)
            y[:, :, h, w] = part.max((2, 3)) if kind == "max" else mean
    return y
