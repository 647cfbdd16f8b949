"""Operators whose every element comes from the same place in each operand, broadcast as in NumPy."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import cast as assume_type

import numpy as np

from tekit import te, tir
from tekit.dsl.compute import elementwise
from tekit.errors import DefinitionError
from tekit.ops.aliases import DType, Extent, Scalar, TensorLike
from tekit.ops.checks import need_tensor
from tekit.ops.conversions import as_element, is_float, need_fit, number_of, type_range, working_type
from tekit.te import Tensor
from tekit.tir import PrimExpr

Body = Callable[..., PrimExpr]  # one element of the result, from one of each operand


def _apply(name: str, body: Body, first: TensorLike, *rest: TensorLike) -> Tensor:
    """A tensor of `body`. As in topi, scalars alone give one expression instead."""
    if any(isinstance(operand, Tensor) for operand in (first, *rest)):
        return elementwise(body, first, *rest, name=f"T_{name}")
    return assume_type(Tensor, body(te.const(first), *rest))


def _unary(name: str, body: Body, doc: str = "") -> Callable[[TensorLike], Tensor]:
    def function(x: TensorLike) -> Tensor:
        return _apply(name, body, x)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc or f"`{name}` of each element."
    return function


def _common_type(name: str, a: Scalar, b: Scalar) -> str:
    """The type in which an expression makes `a` and `b` meet, which must hold both."""
    dtype: str = te.max(a, b).dtype
    for operand in a, b:
        need_fit(name, "an operand", operand, dtype)
    return dtype


def _exact_type(name: str, a: Scalar, b: Scalar) -> str:
    """A type that holds both without rounding either, as in NumPy. A plain number takes a float's type."""
    types = []
    for operand, other in (a, b), (b, a):
        if (number := number_of(operand)) is None:
            types.append(te.const(operand).dtype)
        elif not is_float(te.const(other).dtype):
            types.append("float32" if isinstance(number, float) else np.min_scalar_type(int(number)).name)
    if not types or any(is_float(te.const(operand).dtype) for operand in (a, b)):
        return np.result_type(_common_type(name, a, b), *types).name
    dtype = np.result_type(*types).name
    return _common_type(name, a, b) if is_float(dtype) else dtype  # no integer type holds both uint64 and int64


def _compute(name: str, body: Body, a: Scalar, b: Scalar) -> PrimExpr:
    """For arithmetic, where an integer that is rounded to a float changes the result only by as much."""
    _common_type(name, a, b)
    return body(a, b)


def _compare(name: str, body: Body, a: Scalar, b: Scalar) -> PrimExpr:
    """For comparisons, where the last digit decides."""
    dtype = _exact_type(name, a, b)
    return body(te.const(a, dtype), te.const(b, dtype))


def _divide(name: str, body: Body, a: Scalar, b: Scalar) -> PrimExpr:
    """For whole quotients and remainders, which need every digit of an integer too."""
    dtype = _common_type(name, a, b)
    if not is_float(dtype):
        return body(a, b)
    exact = working_type(_exact_type(name, a, b))
    return body(te.const(a, exact), te.const(b, exact)).astype(dtype)


def _combine_truths(name: str, body: Body, a: Scalar, b: Scalar) -> PrimExpr:
    """For logic, where each side is tested in its own type."""
    return body(te.all(a), te.all(b))


def _binary(
    name: str, body: Body, doc: str, promote: Callable[[str, Body, Scalar, Scalar], PrimExpr] = _compute
) -> Callable[[TensorLike, TensorLike], Tensor]:
    def function(lhs: TensorLike, rhs: TensorLike) -> Tensor:
        return _apply(name, functools.partial(promote, name, body), lhs, rhs)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = f"{doc} Tensors and numbers broadcast together."
    return function


def _sign(x: PrimExpr) -> PrimExpr:
    return te.if_then_else(x > 0, 1, te.if_then_else(x < 0, -1, x)).astype(x.dtype)


def _sigmoid(x: PrimExpr) -> PrimExpr:
    """An integer becomes a float before it is negated, which could wrap."""
    dtype = x.dtype if is_float(x.dtype) else "float32"
    return te.sigmoid(x.astype(working_type(dtype))).astype(dtype)


add = _binary("add", te.add, "`lhs + rhs`.")
subtract = _binary("subtract", te.subtract, "`lhs - rhs`.")
multiply = _binary("multiply", te.multiply, "`lhs * rhs`.")
divide = _binary("divide", te.div, "`lhs / rhs`, rounded toward zero for integers.")
floor_divide = _binary("floor_divide", te.floordiv, "`lhs // rhs`.", _divide)
mod = _binary("mod", te.truncmod, "The remainder, with the sign of `lhs`.", _divide)
floor_mod = _binary("floor_mod", te.floormod, "`lhs % rhs`, with the sign of `rhs`.", _divide)
power = _binary("power", te.power, "`lhs` to the power `rhs`.")
maximum = _binary("maximum", te.max, "The larger of the two, or NaN if either is.")
minimum = _binary("minimum", te.min, "The smaller of the two, or NaN if either is.")
left_shift = _binary("left_shift", te.shift_left, "`lhs << rhs`.")
right_shift = _binary("right_shift", te.shift_right, "`lhs >> rhs`.")
bitwise_and = _binary("bitwise_and", te.bitwise_and, "`lhs & rhs`.")
bitwise_or = _binary("bitwise_or", te.bitwise_or, "`lhs | rhs`.")
bitwise_xor = _binary("bitwise_xor", te.bitwise_xor, "`lhs ^ rhs`.")
logical_and = _binary("logical_and", te.all, "Whether both are true.", _combine_truths)
logical_or = _binary("logical_or", te.any, "Whether either is true.", _combine_truths)
logical_xor = _binary("logical_xor", operator.ne, "Whether just one is true.", _combine_truths)
equal = _binary("equal", operator.eq, "`lhs == rhs`, as bool.", _compare)
not_equal = _binary("not_equal", operator.ne, "`lhs != rhs`, as bool.", _compare)
less = _binary("less", operator.lt, "`lhs < rhs`, as bool.", _compare)
less_equal = _binary("less_equal", operator.le, "`lhs <= rhs`, as bool.", _compare)
greater = _binary("greater", operator.gt, "`lhs > rhs`, as bool.", _compare)
greater_equal = _binary("greater_equal", operator.ge, "`lhs >= rhs`, as bool.", _compare)

identity = _unary("identity", lambda x: x, "A copy.")
negative = _unary("negative", operator.neg, "`-x`.")
sign = _unary("sign", _sign, "1 where `x` is positive, -1 where it is negative, and else `x` itself.")
bitwise_not = _unary("bitwise_not", te.bitwise_not, "`~x`.")
logical_not = _unary("logical_not", lambda x: tir.Not(te.all(x)), "Whether `x` is false.")
relu = _unary("relu", lambda x: te.max(x, te.const(0, x.dtype)), "`max(x, 0)`.")
round = _unary("round", te.round, "The nearest whole number; halves go away from zero.")
abs, floor, ceil = (_unary(name, getattr(te, name)) for name in ("abs", "floor", "ceil"))
exp, log, log2, log10 = (_unary(name, getattr(te, name)) for name in ("exp", "log", "log2", "log10"))
sigmoid = _unary("sigmoid", _sigmoid, "`1 / (1 + exp(-x))`.")
sqrt, rsqrt, erf = (_unary(name, getattr(te, name)) for name in ("sqrt", "rsqrt", "erf"))
sin, cos, tan = (_unary(name, getattr(te, name)) for name in ("sin", "cos", "tan"))
asin, acos, atan = (_unary(name, getattr(te, name)) for name in ("asin", "acos", "atan"))
sinh, cosh, tanh = (_unary(name, getattr(te, name)) for name in ("sinh", "cosh", "tanh"))
asinh, acosh, atanh = (_unary(name, getattr(te, name)) for name in ("asinh", "acosh", "atanh"))
isnan, isinf, isfinite = (_unary(name, getattr(te, name)) for name in ("isnan", "isinf", "isfinite"))


def leaky_relu(x: Tensor, alpha: TensorLike) -> Tensor:
    """`x` where it is positive, and `alpha * x` elsewhere. Floats keep their type."""

    def body(x: PrimExpr, slope: Scalar) -> PrimExpr:
        if not is_float(x.dtype):
            return te.if_then_else(x > 0, x, _compute("leaky_relu", te.multiply, x, slope))
        return te.if_then_else(x > 0, x, (x.astype(working_type(x.dtype)) * slope).astype(x.dtype))

    return _apply("leaky_relu", body, x, alpha)


def gelu(x: TensorLike, approximate: str = "none") -> Tensor:
    """`x` times the normal distribution's share below `x`: by `erf`, or with `approximate="tanh"` by a cubic's tanh."""
    if approximate not in ("none", "tanh"):
        raise DefinitionError(f"gelu has no approximation called {approximate!r}.", 'Use "none" or "tanh".')

    def body(given: PrimExpr) -> PrimExpr:
        dtype = given.dtype if is_float(given.dtype) else "float32"
        x = given.astype(working_type(dtype))
        if approximate == "none":
            share = (1 + te.erf(x * te.const(math.sqrt(0.5), x.dtype))) * 0.5
        else:  # (1 + tanh(u)) / 2 is sigmoid(2 u), in which nothing cancels
            cubic = x * (1 + x * x * te.const(0.044715, x.dtype))
            share = te.sigmoid(cubic * te.const(math.sqrt(8 / math.pi), x.dtype))
        return (x * share).astype(dtype)

    return _apply("gelu", body, x)


def relu_grad(x: Tensor, grad: Tensor) -> Tensor:
    """The gradient that reaches relu's input `x`: `grad` where `x` is positive, and 0 elsewhere."""
    return _apply("relu_grad", lambda x, grad: te.if_then_else(x > 0, grad, te.const(0, te.const(grad).dtype)), x, grad)


def cast(x: Tensor, dtype: DType) -> Tensor:
    """`x` as `dtype`. Integers wrap; a float is truncated toward zero and saturates."""
    return _apply("cast", lambda x: x.astype(dtype), x)


def clip(x: Tensor, a_min: TensorLike, a_max: TensorLike) -> Tensor:
    """`x` held between `a_min` and `a_max`, in its own type. A limit beyond that type's range holds nothing back."""

    def body(x: PrimExpr, low: Scalar, high: Scalar) -> PrimExpr:
        if is_float(x.dtype):  # rounding the limits is the same as rounding the result
            low, high = te.const(low, x.dtype), te.const(high, x.dtype)
        else:
            least, most = type_range(x.dtype)
            if (number := number_of(low)) is not None:
                low = max(number, least)
            if (number := number_of(high)) is not None:
                high = min(number, most)
            low, high = as_element("clip", "a_min", low, x.dtype), as_element("clip", "a_max", high, x.dtype)
        clipped: PrimExpr = te.min(te.max(x, low), high)
        return clipped

    return _apply("clip", body, x, a_min, a_max)


def where(condition: Tensor, x: TensorLike, y: TensorLike) -> Tensor:
    """`x` where `condition` is true or not zero, and `y` elsewhere. All three broadcast together."""

    def body(test: PrimExpr, x: Scalar, y: Scalar) -> PrimExpr:
        return _compute("where", functools.partial(te.if_then_else, test), x, y)

    return _apply("where", body, condition, x, y)


def full(shape: Extent | Sequence[Extent], dtype: DType, fill_value: Scalar) -> Tensor:
    """A tensor with `fill_value` everywhere."""
    value = as_element("full", "fill_value", fill_value, dtype)
    result: Tensor = te.compute(shape, lambda *_: value, "T_full", "elemwise")
    return result


def full_like(x: Tensor, fill_value: Scalar) -> Tensor:
    """A tensor of the shape and type of `x`, with `fill_value` everywhere."""
    need_tensor("full_like", x)
    return full(x.shape, x.dtype, fill_value)
