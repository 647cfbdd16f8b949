"""Uniformity: whether a value is the same in all the threads of a block, or of a warp.

With threadIdx.x below 64, `threadIdx.x < 32` is uniform in each warp, and `blockIdx.x < 3` in each block.
"""

from __future__ import annotations

from tekit.ir import index
from tekit.ir.builtins import WARP
from tekit.ir.dtypes import BOOL, INDEX
from tekit.ir.expr import Call, Expr, Load, Var, loop_variable
from tekit.ir.index import ZERO
from tekit.ir.rewrite import nodes, substitute
from tekit.ir.stmt import Kernel, Let
from tekit.ir.visit import walk


class Uniformity:
    """Answers for one kernel, whose threadIdx.x is a whole number of warps."""

    def __init__(self, kernel: Kernel) -> None:
        self._meanings: dict[Var, Expr] = {}
        self._lane = loop_variable("lane", WARP)
        self._varies_in_warp = {self._lane}
        self._varies_in_block = {self._lane} | {thread.var for thread in kernel.threads if not thread.is_block}
        for thread in kernel.threads:
            if thread.tag == "threadIdx.x":
                warp = loop_variable("warp", int(thread.extent) // WARP)
                self._varies_in_block.add(warp)
                self._meanings[thread.var] = index.combine([(warp if warp.hi else ZERO, WARP), (self._lane, 1)])
        for stmt in walk(kernel.body):
            if isinstance(stmt, Let) and stmt.value.type in (INDEX, BOOL) and not stmt.value.reads:
                self._meanings[stmt.var] = substitute(stmt.value, self._meanings)
            elif isinstance(stmt, Let):
                for varying in self._varies_in_warp, self._varies_in_block:
                    if not self._is_uniform(stmt.value, varying):
                        varying.add(stmt.var)

    def in_warp(self, expr: Expr) -> bool:
        return self._is_uniform(expr, self._varies_in_warp)

    def in_block(self, expr: Expr) -> bool:
        return self._is_uniform(expr, self._varies_in_block)

    def _is_uniform(self, expr: Expr, varying: set[Var]) -> bool:
        """False may only mean that there is no proof: what a thread keeps in its own memory is not followed."""
        is_private = (
            type(node) is Call or (type(node) is Load and node.source.scope == "local") for node in nodes([expr])
        )
        return not any(is_private) and varying.isdisjoint(substitute(expr, self._meanings).free)
