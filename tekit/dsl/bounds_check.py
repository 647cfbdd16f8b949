"""The bounds check. Each index and divisor is proved safe, refused, required of the sizes, or checked as it runs.

A[i + 1] for i < 16, with 17 elements    costs nothing
A[i + 1] for i < 16, with 16 elements    is refused, with i = 15
A[index[i]]                              becomes A[checked(index[i])]
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

from tekit.dsl.axes import IterVar
from tekit.errors import DefinitionError, LimitError, Location
from tekit.ir import index, values
from tekit.ir.dtypes import INDEX
from tekit.ir.evaluate import evaluate, find_point, grid
from tekit.ir.expr import (
    Checked,
    Const,
    Expr,
    Fault,
    Load,
    Op,
    Reduce,
    Select,
    Source,
    Var,
    Window,
    is_static,
    loop_variable,
)
from tekit.ir.index import TRUE, ZERO
from tekit.ir.operators import DIVISIONS
from tekit.ir.prove import Facts, facts_from, facts_inside, holds
from tekit.ir.rewrite import Rewriter, nodes, rebuild, substituter
from tekit.ir.spans import relax
from tekit.ir.stmt import Buffer, Requirement

_MOST_PATHS = 5_000


@dataclass(frozen=True, slots=True, eq=False)
class CheckedBody:
    """A compute body with a `Checked` node wherever proof failed, and what each call must check of its sizes."""

    body: tuple[Expr, ...]
    requirements: tuple[Requirement, ...]


@dataclass(frozen=True, eq=False)
class Domain:
    """An iteration domain. An expression in it runs for every value of `loops` at which all of `conditions` hold."""

    loops: dict[Var, Expr] = field(default_factory=dict)
    conditions: tuple[Expr, ...] = ()
    ranged: Rewriter = lambda expr: expr  # writes an expression in terms of `loops`
    certain: bool = True  # False when conditions that cannot be listed apply too

    @cached_property
    def facts(self) -> Facts:
        return facts_from(self.conditions) + facts_inside(self.loops.values())

    def given(self, condition: Expr) -> Domain:
        return replace(self, conditions=(*self.conditions, *values.conjuncts(self.ranged(condition))))

    def inside(self, var: Var, extent: Expr) -> Domain:
        if is_static(extent):
            return Domain(self.loops | {var: extent}, self.conditions, self.ranged, self.certain)
        widest = index.number(var.hi + 1) if not extent.reads and var.hi < 1 << 62 else None
        loops = self.loops | {var: widest} if widest is not None else self.loops
        below = index.less(var, extent)
        return replace(
            self, loops=loops, conditions=(*self.conditions, below), certain=self.certain and widest is not None
        )

    def proves(self, condition: Expr) -> bool:
        return condition is TRUE or holds(condition, self.facts)

    @property
    def never_runs(self) -> bool:
        return any(extent.hi <= 0 for extent in self.loops.values()) or any(c is index.FALSE for c in self.conditions)


def _divides(node: Expr) -> bool:
    return type(node) is Op and node.name in DIVISIONS and node.args[1].lo <= 0 <= node.args[1].hi


def _already_checked(at: Expr, extent: Expr) -> bool:
    return isinstance(at, Checked) and at.args[1] is values.within(at.args[0], extent)


class BoundsChecker:
    """Makes the expressions of one definition or hand-written body safe, and gathers what it needs of sizes."""

    def __init__(self, owner: str, location: Location | None, keeps_location: bool = False) -> None:
        self.owner = owner
        self.location = location
        self.keeps_location = keeps_location  # rather than take each statement's own
        self.requirements: dict[Expr, Requirement] = {}

    def expression(self, expr: Expr, domain: Domain) -> Expr:
        doubtful: set[Expr] = set()  # nodes that hold something which the loops alone do not prove
        for node in sorted(nodes([expr]), key=lambda node: node.depth):
            if type(node) is Op and node.args[0].type == INDEX and not node.reads:
                self._fits_64_bits(node, domain)
            if not doubtful.isdisjoint(node.args) or not self._plainly_safe(node, domain):
                doubtful.add(node)
        done: dict[tuple[Expr, Domain], Expr] = {}
        unconditional = replace(domain, certain=False) if doubtful else domain

        def visit(node: Expr, domain: Domain) -> Expr:
            if node not in doubtful or domain.never_runs:
                return node
            if len(done) > _MOST_PATHS:  # shared parts under nested selects: check rather than prove on every path
                domain = unconditional
            if (node, domain) not in done:
                done[node, domain] = self._guard(rebuild(node, operands(node, domain)), domain)
            return done[node, domain]

        def operands(node: Expr, domain: Domain) -> list[Expr]:
            match node:
                case Select((test, then, otherwise)):
                    taken, skipped = domain.given(test), domain.given(values.apply("not", test))
                    return [visit(test, domain), visit(then, taken), visit(otherwise, skipped)]
                case Op("and" | "or" as name, (a, b)):
                    return [visit(a, domain), visit(b, domain.given(a if name == "and" else values.apply("not", a)))]
            return [visit(arg, domain) for arg in node.args]

        return visit(expr, domain)

    def _fits_64_bits(self, node: Op, domain: Domain) -> None:
        """Proofs take indices to be exact. A sum may overflow on the way to its value, but a `min` or `//` may not."""
        for operand in map(domain.ranged, node.args):
            if 1 << 63 <= max(-operand.lo - 1, operand.hi) < math.inf:
                raise LimitError(
                    f"`{self.owner}` works out `{operand}` from its axes, which can pass 64 bits.",
                    'For arithmetic that wraps, as a hash does, start from axis.astype("uint64").',
                    self.location,
                )

    @staticmethod
    def _plainly_safe(node: Expr, domain: Domain) -> bool:
        if type(node) is Load and len(node.args) == len(node.source.shape):
            for at, extent in zip(node.args, node.source.shape, strict=True):
                position = domain.ranged(at)
                if (position.lo < 0 or position.hi >= extent.lo) and (
                    type(extent) is Const or not domain.proves(values.within(position, extent))
                ):
                    return False
            return True
        return not (type(node) in (Load, Window) or _divides(node))

    def _guard(self, node: Expr, domain: Domain) -> Expr:
        if isinstance(node, Load):
            return values.load(node.source, self.indices(node.source, node.args, domain, "reads"))
        if isinstance(node, Window):
            ends = [index.mul(index.shift(n, -1), step) for n, step in zip(node.shape, node.strides, strict=True)]
            room = index.sub(node.source.size, index.combine([(end, 1) for end in ends]))
            offset = self._index(node.offset, room, f"points into `{node.source.name}` at offset", domain)
            return rebuild(node, [offset, *node.args[1:]])
        if _divides(node) and not isinstance(node.args[1], Checked):
            return rebuild(node, [node.args[0], self._divisor(node.args[1], domain)])
        return node

    def indices(self, source: Source, indices: Iterable[Expr], domain: Domain, verb: str) -> list[Expr]:
        """The indices of one access, each proved or checked."""
        places = list(indices)
        extents = source.shape
        if isinstance(source, Buffer) and len(places) != len(extents):  # one flat offset
            extents = (source.size,)
        result: list[Expr] = []
        for number, (at, extent) in enumerate(zip(places, extents, strict=True)):
            dimension = f" in dimension {number}" if len(places) > 1 else ""
            result.append(self._index(at, extent, f"{verb} `{source.name}`{dimension} at index", domain))
        return result

    def _index(self, at: Expr, extent: Expr, action: str, domain: Domain) -> Expr:
        position = domain.ranged(at)
        safe = values.within(position, extent)
        if domain.never_runs or domain.proves(safe) or _already_checked(at, extent):
            return at
        remedy = "Keep the index in range, or guard the access with te.if_then_else."
        fault = Fault(f"`{self.owner}` {action} {{value}}, outside its extent of {extent}.", remedy, self.location)
        if self._search(safe, position, fault, domain):
            return at
        span = relax(position, domain.loops.keys())
        linear = all(type(atom) is Var or is_static(atom) for atom in index.terms_of(position)[0])
        if span and linear and is_static(span.base) and not domain.conditions and domain.certain:
            self._require(index.not_negative(span.base), span.base, fault, domain)
            self._require(index.less(span.last, extent), span.last, fault, domain)
            return at
        return values.checked(at, values.within(at, extent), fault)

    def _divisor(self, divisor: Expr, domain: Domain) -> Expr:
        value = domain.ranged(divisor)
        exact = values.cast(value, INDEX)
        safe = values.apply("ne", exact, ZERO)
        fault = Fault(
            f"`{self.owner}` divides an integer by zero: `{divisor}` is {{value}}.",
            "Guard the division with te.if_then_else.",
            self.location,
        )
        if domain.proves(safe) or self._search(safe, value, fault, domain):
            return divisor
        tested = values.apply("ne", value, values.const(0, value.type))
        if any(condition is tested for condition in domain.conditions):
            return divisor
        if is_static(value) and not domain.conditions and domain.certain:
            self._require(safe, value, fault, domain)
            return divisor
        return values.checked(divisor, values.apply("ne", divisor, values.const(0, divisor.type)), fault)

    def _search(self, safe: Expr, value: Expr, fault: Fault, domain: Domain) -> bool:
        """Try the points themselves. True if all are safe; a point that is surely reached and unsafe is refused."""
        known = {var for var, extent in domain.loops.items() if type(extent) is Const}
        if safe.reads or not (safe.free | value.free) <= known:
            return False
        usable = [condition for condition in domain.conditions if not condition.reads and condition.free <= known]
        unsafe = values.all_of([*usable, values.apply("not", safe)])
        points, complete = grid(
            {var: int(domain.loops[var]) for var in domain.loops if var in unsafe.free | value.free}
        )
        point = find_point(unsafe, points)
        if point is not None and domain.certain and len(usable) == len(domain.conditions):
            cause, remedy, location = fault.explain(evaluate(value, point))
            where = ", ".join(f"{var.name} = {at}" for var, at in point.items())
            raise DefinitionError(f"{cause} That is `{value}` when {where}." if where else cause, remedy, location)
        return point is None and complete

    def _require(self, condition: Expr, value: Expr, fault: Fault, domain: Domain) -> None:
        if domain.proves(condition):
            return
        if domain.proves(values.apply("not", condition)):
            raise DefinitionError(*fault.explain(value))
        empty = [index.less(extent, index.ONE) for extent in dict.fromkeys(domain.loops.values())]
        needed = values.any_of([condition, *empty])
        self.requirements.setdefault(needed, Requirement(needed, Fault(*fault.explain(value))))


def check_definition(
    checker: BoundsChecker, axes: Sequence[IterVar], body: Sequence[Expr], first_row: Expr = ZERO
) -> CheckedBody:
    """Check a compute body at every point of its `axes`. A scan's update only runs from `first_row` on."""
    domain = Domain()
    counters: dict[Var, Expr] = {}

    def enter(domain: Domain, var: Var, start: Expr, extent: Expr) -> Domain:
        start, extent = domain.ranged(start), domain.ranged(extent)
        counter = loop_variable(var.name, extent)
        counters[var] = index.add(start, counter)
        inner = domain.inside(counter, extent)
        return Domain(inner.loops, inner.conditions, substituter(counters), inner.certain)

    for number, axis in enumerate(axes):
        start = first_row if number == 0 else ZERO
        domain = enter(domain, axis.var, start, index.sub(axis.range.extent, start))
    if not isinstance(reduce := body[0], Reduce):
        body = [checker.expression(value, domain) for value in body]
    else:
        init = [checker.expression(value, domain) for value in reduce.init]
        starts, extents = [], []
        for axis, start, extent in zip(reduce.axis, reduce.starts, reduce.extents, strict=True):
            starts.append(checker.expression(start, domain))
            extents.append(checker.expression(extent, domain))
            domain = enter(domain, axis.var, start, extent)
        condition = checker.expression(reduce.condition, domain)
        source = [checker.expression(value, domain.given(reduce.condition)) for value in reduce.source]
        body = [rebuild(value, [condition, *starts, *extents, *source, *init]) for value in body]
    return CheckedBody(tuple(body), tuple(checker.requirements.values()))
