"""The values that an index takes while some loops run: a symbolic base and a fixed width.

i.outer * 4 + i.inner + r, over i.inner < 4 and r < 3:  base i.outer * 4, width 5
"""

from __future__ import annotations

import math
from collections.abc import Sequence, Set
from dataclasses import dataclass

from tekit.ir import index
from tekit.ir.expr import Const, Expr, Op, Select, Sum, Var, is_static
from tekit.ir.index import ZERO
from tekit.ir.prove import least, most

# Data such as `min(count[i], 8)` has a useful bound, where `count[i]` has only its type's.
_LONGEST_GUARDED = 1 << 16


@dataclass(frozen=True, slots=True, eq=False)
class Span:
    """All of `base` to `base + width`, inclusive. The width holds sizes at most, never a loop's counter."""

    base: Expr
    width: Expr

    @property
    def last(self) -> Expr:
        return index.add(self.base, self.width)


def _numeric(expr: Expr) -> Span | None:
    return None if expr.hi - expr.lo == math.inf else Span(index.number(expr.lo), index.number(expr.hi - expr.lo))


def _worst_remainder(base: Expr, divisor: int) -> int:
    """The most that `base % divisor` can be."""
    terms, constant = index.terms_of(base)
    step = math.gcd(divisor, *terms.values())
    return divisor - step + constant % step


def relax(expr: Expr, loops: Set[Var]) -> Span | None:
    """A span that holds `expr` for every value of `loops`, or None if none is known."""
    if not expr.reads and expr.free.isdisjoint(loops):
        return Span(expr, ZERO)
    match expr:
        case Var(extent=Expr() as extent):
            return Span(ZERO, index.shift(extent, -1))
        case Sum(atoms, coefficients, constant):
            bases, widths = [], []
            for atom, coefficient in zip(atoms, coefficients, strict=True):
                if (span := relax(atom, loops)) is None:
                    return None
                bases.append((span.base if coefficient > 0 else span.last, coefficient))
                widths.append((span.width, abs(coefficient)))
            return Span(index.combine(bases, constant), index.combine(widths))
        case Op("floordiv", (dividend, Const(step) as divisor)) if span := relax(dividend, loops):
            reach = index.shift(span.width, _worst_remainder(span.base, step))
            return Span(index.floordiv(span.base, divisor), index.floordiv(reach, divisor))
        case Op("floordiv", (dividend, divisor)) if is_static(divisor) and divisor.lo >= 0:
            if span := relax(dividend, loops):
                rows = index.floordiv if span.base is ZERO else index.ceildiv
                return Span(index.floordiv(span.base, divisor), rows(span.width, divisor))
        case Op("floormod", (dividend, Const(step) as divisor)):
            span = relax(dividend, loops)
            if span and _worst_remainder(span.base, step) + span.width.hi < step:
                return Span(index.floormod(span.base, divisor), span.width)
        case Op("floormod", (_, divisor)) if is_static(divisor) and divisor.lo >= 0:
            return Span(ZERO, index.shift(index.maximum(divisor, index.ONE), -1))
        case Op("min" | "max" as name, (a, b)):
            left, right = relax(a, loops), relax(b, loops)
            if left and right:
                pick = index.minimum if name == "min" else index.maximum
                base = pick(left.base, right.base)
                if is_static(base) and is_static(last := pick(left.last, right.last)):
                    return Span(base, index.sub(last, base))
                return Span(base, index.maximum(left.width, right.width))
        case Op("mul", (a, b)) if is_static(b) and b.lo >= 0 and (span := relax(a, loops)):
            return Span(index.mul(span.base, b), index.mul(span.width, b))
        case Select((_, then, otherwise)):
            left, right = relax(then, loops), relax(otherwise, loops)
            if left and right and (both := hull([left, right])):
                return both
    return _numeric(expr)


def hull(spans: Sequence[Span]) -> Span | None:
    """A span that holds all of `spans`, or None if their bases are unrelated."""
    if len(spans) == 1:
        return spans[0]
    anchor = min([span.base for span in spans], key=lambda base: base.depth + (type(base) is not Sum))
    lows, highs = [], []
    for span in spans:
        gap = index.sub(span.base, anchor)
        if is_static(gap):
            low = high = gap
        else:  # a clamped stencil's bases differ, but never by much
            below, above = least(gap), most(gap)
            if above - below == math.inf:
                return None
            low, high = index.number(below), index.number(above)
        lows.append(low)
        highs.append(index.add(high, span.width))
    first, last = lows[0], highs[0]
    for low, high in zip(lows[1:], highs[1:], strict=True):
        first, last = index.minimum(first, low), index.maximum(last, high)
    return Span(index.add(anchor, first), index.sub(last, first))


def static_bound(expr: Expr) -> Expr | None:
    """An index in sizes alone that `expr` is never above, unless it has none or data decides it."""
    if expr.reads and expr.hi > _LONGEST_GUARDED:
        return None
    if expr.reads:
        return index.number(expr.hi)
    span = relax(expr, {var for var in expr.free if var.role != "size"})
    return span.last if span else None
