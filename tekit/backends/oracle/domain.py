"""The steps of a reduction, in tiles that fit in memory, with those masked that its ends or `where=` leave out."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from tekit.backends.oracle.approximation import FALSE, TRUE, Approximation, choose
from tekit.backends.oracle.points import Domain, OracleState, Points, tile_sizes, tiles
from tekit.dsl.tensor import ComputeOp
from tekit.ir.expr import Const, Expr, Op, Reduce, Var
from tekit.ir.rewrite import nodes


class ReductionDomain:
    """The iteration domain of `op`'s reduction, for the elements in `domain`."""

    def __init__(self, state: OracleState, op: ComputeOp, domain: Domain) -> None:
        written = op.written[0]
        assert isinstance(written, Reduce)
        self.state, self.op, self.domain = state, op, domain
        self.node: Reduce = written
        self.combiner = self.node.combiner
        self.kind = self.combiner.name if self.combiner.built_in else "custom"
        self.starts = {axis.var: start for axis, start in zip(self.node.axis, self.node.starts, strict=True)}
        # An extent that varies runs to its largest value, and `_in_range` masks the steps past its end.
        self.ragged: list[tuple[Var, Expr]] = []
        self.steps: Domain = {}
        for var, extent in zip(self.starts, self.node.extents, strict=True):
            self.steps[var] = range(self._longest(extent))
            if extent.reads or self._axes([extent]):
                self.ragged.append((var, extent))
        self.count = math.prod(map(len, self.steps.values()))
        self.dimensions = tuple(range(len(domain), len(domain) + len(self.steps)))

        self.factors = _factors(self.node.source[0]) if self.kind == "sum" else list(self.node.source)
        # The axes that each array of the evaluation spans.
        guards = [self.node.condition, *[part for pair in self.ragged for part in pair]]
        arrays = [self._axes([node]) for node in nodes([*self.factors, *guards, *self.node.init])]
        arrays += [self._axes([factor, *guards]) for factor in self.factors]
        arrays.append(set(domain))
        if self.kind == "custom":
            arrays += [{*domain, *self.steps}] * len(nodes(self.combiner.result))
        self.sizes = tile_sizes(domain | self.steps, arrays, list(self.steps) if self.kind == "custom" else ())

    def _axes(self, exprs: Iterable[Expr]) -> set[Var]:
        """The axes that these vary along."""
        used = {var for expr in exprs for var in expr.free if var.role != "size"}
        starts = [self.starts[var] for var in used if var in self.starts]
        return used | self._axes(starts) if starts else used

    def _longest(self, extent: Expr) -> int:
        axes = self._axes([extent, *[part for pair in self.ragged for part in pair]])
        domain = {var: span for var, span in (self.domain | self.steps).items() if var in axes}
        longest = 0
        for tile in tiles(domain, tile_sizes(domain, [axes] * len(nodes([extent])))):
            points = Points(self.state, tile, self.starts)
            value = choose(self._in_range(points), points.value(extent), Approximation(np.array(0)))
            longest = max(longest, int(self.state.check(self.op, value).data.max()))
        return longest

    def _in_range(self, points: Points) -> Approximation:
        active = TRUE
        for var, extent in self.ragged:
            end = points.value(extent)
            doubt = None if end.error is None else (end.error > 0).astype(np.float64)
            active = choose(active, Approximation(points.counters[var] < end.data, doubt, end.fault), FALSE)
        return active

    def pieces(
        self, tile: Domain, neutral: Sequence[Approximation]
    ) -> Iterator[tuple[Points, Approximation, list[Approximation]]]:
        """For each tile of the steps: which are active, and the factors, with `neutral` in the inactive steps."""
        for steps in tiles(self.steps, self.sizes):
            points = Points(self.state, tile | steps, self.starts)
            values = [points.value(factor) for factor in self.factors]
            active = TRUE
            has_condition = not (isinstance(self.node.condition, Const) and self.node.condition.value)
            if self.ragged or has_condition:
                active = choose(self._in_range(points), points.value(self.node.condition), FALSE)
                values = [choose(active, value, other) for value, other in zip(values, neutral, strict=True)]
            yield points, active, [self.state.check(self.op, value) for value in values]


def _factors(value: Expr, levels: int = 2) -> list[Expr]:
    """`A[i, k] * B[k, j]` as two factors, each far smaller than their product."""
    if levels and isinstance(value, Op) and value.name == "mul":
        return [factor for arg in value.args for factor in _factors(arg, levels - 1)]
    return [value]
