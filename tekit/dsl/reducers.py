"""Reductions: `sum`, `max`, `min` and a person's own."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tekit.dsl.axes import IterVar, several
from tekit.errors import DefinitionError
from tekit.ir import dtypes, promote, values
from tekit.ir.dtypes import UNBOUNDED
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
    """Call it as `reducer(value, axis, where=None, init=None)`, as the whole body of a `te.compute`.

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
        if self is sum and values.is_fusable(source[0]):
            source = [values.fused_product(*source[0].args)]
        types = [value.type for value in source]
        results = reduction(
            self._combiner(types, isinstance(expr, tuple | list)),
            source,
            axes,
            [(each.range.min, each.range.extent) for each in axes],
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
