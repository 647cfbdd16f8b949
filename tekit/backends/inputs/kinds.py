"""The kinds of input that follow the small whole numbers, how often each is drawn, and which tensors can take it."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from enum import StrEnum
from functools import cached_property

import numpy as np
from numpy.random import Generator

from tekit.backends.inputs import values
from tekit.backends.inputs.sizes import Data, shape_of
from tekit.backends.inputs.thresholds import find_thresholds
from tekit.backends.inputs.uses import find_uses, reduction_steps
from tekit.backends.inputs.values import Scaling
from tekit.dsl.tensor import Operation, PlaceholderOp, Tensor
from tekit.ir.dtypes import BOOL, FLOATS
from tekit.runtime.sizes import Sizes

_DENSE = 0.75  # the share of special values, where they need not be kept apart
_SAMPLES = 1024  # a small tensor is drawn again until it has had this many elements,
_MOST_ROUNDS = 16  # but no more often than this,
_POINTS_FOR_ROUNDS = 20_000  # and only while the rounds together stay below this many points
_LARGE = 1 << 24  # points; from this many, two kinds of input share one run to save time


class InputKind(StrEnum):
    """The values read as a report says them: "agrees on ..."."""

    GIVEN = "the given inputs"
    SMALL = "small numbers"
    FRACTIONS = "fractions"
    MAGNITUDES = "many magnitudes"
    EXTREMES = "extremes"
    THRESHOLDS = "values around its constants"


class Sampler:
    """Draws the tensors `free` of a definition."""

    def __init__(self, ops: Sequence[Operation], free: Sequence[Tensor], sizes: Sizes) -> None:
        self.ops, self.free, self.sizes = ops, free, sizes
        self.uses = find_uses(ops, sizes)
        self.shapes = {tensor: shape_of(tensor, sizes) for op in ops for tensor in op.outputs}

    @cached_property
    def thresholds(self) -> dict[Tensor, list[float]]:
        found = find_thresholds(self.ops, self.sizes)
        for tensor in self.free:
            if self.uses[tensor].below < math.inf:
                found[tensor] += [0, self.uses[tensor].below]
        return found

    def small_numbers(self, scaling: Scaling, share: float, rng: Generator) -> dict[Tensor, Data]:
        """The first inputs tried."""
        return {
            tensor: values.small_numbers(self.shapes[tensor], tensor.dtype, self.uses[tensor], scaling, share, rng)
            for tensor in self.free
        }

    def further_draws(self) -> list[tuple[InputKind, int]]:
        """Each kind that some tensor can take, with the numbers of its rounds."""
        computed = [op for op in self.ops if not isinstance(op, PlaceholderOp)]
        points = sum(math.prod(self.shapes[op.output(0)]) * reduction_steps(op, self.sizes) for op in computed)
        fewest = min(map(math.prod, self.shapes.values()), default=0)
        rounds = min(math.ceil(_SAMPLES / max(fewest, 1)), _MOST_ROUNDS, _POINTS_FOR_ROUNDS // max(points, 1))
        kinds = [InputKind.FRACTIONS, InputKind.MAGNITUDES, InputKind.EXTREMES, InputKind.THRESHOLDS]
        if points > _LARGE:
            kinds.remove(InputKind.MAGNITUDES)  # the extremes are scattered among those anyway
        kinds = [kind for kind in kinds if any(self._can_take(tensor, kind) for tensor in self.free)]
        return [(kind, number) for kind in kinds for number in range(max(rounds, 1))]

    def _can_take(self, tensor: Tensor, kind: InputKind) -> bool:
        use, is_float = self.uses[tensor], tensor.dtype in FLOATS
        if tensor.dtype == BOOL or use.controls_loops or 0 in self.shapes[tensor]:
            return False
        if kind == InputKind.FRACTIONS:
            return is_float
        if kind == InputKind.THRESHOLDS:
            return any(self.thresholds[tensor])  # 0 and its neighbours are among the extremes
        return not (is_float and use.feeds_extern)

    def candidates(
        self, kind: InputKind, number: int, small: Mapping[Tensor, Data], scaling: Scaling, rng: Generator
    ) -> Iterator[dict[Tensor, Data]]:
        """Inputs of one kind, to lay over the valid inputs `small`. Each is likelier to be valid than the last."""
        drawn = {
            tensor: self._draw(tensor, kind, number, small[tensor], scaling, rng)
            for tensor in self.free
            if self._can_take(tensor, kind)
        }
        yield drawn
        # Reached only if those values were unusable: an index or divisor is unguarded, or a NaN is not allowed.
        safer = {tensor: self._made_safe(tensor, array, small[tensor]) for tensor, array in drawn.items()}
        yield safer
        plain_data = {tensor: array for tensor, array in safer.items() if not self.uses[tensor].divides}
        if plain_data:
            yield plain_data

    def _made_safe(self, tensor: Tensor, array: Data, small: Data) -> Data:
        use = self.uses[tensor]
        safe = np.isfinite(array)
        if use.below < math.inf:
            safe &= (array >= 0) & (array < small.max())
        if use.divides:
            safe &= array != 0
        return np.where(safe, array, small)

    def _draw(
        self, tensor: Tensor, kind: InputKind, number: int, small: Data, scaling: Scaling, rng: Generator
    ) -> Data:
        use, dtype = self.uses[tensor], tensor.dtype
        if kind == InputKind.FRACTIONS:
            array = values.fractions(small, use, scaling, rng)
        elif kind == InputKind.MAGNITUDES:
            array = self._background(tensor, small, scaling, rng)
        elif kind == InputKind.THRESHOLDS:
            density = self._sparse if number % 2 or use.multiplied else _DENSE
            array = values.scatter(small, values.neighbours(self.thresholds[tensor], dtype), density, rng)
        elif dtype in FLOATS:
            density = _DENSE if number % 2 else self._sparse
            background = self._background(tensor, small, scaling, rng)
            array = values.scatter(background, values.float_extremes(dtype), density, rng)
        else:
            array = values.integer_extremes(small.shape, dtype, rng)
        if use.feeds_extern and dtype in FLOATS:
            # Modest multiples of an eighth keep most arithmetic exact.
            eighths = np.rint(array.astype(np.float64).clip(-4096, 4096) * 8)
            array = np.asarray(eighths / 8, dtype)
        return array

    def _background(self, tensor: Tensor, small: Data, scaling: Scaling, rng: Generator) -> Data:
        use = self.uses[tensor]
        if use.multiplied and tensor.dtype in FLOATS:
            return values.fractions(small, use, scaling, rng)
        return values.magnitudes(small.shape, tensor.dtype, scaling.signed, rng)

    @cached_property
    def _sparse(self) -> float:
        """The share of special values at which a result reads one or two, since one NaN hides all other terms."""
        reads = max(reduction_steps(op, self.sizes) * len(op.input_tensors) for op in self.ops)
        return min(_DENSE, 1.5 / max(reads, 1))
