"""Random arrays of each kind that `verify` tries. Each kind shows mistakes that the others hide."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from tekit.backends.inputs.sizes import Data
from tekit.backends.inputs.uses import InputUse
from tekit.ir.dtypes import BOOL, FLOATS, LIMITS

Shape = tuple[int, ...]


class Scaling(NamedTuple):
    """What is done to whole numbers that a float tensor gets."""

    signed: bool
    divisor: int


# In the order tried. The later ones suit logarithms, exponentials and recurrences.
SCALINGS = (Scaling(True, 1), Scaling(True, 16), Scaling(False, 1), Scaling(False, 16), Scaling(True, 512))
# After a bad read or a division by zero, indices keep to the next share of their range, and divisors spread out.
INDEX_SHARES = (1.0, 0.5, 0.1, 0.0)


def small_numbers(shape: Shape, dtype: str, use: InputUse, scaling: Scaling, share: float, rng: Generator) -> Data:
    """Small whole numbers other than 0, unless `use` calls for others. Sums are exact, so a lost term shows."""
    if dtype == BOOL:
        return np.asarray(rng.random(shape) < 0.5)
    least, most = LIMITS[dtype]
    if use.below < math.inf:
        end = max(min(int(use.below * share), most), 1)
        indices = np.asarray(rng.integers(0, end, shape))
        if use.rising and shape:
            indices.sort(axis=-1)
        return indices.astype(dtype)
    values: Data
    if use.divides and share < 1:
        values = rng.integers(2, 9 if share >= 0.5 else min(most, 30_000), shape)
    elif use.multiplied:
        values = rng.choice([-1, 1, -2, 0.5] if dtype in FLOATS else [-1, 1, -3, 3], shape, p=[0.6, 0.3, 0.05, 0.05])
    elif use.ranked:  # a bell curve, whose largest and smallest values seldom tie
        limit = min(most, 1000)
        values = np.rint(rng.normal(0, limit / 4, shape)).clip(-limit, limit)
    else:
        limit = 2 if dtype == "float16" else 4
        with_zero = use.equated and not use.divides
        choices = np.array([n for n in range(-limit, limit + 1) if n or with_zero], np.int8)
        values = choices[rng.integers(0, len(choices), shape, np.uint8)]
    if dtype in FLOATS:
        return _scaled(np.asarray(values).astype(dtype), scaling)
    return np.asarray(values if least < 0 else np.abs(values)).astype(dtype)


def _scaled(values: Data, scaling: Scaling) -> Data:
    signed = values if scaling.signed else np.abs(values)
    return np.asarray(signed / scaling.divisor, values.dtype)


def fractions(small: Data, use: InputUse, scaling: Scaling, rng: Generator) -> Data:
    """Floats near `small` that use all their digits. One in four is a multiple of a half, where roundings differ."""
    if use.multiplied:
        return np.asarray(small * rng.uniform(0.9, 1.1, small.shape), small.dtype)
    offsets = rng.uniform(-1, 1, small.shape)
    halves = np.rint(offsets * 2) / 2
    offsets = np.where(rng.random(small.shape) < 0.25, halves, offsets)
    values = np.asarray(small + offsets / scaling.divisor, small.dtype)
    return values if scaling.signed else np.asarray(np.abs(values))


def magnitudes(shape: Shape, dtype: str, signed: bool, rng: Generator) -> Data:
    """Numbers whose logarithms are spread evenly: they overflow a narrow type, and reach past a clamp."""
    if dtype not in FLOATS:
        bits = np.iinfo(dtype).bits
        return np.asarray(_any_integers(shape, dtype, rng) >> rng.integers(0, bits, shape).astype(dtype))
    widest = 4 if dtype == "float16" else 18
    exponents = np.asarray(rng.uniform(-widest, widest, shape))
    if exponents.size > 1000:
        # A loop that is one step short loses its first or last term, so those must be too large for rounding to hide.
        exponents.flat[[0, -1]] = widest * 1.5
    values = np.exp2(exponents)
    if signed:
        values = values * rng.choice([-1, 1], shape)
    return np.asarray(values, dtype)


def _any_integers(shape: Shape, dtype: str, rng: Generator) -> Data:
    least, most = LIMITS[dtype]
    return np.asarray(rng.integers(least, most, shape, np.dtype(dtype), endpoint=True))


def integer_extremes(shape: Shape, dtype: str, rng: Generator) -> Data:
    """Integers from the type's whole range, half of them at its ends or near 0."""
    least, most = LIMITS[dtype]
    special = [least, least + 1, most - 1, most, most // 2 + 1, max(least, -1), 0, 1]
    values = scatter(_any_integers(shape, dtype, rng), np.array(special, dtype), 0.5, rng)
    # Random signs cancel in a sum. The first row and the first column do not, so theirs is the largest possible.
    for dimension, extent in enumerate(shape):
        if extent > 2:
            np.moveaxis(values, dimension, 0)[0] = most
    return values


def float_extremes(dtype: str) -> Data:
    """NaN, and with both signs: infinity, zero, the ends of the type's range, and those of the integers' ranges."""
    limits = np.finfo(dtype)
    largest = float(limits.max)
    sizes = [math.inf, largest, 2 * math.sqrt(largest), 2.0**limits.nmant + 1, float(limits.tiny), 0.0]
    sizes += [size for size in (2.0**31, 2.0**63) if size < largest]
    if dtype != "float32":  # whose subnormal numbers a GPU may flush to zero
        sizes.append(float(limits.smallest_subnormal))
    return np.array([math.nan, math.nan, *sizes, *[-size for size in sizes]], dtype)


def neighbours(thresholds: Sequence[float], dtype: str) -> Data:
    """Each threshold, the values next to it, and some further off on both sides."""
    if dtype not in FLOATS:
        least, most = LIMITS[dtype]
        whole = [round(threshold) for threshold in thresholds]
        near = [value for n in whole for value in (n, n - 1, n + 1, -n, 2 * n, n // 2)]
        return np.array([min(max(value, least), most) for value in dict.fromkeys(near)], dtype)
    with np.errstate(over="ignore"):
        at = np.array(thresholds).astype(dtype)
        below, above = np.nextafter(at, -np.inf), np.nextafter(at, np.inf)
        values = np.concatenate([at, at, -at, below, above, at - 0.5, at + 1, at * 0.99, at * 1.01, at * 2])
    is_normal = np.isfinite(values) & (np.abs(values) >= np.finfo(dtype).tiny)
    return np.asarray(values[is_normal | (values == 0)])


def scatter(background: Data, special: Data, density: float, rng: Generator) -> Data:
    """A copy of `background` with about this share of its elements replaced, by each of `special` equally often."""
    values = np.array(background)
    if special.size:
        count = rng.binomial(values.size, density)
        places = rng.choice(values.size, count, replace=False)
        values.flat[places] = np.resize(rng.permutation(special), count)
    return values
