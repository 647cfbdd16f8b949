"""Reductions over whole axes."""

from __future__ import annotations

import builtins
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from tekit import te
from tekit.errors import DefinitionError
from tekit.ops.aliases import Axes, Extent
from tekit.ops.checks import axis_numbers, known, need_tensor
from tekit.ops.conversions import as_index, converted, is_float, working_type
from tekit.ops.summation import is_long, long_sum
from tekit.te import Tensor
from tekit.tir import IterVar, PrimExpr

product = te.comm_reducer(lambda x, y: x * y, lambda dtype: 1, "prod")


@dataclass(frozen=True, slots=True, eq=False)
class AxisReduction:
    """A reduction of `data` over the dimensions `reduced`, by the operator of that name."""

    operator: str
    data: Tensor
    reduced: list[int]
    kept: list[int]  # the dimensions of the result; with `keepdims`, the reduced ones are among them

    @staticmethod
    def of(operator: str, data: Tensor, axis: Axes, keepdims: bool) -> AxisReduction:
        need_tensor(operator, data)
        reduced = list(range(data.ndim)) if axis is None else sorted(axis_numbers(operator, axis, data.ndim))
        if operator.endswith(("max", "min")) and 0 in [known(data.shape[number]) for number in reduced]:
            raise DefinitionError(f"{operator} has no answer over an empty axis of `{data!r}`.", "Check its shape.")
        kept = [number for number in range(data.ndim) if keepdims or number not in reduced]
        return AxisReduction(operator, data, reduced, kept)

    @property
    def name(self) -> str:
        return f"{self.data.name}_{self.operator}"

    @property
    def shape(self) -> list[Extent]:
        return [1 if number in self.reduced else self.data.shape[number] for number in self.kept]

    @property
    def extents(self) -> list[Extent]:
        return [self.data.shape[number] for number in self.reduced]

    def element(self, at: Sequence[PrimExpr], over: Sequence[PrimExpr]) -> PrimExpr:
        """The element of `data` for the result's indices `at`, at the positions `over` of the reduced axes."""
        indices = dict(zip(self.kept, at, strict=True)) | dict(zip(self.reduced, over, strict=True))
        return self.data(*[indices[number] for number in range(self.data.ndim)])

    def compute(self, body: Callable[[PrimExpr, list[IterVar]], object]) -> Tensor:
        """One stage of `body(element, reduction axes)`. If that gives a tuple, this is its first tensor."""
        axes = [te.reduce_axis((0, self.data.shape[number]), f"k{number}") for number in self.reduced]
        over, names = [axis.var for axis in axes], [f"ax{number}" for number in self.kept]
        made = te.compute(
            self.shape, lambda *at: body(self.element(at, over), axes), self.name, "comm_reduce", None, names
        )
        result: Tensor = made[0] if isinstance(made, tuple) else made
        return result

    def sum(self, dtype: str, compensated: bool) -> Tensor:
        """The sum, with each element converted to `dtype` first."""
        if not (compensated and is_float(dtype) and is_long(self.extents)):
            return self.compute(lambda x, axes: te.sum(x.astype(dtype), axes))
        others = [
            number for number, extent in enumerate(self.data.shape) if number not in self.reduced and known(extent) != 1
        ]
        contiguous = len([number for number in self.reduced if number > builtins.max(others, default=-1)])
        return long_sum(
            self.shape, self.extents, lambda at, over: self.element(at, over).astype(dtype), contiguous, self.name
        )


def sum(data: Tensor, axis: Axes = None, keepdims: bool = False, *, compensated: bool = True) -> Tensor:
    """The sum over one axis, several or all, in the type of `data`. `keepdims` leaves each with an extent of 1.

    With `compensated=False`, a long sum of floats is one reduction to schedule by hand, whose total can drift.
    """
    total = AxisReduction.of("sum", data, axis, keepdims).sum(working_type(data.dtype), compensated)
    return converted(total, data.dtype) if is_float(data.dtype) else total


def prod(data: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The product over one axis, several or all, in the type of `data`."""
    reduction = AxisReduction.of("prod", data, axis, keepdims)
    return converted(reduction.compute(lambda x, axes: product(x.astype(working_type(x.dtype)), axes)), data.dtype)


def max(data: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The largest element over one axis, several or all; NaN if there is one."""
    return AxisReduction.of("max", data, axis, keepdims).compute(te.max)


def min(data: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """The smallest element over one axis, several or all; NaN if there is one."""
    return AxisReduction.of("min", data, axis, keepdims).compute(te.min)


def all(data: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether every element is true, over one axis, several or all."""
    return AxisReduction.of("all", data, axis, keepdims).compute(lambda x, axes: te.min(x.astype("bool"), axes))


def any(data: Tensor, axis: Axes = None, keepdims: bool = False) -> Tensor:
    """Whether some element is true, over one axis, several or all."""
    return AxisReduction.of("any", data, axis, keepdims).compute(lambda x, axes: te.max(x.astype("bool"), axes))


def mean(data: Tensor, axis: Axes = None, keepdims: bool = False, *, compensated: bool = True) -> Tensor:
    """The average over one axis, several or all. It is summed in float32 at least, and integers give float32."""
    reduction = AxisReduction.of("mean", data, axis, keepdims)
    dtype = data.dtype if is_float(data.dtype) else "float32"
    total = replace(reduction, operator="sum").sum(working_type(dtype), compensated)
    count = te.const(math.prod(reduction.extents), total.dtype)
    result: Tensor = te.compute(total.shape, lambda *at: (total(*at) / count).astype(dtype), reduction.name, "elemwise")
    return result


def _arg_extreme(operator: str, data: Tensor, axis: Axes, keepdims: bool, last: bool) -> Tensor:
    """argmax or argmin. Ties go by position, so the answer is the same under every schedule."""
    reduction = AxisReduction.of(operator, data, axis, keepdims)
    count = math.prod(reduction.extents)
    dtype = "int64" if (known(count) or 0) > 2**31 else "int32"

    def better(a: Sequence[PrimExpr], b: Sequence[PrimExpr]) -> tuple[PrimExpr, PrimExpr]:
        """Each side is a position and its value. The identity has the position -1."""
        (i, x), (j, y) = a, b
        beats = te.any(x > y if operator == "argmax" else x < y, te.all(te.isnan(x), y == y))
        ties = te.any(x == y, te.all(te.isnan(x), te.isnan(y)))
        wins_the_tie = te.all(ties, i > j if last else i < j)
        wins = te.any(j < 0, te.all(i >= 0, te.any(beats, wins_the_tie)))
        return te.if_then_else(wins, i, j), te.if_then_else(wins, x, y)

    def body(value: PrimExpr, axes: list[IterVar]) -> object:
        position = te.const(0)
        for each, extent in zip(axes, reduction.extents, strict=True):
            position = position * extent + each
        return te.comm_reducer(better, lambda *_: (-1, 0), operator)((position.astype(dtype), value), axes)

    positions = reduction.compute(body)
    result: Tensor = te.compute(
        positions.shape, lambda *at: as_index(operator, positions(*at), count, dtype), reduction.name, "elemwise"
    )
    return result


def argmax(data: Tensor, axis: Axes = None, keepdims: bool = False, select_last_index: bool = False) -> Tensor:
    """Where the first largest element is, counted row-major over several axes. NaN is the largest.

    The result is int32, or int64 where constant extents need that.
    """
    return _arg_extreme("argmax", data, axis, keepdims, select_last_index)


def argmin(data: Tensor, axis: Axes = None, keepdims: bool = False, select_last_index: bool = False) -> Tensor:
    """Where the first smallest element is, as for `argmax`. NaN is the smallest."""
    return _arg_extreme("argmin", data, axis, keepdims, select_last_index)
