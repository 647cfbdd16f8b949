"""The operator table: each operator's type rule, its meaning in NumPy, and its spelling on every back end.

All operands of an operator have one type. Every operator is total: an integer divided by zero
gives 0 (`Checked` reports it), the lowest integer divided by -1 wraps, and a shift counts modulo
the width. `min` and `max` pass NaN on. `and` and `or` skip their right side when the left decides.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

# number: any type but bool.  integer: no floats.  float: integers become float32.
# compare: any type, gives bool.  logic: bool only.
Rule = Literal["number", "integer", "float", "compare", "logic"]


@dataclass(frozen=True, slots=True)
class Operator:
    """One row. A spelling is empty where the back end must compose the operator from others."""

    name: str
    rule: Rule
    numpy: Callable[..., Any]
    python: str  # a symbol, or a function that numba knows
    opencl: str  # a symbol, or a built-in function
    llvm: tuple[str, str, str]  # an instruction or intrinsic for floats, signed and unsigned integers
    precedence: int = 0  # Python's, for a symbol; 0 for a function
    commutes: bool = False


def _truncated_quotient(a: Any, b: Any) -> Any:
    return np.floor_divide(a - np.fmod(a, b), b)


def _round_half_away(a: Any) -> Any:
    whole = np.trunc(a)
    return np.where(np.abs(a - whole) == 0.5, whole + np.sign(a), np.rint(a))


def _shift(function: np.ufunc) -> Callable[..., Any]:
    return lambda a, b: function(a, b & (np.asarray(a).itemsize * 8 - 1))


def _popcount(a: Any) -> Any:
    a = np.asarray(a)
    return np.bitwise_count(a.view(f"uint{a.itemsize * 8}")).astype(a.dtype)


def _power(a: Any, b: Any) -> Any:
    """NumPy takes a square root for a lone exponent of 0.5, but IEEE's `pow` gives inf for -inf and 0.0 for -0.0."""
    loses_sign = (b == 0.5) & ((a == 0) | np.isinf(a))
    return np.power(np.where(loses_sign, np.abs(a), a), b)


def _erf(a: Any) -> Any:
    return np.vectorize(math.erf, otypes=[np.asarray(a).dtype])(a)


def _multiply_add(a: Any, b: Any, c: Any) -> Any:
    return a * b + c


def _math(name: str, numpy: Callable[..., Any], llvm: str = "") -> Operator:
    return Operator(name, "float", numpy, f"np.{numpy.__name__}", name, (llvm, "", ""))


_COMPOSED = ("", "", "")

_ROWS = [
    Operator("or", "logic", np.logical_or, "or", "||", ("", "or", "or"), 2, True),
    Operator("and", "logic", np.logical_and, "and", "&&", ("", "and", "and"), 3, True),
    Operator("not", "logic", np.logical_not, "not ", "!", _COMPOSED, 4),
    Operator("lt", "compare", np.less, "<", "<", ("fcmp olt", "icmp slt", "icmp ult"), 5),
    Operator("le", "compare", np.less_equal, "<=", "<=", ("fcmp ole", "icmp sle", "icmp ule"), 5),
    Operator("eq", "compare", np.equal, "==", "==", ("fcmp oeq", "icmp eq", "icmp eq"), 5, True),
    Operator("ne", "compare", np.not_equal, "!=", "!=", ("fcmp une", "icmp ne", "icmp ne"), 5, True),
    Operator("bitwise_or", "integer", np.bitwise_or, "|", "|", ("", "or", "or"), 6, True),
    Operator("bitwise_xor", "integer", np.bitwise_xor, "^", "^", ("", "xor", "xor"), 7, True),
    Operator("bitwise_and", "integer", np.bitwise_and, "&", "&", ("", "and", "and"), 8, True),
    Operator("shift_left", "integer", _shift(np.left_shift), "<<", "<<", ("", "shl", "shl"), 9),
    Operator("shift_right", "integer", _shift(np.right_shift), ">>", ">>", ("", "ashr", "lshr"), 9),
    Operator("add", "number", np.add, "+", "+", ("fadd", "add", "add"), 10, True),
    Operator("sub", "number", np.subtract, "-", "-", ("fsub", "sub", "sub"), 10),
    Operator("mul", "number", np.multiply, "*", "*", ("fmul", "mul", "mul"), 11, True),
    Operator("div", "float", np.divide, "/", "/", ("fdiv", "", ""), 11),
    Operator("floordiv", "integer", np.floor_divide, "//", "", ("", "", "udiv"), 11),
    Operator("floormod", "integer", np.mod, "%", "", ("", "", "urem"), 11),
    Operator("neg", "number", np.negative, "-", "-", ("fneg", "", ""), 12),
    Operator("bitwise_not", "integer", np.invert, "~", "~", _COMPOSED, 12),
    Operator("truncdiv", "integer", _truncated_quotient, "", "/", ("", "sdiv", "udiv")),
    Operator("truncmod", "integer", np.fmod, "np.fmod", "%", ("", "srem", "urem")),
    Operator("min", "number", np.minimum, "np.minimum", "min", ("", "llvm.smin", "llvm.umin"), commutes=True),
    Operator("max", "number", np.maximum, "np.maximum", "max", ("", "llvm.smax", "llvm.umax"), commutes=True),
    Operator("abs", "number", np.abs, "np.abs", "fabs", ("llvm.fabs", "", "")),
    Operator("popcount", "integer", _popcount, "", "popcount", ("", "llvm.ctpop", "llvm.ctpop")),
    Operator("round", "float", _round_half_away, "", "round", ("llvm.round", "", "")),
    Operator("erf", "float", _erf, "math.erf", "erf", _COMPOSED),
    Operator("fma", "float", _multiply_add, "", "fma", ("llvm.fmuladd", "", "")),
    _math("floor", np.floor, "llvm.floor"),
    _math("ceil", np.ceil, "llvm.ceil"),
    _math("trunc", np.trunc, "llvm.trunc"),
    _math("rint", np.rint, "llvm.rint"),
    _math("sqrt", np.sqrt, "llvm.sqrt"),
    _math("copysign", np.copysign, "llvm.copysign"),
    _math("fmod", np.fmod),
    Operator("pow", "float", _power, "np.power", "pow", _COMPOSED),
    _math("hypot", np.hypot),
    _math("exp", np.exp),
    _math("exp2", np.exp2),
    _math("log", np.log),
    _math("log2", np.log2),
    _math("log10", np.log10),
    _math("log1p", np.log1p),
    _math("sin", np.sin),
    _math("cos", np.cos),
    _math("tan", np.tan),
    _math("asin", np.arcsin),
    _math("acos", np.arccos),
    _math("atan", np.arctan),
    _math("atan2", np.arctan2),
    _math("sinh", np.sinh),
    _math("cosh", np.cosh),
    _math("tanh", np.tanh),
    _math("asinh", np.arcsinh),
    _math("acosh", np.arccosh),
    _math("atanh", np.arctanh),
]

OPERATORS = {row.name: row for row in _ROWS}
DIVISIONS = frozenset({"floordiv", "floormod", "truncdiv", "truncmod"})


def convert_array(values: Any, dtype: np.dtype[Any]) -> Any:
    """A cast. Integers wrap; a float truncates toward zero and saturates, and NaN gives 0."""
    values = np.asarray(values)
    if values.dtype.kind != "f" or dtype.kind not in "iu":
        return values.astype(dtype)
    wide, limits = values.astype("float64"), np.iinfo(dtype)
    low, high = wide <= limits.min, wide >= limits.max
    inside = np.where(low | high | np.isnan(wide), 0, wide).astype(dtype)
    return np.where(low, dtype.type(limits.min), np.where(high, dtype.type(limits.max), inside))
