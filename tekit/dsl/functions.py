"""The functions that expressions are written with, under TVM's names."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tekit.errors import DefinitionError
from tekit.ir import dtypes, index, promote, values
from tekit.ir.expr import Expr
from tekit.ir.promote import call, convert

__all__ = [
    "abs", "acos", "acosh", "add", "all", "any", "asin", "asinh", "atan", "atan2", "atanh", "bitwise_and",
    "bitwise_not", "bitwise_or", "bitwise_xor", "ceil", "ceildiv", "const", "copysign", "cos", "cosh", "div", "erf",
    "exp", "exp2", "exp10", "floor", "floordiv", "floormod", "fmod", "hypot", "if_then_else", "indexdiv",
    "indexmod", "infinity", "isfinite", "isinf", "isnan", "likely", "log", "log1p", "log2", "log10", "max_value",
    "min_value", "multiply", "nearbyint", "popcount", "pow", "power", "round", "rsqrt", "shift_left", "shift_right",
    "sigmoid", "sin", "sinh", "sqrt", "subtract", "tan", "tanh", "trunc", "truncdiv", "truncmod",
]  # fmt: skip


def _operator(name: str, arity: int, doc: str) -> Callable[..., Expr]:
    def function(*operands: object) -> Expr:
        if len(operands) != arity:
            wanted = "1 operand" if arity == 1 else f"{arity} operands"
            raise DefinitionError(f"{name} takes {wanted}, and was given {len(operands)}.")
        return call(name, *operands)

    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _math(name: str, arity: int = 1) -> Callable[..., Expr]:
    return _operator(name, arity, f"C's `{name}`. Integers become float32 first.")


exp, exp2, log, log2, log10, log1p = map(_math, ("exp", "exp2", "log", "log2", "log10", "log1p"))
sin, cos, tan, asin, acos, atan = map(_math, ("sin", "cos", "tan", "asin", "acos", "atan"))
sinh, cosh, tanh, asinh, acosh, atanh = map(_math, ("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"))
sqrt, erf = _math("sqrt"), _math("erf")
atan2, hypot, copysign, fmod = (_math(name, 2) for name in ("atan2", "hypot", "copysign", "fmod"))
power = pow = _operator("pow", 2, "`x` to the power `y`.")
floor = _operator("floor", 1, "Round down.")
ceil = _operator("ceil", 1, "Round up.")
trunc = _operator("trunc", 1, "Round toward zero.")
round = _operator("round", 1, "Round to the nearest whole number, and halves away from zero.")
nearbyint = _operator("rint", 1, "Round to the nearest whole number, and halves to the even one.")
abs = _operator("abs", 1, "The absolute value.")
popcount = _operator("popcount", 1, "How many bits are set.")
add = _operator("add", 2, "`a + b`.")
subtract = _operator("sub", 2, "`a - b`.")
multiply = _operator("mul", 2, "`a * b`.")
floordiv = indexdiv = _operator("floordiv", 2, "`a // b`: the quotient rounded down.")
floormod = indexmod = _operator("floormod", 2, "`a % b`: the remainder, with the sign of `b`.")
truncdiv = _operator("truncdiv", 2, "The quotient rounded toward zero, as in C.")
truncmod = _operator("truncmod", 2, "The remainder with the sign of `a`, as in C.")
bitwise_and = _operator("bitwise_and", 2, "`a & b`.")
bitwise_or = _operator("bitwise_or", 2, "`a | b`.")
bitwise_xor = _operator("bitwise_xor", 2, "`a ^ b`.")
bitwise_not = _operator("bitwise_not", 1, "`~a`.")
shift_left = _operator("shift_left", 2, "`a << b`. The count is taken modulo the type's width.")
shift_right = _operator("shift_right", 2, "`a >> b`. The count is taken modulo the type's width.")


def _is_float(*operands: object) -> bool:
    return builtins.any(convert(operand).type in dtypes.FLOATS for operand in operands)


def div(a: object, b: object) -> Expr:
    """C's `/`: a fraction for floats, and rounded toward zero for integers."""
    return call("div" if _is_float(a, b) else "truncdiv", a, b)


def ceildiv(a: object, b: object) -> Expr:
    """The quotient rounded up, for a positive `b`."""
    return call("floordiv", convert(a) + b - 1, b)


def rsqrt(x: object) -> Expr:
    """`1 / sqrt(x)`."""
    return call("div", 1, sqrt(x))


def sigmoid(x: object) -> Expr:
    """`1 / (1 + exp(-x))`."""
    value = convert(x) if _is_float(x) else promote.astype(x, "float32")  # before the sign, which an integer may lack
    return call("div", 1, 1 + exp(-value))


def exp10(x: object) -> Expr:
    """10 to the power `x`."""
    return call("pow", 10 if _is_float(x) else 10.0, x)


def isnan(x: object) -> Expr:
    """Whether `x` is not a number."""
    return call("ne", x, x)


def isinf(x: object) -> Expr:
    """Whether `x` is infinite, of either sign."""
    return call("eq", abs(x), infinity(convert(x).type)) if _is_float(x) else index.FALSE


def isfinite(x: object) -> Expr:
    """Whether `x` is neither infinite nor NaN."""
    return call("lt", abs(x), infinity(convert(x).type)) if _is_float(x) else index.TRUE


def all(*conditions: object) -> Expr:
    """Whether every condition holds. Those after a false one are not evaluated."""
    return values.all_of(map(promote.to_condition, conditions))


def any(*conditions: object) -> Expr:
    """Whether some condition holds. Those after a true one are not evaluated."""
    return values.any_of(map(promote.to_condition, conditions))


def if_then_else(cond: object, t: object, f: object) -> Expr:
    """`t` where `cond` holds, else `f`. The branch not taken reads nothing, so it may be out of range."""
    return promote.select(cond, t, f)


def likely(cond: object) -> Expr:
    """`cond` itself: tekit finds for itself the tiles on which a guard always holds."""
    return promote.to_condition(cond)


def const(value: object, dtype: object = None) -> Expr:
    """A constant of `dtype`; without one, an int is int32 and a float is float32."""
    if dtype is None:
        return convert(value)
    type = dtypes.parse(dtype)
    result = promote.astype(value, type)
    if isinstance(value, int | np.integer) and type in dtypes.INTEGERS and result.lo != int(value):
        raise DefinitionError(f"{value} does not fit in {type}.", "Use a wider type, or .astype to wrap it.")
    return result


def _limits(dtype: object) -> tuple[Any, Any]:
    type = dtypes.parse(dtype)
    return (float(np.finfo(type).min), float(np.finfo(type).max)) if type in dtypes.FLOATS else dtypes.LIMITS[type]


def min_value(dtype: object) -> Expr:
    """The lowest finite value of a type."""
    return const(_limits(dtype)[0], dtype)


def max_value(dtype: object) -> Expr:
    """The highest finite value of a type."""
    return const(_limits(dtype)[1], dtype)


def infinity(dtype: object) -> Expr:
    """Infinity, in a float type."""
    if dtypes.parse(dtype) not in dtypes.FLOATS:
        raise DefinitionError(f"{dtype} has no infinity.", "Use max_value.")
    return const(math.inf, dtype)
