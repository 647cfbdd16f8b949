"""Find where a tile crosses the edge of a tensor, and what becomes of its conditions on either side.

`t * 4 + i < 67`, for i below 4:    true while t is at most 15;   `i < 3` when t is 16;   false after that
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass, field
from typing import NamedTuple

from tekit.ir import index, values
from tekit.ir.dtypes import BOOL, INDEX, Bound
from tekit.ir.expr import Expr, Op, Sum, Var, is_static
from tekit.ir.index import FALSE, TRUE
from tekit.ir.rewrite import nodes
from tekit.ir.spans import relax
from tekit.ir.stmt import Body, For, Stmt
from tekit.ir.visit import expressions, walk

Case = tuple[Expr, dict[Expr, Expr]]  # when it applies, and what some nodes then are


class Hope(NamedTuple):
    """Away from the edges, where `slack` is not negative, `node` is `usual`. Elsewhere it is `unusual`."""

    node: Expr
    usual: Expr
    unusual: Expr
    slack: Expr
    step: int = 0  # what the slack gains as its test's position goes up by one
    spare: Bound = 0  # the most that the slack can be in a tile at position 0


def _hopes(stmt: Stmt) -> Iterator[Hope]:
    for node in nodes(expressions(stmt)):
        if type(node) is not Op or node.reads or node.args[0].type != INDEX:
            continue
        if (slack := index.slack_of(node)) is not None:
            # `x < 1 or x >= 57` hopes to be false, and `1 <= x and x < 57` to be true.
            is_rare = slack.hi + 1 < -slack.lo
            yield (
                Hope(node, FALSE, TRUE, index.combine([(slack, -1)], -1)) if is_rare else Hope(node, TRUE, FALSE, slack)
            )
        elif node.name in ("min", "max") and is_static(node.args[0]) != is_static(node.args[1]):
            a, b = node.args
            slack = index.sub(b, a) if node.name == "min" else index.sub(a, b)
            # With nothing to go by: a loop's extent is usually the full tile's, and an index is usually not clamped.
            wins = is_static(a) == isinstance(stmt, For) if slack.hi == -slack.lo else slack.hi > -slack.lo
            yield Hope(node, a, b, slack) if wins else Hope(node, b, a, index.scale(slack, -1))


@dataclass
class Test:
    """All of `hopes` come true in a tile whose `position` is from `lo` to `hi`."""

    position: Expr
    lo: Bound = -math.inf
    hi: Bound = math.inf
    hopes: list[Hope] = field(default_factory=list)
    places: list[int] = field(default_factory=list)  # the statements that they are in

    @property
    def hoped(self) -> dict[Expr, Expr]:
        return {hope.node: hope.usual for hope in self.hopes}

    def steps(self, counter: Var) -> tuple[Expr | None, Expr | None] | None:
        """The first step of a loop that fits and the one after the last, each None if there is no limit."""
        gain = index.terms_of(self.position)[0].get(counter, 0)
        rest = index.combine([(self.position, 1), (counter, -gain)])
        if counter in rest.free or not gain:
            return None
        sign, size = 1 if gain > 0 else -1, index.number(abs(gain))
        low, high = [
            None if abs(limit) == math.inf else index.combine([(rest, -sign)], sign * limit)
            for limit in (self.lo, self.hi)[::sign]
        ]
        first = None if low is None else index.ceildiv(low, size)
        return first, None if high is None else index.shift(index.floordiv(high, size), 1)

    def cases(self, most: int) -> list[Case]:
        """The tile that fits, and then at most `most` others, or one. Each applies if no earlier one does."""
        position, fits = self.position, []
        edges: list[Case] = []
        for sign, limit, end in ((-1, self.lo, position.lo), (1, self.hi, position.hi)):
            if sign * limit < sign * end:
                fits.append(index.not_negative(index.combine([(position, -sign)], sign * limit)))
                edges += self._beyond(sign, limit, end)
        first: Case = values.all_of(fits), self.hoped
        return [first, *edges] if len(edges) <= most and all(known for _, known in edges) else [first, (TRUE, {})]

    def _beyond(self, sign: int, limit: int, end: Bound) -> list[Case]:
        """The cases past one limit: a tile that straddles the edge, and those that are wholly outside."""
        position, at = self.position, limit + sign
        known = {hope.node: self._at(hope, at) for hope in self.hopes if hope.node.type == BOOL}
        known |= {} if type(position) is Sum else {position: index.number(at)}
        straddles: Case = index.equal(position, index.number(at)), known
        if at == end:
            return [straddles]
        failing = [hope for hope in self.hopes if hope.step * sign < 0]
        if any(hope.step * (at + sign) + hope.spare >= 0 for hope in failing):
            return [(TRUE, {})]  # the edge is more than one tile wide
        outside = self.hoped | {hope.node: hope.unusual for hope in failing}
        past = index.not_negative(index.combine([(position, sign)], -sign * at))
        if all(hope.step * at + hope.spare < 0 for hope in failing):
            return [(past, outside)]
        return [straddles, (past, outside)]

    def _at(self, hope: Hope, at: int) -> Expr:
        comes_true = index.not_negative(index.combine([(hope.slack, 1), (self.position, -hope.step)], hope.step * at))
        return comes_true if hope.usual is TRUE else values.apply("not", comes_true)


def _is_a_tile(counters: Set[Var]) -> bool:
    """A loop as long as a symbolic size is no tile: nearly all of its steps fit, and seldom every one."""
    return all(var.hi < math.inf for var in counters)


def tests_in(
    body: Body, places: Iterable[int], inner: Set[Var], unrolled: Set[Var], given_up: Set[Expr], counter: Var | None
) -> list[Test]:
    """What could be asked, before the statements at `places`, to settle conditions on the `inner` variables."""
    tests: dict[Expr, Test] = {}
    for at in places:
        for hope in [hope for stmt in walk([body[at]]) for hope in _hopes(stmt) if hope.node not in given_up]:
            span = None if hope.node.free <= inner else relax(hope.slack, inner)
            if span is None or span.base.hi < 0 or span.base.free <= unrolled or not _is_a_tile(hope.node.free & inner):
                continue
            terms, least = index.terms_of(span.base)
            step = math.gcd(*terms.values()) * (1 if next(iter(terms.values())) > 0 else -1)
            position = index.from_terms({atom: coefficient // step for atom, coefficient in terms.items()})
            if not isinstance(body[at], For) and span.width is index.ZERO and counter not in terms:
                continue  # no loop would be spared the test
            test = tests.setdefault(position, Test(position))
            if step > 0:
                test.lo = max(test.lo, -(least // step))
            else:
                test.hi = min(test.hi, least // -step)
            test.hopes.append(hope._replace(step=step, spare=least + span.width.hi))
            test.places.append(at)
    return list(tests.values())
