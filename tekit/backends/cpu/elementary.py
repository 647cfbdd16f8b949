"""exp, log and their relatives as straight-line arithmetic, so that a whole vector is done at once.

Each brings its argument into a small range, sums a short series there, and undoes the first step.
The functions that are not here go to the C library, one lane at a time.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from decimal import Decimal
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from tekit.backends.cpu.ssa import Builder, Value, constant


class Format(NamedTuple):
    integer: str  # of the same width
    fraction: int  # bits
    bias: int
    exp_terms: int
    log_terms: int


_FORMATS = {"float": Format("i32", 23, 127, 7, 4), "double": Format("i64", 52, 1023, 13, 10)}
_LN2 = Decimal(2).ln()
# Few enough bits that a product with any exponent is exact, and the rest.
_LN2_HIGH = round(_LN2 * 2**12) / 2**12
_LN2_LOW = float(_LN2 - Decimal(_LN2_HIGH))
_HALF_PI_HIGH = round(math.pi * 2**31) / 2**32
_HALF_PI_LOW = math.pi / 2 - _HALF_PI_HIGH + math.cos(math.pi / 2)  # the cosine is what math.pi / 2 lacks
_LARGEST_ANGLE = 2.0**20


def apply(code: Builder, name: str, operands: Sequence[Value]) -> Value:
    """The function that the operator table calls `name`."""
    x = operands[0]
    if name in _BOTH_WIDTHS:
        return _BOTH_WIDTHS[name](code, x)
    if name == "erf" and x.kind == "float":
        return _erf(code, x)
    if name in ("sin", "cos") and x.kind == "float" and x.lanes > 1:
        huge = code.any(code.binary("fcmp ogt", code.intrinsic("llvm.fabs", x), _LARGEST_ANGLE))
        return code.choose(huge, lambda: _from_library(code, name, [x]), lambda: _sine(code, x, int(name == "cos")))
    return _from_library(code, name, operands)


def _from_library(code: Builder, name: str, operands: Sequence[Value]) -> Value:
    kind = operands[0].kind
    lanes = [[code.lane(operand, number) for operand in operands] for number in range(operands[0].lanes)]
    symbol = f"{name}f" if kind == "float" else name
    return code.gather([code.pure(f"{code.call(symbol, kind, *each)} memory(none)", kind, 1) for each in lanes])


def _fma(code: Builder, a: Value, b: Value | float, c: Value | float) -> Value:
    rest = [each if isinstance(each, Value) else constant(each, a.kind, a.lanes) for each in (b, c)]
    return code.intrinsic("llvm.fmuladd", a, *rest)


def _polynomial(code: Builder, x: Value, coefficients: Sequence[float]) -> Value:
    """The constant term comes first."""
    total = constant(coefficients[-1], x.kind, x.lanes)
    for coefficient in coefficients[-2::-1]:
        total = _fma(code, total, x, coefficient)
    return total


def _at_most(code: Builder, x: Value, limit: float) -> Value:
    """NaN stays NaN."""
    return code.select(code.binary("fcmp ogt", x, limit), limit, x)


def _clamp(code: Builder, x: Value, limit: float) -> Value:
    return _at_most(code, code.select(code.binary("fcmp olt", x, -limit), -limit, x), limit)


def _nearest(code: Builder, x: Value, scale: float) -> tuple[Value, Value]:
    """The whole number nearest to `x * scale`, as a float and as an integer."""
    form = _FORMATS[x.kind]
    shift = constant(1.5 * 2**form.fraction, x.kind, x.lanes)  # so large that a sum with it has no fraction
    shifted = _fma(code, x, scale, shift)
    whole = code.binary("sub", *[code.convert("bitcast", each, form.integer) for each in (shifted, shift)])
    return code.binary("fsub", shifted, shift), whole


def _power_of_two(code: Builder, exponent: Value, kind: str) -> Value:
    form = _FORMATS[kind]
    return code.convert("bitcast", code.binary("shl", code.binary("add", exponent, form.bias), form.fraction), kind)


def _exp_less_one(code: Builder, r: Value) -> Value:
    """For |r| up to ln(2) / 2."""
    series = _polynomial(code, r, [1 / math.factorial(n) for n in range(2, _FORMATS[r.kind].exp_terms + 1)])
    return _fma(code, code.binary("fmul", r, r), series, r)


def _reduce(code: Builder, x: Value) -> tuple[Value, Value]:
    """`(n, r)` such that x = n ln(2) + r."""
    n, whole = _nearest(code, x, 1 / math.log(2))
    return whole, _fma(code, n, -_LN2_LOW, _fma(code, n, -_LN2_HIGH, x))


def _scaled_exp(code: Builder, n: Value, r: Value) -> Value:
    """2^n e^r. Two steps reach the subnormal numbers and infinity, which no single power of two does."""
    half = code.binary("ashr", n, 1)
    first, second = [_power_of_two(code, each, r.kind) for each in (half, code.binary("sub", n, half))]
    return code.binary("fmul", _fma(code, _exp_less_one(code, r), first, first), second)


def _exp(code: Builder, x: Value) -> Value:
    return _scaled_exp(code, *_reduce(code, _clamp(code, x, _FORMATS[x.kind].bias)))


def _exp2(code: Builder, x: Value) -> Value:
    x = _clamp(code, x, 1.5 * _FORMATS[x.kind].bias)
    n, whole = _nearest(code, x, 1)
    return _scaled_exp(code, whole, code.binary("fmul", code.binary("fsub", x, n), math.log(2)))


def _tanh(code: Builder, x: Value) -> Value:
    """(e^2x - 1) / (e^2x + 1), with no subtraction of nearly equal numbers."""
    n, r = _reduce(code, code.binary("fmul", _at_most(code, code.intrinsic("llvm.fabs", x), 20), 2))
    power = _power_of_two(code, n, x.kind)
    top = _fma(code, _exp_less_one(code, r), power, code.binary("fsub", power, 1))
    return code.intrinsic("llvm.copysign", code.binary("fdiv", top, code.binary("fadd", top, 2)), x)


def _log(code: Builder, x: Value, base: float = math.e) -> Value:
    """x = 2^n (1 + f) with 1 + f near 1, and log(1 + f) = 2 atanh(s) with s = f / (2 + f)."""
    form = _FORMATS[x.kind]
    subnormal = code.binary("fcmp olt", x, 2.0 ** (1 - form.bias))
    bits = code.convert("bitcast", code.select(subnormal, code.binary("fmul", x, 2.0**64), x), form.integer)
    root_half = code.convert("bitcast", constant(math.sqrt(0.5), x.kind, x.lanes), form.integer)
    exponent = code.binary("ashr", code.binary("sub", bits, root_half), form.fraction)
    near_one = code.convert("bitcast", code.binary("sub", bits, code.binary("shl", exponent, form.fraction)), x.kind)
    n = code.convert("sitofp", code.resize(exponent, "i32"), x.kind)
    n = code.select(subnormal, code.binary("fsub", n, 64), n)
    f = code.binary("fsub", near_one, 1)
    s = code.binary("fdiv", f, code.binary("fadd", f, 2))
    square = code.binary("fmul", s, s)
    series = _polynomial(code, square, [2 / (2 * k + 1) for k in range(1, form.log_terms + 1)])
    result = _fma(code, s, _fma(code, square, series, code.binary("fmul", f, -1)), f)  # 2 s is f - s f
    if base == math.e:
        result = _fma(code, n, _LN2_HIGH, _fma(code, n, _LN2_LOW, result))
    else:
        result = _fma(code, n, math.log(2, base), code.binary("fmul", result, 1 / math.log(base)))
    result = code.select(code.binary("fcmp oeq", x, math.inf), math.inf, result)
    result = code.select(code.binary("fcmp oeq", x, 0), -math.inf, result)
    return code.select(code.binary("fcmp ult", x, 0), math.nan, result)


def _sine(code: Builder, x: Value, quarter_turns: int) -> Value:
    """sin(x + quarter_turns * pi / 2). The turns are taken off in float64, where they cancel cleanly."""
    wide = code.convert("fpext", x, "double")
    n, whole = _nearest(code, wide, 2 / math.pi)
    r = code.convert("fptrunc", _fma(code, n, -_HALF_PI_LOW, _fma(code, n, -_HALF_PI_HIGH, wide)), "float")
    square, quarter = code.binary("fmul", r, r), code.binary("add", code.resize(whole, "i32"), quarter_turns)
    sine = code.binary("fmul", r, _polynomial(code, square, [(-1) ** k / math.factorial(2 * k + 1) for k in range(5)]))
    cosine = _polynomial(code, square, [(-1) ** k / math.factorial(2 * k) for k in range(6)])
    size = code.select(code.binary("icmp eq", code.binary("and", quarter, 1), 0), sine, cosine)
    sign = code.binary("shl", code.binary("and", quarter, 2), 30)
    return code.convert("bitcast", code.binary("xor", code.convert("bitcast", size, "i32"), sign), "float")


@cache
def _erf_fits() -> tuple[list[float], list[float]]:
    """Polynomials for erf(x) / x in x^2, up to x = 1, and for (1 - erf(x)) ** 0.25 in x - 1, from there to 4."""

    def fit(function: Callable[[float], float], degree: int, end: float) -> list[float]:
        series = np.polynomial.Chebyshev.interpolate(np.vectorize(function), degree, [0, end])
        return list(series.convert(kind=np.polynomial.Polynomial).coef)

    return fit(lambda z: math.erf(z**0.5) / z**0.5, 6, 1), fit(lambda t: math.erfc(t + 1) ** 0.25, 10, 3)


def _square(code: Builder, x: Value) -> Value:
    return code.binary("fmul", x, x)


def _erf(code: Builder, x: Value) -> Value:
    near, far = _erf_fits()
    size = _at_most(code, code.intrinsic("llvm.fabs", x), 4)
    small = code.binary("fmul", size, _polynomial(code, _square(code, size), near))
    large = _fma(code, _square(code, _square(code, _polynomial(code, code.binary("fsub", size, 1), far))), -1, 1)
    result = code.select(code.binary("fcmp ult", size, 1), small, large)
    return code.intrinsic("llvm.copysign", result, x)


_BOTH_WIDTHS: dict[str, Callable[[Builder, Value], Value]] = {
    "exp": _exp,
    "exp2": _exp2,
    "tanh": _tanh,
    "log": _log,
    "log2": partial(_log, base=2),
    "log10": partial(_log, base=10),
}
