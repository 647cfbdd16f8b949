"""An array of results, each with a bound on how far from it a correct back end may land."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import reduce

import numpy as np
from numpy.typing import ArrayLike

from tekit.backends.inputs.sizes import Data


@dataclass(slots=True, eq=False)
class Approximation:
    """Arrays that broadcast together. None stands for zeros.

    An infinite error allows any result, even NaN. A truth value with an error may go either way.
    """

    data: Data
    error: Data | None = None  # a correct result is within this of `data`
    fault: Data | None = None  # where not 0, the number of a bad read or division that this needed

    def map(self, change: Callable[[Data], Data]) -> Approximation:
        """The same selection or rearrangement of each array."""
        error = None if self.error is None else change(self.error)
        fault = None if self.fault is None else change(self.fault)
        return Approximation(change(self.data), error, fault)


TRUE, FALSE = Approximation(np.array(True)), Approximation(np.array(False))


def worst(arrays: Iterable[Data | None]) -> Data | None:
    """The largest of errors, or of faults."""
    present = [array for array in arrays if array is not None]
    return reduce(np.maximum, present) if present else None


def total(errors: Iterable[Data | None]) -> Data | None:
    """The sum of errors."""
    present = [error for error in errors if error is not None]
    return reduce(np.add, present) if present else None


def unless_zero(array: Data | None) -> Data | None:
    return array if array is not None and array.any() else None


def unbounded(where: Data | np.bool_) -> Data | None:
    """An error that allows anything in these places."""
    return np.where(where, np.inf, 0.0) if where.any() else None


def gap(a: ArrayLike, b: ArrayLike) -> Data:
    """How far apart two arrays are. NaN is close only to NaN, and an infinity only to itself."""
    a, b = np.asarray(a), np.asarray(b)
    distance = np.asarray(np.abs(np.subtract(a, b, dtype=np.float64)))
    if a.dtype.kind in "iu":  # float64 cannot tell large neighbours apart
        return np.asarray(np.maximum(distance, a != b))
    undefined = np.isnan(distance)
    if not undefined.any():
        return distance
    same = (a == b) | (np.isnan(a) & np.isnan(b))
    return np.where(same, 0.0, np.where(undefined, np.inf, distance))


def finite_size(data: Data) -> Data:
    """Absolute values in float64, with 0 for infinities and NaNs."""
    return np.where(np.isfinite(data), np.abs(data, dtype=np.float64), 0.0)


def too_loose(value: Approximation) -> Data:
    """Where rounding or a tie allows so much that a comparison says little: over a tenth of a typical element."""
    if value.error is None or not value.data.size:
        return np.array(False)
    if value.data.dtype.kind != "f":
        return value.error > 0
    size = finite_size(value.data)
    with np.errstate(over="ignore"):
        return np.asarray(value.error > np.maximum(size, np.median(size)) / 10)


def choose(condition: Approximation, then: Approximation, otherwise: Approximation) -> Approximation:
    """A select. Only the branch taken can fault."""

    def taken(a: Data | None, b: Data | None) -> Data | None:
        if a is None and b is None:
            return None
        return unless_zero(np.where(condition.data, 0 if a is None else a, 0 if b is None else b))

    error = taken(then.error, otherwise.error)
    if condition.error is not None:
        either = gap(then.data, otherwise.data)
        if (branch_error := worst([then.error, otherwise.error])) is not None:
            either = either + branch_error
        error = unless_zero(np.where(condition.error > 0, either, 0.0 if error is None else error))
    fault = worst([condition.fault, taken(then.fault, otherwise.fault)])
    return Approximation(np.where(condition.data, then.data, otherwise.data), error, fault)
