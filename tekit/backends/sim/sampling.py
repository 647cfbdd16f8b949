"""The blocks and steps that stand in for the rest, when a program is too large to record whole."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tekit.backends.sim.dependences import counters_of
from tekit.backends.sim.lanes import WEIGHT, Lanes
from tekit.backends.sim.models import Integers
from tekit.ir.evaluate import evaluate
from tekit.ir.expr import Expr, Var
from tekit.ir.stmt import For, Stmt
from tekit.ir.visit import children, walk
from tekit.runtime.sizes import Sizes

_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly, and fall in step with no pattern in a grid or a loop


class Sample(NamedTuple):
    """The steps of a loop, or the blocks of a kernel, that run; and how many each stands for."""

    steps: Sequence[int]
    weights: NDArray[np.float64] | None = None  # None if these are all the steps

    def of(self, extent: int) -> Sample:
        return self

    def batches(self, lanes: Lanes, counter: object, size: int) -> Iterator[Lanes]:
        """`lanes` widened by `size` steps at a time, with `counter` set to each lane's step."""
        for start in range(0, len(self.steps), size):
            steps = self.steps[start : start + size]
            batch = lanes.widen(len(steps))
            if self.weights is None:
                batch[counter] = batch.rank + steps[0]
            else:
                batch[counter] = np.take(steps, batch.rank)
                batch[WEIGHT] = batch[WEIGHT] * self.weights[start + batch.rank]
            yield batch


class Thinning(NamedTuple):
    """A stratified sample of a loop of any extent: `runs` of `length` neighbouring steps, spread along it."""

    runs: int
    length: int = 1
    keeps_ends: bool = False  # the first step finds caches cold and the last may be ragged, so each stands alone
    # Its steps differ in size, as a triangle's do. What came before a run then cannot be guessed from the run, so one
    # more step goes first, to fill the caches, and counts for nothing.
    is_uneven: bool = False

    def of(self, extent: int) -> Sample:
        first = [0] if self.keeps_ends else []
        last = [extent - 1] if self.keeps_ends and not self.is_uneven else []
        middle, span = extent - len(first) - len(last), self.is_uneven + self.length
        if middle <= self.runs * span:
            return Sample(range(extent))
        edges = len(first) + np.arange(self.runs + 1) * middle // self.runs
        shares = 0.5 if self.is_uneven else (0.5 + np.arange(self.runs) * _GOLDEN) % 1
        starts = edges[:-1] + (shares * (np.diff(edges) - span + 1)).astype(np.int64)
        steps = np.ravel(starts[:, None] + np.arange(span)).tolist()
        weights = np.outer(np.diff(edges) / self.length, np.arange(span) >= self.is_uneven)
        return Sample([*first, *steps, *last], np.concatenate([[1.0] * len(first), weights.ravel(), [1.0] * len(last)]))


def sets_extents(stmt: Stmt) -> bool:
    """Whether a loop's step, or a kernel's block, decides how long a loop inside it is, as in a triangle."""
    own = {each.var for each in counters_of(stmt)}
    return any(isinstance(each, For) and own & each.extent.free for each in walk(children(stmt)))


def describe(stmt: Stmt) -> str:
    """What a sample of this statement is made of."""
    return f"steps of `{stmt.var.name}`" if isinstance(stmt, For) else f"blocks of `{stmt.origin.stage}`"


def offsets_along(offset: Expr, var: Var, steps: Integers, sizes: Sizes) -> Integers:
    """An access's offset at these steps of one loop, with the other loops at 0. One that data moves stands still."""
    if offset.reads or var not in offset.free:
        return np.zeros(len(steps), np.int64)
    found: Integers = evaluate(offset, {**dict.fromkeys(offset.free, 0), **sizes, var: steps})
    return found
