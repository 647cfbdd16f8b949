"""The operator table and casts in LLVM's instructions, for scalars and vectors alike."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tekit.backends.cpu import elementary
from tekit.backends.cpu.halves import round_to_half
from tekit.backends.cpu.ssa import BITS, Builder, Value, constant, suffix_of, type_of
from tekit.ir import dtypes
from tekit.ir.dtypes import BOOL, FLOATS, INDEX, SIGNED
from tekit.ir.expr import Const, Expr, Op
from tekit.ir.operators import DIVISIONS, OPERATORS

# What holds each type. In a register, a float16 is a float32 that has been rounded.
IN_MEMORY = {type: f"i{bits}" for type, bits in dtypes.BITS.items()} | {"float32": "float", "float64": "double"}
IN_REGISTER = IN_MEMORY | {BOOL: "i1", "float16": "float"}
_EXACT = ("neg", "abs", "min", "max", "copysign")


def is_signed(type: str) -> bool:
    return type in SIGNED or type == INDEX


def fits_32_bits(expr: Expr) -> bool:
    return bool(expr.lo >= -(1 << 31) and expr.hi < 1 << 31)


def operate(code: Builder, node: Op, operands: Sequence[Value]) -> Value:
    """`node`, given its operands' values, which all have one type and one number of lanes."""
    if node.args[0].type not in FLOATS:
        return _on_integers(code, node, operands)
    result = _on_floats(code, node, operands)
    return round_to_half(code, result) if node.type == "float16" and node.name not in _EXACT else result


def _spelled(code: Builder, spelling: str, operands: Sequence[Value]) -> Value:
    return code.intrinsic(spelling, *operands) if spelling.startswith("llvm.") else code.binary(spelling, *operands)


def _on_floats(code: Builder, node: Op, operands: Sequence[Value]) -> Value:
    a, b, spelling = operands[0], operands[-1], OPERATORS[node.name].llvm[0]
    match node:
        case Op("neg"):
            return code.pure(f"fneg {a}", a.kind, a.lanes)
        case Op("min" | "max"):
            return _extreme(code, node, a, b)
        case Op("pow", (_, Const(2.0))):
            return code.binary("fmul", a, a)
    return _spelled(code, spelling, operands) if spelling else elementary.apply(code, node.name, operands)


def _extreme(code: Builder, node: Op, a: Value, b: Value) -> Value:
    idle = constant(math.inf if node.name == "min" else -math.inf, a.kind, a.lanes).name
    if idle in (a.name, b.name):
        return b if a.name == idle else a
    if code.machine.is_arm:
        return code.intrinsic(f"llvm.{node.name}imum", a, b)
    # x86's instruction gives its second operand when either is NaN. That one is `a`, the running value of a
    # reduction, unless only `b` can be NaN.
    numbers = [isinstance(arg, Const) and not math.isnan(arg.value) for arg in node.args]
    if numbers[0]:
        a, b = b, a
    # One comparison finds a NaN in either of two values, so in a chain every other link takes over the last one's.
    name, untested, earlier = code.extremes.get(a, ("", a, b))
    takes_over = name == node.name and not any(numbers)
    a, earlier = (untested, earlier) if takes_over else (a, b)
    result = code.select(code.binary("fcmp olt" if node.name == "min" else "fcmp ogt", b, a), b, a)
    if any(numbers):
        return result
    lost, whole = code.binary("fcmp uno", earlier, b), f"i{BITS[a.kind]}"
    ones = code.resize(lost, whole)  # a float with every bit set is a NaN, and `or` is quicker than a blend
    tested = code.convert("bitcast", code.binary("or", code.convert("bitcast", result, whole), ones), a.kind)
    if not takes_over:
        code.extremes[tested] = node.name, result, b
    return tested


def _on_integers(code: Builder, node: Op, operands: Sequence[Value]) -> Value:
    a, b, signed = operands[0], operands[-1], is_signed(node.args[0].type)
    match node.name:
        case "not" | "bitwise_not":
            return code.binary("xor", a, -1)
        case "neg":
            return code.binary("sub", constant(0, a.kind, a.lanes), a)
        case "abs":
            return code.intrinsic("llvm.abs", a, constant(0, "i1")) if signed else a
        case "shift_left" | "shift_right":
            operands = [a, code.binary("and", b, BITS[a.kind] - 1)]
        case name if name in DIVISIONS:
            return _divide(code, node, a, b)
    return _spelled(code, OPERATORS[node.name].llvm[1 if signed else 2], operands)


def _divide(code: Builder, node: Op, a: Value, b: Value) -> Value:
    """Only the cases that the operands' ranges allow cost anything."""
    top, bottom = node.args
    wants_quotient, floors = node.name.endswith("div"), node.name.startswith("floor")
    if isinstance(bottom, Const) and bottom.value > 0 and bottom.value.bit_count() == 1 and (floors or top.lo >= 0):
        shift = "ashr" if top.lo < 0 else "lshr"
        return (
            code.binary(shift, a, bottom.value.bit_length() - 1)
            if wants_quotient
            else code.binary("and", a, bottom.value - 1)
        )
    zero, divisor = constant(0, a.kind, a.lanes), b
    traps = [number for number in (0, -1) if bottom.lo <= number <= bottom.hi]
    for number in traps:  # dividing by 1 instead gives the right remainder, 0
        divisor = code.select(code.binary("icmp eq", b, number), 1, divisor)
    sign = "u" if min(top.lo, bottom.lo) >= 0 else "s"
    result = code.binary(sign + ("div" if wants_quotient else "rem"), a, divisor)
    if floors and sign == "s":
        rest = code.binary("srem", a, divisor)
        opposed = code.binary("icmp slt", code.binary("xor", rest, divisor), 0)
        overshot = code.binary("and", opposed, code.binary("icmp ne", rest, 0))
        result = code.select(overshot, code.binary("add", result, -1 if wants_quotient else divisor), result)
    if wants_quotient:
        for number in traps:
            result = code.select(
                code.binary("icmp eq", b, number), code.binary("sub", zero, a) if number else 0, result
            )
    return result


def cast(code: Builder, a: Value, source: Expr, type: str) -> Value:
    """`a`, the value of `source`, as `type`."""
    kind = IN_REGISTER[type]
    if type not in FLOATS:
        return _saturate(code, a, type) if source.type in FLOATS else code.resize(a, kind, is_signed(source.type))
    if source.type not in FLOATS:
        if fits_32_bits(source):  # the only conversion that AVX2 has for vectors
            a = code.convert("sitofp", code.resize(a, "i32", is_signed(source.type)), kind)
        else:
            a = code.convert("sitofp" if is_signed(source.type) else "uitofp", a, kind)
    if type == "float16":
        return round_to_half(code, a)
    return code.convert("fpext" if kind == "double" else "fptrunc", a, kind)


def _saturate(code: Builder, a: Value, type: str) -> Value:
    kind, sign = IN_REGISTER[type], "s" if is_signed(type) else "u"
    if code.machine.is_arm or kind == "i64" or type == "uint32":
        name = f"llvm.fpto{sign}i.sat.{suffix_of(kind, a.lanes)}.{suffix_of(a.kind, a.lanes)}"
        return code.pure(code.call(name, type_of(kind, a.lanes), a), kind, a.lanes)
    # On x86, LLVM saturates one lane at a time. Clamping first keeps to vector instructions.
    lo, hi = dtypes.LIMITS[type]
    top = hi - 127 if (type, a.kind) == ("int32", "float") else hi  # the last float that is in range
    inside = code.select(code.binary("fcmp uno", a, a), 0, a)
    inside = code.select(code.binary("fcmp olt", inside, lo), lo, inside)
    inside = code.select(code.binary("fcmp ogt", inside, top), top, inside)
    whole = code.resize(code.convert("fptosi", inside, "i32"), kind)
    return whole if top == hi else code.select(code.binary("fcmp ogt", a, top), hi, whole)
