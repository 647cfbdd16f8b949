"""Count the points of a loop nest without visiting them, by variable elimination.

    for i in range(1024):  for j in range(64):  for k in range(1024):  if k <= i:  ...

`j` is in no condition, so it multiplies the count by 64. `k` runs through an interval, so summing it out leaves a
table over `i` alone, which holds i + 1. The answer is 64 times that table's sum. The work goes by the largest table,
not by the number of points.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from tekit.ir import index
from tekit.ir.dtypes import INDEX
from tekit.ir.evaluate import evaluate
from tekit.ir.expr import Expr, Op, Var

LARGEST_TABLE = 1 << 25  # entries
Numbers = NDArray[np.int64]


class TooIntricate(Exception):
    """Counting these points would take a table larger than `LARGEST_TABLE`."""


@dataclass(frozen=True, slots=True, eq=False)
class Table:
    """A weight for each combination of the values of some counters, with an axis for each."""

    free: tuple[Var, ...]
    weights: Numbers

    def along(self, axes: Sequence[Var]) -> Numbers:
        """The weights, arranged to broadcast against a table over `axes`."""
        own = {var: number for number, var in enumerate(self.free)}
        moved = self.weights.transpose([own[var] for var in axes if var in own])
        return moved.reshape([extent_of(var) if var in own else 1 for var in axes])


Factor = Table | Expr  # a condition weighs 1 where it holds, and 0 elsewhere


def extent_of(var: Var) -> int:
    return int(var.hi) + 1


def size_of_table(counters: Iterable[Var]) -> int:
    return math.prod(map(extent_of, counters))


def in_order(counters: Iterable[Var]) -> tuple[Var, ...]:
    return tuple(sorted(set(counters), key=lambda var: var.order))


def values_over(expr: Expr, axes: Sequence[Var]) -> Numbers:
    """`expr` at every combination of the counters' values, as an array that broadcasts to a table over them."""
    ranges = np.ix_(*[np.arange(extent_of(var) if var in expr.free else 1) for var in axes])
    found = np.asarray(evaluate(expr, dict(zip(axes, ranges, strict=True))), np.int64)
    return found.reshape([1] * len(axes)) if not found.ndim else found


def product(factors: Iterable[Factor], axes: Sequence[Var]) -> Numbers:
    """All the factors as one table over `axes`."""
    if size_of_table(axes) > LARGEST_TABLE:
        raise TooIntricate
    parts = [each.along(axes) if isinstance(each, Table) else values_over(each, axes) for each in factors]
    whole = reduce(np.multiply, sorted(parts, key=np.size), np.ones([1] * len(axes), np.int64))
    return np.broadcast_to(whole, [extent_of(var) for var in axes])


def sum_out(counters: Iterable[Var], factors: Sequence[Factor]) -> tuple[int, list[Factor]]:
    """The sum of the factors' product over these counters: a number, times factors over the counters that remain."""
    scale, left = 1, list(in_order(counters))
    while left:
        steps = [_Elimination.of(var, factors) for var in left]
        cheapest = min(range(len(steps)), key=lambda number: steps[number].cost)
        step, var = steps[cheapest], left.pop(cheapest)
        touched = [each for each in factors if var in set(each.free)]
        factors = [each for each in factors if var not in set(each.free)]
        if not touched:
            scale *= extent_of(var)
        elif (table := step.run()).free:
            factors.append(table)
        else:
            scale *= int(table.weights)
    return scale, list(factors)


@dataclass(frozen=True, slots=True, eq=False)
class _Elimination:
    """How to sum out one counter."""

    var: Var
    bounds: list[tuple[int, Expr]]  # each says that `slope * var + rest` is not negative
    others: list[Factor]  # the factors that hold it in some other way
    remaining: tuple[Var, ...]  # the axes of the table that is left

    @staticmethod
    def of(var: Var, factors: Sequence[Factor]) -> _Elimination:
        touched = [each for each in factors if var in set(each.free)]
        bounds, others = [], []
        for factor in touched:
            if not isinstance(factor, Table) and (found := _as_bounds(factor, var)):
                bounds += found
            else:
                others.append(factor)
        return _Elimination(var, bounds, others, in_order({v for each in touched for v in each.free} - {var}))

    @property
    def cost(self) -> int:
        return size_of_table(self.remaining) + size_of_table({var for each in self.others for var in each.free})

    def run(self) -> Table:
        axes, extent = self.remaining, extent_of(self.var)
        if self.cost > LARGEST_TABLE:
            raise TooIntricate
        start = np.zeros([1] * len(axes), np.int64)
        stop = start + extent
        for slope, rest in self.bounds:
            if slope > 0:
                start = np.maximum(start, -(values_over(rest, axes) // slope))
            else:
                stop = np.minimum(stop, values_over(rest, axes) // -slope + 1)
        start = np.minimum(start, extent)
        stop = np.maximum(stop, start)
        sums = self._sums_between(start, stop) if self.others else stop - start
        return Table(axes, np.broadcast_to(sums, [extent_of(var) for var in axes]))

    def _sums_between(self, start: Numbers, stop: Numbers) -> Numbers:
        """The other factors' product, summed over an interval: the difference of two prefix sums."""
        own = in_order(var for each in self.others for var in each.free)
        weights = Table(own, product(self.others, own)).along([*self.remaining, self.var])
        prefix = np.concatenate([np.zeros_like(weights[..., :1]), weights.cumsum(-1)], -1)
        before, after = (np.take_along_axis(prefix, end[..., None], -1)[..., 0] for end in (start, stop))
        sums: Numbers = after - before
        return sums


def _as_bounds(condition: Expr, var: Var) -> list[tuple[int, Expr]]:
    """The condition as linear bounds on `var`, or none if it is not that."""
    match condition:
        case Op("eq", (a, b)) if a.type == INDEX:
            slacks = [index.sub(a, b), index.sub(b, a)]
        case _ if (slack := index.slack_of(condition)) is not None:
            slacks = [slack]
        case _:
            return []
    slopes = [index.terms_of(each)[0].get(var, 0) for each in slacks]
    bounds = [(slope, index.combine([(each, 1), (var, -slope)])) for slope, each in zip(slopes, slacks, strict=True)]
    return bounds if all(slope and var not in rest.free for slope, rest in bounds) else []
