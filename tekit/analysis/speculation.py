"""Speculation: computing a value before it is known to be needed, as a blend does for both sides of a choice.

That is safe only if the value cannot fault. `A[i] if i < 10 else 0` may be blended if i never reaches A's end.
"""

from __future__ import annotations

from tekit.ir.dtypes import HANDLE
from tekit.ir.expr import Call, Checked, Expr, Load, Op, Select


class Speculation:
    """Answers about expressions, each worked out once."""

    def __init__(self) -> None:
        self._safe: dict[Expr, bool] = {}
        self._evaluated: dict[Expr, dict[Expr, None]] = {}

    def is_safe(self, node: Expr) -> bool:
        """Whether `node` may be evaluated where the program does not ask for it."""
        if not node.reads:
            return True
        if node not in self._safe:
            can_fault = isinstance(node, Checked | Call) or (isinstance(node, Load) and not _is_in_range(node))
            self._safe[node] = not can_fault and False not in [self.is_safe(arg) for arg in node.args]
        return self._safe[node]

    def always_evaluated(self, node: Expr) -> dict[Expr, None]:
        """The parts of `node` that are evaluated whichever way its conditions go, innermost first."""
        if node not in self._evaluated:
            found: dict[Expr, None] = {}

            def visit(part: Expr) -> None:
                if part.args and part not in found:
                    for arg in _strict_operands(part):
                        visit(arg)
                    if type(part) is Select:
                        found.update(dict.fromkeys(self.needed_by_both(*part.args[1:])))
                    found[part] = None

            visit(node)
            self._evaluated[node] = found
        return self._evaluated[node]

    def needed_by_both(self, a: Expr, b: Expr) -> list[Expr]:
        """What both sides of a choice evaluate. Doing that first keeps nested choices from doubling the code."""
        if not (a.args and b.args):
            return []
        other = self.always_evaluated(b)
        return [part for part in self.always_evaluated(a) if part in other and part.type != HANDLE]


def _is_in_range(load: Load) -> bool:
    buffer = load.source
    extents = buffer.shape if len(load.args) == len(buffer.shape) else [buffer.size]
    return all(at.lo >= 0 and at.hi < extent.lo for at, extent in zip(load.args, extents, strict=True))


def _strict_operands(node: Expr) -> tuple[Expr, ...]:
    """The operands that are evaluated whenever `node` is."""
    is_lazy = type(node) is Select or (type(node) is Op and node.name in ("and", "or"))
    return node.args[:1] if is_lazy else node.args
