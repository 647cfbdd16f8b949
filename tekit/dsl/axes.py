"""Axes, sizes and threads: the variables that definitions and schedules name."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, SupportsIndex, TypeVar, overload

from tekit.errors import DefinitionError, ExplainsAbsence
from tekit.ir import dtypes, index
from tekit.ir.expr import Expr, Operand, Var, declare_size, is_static, variable
from tekit.ir.promote import defining, simplified, to_index

THREAD_TAGS = tuple(f"{level}Idx.{side}" for level in ("block", "thread") for side in "xyz")
VTHREAD = "vthread"

Item = TypeVar("Item")


class Array(tuple[Item, ...]):
    """A shape or a list of axes. TVM's users join and compare these with lists and tuples alike."""

    __slots__ = ()

    @overload
    def __getitem__(self, key: SupportsIndex) -> Item: ...
    @overload
    def __getitem__(self, key: slice) -> Array[Item]: ...
    def __getitem__(self, key: SupportsIndex | slice) -> object:
        return Array(super().__getitem__(key)) if isinstance(key, slice) else super().__getitem__(key)

    def __add__(self, other: Iterable[Item]) -> Array[Item]:  # type: ignore[override]
        return Array((*self, *other))

    def __radd__(self, other: Iterable[Item]) -> Array[Item]:
        return Array((*other, *self))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, list | tuple) or len(self) != len(other):
            return False
        return all(_surely(a is b or a == b) for a, b in zip(self, other, strict=True))

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = tuple.__hash__

    def __repr__(self) -> str:
        return repr(list(self))


def several(things: Any) -> list[Any]:
    """A list, from a list, a tuple or one thing alone."""
    return list(things) if isinstance(things, list | tuple) else [things]


def _surely(verdict: object) -> bool:
    return simplified(verdict) is index.TRUE if isinstance(verdict, Expr) else bool(verdict)


@dataclass(frozen=True, slots=True, eq=False)
class Range(ExplainsAbsence):
    """`extent` integers, starting at `min`."""

    min: Expr
    extent: Expr

    def __repr__(self) -> str:
        return f"range({self.min}, {index.add(self.min, self.extent)})"


class IterVar(Operand, ExplainsAbsence):
    """An axis of a tensor, a reduction or a stage's loops, or a thread to bind one to."""

    __slots__ = ("dom", "iter_type", "thread_tag", "var")
    DataPar, ThreadIndex, CommReduce, Ordered = 0, 1, 2, 3

    def __init__(self, dom: Range | None, name: str, iter_type: int = DataPar, thread_tag: str = "") -> None:
        self.dom = dom
        self.var = variable(str(name), role="axis")
        self.iter_type = iter_type
        self.thread_tag = thread_tag

    @property
    def name(self) -> str:
        return self.var.name

    @property
    def dtype(self) -> str:
        return self.var.dtype

    @property
    def range(self) -> Range:
        """`dom`, for an axis that has one: a tensor's or a reduction's. A split's or a fuse's is found by lowering."""
        assert self.dom is not None
        return self.dom

    @property
    def is_reduction(self) -> bool:
        return self.iter_type == IterVar.CommReduce

    def as_expr(self) -> Expr:
        return self.var

    # Outside a definition, two axes compare as objects, so that lists of them work.
    def __eq__(self, other: object) -> Any:
        return self is other if isinstance(other, IterVar) and not defining.get() else super().__eq__(other)

    def __ne__(self, other: object) -> Any:
        return self is not other if isinstance(other, IterVar) and not defining.get() else super().__ne__(other)

    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        return bool(self.var) if defining.get() else True

    def __repr__(self) -> str:
        return f"{self.name} in {self.dom}" if self.dom else self.name


def to_range(dom: object, name: str) -> Range:
    """A `Range` from `(start, stop)`."""
    if isinstance(dom, Range):
        return dom
    if not isinstance(dom, tuple | list) or len(dom) != 2:
        raise DefinitionError(f"the range of `{name}` must be a pair (start, stop), not {dom!r}.", "Write (0, n).")
    start, stop = (simplified(to_index(end, f"an end of `{name}`")) for end in dom)
    return Range(start, index.sub(stop, start))


def to_shape(shape: object, name: str) -> Array[Expr]:
    """A checked shape from a number, a size or a sequence of them."""
    entries = shape if isinstance(shape, Iterable) else (shape,)
    extents = Array(simplified(to_index(_whole(entry), f"each extent of `{name}`")) for entry in entries)
    for extent in extents:
        if extent.hi < 0 or not is_static(extent):
            raise DefinitionError(
                f"`{name}` cannot have an extent of `{extent}`.",
                "An extent is a number that is not negative, or an expression in sizes made by te.var.",
            )
        if isinstance(extent, Var):
            declare_size(extent)
    return extents


def _whole(entry: object) -> Any:
    return int(entry) if isinstance(entry, float) and entry.is_integer() else entry


def var(name: str = "tindex", dtype: object = "int32") -> Var:
    """A symbolic size, found from the arrays at each call, or a scalar argument."""
    type = dtypes.parse(dtype)
    return variable(str(name), dtypes.INDEX if type == "int32" else type)


def size_var(name: str = "size", dtype: object = "int32") -> Var:
    """Like `var`, but never negative."""
    made = var(name, dtype)
    declare_size(made)
    return made


def reduce_axis(dom: object, name: str = "rv") -> IterVar:
    """An axis to reduce over, running through `dom = (start, stop)`. The ends may use other axes and data."""
    return IterVar(to_range(dom, name), name, IterVar.CommReduce)


def thread_axis(dom: object = None, tag: str = "", name: str = "") -> IterVar:
    """A GPU thread to `bind` a loop to: "blockIdx.x" to "threadIdx.z", or "vthread".

    With a range, as in `thread_axis((0, 32), "threadIdx.x")`, that many run, and any beyond the loop idle.
    """
    if isinstance(dom, str):
        tag, dom = dom, None
    if tag not in (*THREAD_TAGS, VTHREAD, "cthread"):
        raise DefinitionError(f"there is no thread called {tag!r}.", f"Use {', '.join(THREAD_TAGS)} or {VTHREAD}.")
    span = None if dom is None else to_range(dom, tag)
    if span and (span.min is not index.ZERO or span.extent.hi < 1 or not is_static(span.extent)):
        raise DefinitionError(f"{tag} cannot run through {span}.", "Give it (0, count), for a positive count.")
    return IterVar(span, name or tag, IterVar.ThreadIndex, VTHREAD if tag == "cthread" else tag)
