"""Find the steady state of a tiled loop: the tiles that touch no edge of a tensor, where every test goes the same way.

A guard, a padding condition and a clamp all have a likely value, the one that they take away from the edges.
Take the guard `t * 4 + i < 67`, where i runs below 4 inside tile t:

    its margin    66 - t * 4 - i    is not negative just where it has its likely value, True
    worst case    63 - t * 4        is the margin once i is relaxed, as in bounds inference
    steady state  t <= 15           is where even that is not negative

Tile 16 straddles the edge: there the guard is `i < 3`. In any later tile it is False.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from tekit.ir import index, values
from tekit.ir.dtypes import BOOL, INDEX, Bound
from tekit.ir.expr import Expr, Op, Sum, Var, is_static
from tekit.ir.index import FALSE, TRUE
from tekit.ir.rewrite import nodes
from tekit.ir.spans import relax
from tekit.ir.stmt import For, Stmt
from tekit.ir.visit import expressions, walk


class LikelyCondition(NamedTuple):
    """A comparison, `min` or `max` that has the value `likely` where `margin` is not negative, and else `unlikely`."""

    node: Expr
    likely: Expr
    unlikely: Expr
    margin: Expr


class TileCondition(NamedTuple):
    """A likely condition, with its margin as a line in the tile's number."""

    condition: LikelyCondition
    slope: int  # what the margin gains from each tile to the next
    best_margin: Bound  # the most that it can be anywhere in tile 0

    def fails_all_through(self, tile: int) -> bool:
        return bool(self.slope * tile + self.best_margin < 0)


class TileCase(NamedTuple):
    """One kind of tile: when it applies, and the values that some nodes then have."""

    test: Expr
    known: Mapping[Expr, Expr]


ANY_TILE = TileCase(TRUE, {})


@dataclass(slots=True)
class SteadyState:
    """In each tile whose number, `tile`, is from `first` to `last`, all of `conditions` have their likely values."""

    tile: Expr  # usually the counter of the loop over the tiles
    first: Bound = -math.inf
    last: Bound = math.inf
    conditions: list[TileCondition] = field(default_factory=list)
    statement_numbers: list[int] = field(default_factory=list)  # the statements that those are in

    @property
    def likely_values(self) -> dict[Expr, Expr]:
        return {each.condition.node: each.condition.likely for each in self.conditions}

    @property
    def case(self) -> TileCase:
        tests = []
        if self.first > self.tile.lo:
            tests.append(index.less_equal(index.number(self.first), self.tile))
        if self.last < self.tile.hi:
            tests.append(index.less_equal(self.tile, index.number(self.last)))
        return TileCase(values.all_of(tests), self.likely_values)

    def edge_cases(self) -> list[TileCase]:
        """The tiles before the steady state and those after it. Each case applies if no earlier one does."""
        cases = []
        if self.first > self.tile.lo:
            cases += self._edge(self.first - 1, direction=-1, end=self.tile.lo)
        if self.last < self.tile.hi:
            cases += self._edge(self.last + 1, direction=1, end=self.tile.hi)
        return cases

    def _edge(self, nearest: int, direction: int, end: Bound) -> list[TileCase]:
        """The cases for the tiles from `nearest` to `end`: one that straddles the edge, and those wholly outside it."""
        tile = self.tile
        comparisons = [each for each in self.conditions if each.condition.node.type == BOOL]
        known = {each.condition.node: self._in_tile(each, nearest) for each in comparisons}
        if type(tile) is not Sum:  # a sum has merged into other sums, where it cannot be replaced
            known[tile] = index.number(nearest)
        straddling = TileCase(index.equal(tile, index.number(nearest)), known)
        if nearest == end:
            return [straddling]
        failing = [each for each in self.conditions if each.slope * direction < 0]
        if not all(each.fails_all_through(nearest + direction) for each in failing):
            return [ANY_TILE]  # the edge is more than one tile wide
        distance = index.scale(index.shift(tile, -nearest), direction)
        unlikely = {each.condition.node: each.condition.unlikely for each in failing}
        outside = TileCase(index.not_negative(distance), self.likely_values | unlikely)
        return [outside] if all(each.fails_all_through(nearest) for each in failing) else [straddling, outside]

    def _in_tile(self, each: TileCondition, tile: int) -> Expr:
        """A comparison as it reads in this tile."""
        shift = index.scale(index.sub(index.number(tile), self.tile), each.slope)
        is_likely = index.not_negative(index.add(each.condition.margin, shift))
        return is_likely if each.condition.likely is TRUE else values.apply("not", is_likely)

    def steps_of(self, counter: Var) -> tuple[Expr | None, Expr | None] | None:
        """The steady state as a range of a loop's steps, with None for an open end; or None if it is no such range."""
        slope = index.terms_of(self.tile)[0].get(counter, 0)
        rest = index.sub(self.tile, index.scale(counter, slope))
        if slope == 0 or counter in rest.free:
            return None
        # Solve first <= slope * counter + rest <= last. A negative slope turns it round.
        lowest, highest = (self.first, self.last) if slope > 0 else (-self.last, -self.first)
        rest, divisor = index.scale(rest, 1 if slope > 0 else -1), index.number(abs(slope))
        start = stop = None
        if lowest > -math.inf:
            start = index.ceildiv(index.sub(index.number(lowest), rest), divisor)
        if highest < math.inf:
            stop = index.shift(index.floordiv(index.sub(index.number(highest), rest), divisor), 1)
        return start, stop


def likely_conditions(stmt: Stmt) -> Iterator[LikelyCondition]:
    """The conditions on indices in a statement's own expressions. The side with the wider range is the likely one."""
    for node in nodes(expressions(stmt)):
        if type(node) is not Op or node.reads or node.args[0].type != INDEX:
            continue
        if (slack := index.slack_of(node)) is not None:
            is_mostly_true = slack.hi + 1 >= -slack.lo  # as `1 <= x` is, and `x < 1` is not
            if is_mostly_true:
                yield LikelyCondition(node, TRUE, FALSE, slack)
            else:
                yield LikelyCondition(node, FALSE, TRUE, index.sub(index.number(-1), slack))
        elif node.name in ("min", "max") and is_static(node.args[0]) != is_static(node.args[1]):
            a, b = node.args
            lead = index.sub(b, a) if node.name == "min" else index.sub(a, b)  # not negative where `a` is chosen
            is_mostly_a = lead.hi > -lead.lo
            if lead.hi == -lead.lo:  # no ranges to go by: a loop usually has the tile's extent, and an index no clamp
                is_mostly_a = is_static(a) == isinstance(stmt, For)
            if is_mostly_a:
                yield LikelyCondition(node, a, b, lead)
            else:
                yield LikelyCondition(node, b, a, index.scale(lead, -1))


def steady_states(
    statements: Mapping[int, Stmt], inner: Set[Var], is_wanted: Callable[[Stmt, LikelyCondition], bool]
) -> list[SteadyState]:
    """One steady state for each tile number that conditions in `statements` depend on, while the `inner` loops run."""
    found: dict[Expr, SteadyState] = {}
    for number, outermost in statements.items():
        for stmt in walk([outermost]):
            for condition in likely_conditions(stmt):
                if is_wanted(stmt, condition) and (tiled := _as_tile_condition(condition, inner)):
                    tile, worst_margin, each = tiled
                    state = found.setdefault(tile, SteadyState(tile))
                    # The condition is likely all through a tile if slope * tile + worst_margin >= 0.
                    if each.slope > 0:
                        state.first = max(state.first, -(worst_margin // each.slope))
                    else:
                        state.last = min(state.last, worst_margin // -each.slope)
                    state.conditions.append(each)
                    state.statement_numbers.append(number)
    return list(found.values())


def _as_tile_condition(condition: LikelyCondition, inner: Set[Var]) -> tuple[Expr, int, TileCondition] | None:
    """The tile's number, the least margin in tile 0, and the condition in terms of that number."""
    variables = condition.node.free
    # A loop as long as a symbolic size is no tile: nearly all of its steps are likely, and seldom every one.
    if variables <= inner or any(var.hi == math.inf for var in variables & inner):
        return None
    span = relax(condition.margin, inner)
    if span is None or span.base.hi < 0 or not span.base.free:
        return None
    terms, worst_margin = index.terms_of(span.base)
    slope = math.gcd(*terms.values())
    if next(iter(terms.values())) < 0:  # so that both edges of a dimension have the same tile number
        slope = -slope
    tile = index.from_terms({atom: coefficient // slope for atom, coefficient in terms.items()})
    return tile, worst_margin, TileCondition(condition, slope, worst_margin + span.width.hi)
