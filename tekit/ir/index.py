"""Index arithmetic, kept canonical by its constructors so that no pass has to simplify.

An index is `constant + sum(coefficient * atom)`. Every node knows its range, so with i.inner below 4:

    (i.outer * 4 + i.inner) // 4  is  i.outer
    f // 6 * 6 + f % 6            is  f
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache, reduce
from operator import attrgetter

from tekit.ir.dtypes import BOOL, INDEX
from tekit.ir.expr import Const, Expr, Op, Sum, intern
from tekit.ir.intervals import interval

Terms = dict[Expr, int]

_by_order = attrgetter("order")
# Multiplying sums out lets terms cancel, but a power of a long sum would explode.
_MAX_PRODUCT_TERMS = 32


@lru_cache(maxsize=4096)
def number(value: int) -> Const:
    """An index constant."""
    return intern(Const, INDEX, (), value, value, value)


ZERO: Expr = number(0)
ONE: Expr = number(1)
FALSE: Expr = intern(Const, BOOL, (), 0, 0, False)
TRUE: Expr = intern(Const, BOOL, (), 1, 1, True)


def terms_of(expr: Expr) -> tuple[Terms, int]:
    """Each atom with its coefficient, and the constant."""
    if type(expr) is Sum:
        return dict(zip(expr.args, expr.coefficients, strict=False)), expr.constant
    if type(expr) is Const:
        return {}, expr.value
    return {expr: 1}, 0


def combine(parts: Iterable[tuple[Expr, int]], constant: int = 0) -> Expr:
    """`constant + sum(factor * part)`, for any indices as parts."""
    terms: Terms = {}
    for part, factor in parts:
        if type(part) is Const:
            constant += part.value * factor
        elif type(part) is Sum:
            constant += part.constant * factor
            for atom, coefficient in zip(part.args, part.coefficients, strict=False):
                terms[atom] = terms.get(atom, 0) + coefficient * factor
        else:
            terms[part] = terms.get(part, 0) + factor
    return from_terms(terms, constant)


def from_terms(terms: Terms, constant: int = 0) -> Expr:
    """The canonical node for atoms with their coefficients."""
    atoms = [atom for atom, coefficient in terms.items() if coefficient]
    if not atoms:
        return number(constant)
    if len(atoms) > 1:
        atoms.sort(key=_by_order)
        for atom in atoms:
            if type(atom) is Op and atom.name == "floormod" and (whole := _rejoin(terms, atom)) is not None:
                return combine(whole, constant)
    elif constant == 0 and terms[atoms[0]] == 1:
        return atoms[0]
    coefficients = tuple([terms[atom] for atom in atoms])
    lo = hi = constant
    for atom, coefficient in zip(atoms, coefficients, strict=False):
        lo += coefficient * (atom.lo if coefficient > 0 else atom.hi)
        hi += coefficient * (atom.hi if coefficient > 0 else atom.lo)
    return intern(Sum, INDEX, tuple(atoms), lo, hi, coefficients, constant)


def _rejoin(terms: Terms, remainder: Op) -> list[tuple[Expr, int]] | None:
    """Replace `x // c * c + x % c` by `x`, if the quotient is there too. It undoes a fuse, or a split of one."""
    dividend, divisor = remainder.args
    if type(divisor) is not Const:
        return None
    factor = terms[remainder]
    for atom, coefficient in terms.items():
        if coefficient != factor * divisor.value or type(atom) is not Op or type(atom.args[-1]) is not Const:
            continue
        if atom is floordiv(dividend, divisor):
            whole = dividend
        elif atom.name == "floormod" and remainder not in terms_of(whole := _joined(atom.args[0], remainder))[0]:
            whole = floormod(whole, mul(atom.args[1], divisor))  # q % m * c + r is (q * c + r) % (m * c)
        elif atom.name == "floordiv" and remainder is floormod(whole := _dividend(atom, divisor.value), divisor):
            pass  # the remainder had dropped a `%` that the quotient still holds
        else:
            continue
        return [*[term for term in terms.items() if term[0] is not remainder and term[0] is not atom], (whole, factor)]
    return None


def _joined(quotient: Expr, remainder: Op) -> Expr:
    return add(mul(quotient, remainder.args[1]), remainder)


def _dividend(quotient: Op, divisor: int) -> Expr:
    """What gives `quotient` when divided by `divisor`, or a constant if nothing is seen to."""
    inner, total = quotient.args[0], quotient.args[1].lo
    return floordiv(inner, number(total // divisor)) if total % divisor == 0 else ZERO


def add(a: Expr, b: Expr) -> Expr:
    if type(b) is Const:
        return shift(a, b.value)
    return b if a is ZERO else combine(((a, 1), (b, 1)))


def sub(a: Expr, b: Expr) -> Expr:
    return shift(a, -b.value) if type(b) is Const else ZERO if a is b else combine(((a, 1), (b, -1)))


def shift(a: Expr, amount: int) -> Expr:
    """`a + amount`."""
    if type(a) is Const:
        return number(a.value + amount)
    return combine(((a, 1),), amount) if amount else a


def scale(a: Expr, factor: int) -> Expr:
    """`a * factor`."""
    return a if factor == 1 else combine(((a, factor),))


def mul(a: Expr, b: Expr) -> Expr:
    if type(b) is Const:
        return number(a.value * b.value) if type(a) is Const else scale(a, b.value)
    if type(a) is Const:
        return scale(b, a.value)
    (left, left_constant), (right, right_constant) = terms_of(a), terms_of(b)
    if len(left) * len(right) > _MAX_PRODUCT_TERMS:
        return opaque("mul", a, b)
    parts = [(_monomial(x, y), p * q) for x, p in left.items() for y, q in right.items()]
    return combine([*parts, (a, right_constant), (b, left_constant)], -left_constant * right_constant)


def product(factors: Iterable[Expr]) -> Expr:
    return reduce(mul, factors, ONE)


def factors_of(atom: Expr) -> list[Expr]:
    """The atoms that were multiplied to make `atom`."""
    if type(atom) is Op and atom.name == "mul" and len(atom.free) and atom.depth < 8:
        return [*factors_of(atom.args[0]), *factors_of(atom.args[1])]
    return [atom]


def _monomial(a: Expr, b: Expr) -> Expr:
    factors = sorted(factors_of(a) + factors_of(b), key=_by_order, reverse=True)
    return reduce(lambda x, y: opaque("mul", x, y), factors)


def opaque(name: str, *args: Expr) -> Expr:
    """An operator as an atom: nothing is known of it but its range."""
    lo, hi = interval(name, args)
    if lo == hi and not any(arg.reads for arg in args):
        return number(lo)
    return intern(Op, INDEX, args, lo, hi, name)


def _separate(expr: Expr, unit: int) -> tuple[Expr, Expr]:
    """`(units, rest)` such that `expr = units * unit + rest`, moving all it can to `units`."""
    terms, constant = terms_of(expr)
    units = {atom: coefficient // unit for atom, coefficient in terms.items() if coefficient % unit == 0}
    rest = {atom: coefficient for atom, coefficient in terms.items() if coefficient % unit}
    return from_terms(units, constant // unit), from_terms(rest, constant % unit)


def _digits(expr: Expr, multiple: int) -> tuple[int, Expr, Expr] | None:
    """`(unit, high, low)`: `expr = high * unit + low`, `0 <= low < unit`, and `unit` divides `multiple`."""
    terms, constant = terms_of(expr)
    unit = multiple
    for candidate in (0, *sorted(map(abs, terms.values()), reverse=True)):
        unit = math.gcd(unit, candidate)
        if unit == 1:
            break
        if unit == 0:
            continue
        lo = hi = constant
        for atom, coefficient in terms.items():
            if coefficient % unit:
                if atom.reads:
                    return None
                lo += coefficient * (atom.lo if coefficient > 0 else atom.hi)
                hi += coefficient * (atom.hi if coefficient > 0 else atom.lo)
        if hi - lo < unit and lo // unit == hi // unit:
            high, low = _separate(expr, unit)
            carry = low.lo // unit
            if carry == low.hi // unit:
                return unit, shift(high, carry), shift(low, -carry * unit)
    return None


def floordiv(a: Expr, b: Expr) -> Expr:
    if type(b) is not Const:
        return opaque("floordiv", a, b)
    divisor = b.value
    if divisor <= 1:
        return scale(a, divisor) if divisor >= -1 else floordiv(scale(a, -1), number(-divisor))
    if type(a) is Const:
        return number(a.value // divisor)
    if digits := _digits(a, divisor):
        unit, high, _ = digits
        return floordiv(high, number(divisor // unit))
    whole, rest = _separate(a, divisor)
    terms, _ = terms_of(rest)
    for atom, coefficient in terms.items():
        match atom:
            case Op("floordiv", (inner, Const(first))) if coefficient == 1:
                merged = add(inner, scale(sub(rest, atom), first))
                return add(whole, floordiv(merged, number(first * divisor)))
            case Op("floormod", (inner, Const(period))) if atom is rest and period % divisor == 0:
                return add(whole, floormod(floordiv(inner, b), number(period // divisor)))
    return add(whole, opaque("floordiv", rest, b))


def floormod(a: Expr, b: Expr) -> Expr:
    if type(b) is not Const:
        return opaque("floormod", a, b)
    divisor = b.value
    if divisor <= 1:
        return ZERO if divisor >= -1 else scale(floormod(scale(a, -1), number(-divisor)), -1)
    if type(a) is Const:
        return number(a.value % divisor)
    if digits := _digits(a, divisor):
        unit, high, low = digits
        return add(scale(floormod(high, number(divisor // unit)), unit), low)
    _, rest = _separate(a, divisor)
    for atom, coefficient in terms_of(rest)[0].items():
        match atom:
            case Op("floormod", (inner, Const(period))) if period * coefficient % divisor == 0:
                return floormod(combine(((rest, 1), (atom, -coefficient), (inner, coefficient))), b)
    return opaque("floormod", rest, b)


def ceildiv(a: Expr, b: Expr) -> Expr:
    """For a positive `b`."""
    return floordiv(shift(add(a, b), -1), b)


def unravel(position: Expr, shape: Sequence[Expr]) -> tuple[Expr, ...]:
    """The indices of the element that is `position`-th in row-major order."""
    indices = []
    for extent in shape[:0:-1]:
        indices.append(floormod(position, extent))
        position = floordiv(position, extent)
    return (position, *indices[::-1])[: len(shape)]


def _rank(terms: Terms) -> tuple[list[tuple[int, int]], list[int]]:
    """Orders the operands of min and max: the newest atom first, whatever the signs if that can decide."""
    atoms = sorted(terms, key=_by_order, reverse=True)
    return [(atom.order, abs(terms[atom])) for atom in atoms], [terms[atom] for atom in atoms]


def _extreme(name: str, a: Expr, b: Expr) -> Expr:
    gap = sub(a, b)
    if gap.hi <= 0 or gap.lo >= 0:
        return a if (gap.hi <= 0) == (name == "min") else b
    (left, left_constant), (right, right_constant) = terms_of(a), terms_of(b)
    if _rank(left) < _rank(right):
        a, b, left, left_constant = b, a, right, right_constant
    if left[max(left, key=_by_order)] < 0:  # max(1 - x, 0) is 1 - min(x, 1)
        return scale(_extreme("min" if name == "max" else "max", scale(a, -1), scale(b, -1)), -1)
    # With the constant outside, max(x - 1, 0) and max(x, 1) - 1 are the same node.
    return shift(opaque(name, shift(a, -left_constant), shift(b, -left_constant)), left_constant)


def minimum(a: Expr, b: Expr) -> Expr:
    return _extreme("min", a, b)


def maximum(a: Expr, b: Expr) -> Expr:
    return _extreme("max", a, b)


def _sides(expr: Expr) -> tuple[Expr, Expr, int]:
    """`(plus, minus, constant)` such that `expr = plus - minus + constant`."""
    terms, constant = terms_of(expr)
    plus = from_terms({atom: coefficient for atom, coefficient in terms.items() if coefficient > 0})
    minus = from_terms({atom: -coefficient for atom, coefficient in terms.items() if coefficient < 0})
    return plus, minus, constant


def not_negative(slack: Expr) -> Expr:
    """The condition `slack >= 0`, which every ordering of indices comes down to."""
    if slack.lo >= 0 or slack.hi < 0:
        return TRUE if slack.lo >= 0 else FALSE
    # `i.outer * 4 + i.inner < 68` does not depend on i.inner.
    if digits := _digits(slack, 0):
        return not_negative(digits[1])
    plus, minus, constant = _sides(slack)
    if minus is ZERO:
        return intern(Op, BOOL, (number(-constant), plus), 0, 1, "le")
    if constant == 0 and plus is not ZERO:
        return intern(Op, BOOL, (minus, plus), 0, 1, "le")
    return intern(Op, BOOL, (minus, shift(plus, constant + 1)), 0, 1, "lt")


def less(a: Expr, b: Expr) -> Expr:
    if a.hi < b.lo:
        return TRUE
    return not_negative(combine(((b, 1), (a, -1)), -1))


def less_equal(a: Expr, b: Expr) -> Expr:
    return TRUE if a.hi <= b.lo else not_negative(sub(b, a))


def equal(a: Expr, b: Expr) -> Expr:
    gap = sub(a, b)
    if gap.lo > 0 or gap.hi < 0 or gap is ZERO:
        return TRUE if gap is ZERO else FALSE
    terms, constant = terms_of(gap)
    if constant % math.gcd(*terms.values()):
        return FALSE
    plus, minus, constant = _sides(gap if terms[max(terms, key=_by_order)] > 0 else scale(gap, -1))
    return intern(Op, BOOL, (plus, shift(minus, -constant)), 0, 1, "eq")


def slack_of(condition: Expr) -> Expr | None:
    """The index that is not negative just when `condition` holds, if it is an ordering of indices."""
    match condition:
        case Op("lt" | "le" as name, (a, b)) if a.type == INDEX:
            return combine(((b, 1), (a, -1)), -(name == "lt"))
    return None
