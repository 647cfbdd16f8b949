"""Bound an index more tightly than its cached range does, using conditions known to hold.

Atoms are eliminated one at a time, innermost first, each by a fact or by its own bounds, so that
what two terms share cancels: `n - i` is at least 1 for i below n, though neither has a finite range.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator

from tekit.ir import index
from tekit.ir.dtypes import INDEX, Bound
from tekit.ir.expr import Const, Expr, Op, Select, Sum, Var, is_static
from tekit.ir.values import apply, conjuncts

Facts = tuple[Expr, ...]  # indices that are not negative
_EFFORT = 300  # eliminations for one question; past that the answer is merely looser


def facts_from(conditions: Iterable[Expr]) -> Facts:
    """What the conditions say about indices."""
    facts = []
    for part in [part for condition in conditions for part in conjuncts(condition)]:
        match part:
            case Op("eq", (a, b)) if a.type == INDEX:
                facts += [index.sub(a, b), index.sub(b, a)]
            case Op("ne", (a, b)) if a.type == INDEX:
                facts += [index.shift(gap, -1) for gap in (index.sub(a, b), index.sub(b, a)) if gap.lo >= 0]
            case _ if (slack := index.slack_of(part)) is not None:
                facts.append(slack)
    return tuple(facts)


def facts_inside(extents: Iterable[Expr]) -> Facts:
    """What is known inside loops of these extents: none is empty, and nor is any size multiplied into one."""
    symbolic = [extent for extent in extents if type(extent) is not Const and is_static(extent)]
    factors = [factor for extent in symbolic for factor in index.factors_of(extent) if factor.lo >= 0]
    return tuple([index.shift(size, -1) for size in dict.fromkeys(symbolic + factors)])


def least(expr: Expr, facts: Facts = (), enough: Bound = math.inf) -> Bound:
    """A number that `expr` is never below. The search stops once it reaches `enough`."""
    effort = _EFFORT

    def search(expr: Expr, facts: Facts, enough: Bound) -> Bound:
        nonlocal effort
        best = expr.lo
        effort -= 1
        if best >= enough or type(expr) is Const or effort < 0:
            return best
        for scale, cases in _eliminations(expr, facts):
            goal = enough if enough == math.inf else (enough - 1) * scale + 1
            found = min([search(case, known, goal) for case, known in cases])
            best = max(best, found if found == -math.inf else -(-found // scale))
            if best >= enough:
                break
        return best

    return search(expr, facts, enough)


def most(expr: Expr, facts: Facts = ()) -> Bound:
    """A number that `expr` is never above."""
    return -least(index.scale(expr, -1), facts)


def holds(condition: Expr, facts: Facts = ()) -> bool:
    """Whether `condition` surely holds. False means only that no proof was found."""
    match condition:
        case Const(value):
            return bool(value)
        case Op("and", (a, b)):
            return holds(a, facts) and holds(b, facts)
        case Op("or", (a, b)):
            return holds(a, facts) or holds(b, facts)
        case Op("ne", (a, b)) if a.type == INDEX:
            return holds(index.less(a, b), facts) or holds(index.less(b, a), facts)
        case Op("lt", (Op("floordiv", (dividend, divisor)), limit)) if limit.type == INDEX and is_static(divisor):
            if min(dividend.lo, divisor.lo) >= 0 and holds(index.less(dividend, index.mul(limit, divisor)), facts):
                return True
    slack = index.slack_of(condition)
    return slack is not None and least(slack, facts, 0) >= 0


def _eliminations(expr: Expr, facts: Facts) -> Iterator[tuple[int, list[tuple[Expr, Facts]]]]:
    """Ways to drop one atom. In each, `expr * scale` is at least the least of the cases."""
    terms, _ = index.terms_of(expr)
    atom = max(terms, key=lambda atom: (not is_static(atom), atom.order))
    weight = terms[atom]
    rest = index.combine(((expr, 1), (atom, -weight)))

    def replaced(value: Expr, known: Facts = facts) -> tuple[Expr, Facts]:
        return index.combine(((rest, 1), (value, weight))), known

    usable = facts  # `i < n` bounds `i * m` too
    if type(atom) is Op and atom.name == "mul" and is_static(atom.args[1]) and atom.args[1].lo >= 0:
        usable += tuple([index.mul(fact, atom.args[1]) for fact in facts if atom.args[0].free <= fact.free])
    for fact in usable:
        share = index.terms_of(fact)[0].get(atom, 0) if type(fact) is Sum else int(fact is atom)
        if share * weight > 0:
            others = tuple([other for other in facts if other is not fact])
            yield abs(share), [(index.combine(((expr, abs(share)), (fact, -abs(weight)))), others)]
    match atom:
        case Var(extent=Expr() as extent) if weight < 0 and type(extent) is not Const:
            yield 1, [replaced(index.shift(extent, -1))]
        case Op("min" | "max" as name, args):
            if (name == "min") == (weight > 0):
                yield 1, [replaced(arg) for arg in args]
            else:
                yield from [(1, [replaced(arg)]) for arg in args]
        case Op("floordiv", (dividend, Const(divisor))):
            lost = weight * (divisor - 1) if weight > 0 else 0
            yield divisor, [(index.combine(((rest, divisor), (dividend, weight)), -lost), facts)]
        case Op("floormod", (_, divisor)) if weight < 0 and type(divisor) is not Const:
            if least(divisor, tuple([fact for fact in facts if is_static(fact)]), 1) >= 1:
                yield 1, [replaced(index.shift(divisor, -1))]
        case Op("mul", (Var(extent=Expr() as extent), other)) if weight < 0 and other.lo >= 0:
            yield 1, [replaced(index.mul(index.shift(extent, -1), other))]
        case Select((test, then, otherwise)):
            branches = (then, test), (otherwise, apply("not", test))
            yield 1, [replaced(value, facts + facts_from([taken])) for value, taken in branches]
    edge = atom.lo if weight > 0 else atom.hi
    if abs(edge) != math.inf:
        yield 1, [replaced(index.number(edge))]
