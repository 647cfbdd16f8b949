"""Guess how good an untried setting is from the tried ones that resemble it: a Gaussian process over their ranks.

Ranks rather than costs, since a search only needs the order, and one very slow schedule should not drown the rest.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Real

import numpy as np
from numpy.typing import NDArray

from tekit.tune.knobs import DeclaredKnob

Floats = NDArray[np.float64]

_NOISE_VARIANCE = 0.02
# How far apart two values of a knob may be and still score alike, in standard deviations of its features.
_LENGTH_SCALES = (0.25, 0.5, 1.0, 2.0, 8.0)


def _features(knob: DeclaredKnob, position: int) -> list[float]:
    """Numbers that are close when two choices are alike."""
    value = knob.choices[position]
    if knob.kind == "split":
        inner = value[1:]
        return [math.log2(max(part, 1)) for part in [*inner, math.prod(inner)]]
    if knob.kind == "reorder":  # where each loop stands
        return [float(value.index(loop)) if loop in value else -1.0 for loop in range(len(knob.axes))]
    if knob.kind == "annotate":
        # Two numbers for each entry: whether a loop is unrolled and whether vectorized, or a cache's place twice.
        return [float(each == kind) if isinstance(each, str) else each for each in value for kind in ("unroll", "vec")]
    numbers = value if isinstance(value, list | tuple) else [value]
    if all(isinstance(each, Real) and math.isfinite(each) for each in numbers):
        return [math.asinh(4 * each) for each in numbers]
    return []


class GaussianProcess:
    """A setting is a row that holds each knob's position."""

    def __init__(self, knobs: Sequence[DeclaredKnob]) -> None:
        self.knobs = knobs
        self.features: list[dict[int, list[float]]] = [{} for _ in knobs]
        self.length_scales = [1.0] * len(knobs)
        self.turn = 0

    def _table(self, column: int, positions: Sequence[int]) -> list[list[float]]:
        known = self.features[column]
        for position in set(positions) - known.keys():
            known[position] = _features(self.knobs[column], position)
        return [known[position] for position in positions]

    def _distances(self, column: int, rows: Sequence[Sequence[int]], count: int) -> Floats:
        """The squared distance along one knob, from each of `rows` to each of the first `count` of them."""
        positions, back = np.unique([row[column] for row in rows], return_inverse=True)
        table = self._table(column, positions.tolist())
        distances = 1.0 - np.eye(len(table))
        if len({len(each) for each in table}) == 1 and table[0]:
            points = np.array(table)
            points = points / math.sqrt(2 * points.var(0).sum() or 1)
            distances = 0.05 * distances + ((points[:, None] - points) ** 2).sum(-1)
        return distances[np.ix_(back, back[:count])]

    def predict(
        self, tried: Sequence[Sequence[int]], costs: Sequence[float], rows: Sequence[Sequence[int]]
    ) -> tuple[Floats, Floats]:
        """The mean and the standard deviation of the score of each of `rows`. A higher score is better."""
        count, ordered = len(tried), np.sort(costs)
        # Squared, so that the model cares most about telling the good settings apart.
        scores = (1 - np.searchsorted(ordered, costs, "right") / count) ** 2
        scores = (scores - scores.mean()) / (scores.std() or 1)
        distances = [self._distances(column, [*tried, *rows], count) for column in range(len(self.knobs))]

        self._fit_length_scales([each[:count] for each in distances], scores)
        covariance = _kernel(distances, self.length_scales)
        among_tried, with_tried = covariance[:count], covariance[count:]
        weights = with_tried @ np.linalg.inv(among_tried + _NOISE_VARIANCE * np.eye(count))
        variance = 1 - (weights * with_tried).sum(1)
        return weights @ scores, np.sqrt(np.maximum(variance, 0))

    def _fit_length_scales(self, distances: Sequence[Floats], scores: Floats) -> None:
        """Learn how much each knob matters by coordinate descent, a few knobs at each call."""
        for _ in range(min(len(self.knobs), 3)):
            self.turn = (self.turn + 1) % len(self.knobs)
            before, after = self.length_scales[: self.turn], self.length_scales[self.turn + 1 :]
            options = [[*before, scale, *after] for scale in _LENGTH_SCALES]
            self.length_scales = min(options, key=lambda scales: _negative_log_likelihood(distances, scales, scores))


def _kernel(distances: Sequence[Floats], length_scales: Sequence[float]) -> Floats:
    """The covariance of two settings' scores: squared-exponential kernels, for each knob alone and for all together."""
    scaled = np.array([each / (2 * scale**2) for each, scale in zip(distances, length_scales, strict=True)])
    covariance: Floats = 0.3 * np.exp(-scaled).sum(0) / len(scaled) + 0.7 * np.exp(-scaled.sum(0))
    return covariance


def _negative_log_likelihood(distances: Sequence[Floats], length_scales: Sequence[float], scores: Floats) -> float:
    """How badly these length scales explain the scores, up to constants, with a prior that favours scales near 1."""
    covariance = _kernel(distances, length_scales) + _NOISE_VARIANCE * np.eye(len(scores))
    misfit = scores @ np.linalg.solve(covariance, scores)
    complexity = np.linalg.slogdet(covariance)[1]
    prior = sum(math.log(scale) ** 2 for scale in length_scales)
    return float(misfit + complexity + prior)
