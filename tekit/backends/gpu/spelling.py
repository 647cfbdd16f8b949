"""Types, constants and operators in C, with the meaning that the operator table gives them.

Where C means something else (signed overflow, division, NaN), the source gets a small function of its own.
float16 is held as a float and rounded after each operation, so it needs no extension.
"""

from __future__ import annotations

import math
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import ClassVar, NamedTuple

import numpy as np

from tekit.ir import values
from tekit.ir.dtypes import BOOL, FLOATS, INDEX, LIMITS, Bound, wrap
from tekit.ir.expr import Const, Expr, Op
from tekit.ir.intervals import interval
from tekit.ir.operators import OPERATORS

# The printer knows each type by its short name in OpenCL. A dialect may write it otherwise.
C_TYPES = {
    **{"int8": "char", "int16": "short", "int32": "int", "int64": "long"},
    **{"uint8": "uchar", "uint16": "ushort", "uint32": "uint", "uint64": "ulong"},
    **{"float16": "float", "float32": "float", "float64": "double", BOOL: "bool"},
}
NUMPY_TYPES = {c_type: name for name, c_type in C_TYPES.items()}
BITS = {c_type: np.dtype(name).itemsize * 8 for c_type, name in NUMPY_TYPES.items()}

# How tightly each kind of text binds. Bit operators are always bracketed: few readers know their order in C.
LOOSE, OR, AND, COMPARE, SUM, PRODUCT, PREFIX, ATOM = range(8)
BINDINGS = {"or": OR, "and": AND, "add": SUM, "sub": SUM, "mul": PRODUCT, "div": PRODUCT}


class Code(NamedTuple):
    """An expression's text, and its type in C: `lanes` of `scalar`. Only OpenCL computes on several."""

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

    def widened(self, lanes: int) -> Code:
        return self if self.lanes == lanes else Code(f"({self.scalar}{lanes})({self.text})", self.scalar, lanes, PREFIX)


def vector_type(scalar: str, lanes: int) -> str:
    return f"{scalar}{lanes}" if lanes > 1 else scalar


def index_type(lo: Bound, hi: Bound) -> str:
    """`int` if that surely holds the range, and one more, for a loop's last step."""
    return "int" if max(-lo, hi) < LIMITS["int32"][1] else "long"


def c_type(expr: Expr) -> str:
    return index_type(expr.lo, expr.hi) if expr.type == INDEX else C_TYPES[expr.type]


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
SIGNED_DIVISIONS = {
    "truncdiv": "return b == 0 ? 0 : b == -1 ? ({T})(0 - ({W})a) : a / b;",
    "truncmod": "return b == 0 || b == -1 ? 0 : a % b;",
    "floordiv": "return b == 0 ? 0 : b == -1 ? ({T})(0 - ({W})a) : a / b - (a % b != 0 && (a < 0) != (b < 0));",
    "floormod": "return b == 0 || b == -1 ? 0 : a % b + (a % b != 0 && (a < 0) != (b < 0) ? b : 0);",
}
_SATURATE = "return a != a ? 0 : a <= {lo} ? {least} : a >= {hi} ? {most} : ({to})a;"


class Spelling(ABC):
    """Spells one file's values, and collects the definitions that they need at its top. A dialect fills in the rest."""

    language: ClassVar[str]
    reserved: ClassVar[re.Pattern[str]]  # the words that cannot be a name
    type_names: ClassVar[Mapping[str, str]] = {}  # those that differ from the short names
    long_suffix: ClassVar[str]  # of a 64-bit literal
    qualifier: ClassVar[str] = ""  # of a function that the source defines

    def __init__(self) -> None:
        self.headers: set[str] = set()
        self.definitions: dict[str, str] = {}

    @abstractmethod
    def half_rounding(self, value: Code) -> str:
        """The body of a function that rounds `a`, which is like `value`, to float16 and gives it as a float."""

    def on_floats(self, name: str, args: list[Code]) -> Code:
        """An operator that C has with the right meaning, rounded on its own."""
        row = OPERATORS[name]
        return infix(args[0], row.opencl, args[1], BINDINGS[name]) if row.precedence else call(row.opencl, *args)

    def library_call(self, name: str, args: list[Code]) -> Code:
        """`min`, `max` or `popcount` of integers."""
        return call(name, *args)

    def macro(self, name: str) -> str:
        """One of C's named constants, such as INFINITY."""
        return name

    def type(self, scalar: str, lanes: int = 1) -> str:
        return vector_type(scalar, lanes) if lanes > 1 else self.type_names.get(scalar, scalar)

    def type_of(self, code: Code) -> str:
        return self.type(code.scalar, code.lanes)

    def cast(self, code: Code, scalar: str) -> Code:
        """C's own conversion."""
        if scalar == code.scalar:
            return code
        if code.lanes > 1:
            return Code(f"convert_{scalar}{code.lanes}({code.text})", scalar, code.lanes)
        return Code(f"({self.type(scalar)}){code.at(PREFIX)}", scalar, 1, PREFIX)

    def narrowed(self, result: Code) -> Code:
        """C does arithmetic on a single char or short in `int`."""
        is_promoted = BITS[result.scalar] < 32 and result.lanes == 1
        return self.cast(result._replace(scalar="int"), result.scalar) if is_promoted else result

    def literal(self, constant: Const) -> Code:
        scalar, value = c_type(constant), constant.value
        if constant.type == BOOL:
            return Code("true" if value else "false", scalar)
        if constant.type in FLOATS and not math.isfinite(value):
            name = self.macro("NAN" if math.isnan(value) else "INFINITY")
            return self.cast(Code(f"-{name}" if value < 0 else name, "float", 1, PREFIX), scalar)
        if constant.type in FLOATS:
            return Code(repr(value) if scalar == "double" else f"{np.float32(value)!s}f", scalar, 1, PREFIX)
        value = wrap(value, NUMPY_TYPES[scalar])
        if BITS[scalar] < 32:
            return Code(f"({self.type(scalar)}){value}", scalar, 1, PREFIX)
        if value == -(1 << BITS[scalar] - 1):
            return Code(self.macro(f"{scalar.upper()}_MIN"), scalar)
        suffixes = {"int": "", "uint": "u", "long": self.long_suffix, "ulong": f"U{self.long_suffix}"}
        return Code(f"{value}{suffixes[scalar]}", scalar, 1, PREFIX)

    def define(self, name: str, result: str, params: str, body: str, qualifier: str | None = None) -> str:
        qualifier = self.qualifier if qualifier is None else qualifier
        self.definitions.setdefault(name, f"{qualifier}{result} {name}({params}) {{ {body} }}")
        return name

    def own_call(self, name: str, body: str, *args: Code, symbol: str = "") -> Code:
        """A call to a function that the source defines, whose operands and result all have one type."""
        scalar, lanes = args[0].scalar, max(arg.lanes for arg in args)
        type, unsigned = self.type(scalar, lanes), self.type(f"u{scalar.removeprefix('u')}", lanes)
        body = body.format(T=type, U=unsigned, W=self.type("ulong" if "long" in scalar else "uint"), op=symbol)
        params = ", ".join(f"{type} {letter}" for letter in "ab"[: len(args)])
        return call(self.define(f"{name}_{vector_type(scalar, lanes)}", type, params, body), *args)

    def wrapping(self, name: str, a: Code, b: Code) -> Code:
        """`add`, `sub` or `mul`, done on unsigned integers: C leaves a signed overflow undefined."""
        return self.own_call(f"wrap_{name}", _WRAPPING[max(a.lanes, b.lanes) > 1], a, b, symbol=OPERATORS[name].opencl)

    def round_half(self, value: Code) -> Code:
        result = self.type("float", value.lanes)
        name = self.define(f"round_half_{value.type}", result, f"{value.type} a", self.half_rounding(value))
        return Code(f"{name}({value.text})", "float", value.lanes)

    def convert(self, value: Code, to: str) -> Code:
        """A cast to one of the IR's types."""
        if to == "float16":
            return self.round_half(value if value.scalar == "double" else self.cast(value, "float"))
        if to in FLOATS or value.scalar not in ("float", "double"):
            return self.cast(value, C_TYPES[to])
        scalar, (lo, hi), mark = C_TYPES[to], LIMITS[to], "f" if value.scalar == "float" else ""
        least, most = [self.literal(values.const(end, to)).text for end in (lo, hi)]
        body = _SATURATE.format(
            lo=f"{lo}.0{mark}", hi=f"{hi + 1}.0{mark}", least=least, most=most, to=self.type(scalar)
        )
        name = self.define(f"{value.type}_to_{scalar}", self.type(scalar), f"{value.type} a", body)
        return Code(f"{name}({value.text})", scalar)

    def operator(self, node: Op, args: list[Code]) -> Code:
        row = OPERATORS[node.name]
        if row.rule == "compare":
            return infix(args[0], row.opencl, args[1], COMPARE)._replace(scalar="bool")
        if node.name == "not":
            return Code(f"!{args[0].at(PREFIX)}", "bool", 1, PREFIX)
        if node.type == BOOL:
            return infix(args[0], row.opencl, args[1], BINDINGS.get(node.name, LOOSE))
        if node.type not in FLOATS:
            return self._on_integers(node, args)
        if node.name in ("min", "max"):
            return self.extreme(node.name, *args)
        if node.name == "neg":
            return args[0]._replace(text=f"-{args[0].at(ATOM)}", binding=PREFIX)
        result = self.on_floats(node.name, args)
        return self.round_half(result) if node.type == "float16" else result

    def extreme(self, name: str, *args: Code) -> Code:
        """`min` or `max` of two floats. C's own would drop a NaN."""
        return self.own_call(name, f"return a {'<' if name == 'min' else '>'} b || a != a ? a : b;", *args)

    def _on_integers(self, node: Op, args: list[Code]) -> Code:
        name, symbol = node.name, OPERATORS[node.name].opencl
        if node.type == INDEX:
            is_wide = name in ("shift_left", "shift_right", "popcount") or "long" in {arg.scalar for arg in args}
            args = [self.cast(arg, "long" if is_wide else c_type(node)) for arg in args]
        a, b, scalar = args[0], args[-1], args[0].scalar
        match name:
            case "min" | "max" | "popcount":
                return self.library_call(name, args)
            case "abs":
                return a if scalar[0] == "u" else self.own_call(name, "return a < 0 ? ({T})(0 - ({W})a) : a;", a)
            case "neg":
                return self.wrapping("sub", self.cast(Code("0", "int"), scalar), a)
            case "add" | "sub" | "mul":
                if _may_overflow(node, scalar):
                    return self.wrapping(name, a, b)
                return infix(a, symbol, b, BINDINGS[name])
            case "shift_left" | "shift_right":
                operand = "({W})a" if name == "shift_left" else "a"
                return self.own_call(name, f"return ({{T}})({operand} {symbol} (b & {BITS[scalar] - 1}));", a, b)
            case "bitwise_not":
                return self.narrowed(a._replace(text=f"~{a.at(ATOM)}", binding=PREFIX))
            case "bitwise_and" | "bitwise_or" | "bitwise_xor":
                lanes = max(a.lanes, b.lanes)
                return self.narrowed(infix(a.widened(lanes), symbol, b.widened(lanes), LOOSE))
        return self._division(node, a, b)

    def _division(self, node: Op, a: Code, b: Code) -> Code:
        (dividend, divisor), is_quotient = node.args, node.name.endswith("div")
        symbol = "/" if is_quotient else "%"
        if divisor.lo > 0 and (dividend.lo >= 0 or node.name.startswith("trunc")):
            return self.narrowed(infix(a, symbol, b, PRODUCT))
        if isinstance(divisor, Const) and divisor.value > 0 and divisor.value.bit_count() == 1:
            symbol, amount = (">>", divisor.value.bit_length() - 1) if is_quotient else ("&", divisor.value - 1)
            return self.narrowed(infix(a, symbol, Code(str(amount), "int"), LOOSE))
        body = f"return b == 0 ? 0 : a {symbol} b;" if a.scalar[0] == "u" else SIGNED_DIVISIONS[node.name]
        return self.own_call(node.name, body, a, b)


def _may_overflow(node: Op, scalar: str) -> bool:
    if scalar in ("uint", "ulong"):
        return False
    (lo, hi), (least, most) = interval(node.name, node.args), LIMITS[NUMPY_TYPES[scalar]]
    if node.type == INDEX and hi - lo == math.inf:  # made of sizes, which memory keeps modest
        return False
    return BITS[scalar] < 32 or lo < least or hi > most
