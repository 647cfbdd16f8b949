"""What can be known of memory accesses before any code is written: where they fall, and which are safe anywhere."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tekit.ir import index
from tekit.ir.evaluate import evaluate
from tekit.ir.expr import Call, Checked, Expr, Load, Op, Select, Var
from tekit.ir.stmt import Buffer


class Cell(NamedTuple):
    """What one scalar or vector access touches: for each of `steps`, the element at `base + start + step`."""

    buffer: Buffer
    base: Expr
    start: int
    steps: tuple[int, ...]

    @property
    def is_in_range(self) -> bool:
        """Whether it lies in its buffer whatever the variables are."""
        first, last = self.base.lo + self.start + min(self.steps), self.base.hi + self.start + max(self.steps)
        return bool(first >= 0 and last < self.buffer.size.lo)


def _surely_evaluated(node: Expr) -> tuple[Expr, ...]:
    """The operands that are evaluated whenever `node` is."""
    is_lazy = type(node) is Select or (type(node) is Op and node.name in ("and", "or"))
    return node.args[:1] if is_lazy else node.args


class Facts:
    """Answers about one function's expressions, each worked out once."""

    def __init__(self) -> None:
        self._cells: dict[tuple[object, ...], Cell] = {}
        self._safe: dict[Expr, bool] = {}
        self._needed: dict[Expr, dict[Expr, None]] = {}

    def cell(self, buffer: Buffer, indices: tuple[Expr, ...], lane: Var | None, lanes: int) -> Cell:
        """The cell of an access inside the vectorized loop over `lane`, if there is one."""
        key = (buffer, indices, lane, lanes)
        if key not in self._cells:
            terms, start = index.terms_of(buffer.offset(indices))
            own = {atom: terms.pop(atom) for atom in list(terms) if atom.free == {lane} and not atom.reads}
            steps: tuple[int, ...] = (0,)
            if lane is not None and own.keys() == {lane}:
                steps = tuple(range(0, own[lane] * lanes, own[lane]))
            elif lane is not None and own:
                offsets = evaluate(index.from_terms(own), {lane: np.arange(lanes)})
                start, steps = start + int(offsets[0]), tuple((offsets - offsets[0]).tolist())
            elif lane is not None and any(lane in at.free for at in indices) and not any(lane in t.free for t in terms):
                steps = (0,) * lanes
            self._cells[key] = Cell(buffer, index.from_terms(terms), start, steps)
        return self._cells[key]

    def is_safe(self, node: Expr) -> bool:
        """Whether `node` may be evaluated where the program does not ask for it."""
        if not node.reads:
            return True
        if node not in self._safe:
            safe = not isinstance(node, Checked | Call) and all([self.is_safe(arg) for arg in node.args])  # noqa: C419
            if safe and isinstance(node, Load):
                extents = node.source.shape if len(node.args) == len(node.source.shape) else (node.source.size,)
                safe = all(at.lo >= 0 and at.hi < extent.lo for at, extent in zip(node.args, extents, strict=True))
            self._safe[node] = safe
        return self._safe[node]

    def needed(self, node: Expr) -> dict[Expr, None]:
        """The parts of `node` that are evaluated whichever way its conditions go, innermost first."""
        if node not in self._needed:
            found: dict[Expr, None] = {}

            def visit(part: Expr) -> None:
                if part.args and part not in found:
                    for arg in _surely_evaluated(part):
                        visit(arg)
                    if type(part) is Select:
                        found.update(dict.fromkeys(self.needed_by_both(*part.args[1:])))
                    found[part] = None

            visit(node)
            self._needed[node] = found
        return self._needed[node]

    def needed_by_both(self, a: Expr, b: Expr) -> list[Expr]:
        """What both sides of a choice evaluate. Doing that first keeps nested choices from doubling the code."""
        if not (a.args and b.args):
            return []
        other = self.needed(b)
        return [part for part in self.needed(a) if part in other and part.type != "handle"]
