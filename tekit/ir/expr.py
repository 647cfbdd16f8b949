"""The nodes of an expression.

Nodes are immutable and interned: two equal expressions are one object, so `is` compares them and a
dictionary finds common subexpressions. Build them with `index`, `values` and `promote`, never directly.
"""

from __future__ import annotations

import itertools
import operator
import threading
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, NoReturn, Protocol, TypeVar
from weakref import ref

from tekit.errors import DefinitionError, Location
from tekit.ir.arithmetic import Arithmetic
from tekit.ir.depth import SHALLOW, make_room
from tekit.ir.dispatch import apply_operator, as_constant, describe
from tekit.ir.dtypes import INDEX, LIMITS, Bound, stored


class Source(Protocol):
    """What a `Load` reads: a tensor in a definition, a buffer once lowered."""

    @property
    def name(self) -> str: ...
    @property
    def dtype(self) -> str: ...
    @property
    def shape(self) -> tuple[Expr, ...]: ...


class Operand(Arithmetic["Expr"]):
    """Expressions and axes. `a == b` builds an expression, so the compiler compares nodes with `is`."""

    __slots__ = ()

    def as_expr(self) -> Expr:
        """The expression that this stands for."""
        raise NotImplementedError

    def __eq__(self, other: object) -> Any:
        return apply_operator(self, "eq", self, other)

    def __ne__(self, other: object) -> Any:
        return apply_operator(self, "ne", self, other)

    equal = __eq__
    __hash__ = object.__hash__

    def __pos__(self) -> Expr:
        return self.as_expr()


@dataclass(frozen=True, slots=True, eq=False, repr=False, weakref_slot=True)
class Expr(Operand):
    """A scalar value, with what is known about it worked out once."""

    type: str
    args: tuple[Expr, ...]
    lo: Bound  # an integer's value is always within [lo, hi]
    hi: Bound
    free: frozenset[Var]
    reads: bool  # it loads, calls or may fault, so it must not run where the program does not ask for it
    depth: int
    order: int  # sorts the terms of a sum: by newest variable, then by creation

    @property
    def dtype(self) -> str:
        """The type as users see it."""
        return stored(self.type)

    def as_expr(self) -> Expr:
        return self

    def __repr__(self) -> str:
        return describe(self)

    def __bool__(self) -> bool:
        if (value := as_constant(self)) is not None:
            return bool(value)
        raise DefinitionError(
            f"Python cannot tell whether `{self}` is true: that is only known when the program runs.",
            "Use te.if_then_else(condition, a, b) for `if`, te.all and te.any for `and` and `or`, "
            "and te.min and te.max for `min` and `max`.",
        )

    def __float__(self) -> float:
        return float(self._number())

    def __int__(self) -> int:
        return int(self._number())

    def _number(self) -> float:
        value: float | None = as_constant(self)
        if value is not None:
            return value
        raise DefinitionError(
            f"`{self}` is not a constant, so Python cannot make a number of it.",
            "Convert it with .astype(dtype), and use te's functions (te.exp, te.sqrt...) rather than math's.",
        )

    def __copy__(self) -> Expr:
        return self

    def __deepcopy__(self, memo: object) -> Expr:
        return self


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Const(Expr):
    """A number or a truth value."""

    value: Any
    __match_args__ = ("value",)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __int__(self) -> int:
        return int(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __index__(self) -> int:
        return int(self.value.__index__())


# size: a symbolic size or scalar argument.  axis: stands for an axis in a definition, and has no range.
# loop: a loop's counter, a thread's number or a `Let`, in lowered or hand-written IR.
Role = Literal["size", "axis", "loop"]


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Var(Expr):
    """A variable. Names are only for people: two variables may share one."""

    name: str
    role: Role
    extent: Expr | None  # a loop's counter is always below this, which holds only sizes
    __match_args__ = ("name",)

    @property
    def var(self) -> Var:
        """Itself, so that a variable serves where TVM code expects an axis."""
        return self


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Sum(Expr):
    """The index `constant + sum(coefficient * atom)`. The atoms are `args`: anything but a Sum or Const."""

    coefficients: tuple[int, ...]
    constant: int
    __match_args__ = ("args", "coefficients", "constant")


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Op(Expr):
    """A row of the operator table, applied to `args`."""

    name: str
    is_fused: bool = False  # a product that is not rounded before the addition that takes it
    __match_args__ = ("name", "args")


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Cast(Expr):
    """`args[0]` converted to `type`."""

    __match_args__ = ("args",)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Select(Expr):
    """`args` are the condition and two branches. The branch not taken neither loads nor faults."""

    __match_args__ = ("args",)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Load(Expr):
    """The element of `source` at `args`. One index into a buffer of another rank is a flat offset."""

    source: Any
    __match_args__ = ("source", "args")

    def __getitem__(self, index: object) -> NoReturn:
        rank = len(self.source.shape)
        raise DefinitionError(f"`{self.source.name}` has {rank} dimensions, and was given more indices than that.")

    __iter__ = None


@dataclass(frozen=True, slots=True)
class Fault:
    """What to tell the user when a run-time check fails. `{value}` in `cause` is the offending number."""

    cause: str
    remedy: str
    location: Location | None

    def explain(self, value: object) -> tuple[str, str, Location | None]:
        """The arguments of the error to raise."""
        head, mark, tail = self.cause.rpartition("{value}")
        return f"{head}{value if mark else ''}{tail}", self.remedy, self.location


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Checked(Expr):
    """`args[0]` where the condition `args[1]` holds. Otherwise it is 0 and the call ends in `fault`."""

    fault: Fault
    __match_args__ = ("args", "fault")


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Call(Expr):
    """A call to a function outside the program: one written in Python, or an accelerator's instruction."""

    name: str
    __match_args__ = ("name", "args")


@dataclass(frozen=True, slots=True, eq=False)
class MachineForm:
    """One of a processor's vector instructions, in LLVM's names, and what it computes in each lane."""

    name: str
    features: tuple[str, ...]  # a processor has it if it has all of these
    lanes: int
    formula: Expr  # in `operands`
    operands: tuple[tuple[Var, ...], ...]  # for each vector that it takes, the values side by side in one lane
    is_packed: bool  # LLVM spells every operand's type as the result's


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Native(Expr):
    """`form`'s formula of `args`, as a single instruction. Only the CPU's passes make these."""

    form: MachineForm
    __match_args__ = ("form", "args")


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Text(Expr):
    """A string, as an argument of a `Call`."""

    value: str
    __match_args__ = ("value",)


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Window(Expr):
    """A strided view of a buffer, as an argument of a `Call`. Offset and strides count elements.

    One with no sides at all is a pointer: the function gets the buffer's memory from `offset` on, as a flat array.
    """

    source: Any
    access: str  # "r", "w" or "rw"
    __match_args__ = ("source",)

    @property
    def offset(self) -> Expr:
        return self.args[0]

    @property
    def shape(self) -> tuple[Expr, ...]:
        return self.args[1::2]

    @property
    def strides(self) -> tuple[Expr, ...]:
        return self.args[2::2]

    @property
    def is_pointer(self) -> bool:
        """Whether it is just the rest of the buffer's memory, from `offset` on."""
        return len(self.args) == 1


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Reduce(Expr):
    """One result of a reduction. It is only ever a definition's whole body; lowering makes loops of it."""

    combiner: Any
    axis: tuple[Any, ...]
    value_index: int

    @property
    def condition(self) -> Expr:
        return self.args[0]

    @property
    def starts(self) -> tuple[Expr, ...]:
        return self.args[1 : 1 + len(self.axis)]

    @property
    def extents(self) -> tuple[Expr, ...]:
        return self.args[1 + len(self.axis) : 1 + 2 * len(self.axis)]

    @property
    def source(self) -> tuple[Expr, ...]:
        return self.args[1 + 2 * len(self.axis) :][: len(self.combiner.result)]

    @property
    def init(self) -> tuple[Expr, ...]:
        """The starting values, or () to start from the reducer's identity."""
        return self.args[1 + 2 * len(self.axis) + len(self.combiner.result) :]


Node = TypeVar("Node", bound=Expr)

# Every live node by its parts. This is a WeakValueDictionary written out, since making nodes is most of lowering.
_interned: dict[tuple[object, ...], ref[Any]] = {}
_interning = threading.RLock()
_serial = itertools.count(1)
_SERIAL_BITS = 48
_NO_VARIABLES: frozenset[Var] = frozenset()
_READERS = (Load, Checked, Call, Window)


def intern(kind: type[Node], type: str, args: tuple[Expr, ...], lo: Bound, hi: Bound, *fields: Any) -> Node:
    """The one node with these parts."""
    # 0.0 equals -0.0 and NaN equals nothing, so a constant is known by its spelling.
    key = (kind, type, args, fields) if args else (kind, type, repr(fields) if kind is Const else fields)
    entry: ref[Node] | None = _interned.get(key)
    if entry is not None and (found := entry()) is not None:
        return found
    free, reads, depth, newest = _NO_VARIABLES, kind in _READERS, 0, 0
    for arg in args:
        if not arg.free <= free:
            free = free | arg.free if free else arg.free
        if arg.reads:
            reads = True
        if arg.depth > depth:
            depth = arg.depth
        if arg.order > newest:
            newest = arg.order
    if depth >= SHALLOW:
        make_room(depth)
    order = newest >> _SERIAL_BITS << _SERIAL_BITS | next(_serial)
    made = kind(type, args, lo, hi, free, reads, depth + 1, order, *fields)
    ours = ref(made, partial(_forget, key))
    with _interning:
        entry = _interned.setdefault(key, ours)
        if (found := entry()) is not None:  # another thread's, if it came first
            return found
        _interned[key] = ours
    return made


def _forget(key: tuple[object, ...], dead: ref[Any]) -> None:
    with _interning:
        if _interned.get(key) is dead:
            del _interned[key]


def variable(name: str, type: str = INDEX, role: Role = "size", within: tuple[Bound, Bound] | None = None) -> Var:
    """A new variable, unlike any other."""
    lo, hi = within or LIMITS[type]
    made = Var(type, (), lo, hi, _NO_VARIABLES, False, 1, next(_serial) << _SERIAL_BITS, name, role, None)
    object.__setattr__(made, "free", frozenset((made,)))
    return made


def loop_variable(name: str, extent: Expr | int) -> Var:
    """A new counter that runs from 0 to below `extent`, and knows it."""
    if not isinstance(extent, Expr):
        count = operator.index(extent)
        extent = intern(Const, INDEX, (), count, count, count)
    made = variable(name, INDEX, "loop", (0, max(extent.hi - 1, 0)))
    if is_static(extent):
        object.__setattr__(made, "extent", extent)
    return made


def declare_size(var: Var) -> None:
    """Record that `var` is a tensor's extent, so never negative. Calls check that it is not."""
    object.__setattr__(var, "lo", max(var.lo, 0))


def is_static(expr: Expr) -> bool:
    """Whether `expr` is known once the arguments' shapes and scalars are."""
    return not expr.reads and all(var.role == "size" for var in expr.free)
