"""Iteration domains: the steps at which a statement runs, and the element that it touches at each.

A domain is counted by `elimination.py`, which is quick if few counters share a condition. A schedule ties counters
together, so `simplified` first undoes what it can of the splits and fuses:

    o < 3, i < 4,  if o * 4 + i < 10:  A[o * 4 + i]         becomes     x < 10:  A[x]
    f < 24:  A[f // 6, f % 6]                               becomes     q < 4, r < 6:  A[q, r]
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from tekit.analysis.elimination import (
    LARGEST_TABLE,
    Factor,
    Numbers,
    Table,
    TooIntricate,
    extent_of,
    in_order,
    product,
    size_of_table,
    sum_out,
    values_over,
)
from tekit.ir import index, values
from tekit.ir.dtypes import INDEX
from tekit.ir.expr import Const, Expr, Op, Sum, Var, loop_variable
from tekit.ir.index import FALSE, ZERO
from tekit.ir.rewrite import nodes, substituter

_SMALL_TABLE = 1 << 12  # entries: one this small is quicker to fill than to avoid
_MOST_OVERLAPS = 500  # sets of domains that share elements, in one union


@dataclass(frozen=True, slots=True, eq=False)
class Domain:
    """The values of some counters, each of constant extent, for which all the conditions hold."""

    counters: tuple[Var, ...] = ()
    conditions: tuple[Expr, ...] = ()
    element: tuple[Expr, ...] = ()
    masks: tuple[Table, ...] = ()  # more conditions, as tables of 0 and 1

    def where(self, *conditions: Expr) -> Domain:
        parts = [part for condition in conditions for part in values.conjuncts(condition)]
        return replace(self, conditions=tuple(dict.fromkeys([*self.conditions, *parts])))

    def with_counter(self, name: str, extent: Expr) -> tuple[Domain, Expr]:
        """The domain inside one more loop, and that loop's counter. The extent may hold the other counters."""
        if extent.hi >= 1 << 62:
            raise TooIntricate
        if extent.hi <= 1:
            return self.where(index.less(ZERO, extent)), ZERO
        counter = loop_variable(name, int(extent.hi))
        return replace(self, counters=(*self.counters, counter)).where(index.less(counter, extent)), counter

    @property
    def is_empty(self) -> bool:
        """Whether it is plain to see that there are no points."""
        return any(condition is FALSE for condition in self.conditions)

    def count(self) -> int:
        return sum(scale * int(product(factors, ())) for scale, factors in self._summed(()))

    def histogram(self, axes: Sequence[Var]) -> Numbers:
        """How many points there are for each combination of the values of these counters."""
        nothing = np.zeros([extent_of(var) for var in axes], np.int64)
        return sum([scale * product(factors, axes) for scale, factors in self._summed(axes)], nothing)

    def _summed(self, kept: Sequence[Var]) -> Iterator[tuple[int, list[Factor]]]:
        for case in _cases(_simplified(replace(self, element=()), set(kept))):
            case = _simplified(case, set(kept))
            yield sum_out(set(case.counters) - set(kept), [*case.conditions, *case.masks])


def distinct_elements(domains: Sequence[Domain]) -> list[tuple[int, Domain]]:
    """Domains to add (1) and to subtract (-1), so that each element that any of `domains` touches counts once."""
    found: list[tuple[int, Domain]] = []
    for image in [_image(_simplified(case, set())) for each in _merged(domains) for case in _cases(each)]:
        overlaps = [(-sign, _intersection(earlier, image)) for sign, earlier in found]  # inclusion and exclusion
        found += [(sign, each) for sign, each in [(1, image), *overlaps] if each.count()]
        if len(found) > len(domains) + _MOST_OVERLAPS:
            raise TooIntricate
    return found


def _merged(domains: Sequence[Domain]) -> list[Domain]:
    """A stencil's `A[i]`, `A[i + 1]` and `A[i + 2]` touch what `A[i + d]` does for d below 3."""
    for side in range(len(domains[0].element) if domains else 0):
        shifts: dict[tuple[object, ...], dict[int, Domain]] = defaultdict(dict)
        for domain in domains:
            constant = index.terms_of(domain.element[side])[1]
            unshifted = (
                *domain.element[:side],
                index.shift(domain.element[side], -constant),
                *domain.element[side + 1 :],
            )
            shifts[domain.counters, domain.conditions, domain.masks, unshifted][constant] = domain
        counters = cache(lambda extent: loop_variable("shift", extent))  # shared, so that the next side can merge too
        domains = []
        for group in shifts.values():
            first = group[min(group)]
            if len(group) > 1 and max(group) - min(group) == len(group) - 1:
                shift, element = counters(len(group)), list(first.element)
                element[side] = index.add(element[side], shift)
                domains.append(replace(first, counters=(*first.counters, shift), element=tuple(element)))
            else:
                domains += group.values()
    return list(domains)


def _intersection(first: Domain, second: Domain) -> Domain:
    """For domains that touch no element twice, and have no counter in common."""
    both = Domain(first.counters + second.counters, first.conditions, first.element, first.masks + second.masks)
    return both.where(*second.conditions, *map(index.equal, first.element, second.element))


def _cases(domain: Domain) -> Iterator[Domain]:
    """Parts that do not overlap, in which no `or` ties long loops together."""
    if domain.is_empty:
        return
    for condition in domain.conditions:
        if size_of_table(condition.free) > _SMALL_TABLE and (sides := _alternatives(condition)):
            others = replace(domain, conditions=tuple([each for each in domain.conditions if each is not condition]))
            yield from _cases(others.where(sides[0]))
            yield from _cases(others.where(values.apply("not", sides[0]), sides[1]))
            return
    yield domain


def _alternatives(condition: Expr) -> tuple[Expr, Expr] | None:
    match condition:
        case Op("or", (a, b)):
            return a, b
        case Op("not", (Op("and", (a, b)),)):
            return values.apply("not", a), values.apply("not", b)
        case Op("ne", (a, b)) if a.type == INDEX:
            return index.less(a, b), index.less(b, a)
    return None


# Changes of variables. Each keeps the number of points, and the element at each.


def _simplified(domain: Domain, kept: set[Var]) -> Domain:
    fixed = kept.union(*[mask.free for mask in domain.masks])
    while not domain.is_empty:
        simpler = _trimmed(domain, fixed) or _unsplit(domain, fixed) or _unfused(domain, fixed)
        if simpler is None:
            break
        domain = simpler
    return domain


def _substituted(domain: Domain, changes: Mapping[Var, Expr]) -> Domain:
    change = substituter(changes)
    counters = tuple([var for var in domain.counters if var not in changes])
    changed = Domain(counters, (), tuple(map(change, domain.element)), domain.masks)
    return changed.where(*map(change, domain.conditions))


def _trimmed(domain: Domain, fixed: set[Var]) -> Domain | None:
    """A bound on a single counter becomes part of its range."""
    for condition in domain.conditions:
        terms, constant = index.terms_of(slack) if (slack := index.slack_of(condition)) is not None else ({}, 0)
        var = next(iter(terms), None)
        if len(terms) == 1 and isinstance(var, Var) and var not in fixed:
            slope = terms[var]
            start, stop = (-(constant // slope), extent_of(var)) if slope > 0 else (0, constant // -slope + 1)
            wider, counter = domain.with_counter(var.name, index.number(stop - start))
            return _substituted(wider, {var: index.shift(counter, start)})
    return None


def _unsplit(domain: Domain, fixed: set[Var]) -> Domain | None:
    """Two counters that are only ever used as `outer * extent + inner` become one."""
    roots = [*domain.conditions, *domain.element]
    uses: dict[Expr, dict[Expr, int]] = defaultdict(dict)  # each counter's coefficient in each node that holds it
    for node in nodes(roots):
        weights = node.coefficients if type(node) is Sum else [1] * len(node.args)
        for arg, weight in zip(node.args, weights, strict=True):
            uses[arg][node] = weight
    loose = [var for var in domain.counters if var in uses and var not in fixed and var not in set(roots)]
    for outer, inner in itertools.permutations(loose, 2):
        if uses[outer] == {node: weight * extent_of(inner) for node, weight in uses[inner].items()}:
            wider, counter = domain.with_counter(inner.name, index.number(size_of_table([outer, inner])))
            return _substituted(wider, {outer: ZERO, inner: counter})
    return None


def _unfused(domain: Domain, fixed: set[Var]) -> Domain | None:
    """The quotient and the remainder of a division become counters, in the place of one in the dividend."""
    for node in nodes([*domain.conditions, *domain.element]):
        match node:
            case Op("floordiv" | "floormod", (dividend, Const(divisor))):
                terms, _ = index.terms_of(dividend)
            case _:
                continue
        units = [var for var in in_order(dividend.free - fixed) if terms.get(var) == 1]
        is_linear = all(isinstance(atom, Var) for atom in terms)
        if is_linear and units and (len(terms) == 1 or size_of_table(dividend.free) > _SMALL_TABLE):
            var, first = max(units, key=extent_of), dividend.lo // divisor
            wider, quotient = domain.with_counter("quotient", index.number(dividend.hi // divisor - first + 1))
            wider, remainder = wider.with_counter("remainder", index.number(divisor))
            value = index.combine([(quotient, divisor), (remainder, 1), (dividend, -1), (var, 1)], first * divisor)
            return _substituted(wider, {var: value}).where(values.within(value, index.number(extent_of(var))))
    return None


# The elements that a domain touches


def _image(domain: Domain) -> Domain:
    """A domain, with counters of its own, that touches the same elements, and each just once."""
    fresh: dict[Var, Expr] = {var: loop_variable(var.name, extent_of(var)) for var in domain.counters}
    renamed = _substituted(domain, fresh)
    image = Domain(element=renamed.element).where(*[each for each in renamed.conditions if not each.free])
    for counters in _independent_groups(renamed):
        conditions = [each for each in renamed.conditions if each.free & counters]
        sides = {number: at for number, at in enumerate(renamed.element) if at.free & counters}
        if _is_one_to_one(list(sides.values()), counters):
            image = replace(image, counters=image.counters + in_order(counters)).where(*conditions)
        else:
            image = _with_marked_sides(image, sides, counters, conditions)
    return image


def _independent_groups(domain: Domain) -> list[frozenset[Var]]:
    """Sets of counters, such that no condition and no index holds counters of two."""
    groups: list[frozenset[Var]] = []
    for used in [expr.free for expr in (*domain.conditions, *domain.element) if expr.free]:
        joined = used.union(*[group for group in groups if group & used])
        groups = [*[group for group in groups if not group & used], joined]
    return groups


def _is_one_to_one(indices: Sequence[Expr], counters: frozenset[Var]) -> bool:
    """Whether the indices settle every counter, as `o * 4 + i` does if `i` stays below 4."""
    unknown = set(counters)
    for at in [*indices] * len(indices):
        terms = {atom: abs(weight) for atom, weight in index.terms_of(at)[0].items() if atom.free & unknown}
        reach = 0
        for atom in sorted(terms, key=terms.__getitem__):
            if not isinstance(atom, Var) or terms[atom] <= reach:
                break
            reach += terms[atom] * atom.hi
        else:
            unknown -= at.free
    return not unknown


def _with_marked_sides(
    image: Domain, sides: Mapping[int, Expr], counters: frozenset[Var], conditions: Sequence[Expr]
) -> Domain:
    """`image` with a counter for each of these sides of the element, and a mask of the values that they reach."""
    axes = in_order(var for at in sides.values() for var in at.free)
    scale, factors = sum_out(counters - set(axes), conditions)
    runs = product(factors, axes) > 0
    if not scale or not runs.any():
        return image.where(FALSE)
    marked = tuple([loop_variable("element", at.hi - at.lo + 1) for at in sides.values()])
    if size_of_table(marked) > LARGEST_TABLE:
        raise TooIntricate
    mask = np.zeros([extent_of(var) for var in marked], np.int64)
    if sides:
        mask[tuple([np.broadcast_to(values_over(at, axes) - at.lo, runs.shape)[runs] for at in sides.values()])] = 1
    moved = {number: index.shift(var, at.lo) for var, (number, at) in zip(marked, sides.items(), strict=True)}
    element = tuple([moved.get(number, at) for number, at in enumerate(image.element)])
    masks = image.masks if not sides or mask.all() else (*image.masks, Table(marked, mask))
    return Domain(image.counters + marked, image.conditions, element, masks)
