"""float16, which is stored as 16 bits and computed with as a float32 that is rounded after each operation."""

from __future__ import annotations

from tekit.backends.cpu.ssa import Builder, Value

_REBIAS = 127 - 15 << 23  # between the two formats' exponents, in a float32's bits
_INFINITY, _HALF_INFINITY = 0x7F800000, 0x7C00


def from_bits(code: Builder, bits: Value) -> Value:
    """The float32 that these 16 bits stand for."""
    if code.machine.converts_halves:
        return code.convert("fpext", code.convert("bitcast", bits, "half"), "float")
    wide = code.resize(bits, "i32", signed=False)
    size = code.binary("and", wide, 0x7FFF)
    moved = code.binary("shl", size, 13)
    finite = code.binary("fmul", code.convert("bitcast", moved, "float"), 2.0**112)  # subnormal numbers too
    special = code.binary("icmp uge", size, _HALF_INFINITY)
    result = code.select(special, code.binary("or", moved, _INFINITY), code.convert("bitcast", finite, "i32"))
    sign = code.binary("shl", code.binary("and", wide, 0x8000), 16)
    return code.convert("bitcast", code.binary("or", result, sign), "float")


def to_bits(code: Builder, a: Value) -> Value:
    """The 16 bits of the float16 that is nearest to a float32."""
    if code.machine.converts_halves:
        return code.convert("bitcast", code.convert("fptrunc", a, "half"), "i16")
    size = code.intrinsic("llvm.fabs", a)
    bits = code.convert("bitcast", size, "i32")
    odd = code.binary("and", code.binary("lshr", bits, 13), 1)  # ties go to the even neighbour
    normal = code.binary("lshr", code.binary("add", code.binary("add", bits, 0xFFF - _REBIAS), odd), 13)
    # The floats just above 0.5 are as far apart as the subnormal float16s, so an addition does the rounding.
    tiny = code.binary("and", code.convert("bitcast", code.binary("fadd", size, 0.5), "i32"), 0x7FF)
    result = code.select(code.binary("fcmp olt", size, 2.0**-14), tiny, normal)
    result = code.select(code.binary("fcmp oge", size, 2.0**16), _HALF_INFINITY, result)
    result = code.select(code.binary("fcmp uno", a, a), _HALF_INFINITY | 0x200, result)
    sign = code.binary("and", code.binary("lshr", code.convert("bitcast", a, "i32"), 16), 0x8000)
    return code.resize(code.binary("or", result, sign), "i16")


def round_to_half(code: Builder, a: Value) -> Value:
    """The float16 that is nearest to a float32 or float64, as a float32."""
    if a.kind == "double":
        # Rounding twice can go the wrong way at a tie. It cannot if the first step truncates, and sets its
        # last bit when it loses anything.
        bits, lost = code.convert("bitcast", a, "i64"), (1 << 29) - 1
        sticky = code.binary("add", code.binary("and", bits, lost), lost)
        kept = code.binary("and", code.binary("or", bits, sticky), ~lost)
        a = code.convert("fptrunc", code.convert("bitcast", kept, "double"), "float")
    return from_bits(code, to_bits(code, a))
