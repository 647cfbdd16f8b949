"""How much memory an access touches while some loops run.

Each term of its offset is a progression: a stride and a count. Progressions that overlap or touch merge into one.

    A[(i + r) * 100 + j],  i < 4, r < 3, j < 16     (1, 16) (100, 4) (100, 3)    becomes    (1, 16) (100, 6)
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from tekit.auto.model.processor import LINE, PAGE
from tekit.ir import index
from tekit.ir.expr import Const, Expr, Op, Var

Progression = tuple[int, float]  # a stride, and how many steps of it
Moving = Mapping[Var, float]  # the counters that run, each with its number of steps


class Footprint(NamedTuple):
    """Lines of the cache, in `runs` of neighbours. A power of two between runs makes them crowd into few sets."""

    lines: float
    runs: float
    crowding: float


def progressions(offset: Expr, moving: Moving) -> list[Progression]:
    return [
        (abs(stride), _span(atom, moving))
        for atom, stride in index.terms_of(offset)[0].items()
        if not atom.free.isdisjoint(moving)
    ]


def _span(atom: Expr, moving: Moving) -> float:
    """How many values a term of an index runs through, on average."""
    match atom:
        case Var():
            return moving[atom]
        case Op("floordiv", (inner, Const(divisor))):
            return 1 + _reach(inner, moving) // abs(divisor)  # type: ignore[no-any-return]
        case Op("floormod", (inner, Const(divisor))):
            return min(distinct(progressions(inner, moving)), abs(divisor))
        case Op("min" | "max", operands):
            return 1 + max(_reach(operand, moving) for operand in operands)
    return min(math.prod(moving.get(var, 1) for var in atom.free), atom.hi - atom.lo + 1)


def _reach(offset: Expr, moving: Moving) -> float:
    return sum(stride * (count - 1) for stride, count in progressions(offset, moving))


def merged(terms: Iterable[Progression]) -> list[Progression]:
    result: list[Progression] = []
    for stride, count in sorted(terms):
        if count <= 1:
            continue
        if result and stride <= result[-1][0] * result[-1][1]:
            finer, steps = result.pop()
            result.append((finer, min(steps + (count - 1) * stride / finer, steps * count)))
        else:
            result.append((stride, count))
    return result


def distinct(terms: Iterable[Progression]) -> float:
    """How many different offsets these progressions reach together."""
    return math.prod(count for _, count in merged(terms))


def footprint(terms: Iterable[Progression], element_bytes: int) -> Footprint:
    run: float = element_bytes
    apart: list[Progression] = []
    for stride, count in merged(terms):
        if not apart and stride * element_bytes < run + LINE:  # no whole line lies between
            run += (count - 1) * stride * element_bytes
        else:
            apart.append((stride * element_bytes, count))
    runs = math.prod(count for _, count in apart)
    run = max(run, LINE)
    period = math.gcd(PAGE, *[stride for stride, _ in apart]) if apart else 1
    return Footprint(runs * run / LINE, runs, max(period / run, 1))
