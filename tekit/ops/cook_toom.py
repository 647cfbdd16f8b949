"""Winograd's minimal filtering F(m, r), derived exactly by the Cook-Toom method.

Multiplying two polynomials is cheap on their values: evaluate both at m + r - 1 points, multiply pairwise, and
interpolate. Filtering is that map transposed, so m outputs of an r-tap filter g on the data d are

    output @ ((filter @ g) * (data @ d))

with m + r - 1 multiplications in the middle, where the plain sums take m * r.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from tekit.errors import DefinitionError, LimitError
from tekit.ops.aliases import Point

Matrix = tuple[tuple[Fraction, ...], ...]

# Far past any use: float64 has lost all its digits by then.
MAX_POINTS = 32


@dataclass(frozen=True, slots=True)
class Transforms:
    """The three matrices of F(m, r), which papers call A^T, G and B^T, in exact fractions."""

    points: tuple[Fraction, ...]  # the finite ones; infinity is always the last point
    output: Matrix  # m x (m + r - 1)
    filter: Matrix  # (m + r - 1) x r
    data: Matrix  # (m + r - 1) x (m + r - 1)

    @property
    def tile(self) -> int:
        """How many outputs one application gives: m."""
        return len(self.output)


def winograd_matrices(m: int, r: int, points: Sequence[Point] | None = None) -> Transforms:
    """The matrices that give `m` outputs of an `r`-tap filter in `m + r - 1` multiplications.

    `points` are `m + r - 2` different numbers or fractions such as "1/2"; infinity is added to them.
    The default is ±1, ±2, ±1/2, ±3..., pairs whose transforms share their sums, and 0 if one more is needed.
    """
    if not all(hasattr(size, "__index__") and size >= 1 for size in (m, r)):
        raise DefinitionError(f"there is no F({m}, {r}).", "The tile and the filter's size are positive whole numbers.")
    count = int(m + r - 2)
    if count >= MAX_POINTS:
        raise LimitError(
            f"F({m}, {r}) needs {count + 1} points, past tekit's limit of {MAX_POINTS}.", "Use a smaller tile."
        )
    if points is None:
        pairs = list(itertools.islice(_pairs_of_points(), count - count % 2))
        points = [0, *pairs] if count % 2 else pairs
    try:
        chosen = tuple(Fraction(str(point)) for point in points)
    except (TypeError, ValueError, ZeroDivisionError):
        raise DefinitionError(
            f"the points {points!r} are not all finite numbers.", "Leave infinity out: it is always added."
        ) from None
    if len(chosen) != count or len(set(chosen)) != count:
        raise DefinitionError(
            f"F({m}, {r}) needs {count} different finite points, and was given {', '.join(map(str, chosen))}."
        )
    return _derive(int(m), int(r), chosen)


def _pairs_of_points() -> Iterator[Fraction]:
    yield from map(Fraction, (1, -1))
    for whole in map(Fraction, itertools.count(2)):
        yield from (whole, -whole, 1 / whole, -1 / whole)


@lru_cache(maxsize=64)
def _derive(m: int, r: int, points: tuple[Fraction, ...]) -> Transforms:
    others = [[other for other in points if other != point] for point in points]
    # Lagrange's polynomial for a point has all the others as roots. Its denominator moves to the filter's side,
    # where it costs nothing once the filter has been transformed.
    scales = [math.prod(point - other for other in rest) for point, rest in zip(points, others, strict=True)]
    data = [(*_with_roots(rest), Fraction(0)) for rest in others] + [_with_roots(points)]
    filter = [tuple(x / scale for x in row) for row, scale in zip(_evaluation(points, r), [*scales, 1], strict=True)]
    return Transforms(points, tuple(zip(*_evaluation(points, m), strict=True)), tuple(filter), tuple(data))


def _evaluation(points: Sequence[Fraction], size: int) -> list[tuple[Fraction, ...]]:
    """Takes `size` coefficients to the polynomial's values. Its "value at infinity" is its last coefficient."""
    at_infinity = tuple(Fraction(power == size - 1) for power in range(size))
    return [*[tuple(point**power for power in range(size)) for point in points], at_infinity]


def _with_roots(roots: Sequence[Fraction]) -> tuple[Fraction, ...]:
    """The coefficients, lowest first, of the product of all `x - root`."""
    coefficients = [Fraction(1)]
    for root in roots:
        raised, kept = [Fraction(0), *coefficients], [*coefficients, Fraction(0)]
        coefficients = [low - root * high for low, high in zip(raised, kept, strict=True)]
    return tuple(coefficients)
