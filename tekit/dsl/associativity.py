"""Whether a person's reducer may be reordered or regrouped, and how its partial results are merged.

Nothing is proved here. The reducer is tried on values of many sizes, and on those around its own constants.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

from tekit.dsl.reducers import Combiner
from tekit.ir import dtypes, values
from tekit.ir.depth import recursive
from tekit.ir.dtypes import BOOL, FLOATS
from tekit.ir.evaluate import evaluate, operate
from tekit.ir.expr import Cast, Const, Expr, Reduce, Var
from tekit.ir.rewrite import nodes

Samples = NDArray[np.generic]  # one value for each trial
State = Sequence[Samples]  # the same, for each part of a tuple

_TRIALS = 2048
_SCALES = [2.0**power for power in (-24, -12, -6, -3, -1, 0, 1, 2, 4, 7, 10, 14, 20, 28, 40, 60)]
_SCALAR = 3  # stands for any te.var that a reducer uses


@dataclass(frozen=True, slots=True)
class Regrouping:
    """The reducers of a reduction that is done in parts: `within` makes one part, and `between` merges the parts."""

    within: Combiner
    between: Combiner


def regrouping(combiner: Combiner) -> Regrouping:
    """How to reduce in parts, of which some may be empty.

    An online softmax starts from -inf, and merging two such starts takes exp(-inf + inf), which is NaN. Its parts
    start from the lowest finite number instead, and a part that is still at its start is left out of the merge.
    """
    if combiner.built_in or _identity_merges_with_itself(combiner):
        return Regrouping(combiner, combiner)
    start = tuple(map(_finite, combiner.identity_element))
    is_empty = values.all_of(values.apply("eq", part, first) for part, first in zip(combiner.rhs, start, strict=True))
    merged = tuple(values.select(is_empty, old, new) for old, new in zip(combiner.lhs, combiner.result, strict=True))
    return Regrouping(replace(combiner, identity_element=start), replace(combiner, result=merged))


def _identity_merges_with_itself(combiner: Combiner) -> bool:
    run = _Evaluator(combiner, "float64")
    identity = run.identity(combiner)
    merged = run.merge(combiner, identity, identity)
    return all(np.array_equal(a, b) for a, b in zip(identity, merged, strict=True))


def _finite(value: Expr) -> Expr:
    if isinstance(value, Const) and math.isinf(value.value):
        return values.const(math.copysign(np.finfo(value.type).max, value.value), value.type)
    return value


@recursive
def counterexample(reduce: Reduce, regrouped: bool) -> str | None:
    """Values whose result changes with their order, or with their grouping if that is asked, if any are found."""
    return None if reduce.combiner.built_in else _probe(reduce.combiner, bool(reduce.init), regrouped)


@lru_cache(32)  # a search asks about one reducer for each schedule that it tries
def _probe(combiner: Combiner, has_init: bool, regrouped: bool) -> str | None:
    operands = _draw(combiner)
    # A difference that comes from rounding changes with the precision. A real one does not.
    rough = _Evaluator(combiner, "float32").outcomes(operands, has_init, regrouped)
    precise = _Evaluator(combiner, "float64").outcomes(operands, has_init, regrouped)
    for how in list(precise)[1:]:
        for part, (expected, found) in enumerate(zip(precise["in order"], precise[how], strict=True)):
            wrong = _differs(expected, found, rough["in order"][part], rough[how][part])
            if wrong.any():
                at = wrong.argmax()
                shown = ", ".join("/".join(f"{samples[at]:g}" for samples in state) for state in operands)
                return f"on {shown} it gives {expected[at]:g}, but {found[at]:g} {how}"
    return None


def _differs(expected: Samples, found: Samples, rough_expected: Samples, rough_found: Samples) -> NDArray[np.bool_]:
    if expected.dtype.kind != "f":
        is_steady = np.equal(expected, rough_expected) & np.equal(found, rough_found)
        return np.asarray(np.not_equal(expected, found) & is_steady)
    with np.errstate(all="ignore"):
        gap = np.subtract(found, expected)
        rough_gap = np.subtract(rough_found, rough_expected)
        is_large = np.abs(gap) > 1e-4 * np.abs(expected)
        is_steady = np.abs(rough_gap - gap) < 1e-2 * np.abs(gap)
    return np.asarray(is_large & is_steady)


class _Evaluator:
    """Evaluates a reducer on every trial at once, with all of its floats in one precision."""

    def __init__(self, combiner: Combiner, precision: str) -> None:
        self.combiner = combiner
        self.precision = precision

    def outcomes(self, operands: Sequence[State], has_init: bool, regrouped: bool) -> dict[str, State]:
        """The result of reducing three values in order, and then in each other way."""
        combiner, (first, second, third) = self.combiner, operands
        start = first if has_init else self.merge(combiner, self.identity(combiner), first)
        in_order = self.merge(combiner, start, second, third)
        found = {"in order": in_order, "with the last two swapped": self.merge(combiner, start, third, second)}
        if regrouped:
            parts = regrouping(combiner)
            empty = self.identity(parts.within)
            pair = self.merge(parts.within, empty, second, third)
            found["with the last two reduced first"] = self.merge(parts.between, start, pair)
            found["with an empty group added"] = self.merge(parts.between, in_order, empty)
        return found

    def identity(self, combiner: Combiner) -> State:
        return [self._value(expr, {}) for expr in combiner.identity_element]

    def merge(self, combiner: Combiner, running: State, *following: State) -> State:
        for state in following:
            known = dict(zip(combiner.lhs + combiner.rhs, [*running, *state], strict=True))
            running = [self._value(expr, known) for expr in combiner.result]
        return running

    def _value(self, expr: Expr, known: dict[Var, Samples]) -> Samples:
        def in_precision(node: Expr, operands: Sequence[Samples]) -> Samples:
            if isinstance(node, Var):
                result = known.get(node, np.array(_SCALAR, dtypes.numpy_type(node.type)))
            elif isinstance(node, Cast) and node.type in FLOATS:
                result = operands[0]
            else:
                result = operate(node, operands)
            return np.asarray(result, self.precision) if node.type in FLOATS else result

        return np.broadcast_to(evaluate(expr, {}, in_precision), _TRIALS)


def _draw(combiner: Combiner) -> list[State]:
    """Three operands. The values of one trial are of one size, and all differ, since ties may fall either way."""
    rng = np.random.default_rng(0)
    constants = [node.value for node in nodes(combiner.result) if isinstance(node, Const) and node.type != BOOL]
    constants = [value for value in constants if math.isfinite(value) and value != 0]
    # With values up to 11 units, these put the constants among the values, among their sums and among their products.
    near = [size for value in constants for size in (abs(value) / 4, abs(value) / 12, abs(value) ** 0.5 / 6)]
    units = rng.choice(_SCALES + near * 2, _TRIALS)
    parts = [_draw_part(var.type, units, constants, rng) for var in combiner.lhs]
    return list(zip(*parts, strict=True))


def _draw_part(type: str, units: NDArray[np.float64], constants: list[float], rng: np.random.Generator) -> Samples:
    if type == BOOL:
        return rng.integers(0, 2, (3, _TRIALS)).astype(bool)
    lo, hi = (-np.finfo(type).max, np.finfo(type).max) if type in FLOATS else dtypes.LIMITS[type]
    ranks = rng.permuted(np.tile(np.arange(1.0, 12.0), (_TRIALS, 1)), axis=1).T[:3]
    if lo < 0:
        ranks -= rng.choice([0, 6], _TRIALS)
    if type in FLOATS:  # uneven, so that no terms cancel exactly and leave only rounding behind
        ranks += rng.uniform(-0.3, 0.3, ranks.shape)
    else:
        units = np.ceil(units)
    samples = ranks * np.minimum(units, float(hi) // 12)
    # A reducer may also treat one value apart, so the last trials hold the constants themselves.
    special = [value for value in [0, *constants] if lo <= value <= hi]
    for number, value in enumerate(special * 24):
        trial = -1 - number % _TRIALS
        if value not in samples[:, trial]:
            samples[rng.integers(3), trial] = value
    return np.asarray(samples, type)
