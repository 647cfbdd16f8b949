"""Reductions over whole axes, and softmax, which is built from two of them."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from tekit import te
from tekit.errors import DefinitionError
from tekit.ops.basic import pointwise
from tekit.ops.checks import axis_number, axis_numbers, known, need_tensor

_product = te.comm_reducer(lambda x, y: x * y, lambda dtype: 1, "prod")


def _reduced_axes(operator: str, data: te.Tensor, axis: Any) -> list[int]:
    need_tensor(operator, data)
    numbers = list(range(data.ndim)) if axis is None else sorted(axis_numbers(operator, axis, data.ndim))
    if operator.endswith(("max", "min")) and 0 in [known(data.shape[number]) for number in numbers]:
        raise DefinitionError(f"{operator} has no answer over an empty axis of `{data!r}`.", "Check its shape.")
    return numbers


def _reduce(operator: str, rule: Callable[[Any, list[Any]], Any], data: te.Tensor, axis: Any, keepdims: bool) -> Any:
    """A tensor of `rule(element, reduction axes)`, over the axes that `axis` names."""
    numbers = _reduced_axes(operator, data, axis)
    over = {number: te.reduce_axis((0, data.shape[number]), f"k{number}") for number in numbers}
    kept = [number for number in range(data.ndim) if keepdims or number not in over]

    def element(*at: Any) -> Any:
        places = dict(zip(kept, at, strict=True)) | over
        return rule(data(*[places[number] for number in range(data.ndim)]), list(over.values()))

    shape = [1 if number in over else data.shape[number] for number in kept]
    return te.compute(shape, element, f"{data.name}_{operator}", "comm_reduce", None, [f"ax{n}" for n in kept])


def sum(data: te.Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """The sum over one axis, several or all, in the type of `data`. `keepdims` leaves each with an extent of 1."""
    return _reduce("sum", te.sum, data, axis, keepdims)


def prod(data: te.Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """The product over one axis, several or all, in the type of `data`."""
    return _reduce("prod", _product, data, axis, keepdims)


def max(data: te.Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """The largest element over one axis, several or all; NaN if there is one."""
    return _reduce("max", te.max, data, axis, keepdims)


def min(data: te.Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """The smallest element over one axis, several or all; NaN if there is one."""
    return _reduce("min", te.min, data, axis, keepdims)


def all(data: te.Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """Whether every element is true, over one axis, several or all."""
    return _reduce("all", lambda x, over: te.min(x.astype("bool"), over), data, axis, keepdims)


def any(data: te.Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """Whether some element is true, over one axis, several or all."""
    return _reduce("any", lambda x, over: te.max(x.astype("bool"), over), data, axis, keepdims)


def mean(data: te.Tensor, axis: Any = None, keepdims: bool = False) -> Any:
    """The average over one axis, several or all. It is summed in float32 at least, and integers give float32."""
    count = math.prod(data.shape[number] for number in _reduced_axes("mean", data, axis))
    wide = "float64" if data.dtype == "float64" else "float32"
    total = _reduce("sum", lambda x, over: te.sum(x.astype(wide), over), data, axis, keepdims)
    dtype = data.dtype if data.dtype.startswith("float") else wide
    return te.compute(total.shape, lambda *at: (total(*at) / count).astype(dtype), f"{data.name}_mean", "elemwise")


def _place_of(largest: bool, data: te.Tensor, axis: Any, keepdims: bool, last: bool) -> Any:
    """Ties go by position, so the answer is the same under every schedule."""
    operator = "argmax" if largest else "argmin"

    def better(a: Sequence[Any], b: Sequence[Any]) -> tuple[Any, Any]:
        (i, x), (j, y) = a, b
        beats = te.any(x > y if largest else x < y, te.all(te.isnan(x), y == y))
        ties = te.any(x == y, te.all(te.isnan(x), te.isnan(y)))
        wins = te.any(j < 0, te.all(i >= 0, te.any(beats, te.all(ties, i > j if last else i < j))))
        return te.if_then_else(wins, i, j), te.if_then_else(wins, x, y)

    def rule(value: Any, over: list[Any]) -> Any:
        position = 0
        for each in over:
            position = position * each.dom.extent + each
        return te.comm_reducer(better, lambda *_: (-1, 0), operator)((position, value), over)

    places, _ = _reduce(operator, rule, data, axis, keepdims)
    return pointwise.identity(places)


def argmax(data: te.Tensor, axis: Any = None, keepdims: bool = False, select_last_index: bool = False) -> Any:
    """Where the first largest element is, as int32, counted row-major over several axes. NaN is the largest."""
    return _place_of(True, data, axis, keepdims, select_last_index)


def argmin(data: te.Tensor, axis: Any = None, keepdims: bool = False, select_last_index: bool = False) -> Any:
    """Where the first smallest element is, as int32, counted row-major over several axes. NaN is the smallest."""
    return _place_of(False, data, axis, keepdims, select_last_index)


def _below_peak(operator: str, x: te.Tensor, axis: int) -> Any:
    """`x` less its largest element along `axis`, so that no exponential overflows."""
    need_tensor(operator, x)
    if not x.dtype.startswith("float"):
        raise DefinitionError(f"{operator} needs floats, and `{x.name}` is {x.dtype}.", "Convert it with ops.cast.")
    wide = pointwise.cast(x, "float32") if x.dtype == "float16" else x
    return wide - max(wide, axis_number(operator, axis, x.ndim), keepdims=True)


def _rounded(result: te.Tensor, dtype: str) -> Any:
    return result if result.dtype == dtype else pointwise.cast(result, dtype)


def softmax(x: te.Tensor, axis: int = -1) -> Any:
    """`exp(x)`, scaled to sum to 1 along `axis`."""
    powers = pointwise.exp(_below_peak("softmax", x, axis))
    return _rounded(powers / sum(powers, axis, keepdims=True), x.dtype)


def log_softmax(x: te.Tensor, axis: int = -1) -> Any:
    """The logarithm of `softmax(x, axis)`, which stays finite where that is too small to hold."""
    shifted = _below_peak("log_softmax", x, axis)
    return _rounded(shifted - pointwise.log(sum(pointwise.exp(shifted), axis, keepdims=True)), x.dtype)
