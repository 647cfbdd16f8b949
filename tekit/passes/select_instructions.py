"""Instruction selection: an intrinsic that the processor has as one instruction becomes that instruction.

before:  for lane in vectorized(8):  C[lane] += int32(A[0]) * int32(B[lane, 0]) + int32(A[1]) * int32(B[lane, 1])
after:   for lane in vectorized(8):  C[lane] += llvm.x86.avx2.pmadd.wd(A[0], A[1], B[lane, 0], B[lane, 1])

On any other processor the loop stays as it is, and gives the same values.
"""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import replace

from tekit.analysis.code_size import lanes_per_register
from tekit.errors import TargetError
from tekit.ir.expr import Expr, MachineForm, Native, Var, intern
from tekit.ir.rewrite import rewriter, substitute
from tekit.ir.stmt import For, Intrinsic, Program, Stmt
from tekit.ir.visit import expressions, map_expressions, transform, walk


def select_instructions(program: Program, features: Collection[str], vector_bytes: int) -> Program:
    def rule(stmt: Stmt) -> Stmt | None:
        if (
            not isinstance(stmt, Intrinsic)
            or stmt.form is None
            or not all(each in features for each in stmt.form.features)
        ):
            return None
        return replace(stmt, body=tuple([_selected(loop, stmt.form, vector_bytes) for loop in stmt.body]))

    return transform(program, rule)


def _selected(loop: Stmt, form: MachineForm, vector_bytes: int) -> Stmt:
    if not isinstance(loop, For) or loop.kind != "vectorized" or int(loop.extent) != form.lanes:
        return loop

    def native(node: Expr) -> Expr | None:
        found: dict[Var, Expr] = {}
        if node.depth < form.formula.depth or loop.var not in node.free or not _fits(form.formula, node, found):
            return None
        if substitute(form.formula, found) is not node:
            return None
        operands = tuple([found[unknown] for group in form.operands for unknown in group])
        return intern(Native, node.type, operands, node.lo, node.hi, form)

    select = rewriter(native)
    if all(select(expr) is expr for stmt in walk(loop.body) for expr in expressions(stmt)):  # a reset, say
        return loop
    selected = replace(loop, body=map_expressions(loop.body, select))
    if form.lanes > lanes_per_register(selected, vector_bytes):
        raise TargetError(
            f"`{form.name}` is declared with {form.lanes} lanes, which this processor's registers cannot hold.",
            "Declare it with fewer lanes, or name the feature that it needs.",
            loop.origin.location,
        )
    return selected


def _fits(pattern: Expr, node: Expr, found: dict[Var, Expr]) -> bool:
    """Whether `node` has the shape of `pattern`. `found` gains what stands in the place of each of its variables."""
    if isinstance(pattern, Var):
        return pattern.type == node.type and found.setdefault(pattern, node) is node
    is_alike = type(pattern) is type(node) and len(pattern.args) == len(node.args)
    return is_alike and all(_fits(part, arg, found) for part, arg in zip(pattern.args, node.args, strict=True))
