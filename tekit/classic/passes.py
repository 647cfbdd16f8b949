"""The steps of TVM's lowering that old programs call one by one. tekit takes them all in `ScheduleOps`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import tekit
from tekit import ir, te, tir
from tekit.classic.driver import check_binds
from tekit.lowering.passes import judged


def ScheduleOps(sch: te.Schedule, dom_map: Any = None) -> ir.Program:
    """The schedule's loops, as a function of its placeholders and outputs."""
    ops = [stage.op for stage in sch.stages if isinstance(stage.op, te.PlaceholderOp)]
    states = {tensor for stage in sch.stages for tensor in getattr(stage.op, "state_placeholder", ())}
    return tekit.lower(sch, [tensor for op in [*ops, *sch.outputs] for tensor in op.outputs if tensor not in states])


def StorageFlatten(stmt: ir.Program, extern_buffer: Mapping[Any, Any], cache_line_size: int = 64) -> ir.Program:
    """`stmt` itself: its tensors have their buffers, and only a back end flattens indices."""
    check_binds(extern_buffer)
    return stmt


def InjectCopyIntrin(stmt: ir.Program, pragma_key: str, fintrin: Callable[..., Any]) -> ir.Program:
    """Replace each marked copy by what `fintrin(src, dst, pad_before, pad_after, pad_value)` returns."""
    return judged(tir.copy_intrinsic(pragma_key, fintrin)(stmt), pragma_key, everything=False)


def Simplify(thing: Any) -> Any:
    """The expression or statement itself: tekit simplifies each as it is made."""
    return thing if isinstance(thing, ir.Program | ir.Stmt) else ir.promote.convert(thing)


def RewriteUnsafeSelect(stmt: Any) -> Any:
    """`stmt` itself: no select in tekit reads the branch not taken."""
    return stmt


def Equal(lhs: Any, rhs: Any) -> bool:
    """Whether two expressions are the same once simplified, or two statements read the same."""
    left, right = Simplify(lhs), Simplify(rhs)
    return left is right if isinstance(left, ir.Expr) else str(left) == str(right)


class Analyzer:
    """TVM's simplifier and prover."""

    simplify = rewrite_simplify = canonical_simplify = staticmethod(Simplify)
    can_prove_equal = staticmethod(Equal)

    @staticmethod
    def can_prove(condition: Any) -> bool:
        """Whether `condition` surely holds."""
        return ir.prove.holds(ir.promote.to_condition(condition))
