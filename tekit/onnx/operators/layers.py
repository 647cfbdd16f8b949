"""Products, reductions, norms and attention."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tekit import ops, te
from tekit.dsl.compute import elementwise
from tekit.errors import DefinitionError
from tekit.onnx.operators.shapes import Numbers, computed, reshape, sides
from tekit.ops.conversions import converted, is_float, type_range, working_type
from tekit.te import Tensor
from tekit.tir import PrimExpr


def matmul(a: Tensor, b: Tensor, transpose_b: bool = False) -> Tensor:
    """As in NumPy, a vector stands for one row on the left and one column on the right."""
    left = ops.expand_dims(a, 0) if a.ndim == 1 else a
    right = ops.expand_dims(b, 1) if b.ndim == 1 else b
    product = ops.batch_matmul(left, right, transpose_b=transpose_b, out_dtype=a.dtype)
    added = [axis for axis, operand in ((-2, a), (-1, b)) if operand.ndim == 1]
    return ops.squeeze(product, added) if added else product


def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1,
    beta: float = 1,
    transA: int = 0,
    transB: int = 0,
) -> Tensor:
    if transA and a.ndim > 1:
        result = ops.batch_matmul(a, b, True, bool(transB), a.dtype)
    else:
        result = matmul(a, b, bool(transB))
    if alpha != 1:
        result *= alpha
    if c is not None and beta != 0:
        result += c if beta == 1 else c * beta
    return converted(result, a.dtype)


def attention(q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, *, scale: float, safe: bool) -> Tensor:
    return ops.attention(q, k, v, mask=mask, scale=scale, safe=safe)


def length(x: Tensor, axes: Numbers, keepdims: bool) -> Tensor:
    """The Euclidean norm."""
    wide = converted(x, working_type(x.dtype) if is_float(x.dtype) else "float64")
    return ops.sqrt(ops.sum(wide * wide, axes, keepdims))


def reduction(reduce: Callable[[Tensor, Numbers, bool], Tensor], empty: int) -> Callable[..., Tensor]:
    """A Reduce operator. Over no elements it gives 0, or for an `empty` of -1 or 1 the least or the greatest value."""

    def define(x: Tensor, *, axes: Numbers = (), keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        chosen = [axis % x.ndim for axis in axes or range(0 if noop_with_empty_axes else x.ndim)]
        if empty and 0 in [sides(x)[axis] for axis in chosen]:
            least, greatest = (-math.inf, math.inf) if is_float(x.dtype) else type_range(x.dtype)
            return ops.full(ops.sum(x, chosen, bool(keepdims)).shape, x.dtype, least if empty < 0 else greatest)
        if not chosen:  # the same as over a dimension of 1
            return converted(reduce(ops.expand_dims(x, 0), [0], False), x.dtype)
        return converted(reduce(x, chosen, bool(keepdims)), x.dtype)

    return define


def argmax(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
    return converted(ops.argmax(x, axis, bool(keepdims), bool(select_last_index)), "int64")


def cumulative_sum(x: Tensor, *, axis: Any, exclusive: int = 0, reverse: int = 0) -> Tensor:
    """Each sum is made afresh, which suits the short rows of positions that encoders use it for."""
    along = int(np.ravel(axis)[0]) % x.ndim

    def element(*at: PrimExpr) -> object:
        span = (at[along] + exclusive, sides(x)[along]) if reverse else (0, at[along] + 1 - exclusive)
        k = te.reduce_axis(span, "k")
        return te.sum(x(*at[:along], k, *at[along + 1 :]), k)

    return computed(sides(x), element, "cumulative_sum")


def softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    return ops.softmax(x, axis)


def log_softmax(x: Tensor, *, axis: int = -1) -> Tensor:
    """The largest's own share of the sum, 1, is kept out of it. So a logarithm near 0 keeps its digits."""
    wide = converted(x, working_type(x.dtype))
    shifted = wide - ops.max(wide, axis, keepdims=True)
    is_largest = ops.equal(shifted, 0)
    ties = ops.sum(ops.cast(is_largest, "int32"), axis, keepdims=True) - 1
    others = ops.sum(ops.where(is_largest, 0, ops.exp(shifted)), axis, keepdims=True) + ties
    return converted(shifted - elementwise(te.log1p, others, name="log1p"), x.dtype)


def _scaled(x: Tensor, scale: Tensor | None, bias: Tensor | None = None) -> Tensor:
    x = x if scale is None else x * scale
    return x if bias is None else x + bias


def layer_norm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> list[Tensor]:
    """The result, the mean, and one over the deviation. `stash_type` asks for float32 inside, as `ops` has at least."""
    axes, wide = list(range(axis % x.ndim, x.ndim)), converted(x, working_type(x.dtype))
    mean = ops.mean(wide, axes, keepdims=True)
    centred = wide - mean
    statistics = [mean, ops.rsqrt(ops.mean(centred * centred, axes, keepdims=True) + epsilon)]
    result = _scaled(ops.layer_norm(x, axis=axes, epsilon=epsilon), scale, bias)
    return [result, *[converted(each, "float32") for each in statistics]]


def rms_norm(
    x: Tensor, scale: Tensor | None = None, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return _scaled(ops.rms_norm(x, axis=list(range(axis % x.ndim, x.ndim)), epsilon=epsilon), scale)


def by_channel(values: Tensor, x: Tensor) -> Tensor:
    """A value for each channel, in a shape that broadcasts against the images `x`."""
    return reshape(values, shape=[*sides(values), *[1] * (x.ndim - 2)])


def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    training_mode: int = 0,
) -> Tensor:
    if training_mode:
        raise DefinitionError("it is in training mode.", "Export the model after model.eval().")
    factor = scale / ops.sqrt(variance + epsilon)
    return converted(_scaled(x - by_channel(mean, x), by_channel(factor, x), by_channel(bias, x)), x.dtype)


def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    normal = ops.layer_norm(x, axis=list(range(2, x.ndim)), epsilon=epsilon)
    return _scaled(normal, by_channel(scale, x), by_channel(bias, x))


def group_norm(
    x: Tensor, scale: Tensor, bias: Tensor, *, num_groups: int, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    normal = ops.layer_norm(ops.reshape(x, (x.shape[0], num_groups, -1)), epsilon=epsilon)
    return _scaled(ops.reshape(normal, x.shape), by_channel(scale, x), by_channel(bias, x))
