"""Operators whose every element comes from the same place in each operand, broadcast as in NumPy."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

from tekit import te, tir
from tekit.dsl.compute import elementwise
from tekit.ops.checks import need_tensor


def _apply(name: str, rule: Callable[..., Any], *operands: Any) -> Any:
    """A tensor of `rule`, or one expression when no operand is a tensor."""
    if any(isinstance(operand, te.Tensor) for operand in operands):
        return elementwise(rule, *operands, name=f"T_{name}")
    return rule(te.const(operands[0]), *operands[1:])


def _named(function: Any, name: str, doc: str) -> Any:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _unary(name: str, rule: Callable[[Any], Any], doc: str = "") -> Callable[[Any], te.Tensor]:
    def function(x: Any) -> Any:
        return _apply(name, rule, x)

    named: Callable[[Any], te.Tensor] = _named(function, name, doc or f"`{name}` of each element.")
    return named


def _binary(name: str, rule: Callable[[Any, Any], Any], doc: str) -> Callable[[Any, Any], te.Tensor]:
    def function(lhs: Any, rhs: Any) -> Any:
        return _apply(name, rule, lhs, rhs)

    named: Callable[[Any, Any], te.Tensor] = _named(function, name, f"{doc} Tensors and numbers broadcast together.")
    return named


def _sign(x: tir.PrimExpr) -> tir.PrimExpr:
    return te.if_then_else(x > 0, 1, te.if_then_else(x < 0, -1, x)).astype(x.dtype)


add = _binary("add", te.add, "`lhs + rhs`.")
subtract = _binary("subtract", te.subtract, "`lhs - rhs`.")
multiply = _binary("multiply", te.multiply, "`lhs * rhs`.")
divide = _binary("divide", te.div, "`lhs / rhs`, rounded toward zero for integers.")
floor_divide = _binary("floor_divide", te.floordiv, "`lhs // rhs`.")
mod = _binary("mod", te.truncmod, "The remainder, with the sign of `lhs`.")
floor_mod = _binary("floor_mod", te.floormod, "`lhs % rhs`, with the sign of `rhs`.")
power = _binary("power", te.power, "`lhs` to the power `rhs`.")
maximum = _binary("maximum", te.max, "The larger of the two, or NaN if either is.")
minimum = _binary("minimum", te.min, "The smaller of the two, or NaN if either is.")
left_shift = _binary("left_shift", te.shift_left, "`lhs << rhs`.")
right_shift = _binary("right_shift", te.shift_right, "`lhs >> rhs`.")
bitwise_and = _binary("bitwise_and", te.bitwise_and, "`lhs & rhs`.")
bitwise_or = _binary("bitwise_or", te.bitwise_or, "`lhs | rhs`.")
bitwise_xor = _binary("bitwise_xor", te.bitwise_xor, "`lhs ^ rhs`.")
logical_and = _binary("logical_and", te.all, "Whether both are true.")
logical_or = _binary("logical_or", te.any, "Whether either is true.")
logical_xor = _binary("logical_xor", lambda a, b: te.all(a) != te.all(b), "Whether just one is true.")
equal = _binary("equal", operator.eq, "`lhs == rhs`, as bool.")
not_equal = _binary("not_equal", operator.ne, "`lhs != rhs`, as bool.")
less = _binary("less", operator.lt, "`lhs < rhs`, as bool.")
less_equal = _binary("less_equal", operator.le, "`lhs <= rhs`, as bool.")
greater = _binary("greater", operator.gt, "`lhs > rhs`, as bool.")
greater_equal = _binary("greater_equal", operator.ge, "`lhs >= rhs`, as bool.")

identity = _unary("identity", lambda x: x, "A copy.")
negative = _unary("negative", operator.neg, "`-x`.")
sign = _unary("sign", _sign, "1 where `x` is positive, -1 where it is negative, and else `x` itself.")
bitwise_not = _unary("bitwise_not", te.bitwise_not, "`~x`.")
logical_not = _unary("logical_not", lambda x: tir.Not(te.all(x)), "Whether `x` is false.")
relu = _unary("relu", lambda x: te.max(x, te.const(0, x.dtype)), "`max(x, 0)`.")
round = _unary("round", te.round, "The nearest whole number; halves go away from zero.")
abs, floor, ceil = (_unary(name, getattr(te, name)) for name in ("abs", "floor", "ceil"))
exp, log, log2, log10 = (_unary(name, getattr(te, name)) for name in ("exp", "log", "log2", "log10"))
sqrt, rsqrt, sigmoid, erf = (_unary(name, getattr(te, name)) for name in ("sqrt", "rsqrt", "sigmoid", "erf"))
sin, cos, tan = (_unary(name, getattr(te, name)) for name in ("sin", "cos", "tan"))
asin, acos, atan = (_unary(name, getattr(te, name)) for name in ("asin", "acos", "atan"))
sinh, cosh, tanh = (_unary(name, getattr(te, name)) for name in ("sinh", "cosh", "tanh"))
asinh, acosh, atanh = (_unary(name, getattr(te, name)) for name in ("asinh", "acosh", "atanh"))
isnan, isinf, isfinite = (_unary(name, getattr(te, name)) for name in ("isnan", "isinf", "isfinite"))


def leaky_relu(x: te.Tensor, alpha: Any) -> Any:
    """`x` where it is positive, and `alpha * x` elsewhere."""
    return _apply("leaky_relu", lambda x, slope: te.if_then_else(x > 0, x, x * slope), x, alpha)


def relu_grad(x: te.Tensor, grad: te.Tensor) -> Any:
    """The gradient that reaches relu's input `x`: `grad` where `x` is positive, and 0 elsewhere."""
    return _apply("relu_grad", lambda x, grad: te.if_then_else(x > 0, grad, te.const(0, te.const(grad).dtype)), x, grad)


def cast(x: te.Tensor, dtype: Any) -> Any:
    """`x` as `dtype`. Integers wrap; a float is truncated toward zero and saturates."""
    return _apply("cast", lambda x: x.astype(dtype), x)


def clip(x: te.Tensor, a_min: Any, a_max: Any) -> Any:
    """`x` held between `a_min` and `a_max`, in its own type."""
    return _apply("clip", lambda x, low, high: te.min(te.max(x, low), high).astype(x.dtype), x, a_min, a_max)


def where(condition: te.Tensor, x: Any, y: Any) -> Any:
    """`x` where `condition` is true or not zero, and `y` elsewhere. All three broadcast together."""
    return _apply("where", te.if_then_else, condition, x, y)


def full(shape: Any, dtype: Any, fill_value: Any) -> te.Tensor:
    """A tensor with `fill_value` everywhere."""
    result: te.Tensor = te.compute(shape, lambda *_: te.const(fill_value, dtype), "T_full", "elemwise")
    return result


def full_like(x: te.Tensor, fill_value: Any) -> te.Tensor:
    """A tensor of the shape and type of `x`, with `fill_value` everywhere."""
    need_tensor("full_like", x)
    return full(x.shape, x.dtype, fill_value)
