"""How a stage's loops derive from its axes: extents flow down the splits and fuses, and values flow back up."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass
from itertools import dropwhile

from tekit.dsl.axes import IterVar
from tekit.ir import index
from tekit.ir.expr import Const, Expr


@dataclass(frozen=True, slots=True, eq=False)
class Split:
    """`parent = outer * extent(inner) + inner`. One of `factor` and `nparts` is given."""

    parent: IterVar
    outer: IterVar
    inner: IterVar
    factor: Expr | None
    nparts: Expr | None

    @property
    def count(self) -> Expr:
        """The factor or nparts."""
        count = self.nparts if self.factor is None else self.factor
        assert count is not None
        return count

    @property
    def given(self) -> IterVar:
        """The part whose extent is `count`."""
        return self.outer if self.factor is None else self.inner

    @property
    def sources(self) -> tuple[IterVar, ...]:
        return (self.parent,)

    @property
    def results(self) -> tuple[IterVar, ...]:
        return self.outer, self.inner


@dataclass(frozen=True, slots=True, eq=False)
class Fuse:
    """`fused` counts through `sources` in row-major order. Fusing none makes a loop that runs once."""

    sources: tuple[IterVar, ...]
    fused: IterVar

    @property
    def results(self) -> tuple[IterVar, ...]:
        return (self.fused,)


Relation = Split | Fuse


def ancestors(relations: Sequence[Relation], axes: Iterable[IterVar]) -> set[IterVar]:
    """`axes` and all that they were made from."""
    found = set(axes)
    for relation in reversed(relations):
        if not found.isdisjoint(relation.results):
            found.update(relation.sources)
    return found


def descendants(relations: Sequence[Relation], axes: Iterable[IterVar]) -> set[IterVar]:
    """`axes` and all that were made from them."""
    found = set(axes)
    for relation in relations:
        if not found.isdisjoint(relation.sources):
            found.update(relation.results)
    return found


def extents_down(
    relations: Sequence[Relation], roots: Mapping[IterVar, Expr], fixed: Set[IterVar] = frozenset()
) -> dict[IterVar, Expr]:
    """The extent of every axis. A factor above its axis's extent shrinks to it, unless it makes a `fixed` axis."""
    extents = dict(roots)
    for relation in relations:
        if isinstance(relation, Fuse):
            sizes = [index.maximum(extents[source], index.ZERO) for source in relation.sources]
            extents[relation.fused] = index.product(sizes)
            continue
        whole, count, given = extents[relation.parent], relation.count, relation.given
        derived = relation.inner if given is relation.outer else relation.outer
        if type(whole) is Const and type(count) is Const and given not in fixed:
            count = index.number(max(min(whole.value, count.value), 1))
        extents[given], extents[derived] = count, index.ceildiv(whole, count)
    return extents


def values_up(
    relations: Sequence[Relation], extents: Mapping[IterVar, Expr], known: Mapping[IterVar, Expr]
) -> dict[IterVar, Expr]:
    """The value of every axis, counted from 0, given the leaves'. One that is already `known` keeps that."""
    found = dict(known)
    for relation in reversed(relations):
        if isinstance(relation, Split):
            if relation.parent not in found:
                stripe = index.mul(found[relation.outer], extents[relation.inner])
                found[relation.parent] = index.add(stripe, found[relation.inner])
        elif relation.sources and relation.sources[0] not in found:
            # The first axis is the one that a ragged split takes past its end. That must not be one of extent 1,
            # which a broadcast reads at 0: the index would wrap around, and its region be the whole dimension.
            counted = list(dropwhile(lambda source: extents[source] is index.ONE, relation.sources))
            parts = index.unravel(found[relation.fused], [extents[source] for source in counted])
            found.update(dict.fromkeys(relation.sources, index.ZERO))
            found.update(zip(counted, parts, strict=True))
    return found


def values_down(
    relations: Sequence[Relation], extents: Mapping[IterVar, Expr], roots: Mapping[IterVar, Expr]
) -> dict[IterVar, Expr]:
    """The value of every axis, given the roots'."""
    found = dict(roots)
    for relation in relations:
        if isinstance(relation, Split):
            found[relation.outer] = index.floordiv(found[relation.parent], extents[relation.inner])
            found[relation.inner] = index.floormod(found[relation.parent], extents[relation.inner])
        else:
            total: Expr = index.ZERO
            for source in relation.sources:
                total = index.add(index.mul(total, extents[source]), found[source])
            found[relation.fused] = total
    return found


def tail_guards(
    relations: Sequence[Relation], extents: Mapping[IterVar, Expr], values: Mapping[IterVar, Expr]
) -> dict[IterVar, Expr]:
    """For each axis whose split may run past its end, the condition that it has not."""
    splits = [relation for relation in relations if isinstance(relation, Split)]
    # An outer part that overshoots takes its parent past the end too, so the parent's guard serves both.
    outer_parts = {split.outer for split in splits}
    guards = {
        split.parent: index.less(values[split.parent], extents[split.parent])
        for split in splits
        if split.parent not in outer_parts
    }
    return {axis: guard for axis, guard in guards.items() if guard is not index.TRUE}
