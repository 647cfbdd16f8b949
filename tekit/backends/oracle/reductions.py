"""Evaluate a reduction: a sum as a contraction, `max` and `min` by NumPy, and any other reducer by folding."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

import numpy as np

from tekit.backends.inputs.sizes import Data
from tekit.backends.inputs.uses import operators_of
from tekit.backends.oracle.approximation import (
    Approximation,
    choose,
    finite_size,
    gap,
    total,
    unbounded,
    unless_zero,
    worst,
)
from tekit.backends.oracle.domain import ReductionDomain
from tekit.backends.oracle.points import Domain, OracleState, Points, tiles
from tekit.backends.oracle.rounding import NEVER_ROUND
from tekit.backends.oracle.sums import sum_tile
from tekit.dsl.associativity import counterexample, regrouping
from tekit.dsl.tensor import ComputeOp
from tekit.ir.dtypes import FLOATS
from tekit.ir.expr import Op
from tekit.ir.rewrite import nodes

_LONGEST_FOLD = 256  # steps taken one by one, when the reducer could also be evaluated as a tree

Values = list[Approximation]  # one for each of a reducer's results


def reduce_tiles(state: OracleState, op: ComputeOp, domain: Domain) -> Iterator[tuple[Domain, Values]]:
    """Each tile of the elements in `domain`, and their values."""
    reduction = ReductionDomain(state, op, domain)
    for tile in tiles(domain, reduction.sizes):
        points = Points(state, tile)
        identity = [points.value(value) for value in reduction.combiner.identity_element]
        start = [state.check(op, points.value(value)) for value in reduction.node.init] or identity
        if reduction.kind == "sum":
            yield tile, [sum_tile(reduction, tile, start[0], identity[0])]
        elif reduction.kind == "custom":
            yield tile, _fold(reduction, tile, start, identity)
        else:
            yield tile, [_max_or_min(reduction, tile, start[0], identity)]


def _max_or_min(reduction: ReductionDomain, tile: Domain, best: Approximation, identity: Values) -> Approximation:
    pick = np.maximum if reduction.kind == "max" else np.minimum
    rank = len(tile) + len(reduction.steps)
    for _, _, (value,) in reduction.pieces(tile, identity):
        value = value.map(lambda array: np.array(array, ndmin=rank, copy=None))
        data = pick(best.data, pick.reduce(value.data, reduction.dimensions))
        error = None if value.error is None else value.error.max(reduction.dimensions)
        best = Approximation(data, worst([best.error, error]))
    return best


def _merge(reduction: ReductionDomain, running: Values, following: Values) -> Values:
    combiner, points = reduction.combiner, Points(reduction.state, {})
    points.known.update(zip(combiner.lhs + combiner.rhs, [*running, *following], strict=True))
    return [points.value(value) for value in combiner.result]


def _rows(reduction: ReductionDomain, tile: Domain, identity: Values) -> Iterator[tuple[Approximation, Values]]:
    """Whether each step is active, and its terms, with the steps in order along a last dimension."""
    for points, active, terms in reduction.pieces(tile, identity):
        flat = (*points.shape[: len(tile)], -1)
        yield _broadcast(active, points.shape, flat), [_broadcast(term, points.shape, flat) for term in terms]


def _fold(reduction: ReductionDomain, tile: Domain, start: Values, identity: Values) -> Values:
    as_tree = reduction.count > _LONGEST_FOLD and _can_be_a_tree(reduction)
    running = start
    for active, terms in _rows(reduction, tile, identity):
        if as_tree:
            running = _fold_as_tree(reduction, running, terms)
            continue
        for step in range(active.data.shape[-1]):
            (is_active,) = _at([active], step)
            merged = _merge(reduction, running, _at(terms, step))
            running = [choose(is_active, new, old) for new, old in zip(merged, running, strict=True)]
    running = [reduction.state.check(reduction.op, value) for value in running]
    if counterexample(reduction.node, regrouped=False):
        return running  # no schedule may reorder it
    return _in_any_order(reduction, tile, running, identity)


def _can_be_a_tree(reduction: ReductionDomain) -> bool:
    """A tree stands the identity in for each skipped term, so two identities have to merge cleanly."""
    merges_identities = regrouping(reduction.combiner).between is reduction.combiner
    return merges_identities and counterexample(reduction.node, regrouped=True) is None


def _fold_as_tree(reduction: ReductionDomain, running: Values, terms: Values) -> Values:
    """Merge neighbours, which halves the terms each time."""
    elements = terms[0].data.shape[:-1]
    while (length := terms[0].data.shape[-1]) > 1:
        if length % 2:
            running = _merge(reduction, running, _at(terms, 0))
            terms = _at(terms, slice(1, None))
        pairs = _merge(reduction, _at(terms, slice(0, None, 2)), _at(terms, slice(1, None, 2)))
        shape = (*elements, length // 2)
        terms = [_broadcast(pair, shape, shape) for pair in pairs]
    return _merge(reduction, running, _at(terms, 0))


def _in_any_order(reduction: ReductionDomain, tile: Domain, result: Values, identity: Values) -> Values:
    """Allow for a schedule that reorders: other roundings, and another of two tied values, as in argmax.

    A term ties with the result just when merging the two gives different answers in the two orders.
    """
    operations = [node for node in nodes(reduction.combiner.result) if isinstance(node, Op) and node.type in FLOATS]
    rounds = any(operation.name not in NEVER_ROUND for operation in operations)
    multiplies = not operators_of(reduction.combiner).isdisjoint({"mul", "div"})
    column = _at(result, None)
    ties: list[Data | None] = [None] * len(result)
    roundings: list[Data | None] = [None] * len(result)
    inexact = np.array(any(value.error is not None for value in result))
    lost = np.array(False)
    for active, terms in _rows(reduction, tile, identity):
        for term in terms:
            if term.data.dtype.kind == "f":
                lost = lost | (active.data & _depends_on_order(term, rounds, multiplies)).any(-1)
                inexact = inexact | (active.data & ~_is_short(term.data)).any(-1)
        after, before = _merge(reduction, column, terms), _merge(reduction, terms, column)
        for at, (a, b) in enumerate(zip(after, before, strict=True)):
            spread = gap(a.data, b.data)
            ties[at] = worst([ties[at], np.where(active.data, spread, 0.0).max(-1)])
            if rounds and a.data.dtype.kind == "f":
                rounding = 4 * float(np.finfo(a.data.dtype).eps) * finite_size(a.data)
                roundings[at] = total([roundings[at], np.where(active.data, rounding, 0.0).sum(-1)])
    if rounds and operators_of(reduction.combiner) == {"mul"}:
        lost = lost | _product_may_leave_range(reduction, tile, identity)
    results = []
    for value, tie, own in zip(result, ties, roundings, strict=True):
        reordering = None if own is None else np.where(inexact, own, 0.0)
        results.append(Approximation(value.data, unless_zero(total([value.error, tie, reordering, unbounded(lost)]))))
    return results


def _depends_on_order(term: Approximation, rounds: bool, multiplies: bool) -> Data:
    """Where a term lets the order decide all: NaN fails every comparison, and a partial result may overflow."""
    limits, size = np.finfo(term.data.dtype), np.abs(term.data)
    found = np.isnan(size)
    if term.error is not None:
        found = found | np.isinf(term.error)
    if rounds:
        found = found | (size > np.sqrt(limits.max))
    if rounds and multiplies:
        found = found | ((size > 0) & (size < np.sqrt(limits.tiny)))
    return np.asarray(found)


def _product_may_leave_range(reduction: ReductionDomain, tile: Domain, identity: Values) -> Data:
    """Where a partial product may overflow or underflow in some order. Its logarithm is a sum, and wanders like one."""
    unsure = np.array(False)
    for at, neutral in enumerate(identity):
        if neutral.data.dtype.kind != "f":
            continue
        rise = fall = variance = np.zeros(())
        for _, terms in _rows(reduction, tile, identity):
            size = finite_size(terms[at].data)
            logarithms = np.log2(np.where(size > 0, size, 1.0))
            rise = rise + logarithms.clip(min=0).sum(-1)
            fall = fall - logarithms.clip(max=0).sum(-1)
            variance = variance + np.square(logarithms).sum(-1)
        wander = np.abs(rise - fall) + 3 * np.sqrt(variance)
        limits = np.finfo(neutral.data.dtype)
        unsure = unsure | (np.minimum(rise, wander) >= limits.maxexp - 1) | (np.minimum(fall, wander) >= -limits.minexp)
    return unsure


def _is_short(data: Data) -> Data:
    """Where a float is a modest multiple of 1/512, so that sums of such are exact in any order."""
    scaled = data.astype(np.float64) * 512
    return np.asarray((scaled == np.rint(scaled)) & (np.abs(data) <= 1024))


def _at(values: Sequence[Approximation], step: int | slice | None) -> Values:
    return [value.map(lambda array: np.asarray(array)[..., step]) for value in values]


def _broadcast(value: Approximation, shape: tuple[int, ...], reshaped: tuple[int, ...]) -> Approximation:
    return value.map(lambda array: np.broadcast_to(array, shape).reshape(reshaped))
