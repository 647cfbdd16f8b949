"""Reductions: `sum`, `max`, `min` and a person's own, and whether their order may change."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tekit.dsl.axes import IterVar, several
from tekit.errors import DefinitionError
from tekit.ir import dtypes, promote, values
from tekit.ir.dtypes import UNBOUNDED
from tekit.ir.evaluate import evaluate
from tekit.ir.expr import Expr, Reduce, Var, intern, variable
from tekit.ir.index import TRUE
from tekit.ir.rewrite import substituter


@dataclass(frozen=True, slots=True, eq=False)
class Combiner:
    """A reducer at known types: `result` merges the running values `lhs` with the next ones, `rhs`."""

    name: str
    lhs: tuple[Var, ...]
    rhs: tuple[Var, ...]
    result: tuple[Expr, ...]
    identity_element: tuple[Expr, ...]
    built_in: bool

    def __call__(self, running: Sequence[Expr], following: Sequence[Expr]) -> list[Expr]:
        combine = substituter(dict(zip(self.lhs + self.rhs, [*running, *following], strict=True)))
        return [combine(value) for value in self.result]


def reduction(
    combiner: Combiner,
    source: Sequence[Expr],
    axis: Sequence[IterVar],
    ranges: Sequence[tuple[Expr, Expr]],
    condition: Expr = TRUE,
    init: Sequence[Expr] = (),
) -> list[Reduce]:
    """One node for each result. `ranges` holds each axis's start and extent."""
    args = (condition, *[start for start, _ in ranges], *[extent for _, extent in ranges], *source, *init)
    return [
        intern(Reduce, value.type, args, *UNBOUNDED, combiner, tuple(axis), number)
        for number, value in enumerate(source)
    ]


class Reducer:
    """Call it as `reducer(value, axis, where=None, init=None)`, as the whole rule of a `te.compute`.

    `where` skips elements, and `init` is the value to start from. Without an axis it combines its arguments.
    """

    def __init__(
        self, fcombine: Callable[..., Any], fidentity: Callable[..., Any], name: str, built_in: bool = False
    ) -> None:
        self.fcombine, self.fidentity, self.name, self.built_in = fcombine, fidentity, name, built_in

    def __call__(self, expr: Any, *rest: Any, axis: Any = None, where: Any = None, init: Any = None) -> Any:
        if rest and isinstance(rest[0], IterVar | list | tuple):
            axis, where, init = (*rest, *(axis, where, init)[len(rest) :])
        elif rest and axis is None and where is None and init is None:
            # te.sum(A[i, j], j) means to reduce over an axis of the result, not to add `j`.
            if not (self is sum and isinstance(rest[0], Var) and rest[0].role == "axis"):
                return functools.reduce(self.fcombine, rest, expr)
            axis = rest[0]
        elif rest or axis is None:
            raise DefinitionError(f"`{self.name}` needs an axis to reduce over, or else only values to combine.")
        axes = several(axis)
        for number, each in enumerate(axes):
            if not isinstance(each, IterVar) or not each.is_reduction or any(each is other for other in axes[:number]):
                raise DefinitionError(
                    f"`{self.name}` cannot reduce over `{each}`.", "List each axis once, made by te.reduce_axis."
                )
        source = [promote.to_data(value) for value in several(expr)]
        if self is sum and source[0].type == dtypes.BOOL:
            source = [values.cast(source[0], "int32")]
        types = [value.type for value in source]
        results = reduction(
            self._combiner(types, isinstance(expr, tuple | list)),
            source,
            axes,
            [(each.dom.min, each.dom.extent) for each in axes],
            TRUE if where is None else promote.to_condition(where),
            () if init is None else self._typed(init, types, "init"),
        )
        return tuple(results) if isinstance(expr, tuple | list) else results[0]

    def _typed(self, given: Any, types: list[str], what: str) -> tuple[Expr, ...]:
        if len(several(given)) != len(types):
            raise DefinitionError(
                f"`{self.name}` reduces {len(types)} values, but its {what} has {len(several(given))}."
            )
        return tuple(promote.to_type(value, type) for value, type in zip(several(given), types, strict=True))

    def _combiner(self, types: list[str], as_tuples: bool) -> Combiner:
        lhs, rhs = (tuple(variable(f"{side}{n}", type) for n, type in enumerate(types)) for side in "xy")
        result = self._typed(self.fcombine(*((lhs, rhs) if as_tuples else (lhs[0], rhs[0]))), types, "result")
        identity = self._typed(self.fidentity(*types), types, "identity")
        if any(value.reads or any(var.role != "size" for var in value.free) for value in result + identity):
            raise DefinitionError(
                f"the reducer `{self.name}` uses a tensor or an axis.", "Pass that in as one more value to reduce."
            )
        return Combiner(self.name, lhs, rhs, result, identity, self.built_in)


def comm_reducer(fcombine: Callable[..., Any], fidentity: Callable[..., Any], name: str = "reduce") -> Reducer:
    """A reducer of your own: `fcombine(running, next)` merges, and `fidentity(dtype...)` gives the start.

    Both take and return tuples to reduce several values at once, as argmax does.
    """
    return Reducer(fcombine, fidentity, name)


def _edge(dtype: str, side: int) -> Any:
    return (-math.inf, math.inf)[side] if dtype in dtypes.FLOATS else dtypes.LIMITS[dtype][side]


sum = Reducer(lambda x, y: promote.call("add", x, y), lambda dtype: 0, "sum", True)
max = Reducer(lambda x, y: promote.call("max", x, y), lambda dtype: _edge(dtype, 0), "max", True)
min = Reducer(lambda x, y: promote.call("min", x, y), lambda dtype: _edge(dtype, 1), "min", True)

_PROBES = 256


def _samples(type: str, count: int, rng: np.random.Generator) -> Any:
    """`count` rows of probes. Within a column all differ, since ties may fall either way."""
    if type == dtypes.BOOL:
        return rng.integers(0, 2, (count, _PROBES)).astype(bool)
    ranks = rng.permuted(np.tile(np.arange(1, 12), (_PROBES, 1)), axis=1).T[:count]
    if type in dtypes.FLOATS:
        return (ranks - rng.choice([0, 6], _PROBES)) * rng.choice([0.25, 1.0, 8.0], _PROBES)
    lo, hi = dtypes.LIMITS[type]
    return (ranks - rng.choice([0, 6 * (lo < 0)], _PROBES)).astype(type) * rng.choice([1, hi // 12], _PROBES).astype(
        type
    )


def disorder(reduce: Reduce, regrouped: bool) -> str | None:
    """An example of the result changing when the values come in another order or in groups, if probing finds one."""
    combiner: Combiner = reduce.combiner
    if combiner.built_in:
        return None
    rng = np.random.default_rng(0)
    w, x, y = zip(*[_samples(var.type, 3, rng) for var in combiner.lhs], strict=True)
    scalars = {var: 3 for value in combiner.result + combiner.identity_element for var in value.free}

    def merge(running: Sequence[Any], *following: Sequence[Any]) -> Sequence[Any]:
        for each in following:
            bound = scalars | dict(zip(combiner.lhs + combiner.rhs, [*running, *each], strict=True))
            running = [np.broadcast_to(evaluate(value, bound), _PROBES) for value in combiner.result]
        return running

    identity = [evaluate(value, scalars) for value in combiner.identity_element]
    start = w if reduce.init else merge(identity, w)
    expected = merge(start, x, y)
    trials = {"with the last two swapped": merge(start, y, x)}
    if regrouped:
        trials["with the last two reduced first"] = merge(start, merge(identity, x, y))
        trials["with an empty group added"] = merge(expected, identity)
    for how, found in trials.items():
        for a, b in zip(expected, found, strict=True):
            wrong = a != b
            if a.dtype.kind == "f":
                tolerance = 50 * np.finfo(a.dtype).eps ** 0.75
                wrong = np.isfinite(a) & np.isfinite(b) & ~np.isclose(a, b, rtol=tolerance, atol=tolerance)
            if wrong.any():
                at = wrong.argmax()
                shown = ", ".join("/".join(f"{part[at]:g}" for part in value) for value in (w, x, y))
                return f"on {shown} it gives {a[at]:g}, but {b[at]:g} {how}"
    return None
