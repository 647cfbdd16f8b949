"""A sum of products as a tensor contraction, with the error that any order of its terms may have."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from tekit.backends.inputs.sizes import Data
from tekit.backends.oracle.approximation import Approximation, finite_size, total, unbounded
from tekit.backends.oracle.domain import ReductionDomain
from tekit.backends.oracle.points import Domain, Points
from tekit.backends.oracle.rounding import possible_wrap, underflow_error

_EXACT_IN_FLOAT64 = 2.0**53
_LIMB_BITS = 16


def sum_tile(reduction: ReductionDomain, tile: Domain, start: Approximation, zero: Approximation) -> Approximation:
    """`start` plus the terms, for each element of `tile`."""
    add_up = _float_sum if start.data.dtype.kind == "f" else _integer_sum
    return add_up(reduction, tile, start, [zero] * len(reduction.factors))


def _contract(reduction: ReductionDomain, points: Points, arrays: Sequence[Data]) -> Data:
    """The sum, over the steps, of the product of arrays that broadcast."""
    spans = [[side for side, extent in enumerate(array.shape) if extent > 1] for array in arrays]
    used = {side for sides in spans for side in sides}
    kept = range(len(reduction.domain))
    operands = [part for array, sides in zip(arrays, spans, strict=True) for part in (array.squeeze(), sides)]
    result = np.einsum(*operands, [side for side in kept if side in used], optimize=len(arrays) > 1)
    repeats = math.prod(points.shape[side] for side in reduction.dimensions if side not in used)
    return np.reshape(result * repeats, [points.shape[side] if side in used else 1 for side in kept])


def _propagated(reduction: ReductionDomain, points: Points, factors: Sequence[Approximation]) -> Data | None:
    """How far the factors' errors can move the sum."""
    if all(factor.error is None for factor in factors):
        return None
    sizes, errors = [np.abs(factor.data, dtype=np.float64) for factor in factors], []
    for at, factor in enumerate(factors):
        if factor.error is not None:
            moved = _contract(reduction, points, [*sizes[:at], factor.error, *sizes[at + 1 :]])
            errors.append(np.where(np.isnan(moved), np.inf, moved))
            sizes[at] = sizes[at] + factor.error
    return total(errors)


def _integer_sum(
    reduction: ReductionDomain, tile: Domain, start: Approximation, zeros: Sequence[Approximation]
) -> Approximation:
    result, error = start.data, start.error
    for points, _, factors in reduction.pieces(tile, zeros):
        part = _wrapping_contract(reduction, points, [factor.data for factor in factors])
        result = result + part.astype(start.data.dtype)
        error = total([error, _propagated(reduction, points, factors)])
    return Approximation(result, None if error is None else total([error, possible_wrap(result, error)]))


def _wrapping_contract(reduction: ReductionDomain, points: Points, arrays: Sequence[Data]) -> Data:
    """A contraction of integers that is right in their type's bits. NumPy multiplies only float matrices quickly."""
    steps = math.prod(points.shape[side] for side in reduction.dimensions)
    floats = [array.astype(np.float64) for array in arrays]
    if steps * math.prod(float(np.abs(array).max()) for array in floats) < _EXACT_IN_FLOAT64:
        return _contract(reduction, points, floats).astype(np.int64)
    unsigned = [array.astype(np.uint64) for array in arrays]
    if len(arrays) != 2 or steps * 4.0**_LIMB_BITS >= _EXACT_IN_FLOAT64:
        return _contract(reduction, points, unsigned)

    # Long multiplication, with digits small enough for float64 to sum their products exactly.
    bits = arrays[0].itemsize * 8
    shifts = range(0, bits, _LIMB_BITS)
    left, right = ({shift: (array >> shift) % (1 << _LIMB_BITS) for shift in shifts} for array in unsigned)
    result = np.zeros((), np.uint64)
    for a, b in [(a, b) for a in shifts for b in shifts if a + b < bits]:
        part = _contract(reduction, points, [left[a].astype(np.float64), right[b].astype(np.float64)])
        result = result + (part.astype(np.uint64) << (a + b))
    return result


def _float_sum(
    reduction: ReductionDomain, tile: Domain, start: Approximation, zeros: Sequence[Approximation]
) -> Approximation:
    dtype = start.data.dtype
    result, error = start.data.astype(np.float64), start.error
    magnitude = finite_size(result)  # the sum of the finite terms' absolute values
    quantum = _quantum(result)
    for points, _, factors in reduction.pieces(tile, zeros):
        arrays = [factor.data.astype(np.float64) for factor in factors]
        sizes = [finite_size(array) for array in arrays]
        part = _contract(reduction, points, arrays)
        result = result + part
        magnitude = magnitude + _contract(reduction, points, sizes)
        quantum = min(quantum, math.prod(map(_quantum, arrays)))
        error = total([error, _propagated(reduction, points, factors)])
        error = total([error, _regrouping(reduction, points, arrays, part, dtype)])

    rounding = _rounding(reduction, result, magnitude, quantum if error is None else 0.0, dtype)
    error = total([error, rounding])
    if error is not None:
        # Some order adds up all terms of one sign first. It may overflow, and then give an infinity or NaN.
        one_sign = np.where(np.isfinite(result), magnitude / 2 + np.abs(result) / 2, magnitude)
        error = total([error, unbounded(~(one_sign + error <= np.finfo(dtype).max))])
    return Approximation(result.astype(dtype), error)


def _regrouping(
    reduction: ReductionDomain, points: Points, arrays: Sequence[Data], part: Data, dtype: np.dtype[np.floating]
) -> Data | None:
    """The error of a contraction that is not the definition's own products, added up one by one."""
    errors = []
    if len(arrays) > 2:
        # In `a * b * c`, the definition's `a * b` may overflow or underflow, though the whole product would not.
        limits = np.finfo(dtype)
        sizes = [np.abs(array) for array in arrays]
        largest = _contract(reduction, points, [np.maximum(size, 1.0) for size in sizes])
        errors.append(unbounded(~(largest <= limits.max)))
        if math.prod(float(size.min(where=size > 0, initial=1.0)) for size in sizes) < limits.tiny:
            errors.append(np.nan_to_num(largest) * underflow_error(dtype))
    elif len(arrays) == 2:
        # NumPy takes a factor out of a sum: `inf * (2 - 1)` is infinite, but `inf * 2 - inf * 1` is NaN.
        steps = [{side for side in reduction.dimensions if array.ndim and array.shape[side] > 1} for array in arrays]
        for array, own, others in zip(arrays, steps, reversed(steps), strict=True):
            if others - own and np.isinf(array).any():
                errors.append(unbounded(np.isinf(part)))
    return total(errors)


def _rounding(
    reduction: ReductionDomain, result: Data, magnitude: Data, quantum: float, dtype: np.dtype[np.floating]
) -> Data | None:
    """Nothing where every partial sum, in any order, is a float. Otherwise half an ulp of each partial sum."""
    limits, count, underflow = np.finfo(dtype), reduction.count, underflow_error(dtype)
    largest_exact = min(quantum * 2.0 ** (limits.nmant + 1), float(limits.max))
    exact = (magnitude <= largest_exact) & (quantum >= underflow)
    if exact.all():
        return None
    # Terms of mixed sign cancel, so partial sums wander only about as far as a random walk does.
    partial = np.fmin(magnitude, np.abs(result) + magnitude * (3 / math.sqrt(max(count, 1))))
    additions = float(limits.eps) * count / 2 * partial
    products = float(limits.eps) * len(reduction.factors) * magnitude
    return np.where(exact, 0.0, additions + products + count * underflow)


def _quantum(array: Data) -> float:
    """The largest power of two, up to 1, of which every finite element is a multiple."""
    if (array == np.rint(array)).all():
        return 1.0
    mantissas, exponents = np.frexp(np.asarray(array)[np.isfinite(array) & (array != 0)])
    digits = np.ldexp(mantissas, 53).astype(np.int64)
    lowest_bits = digits & -digits
    return float(np.ldexp(lowest_bits.astype(np.float64), exponents - 53).min(initial=1.0))
