"""Types, constants and operators in OpenCL C, with the meaning that the operator table gives them.

Where C means something else (signed overflow, division, NaN), the source gets a small function of its own.
float16 is held as a float and rounded after each operation, so it needs no extension.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from tekit.ir import values
from tekit.ir.dtypes import BOOL, FLOATS, INDEX, LIMITS, Bound, wrap
from tekit.ir.expr import Const, Expr, Op
from tekit.ir.intervals import interval
from tekit.ir.operators import OPERATORS

C_TYPES = {
    **{"int8": "char", "int16": "short", "int32": "int", "int64": "long"},
    **{"uint8": "uchar", "uint16": "ushort", "uint32": "uint", "uint64": "ulong"},
    **{"float16": "float", "float32": "float", "float64": "double", BOOL: "bool"},
}
NUMPY_TYPES = {c_type: name for name, c_type in C_TYPES.items()}
BITS = {c_type: np.dtype(name).itemsize * 8 for c_type, name in NUMPY_TYPES.items()}

# How tightly each kind of text binds. Bit operators are always bracketed: few readers know their order in C.
LOOSE, OR, AND, COMPARE, SUM, PRODUCT, PREFIX, ATOM = range(8)
_BINDINGS = {"or": OR, "and": AND, "add": SUM, "sub": SUM, "mul": PRODUCT, "div": PRODUCT}


class Code(NamedTuple):
    """An expression's text, and its type in C: `lanes` of `scalar`."""

    text: str
    scalar: str
    lanes: int = 1
    binding: int = ATOM

    @property
    def type(self) -> str:
        return vector_type(self.scalar, self.lanes)

    def at(self, binding: int) -> str:
        """The text, in brackets if it binds less tightly than `binding`."""
        return self.text if self.binding >= binding else f"({self.text})"

    def cast(self, scalar: str) -> Code:
        if scalar == self.scalar:
            return self
        if self.lanes > 1:
            return Code(f"convert_{scalar}{self.lanes}({self.text})", scalar, self.lanes)
        return Code(f"({scalar}){self.at(PREFIX)}", scalar, 1, PREFIX)

    def widened(self, lanes: int) -> Code:
        return self if self.lanes == lanes else Code(f"({self.scalar}{lanes})({self.text})", self.scalar, lanes, PREFIX)


def vector_type(scalar: str, lanes: int) -> str:
    return f"{scalar}{lanes}" if lanes > 1 else scalar


def index_type(lo: Bound, hi: Bound) -> str:
    """`int` if that surely holds the range, and one more, for a loop's last step."""
    return "int" if max(-lo, hi) < LIMITS["int32"][1] else "long"


def c_type(expr: Expr) -> str:
    return index_type(expr.lo, expr.hi) if expr.type == INDEX else C_TYPES[expr.type]


def literal(constant: Const) -> Code:
    scalar, value = c_type(constant), constant.value
    if constant.type == BOOL:
        return Code("true" if value else "false", scalar)
    if constant.type in FLOATS and not math.isfinite(value):
        return Code("NAN" if math.isnan(value) else "-INFINITY" if value < 0 else "INFINITY", "float", 1, PREFIX).cast(
            scalar
        )
    if constant.type in FLOATS:
        return Code(repr(value) if scalar == "double" else f"{np.float32(value)!s}f", scalar, 1, PREFIX)
    value = wrap(value, NUMPY_TYPES[scalar])
    if BITS[scalar] < 32:
        return Code(f"({scalar}){value}", scalar, 1, PREFIX)
    if value == -(1 << BITS[scalar] - 1):
        return Code(f"{scalar.upper()}_MIN", scalar)
    return Code(f"{value}{ {'int': '', 'uint': 'u', 'long': 'L', 'ulong': 'UL'}[scalar] }", scalar, 1, PREFIX)


def infix(a: Code, symbol: str, b: Code, binding: int) -> Code:
    left, right = (PREFIX, PREFIX) if binding == LOOSE else (binding + (binding == COMPARE), binding + 1)
    if binding == OR:
        left = right = COMPARE
    return Code(f"{a.at(left)} {symbol} {b.at(right)}", a.scalar, max(a.lanes, b.lanes), binding)


def call(function: str, *args: Code) -> Code:
    """A function whose operands and result all have one type."""
    lanes = max(arg.lanes for arg in args)
    return Code(f"{function}({', '.join(arg.widened(lanes).text for arg in args)})", args[0].scalar, lanes)


# The bodies of functions of `a` and `b`. T is their type, U its unsigned twin, and W is U at 32 bits or more.
_WRAPPING = ("return ({T})(({W})a {op} ({W})b);", "return as_{T}(as_{U}(a) {op} as_{U}(b));")
_SIGNED_DIVISIONS = {
    "truncdiv": "return b == 0 ? 0 : b == -1 ? ({T})(0 - ({W})a) : a / b;",
    "truncmod": "return b == 0 || b == -1 ? 0 : a % b;",
    "floordiv": "return b == 0 ? 0 : b == -1 ? ({T})(0 - ({W})a) : a / b - (a % b != 0 && (a < 0) != (b < 0));",
    "floormod": "return b == 0 || b == -1 ? 0 : a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);",
}
_ROUND_HALF = "ushort{n} bits; vstore_half{n}_rte(a, 0, (half *)&bits); return vload_half{n}(0, (half *)&bits);"
_SATURATE = "return a != a ? 0 : a <= {lo} ? {least} : a >= {hi} ? {most} : ({to})a;"
_ONE_LANE_AT_A_TIME = frozenset({*_SIGNED_DIVISIONS, "shift_left", "shift_right", "abs", "popcount"})


def has_vector_form(node: Op) -> bool:
    if node.type in FLOATS:  # in PoCL's vector forms of these, one huge lane spoils the small ones
        return node.name not in ("sin", "cos", "tan")
    return node.type not in (BOOL, INDEX) and node.name not in _ONE_LANE_AT_A_TIME


class Prelude:
    """Spells operators, and collects the functions that they need at the top of the source."""

    def __init__(self) -> None:
        self.functions: dict[str, str] = {}

    def define(self, name: str, result: str, params: str, body: str) -> str:
        self.functions.setdefault(name, f"{result} {name}({params}) {{ {body} }}")
        return name

    def _own(self, name: str, body: str, *args: Code, symbol: str = "") -> Code:
        scalar, lanes = args[0].scalar, max(arg.lanes for arg in args)
        type = vector_type(scalar, lanes)
        body = body.format(T=type, U=f"u{type.removeprefix('u')}", W="ulong" if "long" in scalar else "uint", op=symbol)
        params = ", ".join(f"{type} {letter}" for letter in "ab"[: len(args)])
        return call(self.define(f"{name}_{type}", type, params, body), *args)

    def wrapping(self, name: str, a: Code, b: Code) -> Code:
        """`add`, `sub` or `mul`, done on unsigned integers: C leaves a signed overflow undefined."""
        return self._own(f"wrap_{name}", _WRAPPING[max(a.lanes, b.lanes) > 1], a, b, symbol=OPERATORS[name].opencl)

    def round_half(self, value: Code) -> Code:
        body, result = _ROUND_HALF.format(n=vector_type("", value.lanes)), vector_type("float", value.lanes)
        name = self.define(f"round_half_{value.type}", result, f"{value.type} a", body)
        return Code(f"{name}({value.text})", "float", value.lanes)

    def convert(self, value: Code, to: str) -> Code:
        """A cast to one of the IR's types."""
        if to == "float16":
            return self.round_half(value if value.scalar == "double" else value.cast("float"))
        if to in FLOATS or value.scalar not in ("float", "double"):
            return value.cast(C_TYPES[to])
        scalar, (lo, hi), mark = C_TYPES[to], LIMITS[to], "f" if value.scalar == "float" else ""
        least, most = [literal(values.const(end, to)).text for end in (lo, hi)]
        body = _SATURATE.format(lo=f"{lo}.0{mark}", hi=f"{hi + 1}.0{mark}", least=least, most=most, to=scalar)
        return Code(
            f"{self.define(f'{value.type}_to_{scalar}', scalar, f'{value.type} a', body)}({value.text})", scalar
        )

    def operator(self, node: Op, args: list[Code]) -> Code:
        row = OPERATORS[node.name]
        if row.rule == "compare":
            return infix(args[0], row.opencl, args[1], COMPARE)._replace(scalar="bool")
        if node.name == "not":
            return Code(f"!{args[0].at(PREFIX)}", "bool", 1, PREFIX)
        if node.type == BOOL:
            return infix(args[0], row.opencl, args[1], _BINDINGS.get(node.name, LOOSE))
        if node.type not in FLOATS:
            return self._on_integers(node, args)
        if node.name in ("min", "max"):
            body = f"return a {'<' if node.name == 'min' else '>'} b || a != a ? a : b;"
            return self._own(node.name, body, *args)
        if node.name == "neg":
            return args[0]._replace(text=f"-{args[0].at(ATOM)}", binding=PREFIX)
        result = (
            infix(args[0], row.opencl, args[1], _BINDINGS[node.name]) if row.precedence else call(row.opencl, *args)
        )
        return self.round_half(result) if node.type == "float16" else result

    def _on_integers(self, node: Op, args: list[Code]) -> Code:
        name, symbol = node.name, OPERATORS[node.name].opencl
        if node.type == INDEX:
            is_wide = name in ("shift_left", "shift_right", "popcount") or "long" in {arg.scalar for arg in args}
            args = [arg.cast("long" if is_wide else c_type(node)) for arg in args]
        a, b, scalar = args[0], args[-1], args[0].scalar
        match name:
            case "min" | "max" | "popcount":
                return call(name, *args)
            case "abs":
                return a if scalar[0] == "u" else self._own(name, "return a < 0 ? ({T})(0 - ({W})a) : a;", a)
            case "neg":
                return self.wrapping("sub", Code("0", "int").cast(scalar), a)
            case "add" | "sub" | "mul":
                if _may_overflow(node, scalar):
                    return self.wrapping(name, a, b)
                return infix(a, symbol, b, _BINDINGS[name])
            case "shift_left" | "shift_right":
                operand = "({W})a" if name == "shift_left" else "a"
                return self._own(name, f"return ({{T}})({operand} {symbol} (b & {BITS[scalar] - 1}));", a, b)
            case "bitwise_not":
                return narrowed(a._replace(text=f"~{a.at(ATOM)}", binding=PREFIX))
            case "bitwise_and" | "bitwise_or" | "bitwise_xor":
                lanes = max(a.lanes, b.lanes)
                return narrowed(infix(a.widened(lanes), symbol, b.widened(lanes), LOOSE))
        return self._division(node, a, b)

    def _division(self, node: Op, a: Code, b: Code) -> Code:
        (dividend, divisor), is_quotient = node.args, node.name.endswith("div")
        symbol = "/" if is_quotient else "%"
        if divisor.lo > 0 and (dividend.lo >= 0 or node.name.startswith("trunc")):
            return narrowed(infix(a, symbol, b, PRODUCT))
        if isinstance(divisor, Const) and divisor.value > 0 and divisor.value.bit_count() == 1:
            symbol, amount = (">>", divisor.value.bit_length() - 1) if is_quotient else ("&", divisor.value - 1)
            return narrowed(infix(a, symbol, Code(str(amount), "int"), LOOSE))
        body = f"return b == 0 ? 0 : a {symbol} b;" if a.scalar[0] == "u" else _SIGNED_DIVISIONS[node.name]
        return self._own(node.name, body, a, b)


def narrowed(result: Code) -> Code:
    """C does arithmetic on a single char or short in `int`."""
    return (
        result._replace(scalar="int").cast(result.scalar) if BITS[result.scalar] < 32 and result.lanes == 1 else result
    )


def _may_overflow(node: Op, scalar: str) -> bool:
    if scalar in ("uint", "ulong"):
        return False
    (lo, hi), (least, most) = interval(node.name, node.args), LIMITS[NUMPY_TYPES[scalar]]
    if node.type == INDEX and hi - lo == math.inf:  # made of sizes, which memory keeps modest
        return False
    return BITS[scalar] < 32 or lo < least or hi > most
