"""Reduce over a box of points: sums as matrix products, `max` and `min` by NumPy, and any other reducer by folding."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from tekit.backends.oracle.points import Box, Memory, Points, tile_sizes, tiles
from tekit.backends.oracle.rounding import FALSE, TRUE, Value, choose, gap, total, unless_zero, worst
from tekit.dsl.reducers import disorder
from tekit.dsl.tensor import ComputeOp
from tekit.ir.dtypes import FLOATS
from tekit.ir.expr import Const, Expr, Op, Reduce, Var
from tekit.ir.rewrite import nodes

_LONGEST_FOLD = 256  # steps taken one by one, when the reducer could also be grouped in pairs


class Reduction:
    """The reduction of `op`, at the elements in `box`."""

    def __init__(self, memory: Memory, op: ComputeOp, box: Box) -> None:
        assert op.reduction is not None
        self.memory, self.op, self.box = memory, op, box
        self.node: Reduce = op.reduction
        self.combiner = self.node.combiner
        self.kind = self.combiner.name if self.combiner.built_in else "custom"
        self.starts = {axis.var: start for axis, start in zip(self.node.axis, self.node.starts, strict=True)}
        # An extent that varies runs to its largest value, and `_wanted` leaves out the surplus.
        self.ragged: list[tuple[Var, Expr]] = []
        self.steps: Box = {}
        for var, extent in zip(self.starts, self.node.extents, strict=True):
            self.steps[var] = range(self._longest(extent))
            if extent.reads or self._axes([extent]):
                self.ragged.append((var, extent))
        self.count = math.prod(map(len, self.steps.values()))
        self.dimensions = tuple(range(len(box), len(box) + len(self.steps)))

        self.factors = _factors(self.node.source[0]) if self.kind == "sum" else list(self.node.source)
        guards = [self.node.condition, *[part for pair in self.ragged for part in pair]]
        arrays = [self._axes([node]) for node in nodes([*self.factors, *guards, *self.node.init])]
        arrays += [self._axes([factor, *guards]) for factor in self.factors] + [set(box)]
        if self.kind == "custom":
            arrays += [{*box, *self.steps}] * len(nodes(self.combiner.result))
        self.sizes = tile_sizes(box | self.steps, arrays, list(self.steps) if self.kind == "custom" else ())

    def _axes(self, exprs: Iterable[Expr]) -> set[Var]:
        """The axes that these vary along."""
        used = {var for expr in exprs for var in expr.free if var.role != "size"}
        starts = [self.starts[var] for var in used if var in self.starts]
        return used | self._axes(starts) if starts else used

    def _longest(self, extent: Expr) -> int:
        axes = self._axes([extent, *[part for pair in self.ragged for part in pair]])
        box = {var: span for var, span in (self.box | self.steps).items() if var in axes}
        longest = 0
        for tile in tiles(box, tile_sizes(box, [axes] * len(nodes([extent])))):
            points = Points(self.memory, tile, self.starts)
            value = choose(self._wanted(points), points.value(extent), Value(np.int64(0)))
            longest = max(longest, int(self.memory.check(self.op, value).data.max()))
        return longest

    def _wanted(self, points: Points) -> Value:
        wanted = TRUE
        for var, extent in self.ragged:
            end = points.value(extent)
            doubt = None if end.error is None else (end.error > 0) * 1.0
            wanted = choose(wanted, Value(points.counters[var] < end.data, doubt, end.fault), FALSE)
        return wanted

    def _pieces(self, tile: Box, neutral: Sequence[Value]) -> Iterator[tuple[Points, Value, list[Value]]]:
        """For each tile of the steps: which of them count, and the factors, with `neutral` for those that do not."""
        for steps in tiles(self.steps, self.sizes):
            points = Points(self.memory, tile | steps, self.starts)
            values, wanted = [points.value(factor) for factor in self.factors], TRUE
            if self.ragged or not (isinstance(self.node.condition, Const) and self.node.condition.value):
                wanted = choose(self._wanted(points), points.value(self.node.condition), FALSE)
                values = [choose(wanted, value, other) for value, other in zip(values, neutral, strict=True)]
            yield points, wanted, [self.memory.check(self.op, value) for value in values]

    def results(self) -> Iterator[tuple[Box, list[Value]]]:
        """Each tile of the elements, and their values."""
        for tile in tiles(self.box, self.sizes):
            points = Points(self.memory, tile)
            identity = [points.value(value) for value in self.combiner.identity_element]
            start = [self.memory.check(self.op, points.value(value)) for value in self.node.init] or identity
            method = {"sum": self._sum, "custom": self._fold}.get(self.kind, self._extreme)
            yield tile, method(tile, start, identity)

    def _extreme(self, tile: Box, start: list[Value], identity: list[Value]) -> list[Value]:
        best, pick = start[0], np.maximum if self.kind == "max" else np.minimum
        rank = len(self.box) + len(self.steps)
        for _, _, (value,) in self._pieces(tile, identity):
            value = value.map(lambda array: np.array(array, ndmin=rank, copy=None))
            error = None if value.error is None else value.error.max(self.dimensions)
            best = Value(pick(best.data, pick.reduce(value.data, self.dimensions)), worst([best.error, error]))
        return [best]

    def _sum(self, tile: Box, start: list[Value], identity: list[Value]) -> list[Value]:
        dtype, inherited = start[0].data.dtype, start[0].error
        is_float = dtype.kind == "f"
        result = start[0].data.astype(np.float64 if is_float else dtype)
        magnitude, grain = np.abs(result), _grain(result)
        for points, _, factors in self._pieces(tile, identity * len(self.factors)):
            arrays = [factor.data.astype(np.float64) for factor in factors]
            sizes = [np.abs(array) for array in arrays]
            if is_float:
                result = result + self._contract(points, arrays)
                magnitude = magnitude + self._contract(points, sizes)
                grain = min(grain, math.prod(map(_grain, arrays)))
            elif self.count * math.prod(float(size.max()) for size in sizes) < 2.0**53:
                result = result + self._contract(points, arrays).astype(np.int64).astype(dtype)
            else:
                result = result + self._contract(points, [each.data.astype(np.uint64) for each in factors]).astype(
                    dtype
                )
            for at, factor in enumerate(factors):
                if factor.error is not None:
                    moved = self._contract(points, [*sizes[:at], factor.error, *sizes[at + 1 :]])
                    inherited = total([inherited, np.where(np.isnan(moved), np.inf, moved)])
                    sizes[at] = sizes[at] + factor.error
        rounding = self._rounding(result, magnitude, grain if inherited is None else 0.0, dtype) if is_float else None
        return [Value(result.astype(dtype), total([inherited, rounding]))]

    def _contract(self, points: Points, arrays: Sequence[Any]) -> Any:
        """The sum, over the steps, of the product of arrays that broadcast."""
        operands: list[Any] = []
        for array in arrays:
            operands += [array.squeeze(), [side for side, extent in enumerate(array.shape) if extent > 1]]
        used = {side for sides in operands[1::2] for side in sides}
        kept = range(len(self.box))
        result = np.asarray(np.einsum(*operands, [side for side in kept if side in used], optimize=len(arrays) > 1))
        repeats = math.prod(points.shape[side] for side in self.dimensions if side not in used)
        return (result * repeats).reshape([points.shape[side] if side in used else 1 for side in kept])

    def _rounding(self, result: Any, magnitude: Any, grain: float, dtype: Any) -> Any:
        """Nothing where every partial sum, in any order, is a float. Otherwise half an ulp of each partial sum."""
        limits = np.finfo(dtype)
        exact = magnitude <= min(grain * 2.0 ** (limits.nmant + 1), float(limits.max))
        if exact.all() and grain >= limits.smallest_subnormal:
            return None
        # Terms of mixed sign cancel, so partial sums wander only about as far as a random walk does.
        partial = np.minimum(magnitude, np.abs(result) + 3 * magnitude / math.sqrt(max(self.count, 1)))
        error = float(limits.eps) * (self.count * partial / 2 + len(self.factors) * magnitude)
        error = np.where(partial > limits.max, np.inf, error + self.count * float(limits.smallest_subnormal))
        return np.where((exact & (grain >= limits.smallest_subnormal)) | ~np.isfinite(magnitude), 0.0, error)

    def _merge(self, running: Sequence[Value], following: Sequence[Value]) -> list[Value]:
        points = Points(self.memory, {})
        points.known.update(zip(self.combiner.lhs + self.combiner.rhs, [*running, *following], strict=True))
        return [points.value(value) for value in self.combiner.result]

    def _rows(self, tile: Box, identity: list[Value]) -> Iterator[list[Value]]:
        """Whether each step counts, then its values, with the steps in order along a last dimension."""
        for points, wanted, values in self._pieces(tile, identity):
            shape, flat = points.shape, (*points.shape[: len(tile)], -1)
            yield [_spread(value, shape, flat) for value in [wanted, *values]]

    def _fold(self, tile: Box, running: list[Value], identity: list[Value]) -> list[Value]:
        in_pairs = self.count > _LONGEST_FOLD and disorder(self.node, regrouped=True) is None
        for row in self._rows(tile, identity):
            if in_pairs:
                values = row[1:]
                while (length := values[0].data.shape[-1]) > 1:
                    if length % 2:
                        running, values = self._merge(running, _at(values, 0)), _at(values, slice(1, None))
                    values = self._merge(_at(values, slice(0, None, 2)), _at(values, slice(1, None, 2)))
                    shape = (*row[0].data.shape[:-1], length // 2)
                    values = [_spread(value, shape, shape) for value in values]
                running = self._merge(running, _at(values, 0))
                continue
            for step in range(row[0].data.shape[-1]):
                wanted, *values = _at(row, step)
                running = [choose(wanted, *pair) for pair in zip(self._merge(running, values), running, strict=True)]
        running = [self.memory.check(self.op, value) for value in running]
        return running if disorder(self.node, regrouped=False) else self._in_any_order(tile, running, identity)

    def _in_any_order(self, tile: Box, result: list[Value], identity: list[Value]) -> list[Value]:
        """Allow for a schedule that reorders: other roundings, and another of two tied values, as in argmax.

        A value ties with the result just when merging the two gives different answers in the two orders.
        """
        column, spreads = _at(result, None), [None] * len(result)
        for wanted, *values in self._rows(tile, identity):
            for at, (a, b) in enumerate(zip(self._merge(column, values), self._merge(values, column), strict=True)):
                spread = gap(a.data, b.data)
                if result[at].error is not None and self.node.source[at].type in FLOATS:
                    size = np.nan_to_num(np.abs(a.data), posinf=0.0)
                    spread = spread + 4 * float(np.finfo(size.dtype).eps) * size
                spreads[at] = worst([spreads[at], unless_zero(np.where(wanted.data, spread, 0.0).max(-1))])
        return [Value(value.data, total([value.error, more])) for value, more in zip(result, spreads, strict=True)]


def _at(values: Sequence[Value], step: int | slice | None) -> list[Value]:
    return [value.map(lambda array: np.asarray(array)[..., step]) for value in values]


def _spread(value: Value, shape: tuple[int, ...], then: tuple[int, ...]) -> Value:
    return value.map(lambda array: np.broadcast_to(array, shape).reshape(then))


def _factors(value: Expr, levels: int = 2) -> list[Expr]:
    if levels and isinstance(value, Op) and value.name == "mul":
        return [factor for arg in value.args for factor in _factors(arg, levels - 1)]
    return [value]


def _grain(array: Any) -> float:
    """A power of two of which every finite element is a multiple."""
    if (array == np.rint(array)).all():
        return 1.0
    fraction, exponent = np.frexp(np.asarray(array)[np.isfinite(array) & (array != 0)])
    digits = np.ldexp(fraction, 53).astype(np.int64)
    return float(np.ldexp((digits & -digits).astype(np.float64), exponent - 53).min(initial=1.0))
