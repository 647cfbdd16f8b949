"""The checklist's lines about what is computed: the reducer, the update, and the compute body."""

from __future__ import annotations

from tekit.dsl.intrinsics import TensorIntrin
from tekit.ir import values
from tekit.ir.expr import Const, Expr, Load, Op, Reduce, variable
from tekit.ir.index import TRUE
from tekit.ir.operators import OPERATORS
from tekit.ir.rewrite import nodes
from tekit.lowering.plan import Plan
from tekit.lowering.tensorize.bodies import Comparison, Pairing
from tekit.lowering.tensorize.record import Condition


def parts_to_compare(plan: Plan, intrinsic: TensorIntrin) -> tuple[list[Expr], list[Expr], list[Expr]]:
    """The parts of the stage's body and of the intrinsic's that must agree, and its `where=` on mere indices."""
    mine, theirs = plan.reduction, intrinsic.op.reduction
    if mine is None or theirs is None:
        have, want = (
            list(body if reduce is None else reduce.source)
            for body, reduce in ((plan.body, mine), (intrinsic.op.body, theirs))
        )
        return have, want, []
    conditions = values.conjuncts(mine.condition)
    tails = [each for each in conditions if not each.reads] if theirs.condition is TRUE else []
    have, want = list(mine.source), list(theirs.source)
    if len(tails) < len(conditions) or theirs.condition is not TRUE:
        have, want = (
            [*have, values.all_of(each for each in conditions if each not in set(tails))],
            [*want, theirs.condition],
        )
    if theirs.init:
        have, want = [*have, *(mine.init or mine.combiner.identity_element)], [*want, *theirs.init]
    return have, want, tails


def _same_reducer(mine: Reduce, theirs: Reduce) -> bool:
    a, b = mine.combiner, theirs.combiner
    if [var.type for var in a.lhs] != [var.type for var in b.lhs]:
        return False
    symbols = [variable(var.name, var.type) for var in a.lhs + a.rhs]
    have, want = ([*each(symbols[: len(a.lhs)], symbols[len(a.lhs) :]), *each.identity_element] for each in (a, b))
    return next(Comparison(set(), set()).all(want, have, Pairing()), None) is not None


def starts_elsewhere(plan: Plan, intrinsic: TensorIntrin) -> bool:
    """Whether the stage has an `init=` that the intrinsic's reset knows nothing of."""
    mine, theirs = plan.reduction, intrinsic.op.reduction
    return mine is not None and theirs is not None and bool(mine.init) and not theirs.init


def needs_update(plan: Plan, intrinsic: TensorIntrin) -> bool:
    """Whether the intrinsic does only a part of the reduction, so must add to what is there."""
    outside = any(loop.axis.is_reduction and loop.var is not None for loop in plan.loops[: plan.first_tensorized])
    return outside or starts_elsewhere(plan, intrinsic)


def reduction_conditions(plan: Plan, intrinsic: TensorIntrin) -> list[Condition]:
    mine, theirs = plan.reduction, intrinsic.op.reduction
    if mine is None and theirs is None:
        return []
    have, want = (
        "does not reduce" if each is None else f"takes the `{each.combiner.name}` of {each.source[0].dtype}"
        for each in (mine, theirs)
    )
    if mine is None or theirs is None or not _same_reducer(mine, theirs):
        detail = f"the stage {have}, but the intrinsic {want if want != have else 'combines or starts otherwise'}."
        return [Condition("reducer", False, detail)]
    conditions = [Condition("reducer", True, f"each {have}")]
    if needs_update(plan, intrinsic):
        has = intrinsic.reduce_update is not None
        detail = "the reduction starts outside the claimed loops, " + (
            "and the intrinsic has an update" if has else "but the intrinsic has no update to add to it."
        )
        conditions.append(Condition("update", has, detail))
    return conditions


def results_differ(plan: Plan, intrinsic: TensorIntrin) -> Condition:
    detail = f"the stage has {len(plan.body)} results, and the intrinsic {len(intrinsic.op.body)}."
    return Condition("rule", False, detail)


def _describe(expr: Expr) -> str:
    match expr:
        case Op(name):
            return f"`{OPERATORS[name].python if OPERATORS[name].precedence else name}`"
        case Load(source):
            return f"a read of `{source.name}` ({expr.dtype})"
        case Const():
            return f"the {expr.dtype} constant {expr}"
    return f"a {type(expr).__name__.lower()} ({expr.dtype})"


def rules_differ(have: Expr, want: Expr) -> Condition:
    kinds = (_describe(have), _describe(want)) if have.type == want.type else (have.dtype, want.dtype)
    detail = f"the stage computes `{have}` where the intrinsic computes `{want}`: {kinds[0]} against {kinds[1]}."
    if have.type != want.type and any(type(node) is Const and node.type == have.type for node in nodes([have])):
        detail += f' A Python number widens a narrow type, where te.const(n, "{want.dtype}") does not.'
    return Condition("rule", False, detail)
