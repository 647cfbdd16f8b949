"""The steps of TVM's lowering that old programs call one by one. tekit takes them all in `ScheduleOps`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TypeVar

import tekit
from tekit import ir, te, tir
from tekit.classic.driver import Binds, check_binds
from tekit.classic.equality import structural_equal
from tekit.dsl.axes import IterVar, Range
from tekit.errors import ArgumentError, ExplainsAbsence
from tekit.lowering.prefetch import CACHE_LINE
from tekit.passes.bounds_checks import with_bounds_checks

Statement = TypeVar("Statement", ir.Program, ir.Stmt)
Key = TypeVar("Key")
Bounds = Mapping[IterVar, Range]


def check_bounds(given: Mapping[Key, object], inferred: Mapping[Key, object], source: str) -> None:
    """tekit infers every range itself, so those that a program passes along must be the same."""
    remedy = f"Pass what {source} returns for the schedule as it is now, unchanged."
    if not isinstance(given, Mapping):
        raise ArgumentError(f"{given!r:.60} does not give the range of each axis.", remedy)
    for axis in [*inferred, *given]:
        # Each inference makes its own loop counters, so ranges are compared as text.
        passed, right = str(given.get(axis, "no range")), str(inferred.get(axis, "no range"))
        if passed != right:
            raise ArgumentError(f"`{getattr(axis, 'name', axis)}` was given {passed}, but it has {right}.", remedy)


def ScheduleOps(sch: te.Schedule, dom_map: Bounds | None = None) -> ir.Program:
    """The schedule's loops, as a function of its placeholders and outputs."""
    if dom_map is not None:
        check_bounds(dom_map, te.schedule.InferBound(sch), "InferBound")
    ops = [stage.op for stage in sch.stages if isinstance(stage.op, te.PlaceholderOp)]
    states = {tensor for stage in sch.stages for tensor in getattr(stage.op, "state_placeholder", ())}
    return tekit.lower(sch, [tensor for op in [*ops, *sch.outputs] for tensor in op.outputs if tensor not in states])


def StorageFlatten(stmt: ir.Program, extern_buffer: Binds, cache_line_size: int = CACHE_LINE) -> ir.Program:
    """`stmt` itself: its tensors have their buffers, and only a back end flattens indices."""
    check_binds(extern_buffer, stmt)
    if cache_line_size != CACHE_LINE:
        raise ArgumentError(
            f"tekit prefetches lines of {CACHE_LINE} bytes, not {cache_line_size!r}.", f"Pass {CACHE_LINE}."
        )
    return stmt


def InjectCopyIntrin(stmt: ir.Program, pragma_key: str, fintrin: Callable[..., object]) -> ir.Program:
    """Replace each annotated copy by what `fintrin(src, dst, pad_before, pad_after, pad_value)` returns."""
    return with_bounds_checks(tir.copy_intrinsic(pragma_key, fintrin)(stmt), pragma_key, everything=False)


def Simplify(thing: object) -> ir.Program | ir.Stmt | ir.Expr:
    """The expression or statement itself: tekit simplifies each as it is made."""
    return thing if isinstance(thing, ir.Program | ir.Stmt) else ir.promote.convert(thing)


def RewriteUnsafeSelect(stmt: Statement) -> Statement:
    """`stmt` itself: no select in tekit reads the branch not taken."""
    return stmt


class Analyzer(ExplainsAbsence):
    """TVM's simplifier and prover."""

    simplify = rewrite_simplify = canonical_simplify = staticmethod(Simplify)
    can_prove_equal = staticmethod(structural_equal)

    @staticmethod
    def can_prove(condition: object) -> bool:
        """Whether `condition` surely holds."""
        return ir.prove.holds(ir.promote.to_condition(condition))
