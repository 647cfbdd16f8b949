"""The range of an integer operator's result, from its operands' ranges."""

from __future__ import annotations

import math
from collections.abc import Sequence

from tekit.ir.dtypes import UNBOUNDED, Bound
from tekit.ir.expr import Expr


def _quotient(a: Bound, b: Bound) -> Bound:
    if abs(a) == math.inf:
        return a
    return (0 if a >= 0 else -1) if b == math.inf else a // b


def interval(name: str, args: Sequence[Expr]) -> tuple[Bound, Bound]:
    """Bounds on the exact result, before any wrapping."""
    a, b = args[0], args[-1]
    size = max(-a.lo, a.hi)
    match name:
        case "add":
            return a.lo + b.lo, a.hi + b.hi
        case "sub":
            return a.lo - b.hi, a.hi - b.lo
        case "neg":
            return -a.hi, -a.lo
        case "abs":
            return max(a.lo, -a.hi, 0), size
        case "mul":
            corners = [x * y if x and y else 0 for x in (a.lo, a.hi) for y in (b.lo, b.hi)]
            return min(corners), max(corners)
        case "min":
            return min(a.lo, b.lo), min(a.hi, b.hi)
        case "max":
            return max(a.lo, b.lo), max(a.hi, b.hi)
        case "floordiv" if b.lo > 0:
            corners = [_quotient(x, y) for x in (a.lo, a.hi) for y in (b.lo, b.hi)]
            return min(corners), max(corners)
        case "floordiv" | "truncdiv":
            return (0, a.hi) if a.lo >= 0 and b.lo >= 0 else (-size, size)
        case "floormod":
            top = max(b.hi - 1, 0)
            return min(b.lo + 1, 0), min(top, a.hi) if a.lo >= 0 else top
        case "truncmod":
            top = max(-b.lo - 1, b.hi - 1, 0)
            return max(min(a.lo, 0), -top), min(max(a.hi, 0), top)
        case "bitwise_and" if a.lo >= 0 or b.lo >= 0:
            return 0, min(arg.hi for arg in args if arg.lo >= 0)
        case "bitwise_or" | "bitwise_xor" if min(a.lo, b.lo) >= 0 and max(a.hi, b.hi) < math.inf:
            return 0, (1 << max(a.hi, b.hi).bit_length()) - 1
        case "shift_right":
            return min(a.lo, 0), max(a.hi, 0)
        case "popcount":
            return 0, 64
    return UNBOUNDED
