"""Tell when two programs would compile to the same code, though they were defined and lowered apart."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import fields
from functools import cache

from tekit.ir.expr import Const, Expr, Var
from tekit.ir.stmt import Buffer, Program, Stmt

# Names say nothing about the code, and the rest of these follow from the other fields.
_IDLE = {"origin", "element", "tensor", "free", "reads", "depth", "order", "fault"}


@cache
def _telling_fields(kind: type) -> list[str]:
    idle = _IDLE | {"name"} if issubclass(kind, Var | Buffer | Stmt) else _IDLE - {"fault"}
    return [each.name for each in fields(kind) if each.name not in idle]


def identify(program: Program) -> tuple[Hashable, list[Var]]:
    """A key that such programs share, and the program's sizes and scalars in an order that they share too."""
    numbers: dict[object, int] = {}
    records: list[Hashable] = []

    def describe(thing: object) -> Hashable:
        if type(thing) is tuple:
            return tuple([describe(part) for part in thing])
        if type(thing) is Const:
            return thing.type, repr(thing.value)
        if not isinstance(thing, Expr | Buffer | Stmt):
            return thing
        if thing not in numbers:
            kind: type = type(thing)
            records.append((kind, *[describe(getattr(thing, name)) for name in _telling_fields(kind)]))
            numbers[thing] = len(records)
        return numbers[thing]

    key = describe(program.params), describe(program.body), tuple(records)
    return key, [thing for thing in numbers if isinstance(thing, Var) and thing.role == "size"]
