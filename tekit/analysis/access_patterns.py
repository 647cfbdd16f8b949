"""Where in memory the lanes of a vectorized access fall."""

from __future__ import annotations

import numpy as np

from tekit.ir import index
from tekit.ir.evaluate import evaluate
from tekit.ir.expr import Expr, Sum, Var
from tekit.ir.stmt import Buffer, Footprint

_Pattern = tuple[Expr, int, tuple[int, ...]]  # a footprint's base, start and steps


def lane_stride(offset: Expr, lane: Var) -> int | None:
    """How far `offset` moves from each lane to the next, if that is always the same."""
    terms, _ = index.terms_of(offset)
    is_affine = all(lane not in atom.free for atom in terms if atom is not lane)
    return terms.get(lane, 0) if is_affine else None


class Footprints:
    """Finds footprints. An unrolled tile's accesses differ only in their constants, and share the work."""

    def __init__(self) -> None:
        self._patterns: dict[tuple[object, ...], _Pattern] = {}

    def of(self, buffer: Buffer, indices: tuple[Expr, ...], lane: Var | None) -> Footprint:
        """The footprint of an access inside the vectorized loop over `lane`, if there is one."""
        offset = buffer.offset(indices)
        key = (offset.args, offset.coefficients, lane) if type(offset) is Sum else (offset, lane)
        constant = offset.constant if type(offset) is Sum else 0
        if key not in self._patterns:
            self._patterns[key] = _pattern(index.shift(offset, -constant), lane)
        base, start, steps = self._patterns[key]
        return Footprint(buffer, base, start + constant, steps)


def _pattern(offset: Expr, lane: Var | None) -> _Pattern:
    terms, start = index.terms_of(offset)
    by_lane = {atom: terms.pop(atom) for atom in list(terms) if atom.free == {lane} and not atom.reads}
    steps = [0]
    if lane is not None and by_lane.keys() == {lane}:
        steps = [by_lane[lane] * number for number in range(lane.hi + 1)]
    elif lane is not None and by_lane:
        steps = evaluate(index.from_terms(by_lane), {lane: np.arange(lane.hi + 1)}).tolist()
    return index.from_terms(terms), start + steps[0], tuple([step - steps[0] for step in steps])
