"""Expressions, statements, and the few functions that walk and rewrite them.

A pass is a function from a `Program` to a `Program`:

    def unroll_short_loops(program):
        def rule(stmt):
            if isinstance(stmt, ir.For) and stmt.kind == "serial" and stmt.extent.hi <= 4:
                return dataclasses.replace(stmt, kind="unrolled")
        return ir.transform(program, rule)
"""

from tekit.ir import printer, promote, rewrite, visit
from tekit.ir.depth import recursive
from tekit.ir.expr import (
    Call,
    Cast,
    Checked,
    Const,
    Expr,
    Load,
    Op,
    Reduce,
    Select,
    Sum,
    Text,
    Var,
    Window,
    loop_variable,
)
from tekit.ir.own_rules import transform, transform_expressions
from tekit.ir.rewrite import nodes
from tekit.ir.stmt import (
    Allocate,
    Barrier,
    Body,
    Buffer,
    Evaluate,
    For,
    If,
    Intrinsic,
    Kernel,
    Let,
    Origin,
    Pragma,
    Prefetch,
    Program,
    Stmt,
    Store,
    Thread,
    While,
)
from tekit.ir.visit import children, expressions, walk

# The compiler calls these with room to recurse already made. A person may call them from anywhere.
substitute = recursive(rewrite.substitute)
substitute_in = recursive(visit.substitute_in)

__all__ = [
    "Allocate",
    "Barrier",
    "Body",
    "Buffer",
    "Call",
    "Cast",
    "Checked",
    "Const",
    "Evaluate",
    "Expr",
    "For",
    "If",
    "Intrinsic",
    "Kernel",
    "Let",
    "Load",
    "Op",
    "Origin",
    "Pragma",
    "Prefetch",
    "Program",
    "Reduce",
    "Select",
    "Stmt",
    "Store",
    "Sum",
    "Text",
    "Thread",
    "Var",
    "While",
    "Window",
    "children",
    "expressions",
    "loop_variable",
    "nodes",
    "printer",
    "promote",
    "substitute",
    "substitute_in",
    "transform",
    "transform_expressions",
    "walk",
]
