"""The elementwise operators whose names or options differ from those of `ops`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import onnx

from tekit import ops, te
from tekit.dsl.compute import elementwise
from tekit.ops.conversions import converted, is_float, working_type
from tekit.te import Tensor
from tekit.tir import PrimExpr


def _formula(name: str, x: Tensor, body: Callable[[PrimExpr], Any]) -> Tensor:
    """`body` of each element, worked out in float32 at least."""
    return elementwise(lambda value: body(value.astype(working_type(x.dtype))).astype(x.dtype), x, name=name)


def of_all(combine: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    """An operator on any number of operands."""
    return lambda *operands: functools.reduce(combine, operands) if len(operands) > 1 else ops.identity(*operands)


def cast(x: Tensor, *, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """`saturate` and `round_mode` concern only the 8-bit floats, which are refused."""
    return ops.cast(x, onnx.helper.tensor_dtype_to_np_dtype(to).name)


def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1, round_mode: str = "up") -> Tensor:
    return ops.cast(x, like.dtype)


def clip(x: Tensor, low: Tensor | None = None, high: Tensor | None = None) -> Tensor:
    if low is None:
        return ops.identity(x) if high is None else ops.minimum(x, high)
    return ops.maximum(x, low) if high is None else ops.clip(x, low, high)


def elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return _formula("elu", x, lambda v: te.if_then_else(v < 0, (te.exp(v) - 1) * alpha, v))


def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return ops.gelu(x, approximate)


def _ramp(v: PrimExpr, slope: float, offset: float) -> Any:
    return te.min(te.max(v * te.const(slope, v.dtype) + offset, 0), 1)


def hard_sigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return _formula("hard_sigmoid", x, lambda v: _ramp(v, alpha, beta))


def hard_swish(x: Tensor) -> Tensor:
    return _formula("hard_swish", x, lambda v: v * _ramp(v, 1 / 6, 0.5))


def swish(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return _formula("swish", x, lambda v: v / (1 + te.exp(v * -alpha)))


def softplus(x: Tensor) -> Tensor:
    return _formula("softplus", x, lambda v: te.max(v, 0) + te.log1p(te.exp(-te.abs(v))))


def reciprocal(x: Tensor) -> Tensor:
    return _formula("reciprocal", x, lambda v: 1 / v)


def round_to_even(x: Tensor) -> Tensor:
    return _formula("round", x, te.nearbyint)


def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    def body(v: PrimExpr) -> PrimExpr:
        return te.all(te.isinf(v), te.if_then_else(v < 0, bool(detect_negative), bool(detect_positive)))

    return elementwise(body, x, name="is_inf")


def leaky_relu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return ops.leaky_relu(x, alpha)


def prelu(x: Tensor, slope: Tensor) -> Tensor:
    return ops.leaky_relu(x, slope)


def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return ops.mod(a, b) if fmod else ops.floor_mod(a, b)


def power(base: Tensor, exponent: Tensor) -> Tensor:
    """The result has the base's type. Other types meet in float64."""
    common = base.dtype if base.dtype == exponent.dtype and is_float(base.dtype) else "float64"
    return converted(ops.power(converted(base, common), converted(exponent, common)), base.dtype)
