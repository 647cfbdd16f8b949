"""Tell when two pieces of IR are the same but for their names, though they were made apart."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import fields
from functools import cache

from tekit.ir.expr import Const, Expr, Var
from tekit.ir.stmt import Buffer, Stmt, Thread

# These say where a node came from, or follow from its other fields.
_IGNORED = frozenset({"origin", "element", "region_reads", "tensor", "free", "reads", "depth", "order"})


@cache
def _compared_fields(kind: type) -> list[str]:
    ignored = _IGNORED | {"name"} if issubclass(kind, Var | Buffer | Stmt) else _IGNORED
    return [each.name for each in fields(kind) if each.name not in ignored]


class Fingerprint:
    """Numbers each distinct node in the order met, and keeps a record of it in terms of those numbers.

    `foreign` describes what is not IR, such as the tensor that a load reads. By default that stands for itself.
    """

    def __init__(self, foreign: Callable[[object], Hashable] = lambda thing: thing) -> None:
        self.foreign = foreign
        self.numbers: dict[object, int] = {}
        self.records: list[Hashable] = []

    def of(self, *things: object) -> Hashable:
        """A key that is equal just for things of the same structure."""
        return self.describe(things), tuple(self.records)

    def describe(self, thing: object) -> Hashable:
        if isinstance(thing, tuple):
            return tuple([self.describe(part) for part in thing])
        if type(thing) is Const:
            return thing.type, repr(thing.value)
        if not isinstance(thing, Expr | Buffer | Stmt | Thread):
            return self.foreign(thing)
        if thing not in self.numbers:
            kind: type = type(thing)
            parts = [self.describe(getattr(thing, name)) for name in _compared_fields(kind)]
            self.records.append((kind.__name__, *parts))
            self.numbers[thing] = len(self.records)
        return self.numbers[thing]

    @property
    def sizes(self) -> list[Var]:
        """The sizes and scalars met so far, in an order that equal structures share."""
        return [thing for thing in self.numbers if isinstance(thing, Var) and thing.role == "size"]
