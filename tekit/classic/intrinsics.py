"""Rules that say what an intrinsic such as "tir.exp" becomes on one kind of target. `tvm.build` applies them."""

from __future__ import annotations

import re
from collections.abc import Callable
from enum import IntEnum
from types import SimpleNamespace
from typing import NamedTuple

from tekit import ir
from tekit.dsl import functions
from tekit.dsl.axes import Array
from tekit.errors import ArgumentError, DefinitionError, ExplainsAbsence
from tekit.ir.expr import Operand
from tekit.ir.operators import OPERATORS
from tekit.ir.rewrite import rewriter

BUILT_IN_LEVEL = 10
_EVERY_TARGET = "default"
# tekit assumes the worst of each call and keeps it in order, so these promises about one can change no result.
_HINTS = ("TCallEffectKind", "TVectorizable")
_OWN_NAMES = {"fabs": "abs", "nearbyint": "rint"}
_MATH = {row.name for row in OPERATORS.values() if row.rule == "float" and row.name != "div"} | {
    "abs", "ceil", "floor", "popcount", "pow", "rint", "round", "trunc",
}  # fmt: skip


class CallEffectKind(IntEnum):
    """What TVM may assume of a call."""

    ExprAnnotation, Pure, ReadState, UpdateState = range(4)
    Opaque = UpdateState


class IntrinsicCall(Operand, ExplainsAbsence):
    """What a rule is given. It returns another expression, or this to leave the call alone."""

    def __init__(self, node: ir.Expr, name: str) -> None:
        self._node, self.dtype, self.args = node, node.dtype, Array(node.args)
        self.name, self.op = name, SimpleNamespace(name=f"tir.{name}")  # before TVM 0.7, and since

    def as_expr(self) -> ir.Expr:
        return self._node


Lower = Callable[[IntrinsicCall], object]


class _Rule(NamedTuple):
    name: str
    lower: Lower
    level: int


_rules: dict[tuple[str, str], _Rule] = {}  # by the kind of target and tekit's name for the call


def register_intrin_lowering(op_name: str, target: str, *, f: Lower | None = None, level: int = 10) -> object:
    """On targets of this kind, such as "cuda", replace each call by what `f(call)` returns. The highest level wins."""
    if f is None:
        return lambda rule: register_intrin_lowering(op_name, target, f=rule, level=level)
    name = op_name.removeprefix("tir.")
    own = _OWN_NAMES.get(name, name)
    if name in functions.__all__ and own not in _MATH:
        raise ArgumentError(
            f"`te.{name}` is written out in simpler operations as it is made, so no rule would meet it.",
            f'Give yours another name, and call it with tir.call_intrin(dtype, "tir.my_{name}", x).',
        )
    if own in _MATH and (level < BUILT_IN_LEVEL or target == _EVERY_TARGET):
        raise ArgumentError(
            f"each target's own rule for {op_name!r} would win over this one.",
            f'Name a target such as "llvm" or "cuda", and give a level above {BUILT_IN_LEVEL}.',
        )
    if (target, own) not in _rules or level >= _rules[target, own].level:
        _rules[target, own] = _Rule(name, f, level)
    return f


def register_intrin_rule(target: str, intrin: str, f: Lower | None = None, override: bool = False) -> object:
    """`register_intrin_lowering`, as it was before TVM 0.8."""
    earlier = _rules.get((target, _OWN_NAMES.get(intrin, intrin)))
    if earlier and not override:
        raise ArgumentError(f"{intrin!r} has a rule for {target!r} already.", "Pass override=True.")
    return register_intrin_lowering(intrin, target, f=f, level=earlier.level if earlier else BUILT_IN_LEVEL)


def register_op_attr(op_name: str, attr_key: str, value: object = None, level: int = 10) -> object:
    """Declare an intrinsic of your own by saying how pure it is, or give it a rule as "cuda.FLowerIntrinsic"."""
    if value is None:
        return lambda given: register_op_attr(op_name, attr_key, given, level)
    if (rule := re.fullmatch(r"(\w+)\.FLowerIntrinsic", attr_key)) and callable(value):
        return register_intrin_lowering(op_name, rule[1], f=value, level=level)
    if attr_key not in _HINTS:
        raise ArgumentError(
            f"tekit's intrinsics have no attribute {attr_key!r}.",
            "Say what the call becomes with tvm.ir.register_intrin_lowering.",
        )
    return value


def lower_intrinsics(program: ir.Program, kind: str) -> ir.Program:
    """Apply the rules for one kind of target."""
    rules = {name: rule for each in (_EVERY_TARGET, kind) for (target, name), rule in _rules.items() if target == each}
    return ir.transform_expressions(program, lambda node: _lowered(node, rules)) if rules else program


def _lowered(node: ir.Expr, rules: dict[str, _Rule]) -> ir.Expr | None:
    if not isinstance(node, ir.Op | ir.Call) or node.name not in rules:
        return None
    rule = rules[node.name]
    result = rule.lower(IntrinsicCall(node, rule.name))
    if not isinstance(result, Operand) or result.as_expr().dtype != node.dtype:
        raise DefinitionError(
            f"the rule for {rule.name!r} returned {result!r:.60} for a call that gives {node.dtype}.",
            "Return an expression of that type, or the call itself to leave it alone.",
        )
    # The result may call further intrinsics of the user's. One of C's, such as "expf", is final.
    further = {name: each for name, each in rules.items() if name != node.name and name not in _MATH}
    return rewriter(lambda part: _lowered(part, further))(result.as_expr())
