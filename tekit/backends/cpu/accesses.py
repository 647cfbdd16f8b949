"""What can be known of memory accesses before any code is written: where they fall, and which are safe anywhere."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from tekit.ir import index
from tekit.ir.evaluate import evaluate
from tekit.ir.expr import Call, Checked, Expr, Load, Op, Select, Sum, Var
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

    @property
    def is_in_pairs(self) -> bool:
        """Whether `base` and the buffer's size are even, so that an even element and the next are both in it or out."""
        size = self.buffer.size
        numbers = size.lo, *index.terms_of(self.base)[0].values()
        return size.lo == size.hi and all(number % 2 == 0 for number in numbers)


def _pattern(offset: Expr, lane: Var | None, lanes: int) -> tuple[Expr, int, tuple[int, ...]]:
    """A cell's base, start and steps."""
    terms, start = index.terms_of(offset)
    own = {atom: terms.pop(atom) for atom in list(terms) if atom.free == {lane} and not atom.reads}
    steps = [0]
    if lane is not None and own.keys() == {lane}:
        steps = [own[lane] * number for number in range(lanes)]
    elif lane is not None and own:
        steps = evaluate(index.from_terms(own), {lane: np.arange(lanes)}).tolist()
    return index.from_terms(terms), start + steps[0], tuple([step - steps[0] for step in steps])


def _surely_evaluated(node: Expr) -> tuple[Expr, ...]:
    """The operands that are evaluated whenever `node` is."""
    is_lazy = type(node) is Select or (type(node) is Op and node.name in ("and", "or"))
    return node.args[:1] if is_lazy else node.args


class Facts:
    """Answers about one function's expressions, each worked out once."""

    def __init__(self) -> None:
        self._patterns: dict[tuple[object, ...], tuple[Expr, int, tuple[int, ...]]] = {}
        self._safe: dict[Expr, bool] = {}
        self._needed: dict[Expr, dict[Expr, None]] = {}

    def cell(self, buffer: Buffer, offset: Expr, lane: Var | None, lanes: int) -> Cell:
        """The cell of an access inside the vectorized loop over `lane`, if there is one."""
        # An unrolled tile's accesses differ only in their constants.
        key = (offset.args, offset.coefficients, lane) if type(offset) is Sum else (offset, lane)
        constant = offset.constant if type(offset) is Sum else 0
        if key not in self._patterns:
            self._patterns[key] = _pattern(index.shift(offset, -constant), lane, lanes)
        base, start, steps = self._patterns[key]
        return Cell(buffer, base, start + constant, steps)

    def is_safe(self, node: Expr) -> bool:
        """Whether `node` may be evaluated where the program does not ask for it."""
        if not node.reads:
            return True
        if node not in self._safe:
            safe = not isinstance(node, Checked | Call) and all([self.is_safe(arg) for arg in node.args])  # noqa: C419
            if safe and isinstance(node, Load):
                safe = node.args[0].lo >= 0 and node.args[0].hi < node.source.size.lo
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
