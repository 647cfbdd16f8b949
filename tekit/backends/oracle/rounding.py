"""Arithmetic on arrays that also tracks how far from the result a correct back end may land.

Back ends may fuse a multiply with an add, and have math libraries of their own. So an operation that had to round
adds to the error, and one that was exact does not: small whole numbers stay exact to the end.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from tekit.ir.dtypes import BOOL, FLOATS
from tekit.ir.evaluate import operate
from tekit.ir.expr import Cast, Expr, Op, Select, Sum
from tekit.ir.operators import convert_array

# What an inexact operation may be off by, in units in the last place. The rest are library functions.
_NEVER_ROUND = ("neg", "abs", "min", "max", "floor", "ceil", "trunc", "rint", "round", "copysign", "fmod")
_ULPS = dict.fromkeys(_NEVER_ROUND, 0) | {"add": 1, "sub": 1, "mul": 1, "cast": 1, "div": 3, "sqrt": 3}
_LIBRARY_ULPS = 16
# An uncertain integer that goes through any other operator may become anything.
_STEADY_ON_INTEGERS = ("mul", "neg", "abs", "min", "max", "lt", "le", "cast")


@dataclass(slots=True, eq=False)
class Value:
    """Arrays that broadcast together. None stands for zeros."""

    data: Any
    error: Any = None  # a correct result is within this of `data`; a truth value with an error may go either way
    fault: Any = None  # where not 0, the number of a bad read or division that this needed

    def map(self, change: Callable[[Any], Any]) -> Value:
        """The same selection or rearrangement of each array."""
        return Value(*[None if part is None else change(part) for part in (self.data, self.error, self.fault)])


def worst(arrays: Iterable[Any]) -> Any:
    """The largest of errors, or of faults."""
    present = [array for array in arrays if array is not None]
    return reduce(np.maximum, present) if present else None


def total(errors: Iterable[Any]) -> Any:
    """The sum of errors."""
    present = [error for error in errors if error is not None]
    return reduce(np.add, present) if present else None


def unless_zero(array: Any) -> Any:
    return array if array is not None and array.any() else None


def gap(a: Any, b: Any) -> Any:
    """How far apart two arrays are. NaN is close only to NaN."""
    distance = np.abs(np.subtract(a, b, dtype=np.float64))
    if np.asarray(a).dtype.kind in "iu":  # float64 cannot tell large neighbours apart
        return np.maximum(distance, a != b)
    if not np.isnan(distance).any():
        return distance
    return np.where((a == b) | ((a != a) & (b != b)), 0.0, np.where(np.isnan(distance), np.inf, distance))


def choose(condition: Value, then: Value, otherwise: Value) -> Value:
    """A select. Only the branch taken can fault."""

    def taken(a: Any, b: Any) -> Any:
        if a is None and b is None:
            return None
        return unless_zero(np.where(condition.data, 0 if a is None else a, 0 if b is None else b))

    error = taken(then.error, otherwise.error)
    if condition.error is not None:
        either = total([gap(then.data, otherwise.data), worst([then.error, otherwise.error])])
        error = unless_zero(np.where(condition.error > 0, either, 0.0 if error is None else error))
    fault = worst([condition.fault, taken(then.fault, otherwise.fault)])
    return Value(np.where(condition.data, then.data, otherwise.data), error, fault)


TRUE, FALSE = Value(np.True_), Value(np.False_)


def apply(node: Expr, operands: Sequence[Value]) -> Value:
    """The value of a node that touches no memory."""
    match node:
        case Select():
            return choose(*operands)
        case Op("and"):
            return choose(operands[0], operands[1], FALSE)
        case Op("or"):
            return choose(operands[0], TRUE, operands[1])
    data = np.asarray(operate(node, [operand.data for operand in operands]))
    name = node.name if isinstance(node, Op) else "cast"
    error = _inherited(node, name, operands, data) if any(each.error is not None for each in operands) else None
    if node.type in FLOATS and operands and _ULPS.get(name) != 0:
        error = total([error, _rounded(node, name, operands, data, error)])
    return Value(data, error, worst(operand.fault for operand in operands))


def _wide(data: Any) -> Any:
    return data.astype(np.float64, copy=False) if data.dtype.kind == "f" else data


def _inherited(node: Expr, name: str, operands: Sequence[Value], data: Any) -> Any:
    """How far the operands' errors can move the result: usually, its distance at the ends of their ranges."""
    errors = [operand.error for operand in operands]
    if isinstance(node, Sum):
        return total(
            abs(step) * error for step, error in zip(node.coefficients, errors, strict=True) if error is not None
        )
    if name in ("add", "sub", "neg", "not"):
        return total(errors)
    if name in ("eq", "ne"):
        slack = total(errors)
        if node.args[0] is node.args[1]:  # a test for NaN
            return unless_zero(np.isinf(slack) * 1.0)
        return unless_zero(((slack > 0) & (gap(operands[0].data, operands[1].data) <= slack)) * 1.0)
    if node.args[0].type not in FLOATS and name not in _STEADY_ON_INTEGERS:
        return np.where(worst(errors) > 0, np.inf, 0.0)

    def ends(operand: Value) -> list[Any]:
        middle = _wide(operand.data)
        if operand.error is None:
            return [middle]
        if middle.dtype.name == BOOL:
            return [middle, middle ^ (operand.error > 0)]
        moved = [convert_array(middle + side * operand.error, middle.dtype) for side in (-1, 1)]
        return [np.where(operand.error > 0, end, middle) for end in moved]

    centre = operate(node, [_wide(operand.data) for operand in operands])
    error = worst(gap(operate(node, corner), centre) for corner in itertools.product(*map(ends, operands)))
    lost = np.isinf(worst(errors))
    if name == "div" and errors[1] is not None:
        lost = lost | (np.abs(operands[1].data) < errors[1])
    return unless_zero(np.where(lost, np.inf, error))


def is_short(data: Any) -> Any:
    """Where a float has so few digits that it is surely no product of rounding."""
    return (data == data.astype(np.float32)) | ((data == np.rint(data)) & (np.abs(data) < 2.0**53))


def _rounded(node: Expr, name: str, operands: Sequence[Value], data: Any, inherited: Any) -> Any:
    """What this operation's own rounding adds."""
    inexact: Any
    if name not in _ULPS:
        inexact = np.True_
    elif isinstance(node, Cast):
        inexact = np.False_  # every back end rounds one number alike
    elif node.type == "float64":
        inexact = ~reduce(np.logical_and, [is_short(each.data) for each in operands], is_short(data))
    else:
        inexact = operate(node, [_wide(operand.data) for operand in operands]) != data
    if inherited is not None:
        inexact = inexact | (inherited > 0)
    if not inexact.any():
        return None
    half = node.type == "float16"  # which is computed in float32, and rounded once
    limits, ulps = np.finfo(node.type), 1 if half else _ULPS.get(name, _LIBRARY_ULPS)
    least = float(limits.smallest_subnormal if half else limits.tiny)
    return np.where(inexact & np.isfinite(data), ulps * float(limits.eps) * np.abs(_wide(data)) + least, 0.0)
