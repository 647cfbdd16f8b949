"""Running error analysis: each operation's result, and how far from it a correct back end may land.

Back ends may fuse a multiply with an add, and have math libraries of their own. So an operation that had to round
adds to the error, and one that was exact does not: small whole numbers stay exact to the end.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import reduce

import numpy as np

from tekit.backends.inputs.sizes import Data
from tekit.backends.oracle.approximation import (
    FALSE,
    TRUE,
    Approximation,
    choose,
    finite_size,
    gap,
    total,
    unbounded,
    unless_zero,
    worst,
)
from tekit.dsl.tensor import PlaceholderOp
from tekit.ir.dtypes import FLOATS, INTEGERS
from tekit.ir.evaluate import operate
from tekit.ir.expr import Cast, Const, Expr, Load, Op, Select, Sum

# What an inexact operation may be off by, in units in the last place. The rest are library functions.
NEVER_ROUND = frozenset({"neg", "abs", "min", "max", "floor", "ceil", "trunc", "rint", "round", "copysign", "fmod"})
_ULPS = dict.fromkeys(NEVER_ROUND, 0) | {"add": 1, "sub": 1, "mul": 1, "cast": 1, "div": 3, "sqrt": 3}
_LIBRARY_ULPS = 16
# The operands that can tell 0.0 from -0.0.
_READS_SIGN_OF_ZERO = {"div": (1,), "copysign": (1,), "pow": (0,), "atan2": (0, 1)}


def apply(node: Expr, operands: Sequence[Approximation]) -> Approximation:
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
    error = None
    if any(operand.error is not None for operand in operands):
        error = _propagated(node, name, operands, data)
    if node.type in FLOATS and operands:
        if name not in NEVER_ROUND:
            error = total([error, _rounding(node, name, operands, data, error)])
            error = total([error, _possible_overflow(node, name, operands, data, error)])
        error = total([error, _unknown_sign(node, name, operands, data)])
    return Approximation(data, error, worst(operand.fault for operand in operands))


def _wide(data: Data) -> Data:
    return data.astype(np.float64, copy=False) if data.dtype.kind == "f" else data


def _in_float64(node: Expr, operands: Sequence[Approximation]) -> Data:
    return np.asarray(operate(node, [_wide(operand.data) for operand in operands]))


def _error_of(value: Approximation) -> Data:
    return np.zeros(()) if value.error is None else value.error


def _propagated(node: Expr, name: str, operands: Sequence[Approximation], data: Data) -> Data | None:
    """How far the operands' errors can move the result."""
    errors = [_error_of(operand) for operand in operands]
    together = np.asarray(reduce(np.add, errors))
    if isinstance(node, Sum):
        return total(abs(step) * error for step, error in zip(node.coefficients, errors, strict=True))
    if name in ("eq", "ne") and node.args[0] is node.args[1]:  # a test for NaN
        return unless_zero(np.isinf(together).astype(np.float64))
    if name in ("eq", "ne", "lt", "le"):
        could_turn = (together > 0) & (gap(operands[0].data, operands[1].data) <= together)
        return unless_zero(could_turn.astype(np.float64))
    if node.args[0].type not in FLOATS:
        return _propagated_by_integers(node, name, operands, data, together)
    if name in ("add", "sub", "neg"):
        return together
    if name in ("sin", "cos"):  # whose slope is at most 1
        return np.where(np.isinf(together), np.inf, np.minimum(together, 2.0))

    # The rest are monotonic between their singularities, so they move furthest at a corner of the operands' ranges.
    centre = _in_float64(node, operands)
    corners = itertools.product(*[_ends(operand) for operand in operands])
    error = worst(gap(operate(node, corner), centre) for corner in corners)
    lost = np.isinf(together) | ((together > 0) & _near_singularity(name, operands))
    return unless_zero(total([error, unbounded(lost)]))


def _ends(operand: Approximation) -> list[Data]:
    middle = _wide(operand.data)
    if operand.error is None:
        return [middle]
    return [np.where(operand.error > 0, middle + side * operand.error, middle) for side in (-1, 1)]


def _near_singularity(name: str, operands: Sequence[Approximation]) -> Data:
    """Where a pole, a jump or the whole domain may lie between the ends of the operands' ranges."""
    first, last = _wide(operands[0].data), _wide(operands[-1].data)
    first_error, last_error = _error_of(operands[0]), _error_of(operands[-1])
    match name:
        case "div":
            near = np.abs(last) < last_error
        case "tan":
            near = np.abs(np.cos(first)) <= first_error
        case "pow":
            near = ((np.abs(first) < first_error) & (last <= 0)) | ((first < 0) & (last_error > 0))
        case "fmod":
            quotients = [np.trunc(a / b) for a, b in itertools.product(*map(_ends, operands))]
            near = reduce(np.minimum, quotients) != reduce(np.maximum, quotients)
        case "asin" | "acos" | "atanh":
            near = first_error >= 1
        case _:
            near = np.array(False)
    return np.asarray(near)


def _propagated_by_integers(
    node: Expr, name: str, operands: Sequence[Approximation], data: Data, together: Data
) -> Data | None:
    """Integers and truth values are uncertain only where they come from uncertain floats, or from a tie."""
    error = together
    if name == "mul":
        a, b = (finite_size(operand.data) for operand in operands)
        a_error, b_error = map(_error_of, operands)
        error = np.where(np.isinf(together), np.inf, a * b_error + b * a_error + a_error * b_error)
    elif name not in ("add", "sub", "neg", "abs", "min", "max", "not", "cast"):
        return unbounded(together > 0)
    if node.type in INTEGERS and name not in ("min", "max"):
        return total([error, possible_wrap(data, error)])
    return error


def possible_wrap(data: Data, error: Data) -> Data | None:
    """Allow anything where an uncertain integer may have wrapped around."""
    limits = np.iinfo(data.dtype)
    return unbounded((error > 0) & ((data + error > limits.max) | (data - error < limits.min)))


def underflow_error(dtype: np.dtype[np.floating]) -> float:
    """What a result near zero may be off by. A GPU may flush subnormal numbers, but computes float16 in float32."""
    limits = np.finfo(dtype)
    return float(limits.smallest_subnormal if limits.bits == 16 else limits.tiny)


def _has_few_digits(data: Data) -> Data:
    """Where a float64 has so few digits that it is surely no product of rounding."""
    is_whole = (data == np.rint(data)) & (np.abs(data) < 2.0**53)
    return np.asarray(is_whole | (data == data.astype(np.float32)))


def _rounding(
    node: Expr, name: str, operands: Sequence[Approximation], data: Data, propagated: Data | None
) -> Data | None:
    """What this operation's own rounding adds."""
    if name not in _ULPS:
        inexact = np.array(True)
    elif isinstance(node, Cast):
        inexact = np.array(False)  # every back end rounds one number alike
    elif node.type == "float64":
        inexact = ~reduce(np.logical_and, [_has_few_digits(each.data) for each in operands], _has_few_digits(data))
    else:
        inexact = _in_float64(node, operands) != data
    underflow = underflow_error(data.dtype)
    inexact = inexact | ((data != 0) & (np.abs(data) < underflow))
    if propagated is not None:
        inexact = inexact | (propagated > 0)
    inexact = inexact & np.isfinite(data)
    if not inexact.any():
        return None
    # float16 is computed in float32, and rounded once.
    ulps = 1 if node.type == "float16" else _ULPS.get(name, _LIBRARY_ULPS)
    return np.where(inexact, ulps * float(np.finfo(data.dtype).eps) * np.abs(_wide(data)) + underflow, 0.0)


def _possible_overflow(
    node: Expr, name: str, operands: Sequence[Approximation], data: Data, error: Data | None
) -> Data | None:
    """Allow anything where one correct back end may overflow and another may not."""
    largest = float(np.finfo(data.dtype).max)
    known = np.zeros(()) if error is None else error
    unsure = np.array(False) if error is None else error > largest - finite_size(data)
    overflowed = np.isinf(data)
    if overflowed.any():
        for operand in operands:
            overflowed = overflowed & np.isfinite(operand.data)
        # A fused multiply-add never rounds its product, so that cannot overflow. `x / 0.5` may become a product too.
        if name == "mul" or (name == "div" and isinstance(node.args[1], Const)):
            unsure = unsure | overflowed
        elif name in ("add", "sub", "cast"):  # which all back ends round alike, if they have the same operands
            unsure = unsure | (overflowed & (known > 0))
        else:
            least = np.abs(_in_float64(node, operands)) - known
            unsure = unsure | (overflowed & ~(least > 1.01 * largest) & np.isfinite(least))
    return unbounded(unsure)


def _unknown_sign(node: Expr, name: str, operands: Sequence[Approximation], data: Data) -> Data | None:
    """Allow for either sign of a computed zero or NaN: `max(0.0, -0.0)` may give either, and so may a sum."""
    errors = []
    for position in _READS_SIGN_OF_ZERO.get(name, ()):
        arg, value = node.args[position], operands[position].data
        is_input = isinstance(arg, Load) and isinstance(arg.source.op, PlaceholderOp)
        signless = (value == 0) | np.isnan(value)
        if is_input or isinstance(arg, Const) or not signless.any():
            continue
        flipped = [operand.data for operand in operands]
        flipped[position] = np.where(signless, -value, value)
        errors.append(unless_zero(gap(operate(node, flipped), data)))
    return total(errors)
