"""Guess how good an untried setting is from the tried ones that resemble it: a Gaussian process over their ranks.

Ranks rather than costs, since a search only needs the order, and one very slow schedule should not drown the rest.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from tekit.tune.knobs import Knob

_NOISE = 0.02
_REACHES = (0.25, 0.5, 1.0, 2.0, 8.0)  # how far a setting's merit carries along one knob, in that knob's spread


def _features(knob: Knob, position: int) -> list[float]:
    """Numbers that are close when two choices are alike."""
    value = knob.choices[position]
    if knob.kind == "split":
        inner = value[1:]
        return [math.log2(max(part, 1)) for part in [*inner, math.prod(inner)]]
    if knob.kind == "reorder":  # where each loop stands
        return [float(value.index(loop)) if loop in value else -1.0 for loop in range(len(knob.axes))]
    if knob.kind == "annotate":
        return [float(mark == word) if isinstance(mark, str) else mark for mark in value for word in ("unroll", "vec")]
    numbers = value if isinstance(value, list | tuple) else [value]
    if all(isinstance(each, Real) and math.isfinite(each) for each in numbers):
        return [math.asinh(4 * each) for each in numbers]
    return []


class Model:
    """A setting is a row that holds each knob's position."""

    def __init__(self, knobs: Sequence[Knob]) -> None:
        self.knobs = knobs
        self.features: list[dict[int, list[float]]] = [{} for _ in knobs]
        self.reaches = [1.0] * len(knobs)
        self.turn = 0

    def _table(self, column: int, positions: Sequence[int]) -> list[list[float]]:
        known = self.features[column]
        for position in set(positions) - known.keys():
            known[position] = _features(self.knobs[column], position)
        return [known[position] for position in positions]

    def _distances(self, column: int, rows: Sequence[Sequence[int]], count: int) -> Any:
        """Squared, along one knob, from each row to each of the first `count`."""
        positions, back = np.unique([row[column] for row in rows], return_inverse=True)
        table = self._table(column, positions.tolist())
        distances = 1.0 - np.eye(len(table))
        if len({len(each) for each in table}) == 1 and table[0]:
            points = np.array(table)
            points = points / math.sqrt(2 * points.var(0).sum() or 1)
            distances = 0.05 * distances + ((points[:, None] - points) ** 2).sum(-1)
        return distances[np.ix_(back, back[:count])]

    def predict(self, tried: Sequence[Sequence[int]], costs: Sequence[float], rows: Sequence[Sequence[int]]) -> Any:
        """The expected merit of each of `rows`, and how unsure that is."""
        count, ordered = len(tried), np.sort(costs)
        # Squared, so that the model cares most about telling the good settings apart.
        merit = (1 - np.searchsorted(ordered, costs, "right") / count) ** 2
        merit = (merit - merit.mean()) / (merit.std() or 1)
        distances = [self._distances(column, [*tried, *rows], count) for column in range(len(self.knobs))]

        # Learn how much each knob matters, a few knobs at each call.
        among = [each[:count] for each in distances]
        for _ in range(min(len(self.knobs), 3)):
            at = self.turn = (self.turn + 1) % len(self.knobs)
            options = [[*self.reaches[:at], reach, *self.reaches[at + 1 :]] for reach in _REACHES]
            self.reaches = min(options, key=lambda reaches: _surprise(among, reaches, merit))

        likeness = _likeness(distances, self.reaches)
        weights = likeness[count:] @ np.linalg.inv(likeness[:count] + _NOISE * np.eye(count))
        return weights @ merit, np.sqrt(np.maximum(1 - (weights * likeness[count:]).sum(1), 0))


def _likeness(distances: Sequence[Any], reaches: Sequence[float]) -> Any:
    """Knobs act partly each on its own, and partly all together."""
    scaled = [each / (2 * reach**2) for each, reach in zip(distances, reaches, strict=True)]
    return 0.3 * sum(np.exp(-each) for each in scaled) / len(scaled) + 0.7 * np.exp(-sum(scaled))


def _surprise(distances: Sequence[Any], reaches: Sequence[float], merit: Any) -> float:
    """The negative log likelihood of what was measured, with a mild preference for reaches near 1."""
    matrix = _likeness(distances, reaches) + _NOISE * np.eye(len(merit))
    fit = merit @ np.linalg.solve(matrix, merit) + np.linalg.slogdet(matrix)[1]
    return float(fit + sum(math.log(reach) ** 2 for reach in reaches))
