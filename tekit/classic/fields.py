"""The fields of TVM's IR nodes, which tekit's nodes lack. Reading one says where to look instead.

Each gets a property of its own, since a `__getattr__` on nodes would slow every attribute that lowering reads.
"""

from __future__ import annotations

from typing import NoReturn

from tekit import ir
from tekit.errors import AbsentName

FIELDS = {
    ir.Expr: (
        "a b true_value false_value producer func call_type",
        "An expression's operands are its `.args`, and the tensor that a read is of is its `.source`.",
    ),
    ir.Stmt: (
        "first rest seq then_case else_case loop_var for_type attr_key node buffer_var extents",
        "A body is a tuple of the statements in tekit.ir. Look through one with tekit.ir.walk.",
    ),
}


def _absent(name: str, remedy: str) -> property:
    def read(node: object) -> NoReturn:
        raise AbsentName(f"tekit's {type(node).__name__} has no `{name}`.", remedy)

    return property(read)


def install() -> None:
    for kind, (names, remedy) in FIELDS.items():
        for name in names.split():
            setattr(kind, name, _absent(name, remedy))
