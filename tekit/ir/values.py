"""Constructors for nodes whose operands already have the right types.

Indices go on to `index` and become canonical. Arithmetic on data keeps the user's tree, since
floats round and integers wrap; only constants fold.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from functools import lru_cache, reduce
from typing import Any

import numpy as np

from tekit.ir import index
from tekit.ir.dtypes import BOOL, FLOATS, INDEX, INTEGERS, LIMITS, UNBOUNDED, Bound, numpy_type, wrap
from tekit.ir.expr import Cast, Checked, Const, Expr, Fault, Load, Op, Select, Source, intern
from tekit.ir.index import FALSE, TRUE
from tekit.ir.intervals import interval
from tekit.ir.operators import OPERATORS, convert_array


@lru_cache(maxsize=1024)
def _rounded(spelling: str, type: str) -> Const:
    with np.errstate(over="ignore"):
        return intern(Const, type, (), *UNBOUNDED, float(np.dtype(type).type(float.fromhex(spelling))))


def const(value: Any, type: str) -> Const:
    """`value` rounded or wrapped to `type`."""
    if type in FLOATS:
        return _rounded(float(value).hex(), type)
    if type == BOOL:
        return intern(Const, BOOL, (), int(bool(value)), int(bool(value)), bool(value))
    if type == INDEX:
        return index.number(int(value))
    whole = wrap(int(value), type)
    return intern(Const, type, (), whole, whole, whole)


def _fitted(lo: Bound, hi: Bound, type: str) -> tuple[Bound, Bound]:
    """A range that may wrap says nothing."""
    least, most = LIMITS[type]
    return (lo, hi) if least <= lo and hi <= most else (least, most)


def _as_array(constant: Const) -> Any:
    value = wrap(constant.value, "int64") if constant.type == INDEX else constant.value
    return np.array(value, numpy_type(constant.type))


def cast(value: Expr, type: str) -> Expr:
    if value.type == type:
        return value
    if isinstance(value, Const):
        if value.type in FLOATS and type in INTEGERS:
            return const(convert_array(_as_array(value), numpy_type(type)).item(), type)
        return const(value.value, type)
    if type == BOOL:
        return apply("ne", value, const(0, value.type))
    if type in FLOATS or value.type in FLOATS:
        return intern(Cast, type, (value,), *LIMITS["int64" if type == INDEX else type])
    if isinstance(value, Cast) and value.args[0].type in INTEGERS:
        inner = value.args[0]
        if _fitted(inner.lo, inner.hi, value.type) == (inner.lo, inner.hi):
            return cast(inner, type)
    if type == INDEX and value.type == "int64":
        match value:  # 64-bit data is as good as exact, so it can be canonical too
            case Cast((inner,)) if inner.type == INDEX:
                return inner
            case Op("add" | "sub" | "mul" | "floordiv" | "floormod" | "min" | "max" as name, args) if not value.reads:
                return apply(name, *[cast(arg, INDEX) for arg in args])
    return cast_as_written(value, type)


def cast_as_written(value: Expr, type: str) -> Expr:
    """An integer as another type of integer, with nothing folded."""
    held = _fitted(value.lo, value.hi, "int64" if value.type == "uint64" and type == INDEX else type)
    return intern(Cast, type, (value,), *held)


def _negate(condition: Expr) -> Expr:
    if isinstance(condition, Const):
        return FALSE if condition.value else TRUE
    if (slack := index.slack_of(condition)) is not None:
        return index.not_negative(index.combine(((slack, -1),), -1))
    match condition:
        case Op("not", (inner,)):
            return inner
        case Op("eq" | "ne" as name, args):
            return intern(Op, BOOL, args, 0, 1, "ne" if name == "eq" else "eq")
    return intern(Op, BOOL, (condition,), 0, 1, "not")


def _connect(name: str, a: Expr, b: Expr) -> Expr:
    neutral, decisive = (TRUE, FALSE) if name == "and" else (FALSE, TRUE)
    if a is neutral or b is decisive:
        return b
    if b is neutral or a is decisive or a is b:
        return a
    return intern(Op, BOOL, (a, b), 0, 1, name)


_LOGIC: dict[str, Callable[..., Expr]] = {
    "not": _negate,
    "and": lambda a, b: _connect("and", a, b),
    "or": lambda a, b: _connect("or", a, b),
}
ON_INDICES: dict[str, Callable[..., Expr]] = {
    "add": index.add,
    "sub": index.sub,
    "mul": index.mul,
    "floordiv": index.floordiv,
    "floormod": index.floormod,
    "min": index.minimum,
    "max": index.maximum,
    "lt": index.less,
    "le": index.less_equal,
    "eq": index.equal,
    "ne": lambda a, b: _negate(index.equal(a, b)),
    "neg": lambda a: index.scale(a, -1),
    "abs": lambda a: index.maximum(a, index.scale(a, -1)),
    "bitwise_not": lambda a: index.combine(((a, -1),), -1),
}


def _on_indices(name: str, args: tuple[Expr, ...]) -> Expr:
    match name, args:
        case "truncdiv" | "truncmod", (a, b) if a.lo >= 0 and b.lo >= 0:
            return apply(name.replace("trunc", "floor"), a, b)
        case "shift_left", (a, Const(count)):
            return index.scale(a, 1 << count % 64)
        case "shift_right", (a, Const(count)):
            return index.floordiv(a, index.number(1 << count % 64))
        case "bitwise_and", (a, Const(mask)) if mask >= 0 and mask & (mask + 1) == 0:
            return index.floormod(a, index.number(mask + 1))
    return index.opaque(name, *args)


def apply(name: str, *args: Expr) -> Expr:
    """An operator on operands of one type."""
    type = args[0].type
    if type == INDEX and name in ON_INDICES:
        return ON_INDICES[name](*args)
    if name in _LOGIC:
        return _LOGIC[name](*args)
    if name == "fma":
        return intern(Op, type, args, *UNBOUNDED, name)
    operator = OPERATORS[name]
    result = BOOL if operator.rule == "compare" else type
    first, last = args[0], args[-1]
    if isinstance(last, Const):
        if isinstance(first, Const):
            with np.errstate(all="ignore"):
                return const(operator.numpy(*map(_as_array, (first, last)[: len(args)])).item(), result)
        if _is_neutral(name, last) and not is_fused(first):
            return first
    elif isinstance(first, Const) and operator.commutes and _is_neutral(name, first):
        return last
    if type == INDEX:
        return _on_indices(name, args)
    known = _fitted(*interval(name, args), result) if result in INTEGERS else LIMITS[result]
    return intern(Op, result, args, *known, name)


def as_written(name: str, *args: Expr) -> Expr:
    """An operator on indices or truth values, with nothing simplified."""
    if OPERATORS[name].rule in ("compare", "logic"):
        return intern(Op, BOOL, args, 0, 1, name)
    return intern(Op, INDEX, args, *interval(name, args), name)


def _is_neutral(name: str, constant: Const) -> bool:
    if name in ("mul", "div", "floordiv", "truncdiv"):
        return bool(constant.value == 1)
    # Adding 0.0 is not nothing: it turns -0.0 into 0.0.
    adds_nothing = constant.type in INTEGERS or (name == "sub" and math.copysign(1, constant.value) > 0)
    return name in ("add", "sub") and constant.value == 0 and adds_nothing


def is_fused(node: Expr) -> bool:
    return type(node) is Op and node.is_fused


def is_fusable(node: Expr) -> bool:
    """Whether `node` is a product that a processor can add to something without rounding it first."""
    return type(node) is Op and node.name == "mul" and node.type in ("float32", "float64")


def fused_product(a: Expr, b: Expr) -> Expr:
    """`a * b`, to be rounded only together with the addition that takes it."""
    plain = apply("mul", a, b)
    if plain is a or plain is b or not is_fusable(plain):
        return plain
    return intern(Op, plain.type, (a, b), *UNBOUNDED, "mul", True)


def add_or_subtract(name: str, a: Expr, b: Expr) -> Expr:
    """A sum or difference that stands in one compute body, where a product on one side is fused with it.

    With products on both sides, neither is: rounding only one would make `x * x - x * x` negative.
    """
    if is_fusable(a) and not is_fusable(b):
        a = fused_product(*a.args)
    elif is_fusable(b) and not is_fusable(a):
        b = fused_product(*b.args)
    return apply(name, a, b)


def all_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(_LOGIC["and"], conditions, TRUE)


def any_of(conditions: Iterable[Expr]) -> Expr:
    return reduce(_LOGIC["or"], conditions, FALSE)


def conjuncts(condition: Expr) -> list[Expr]:
    """Conditions that all hold just when `condition` does, in the order of their evaluation."""
    match condition:
        case Op("and", (a, b)):
            return conjuncts(a) + conjuncts(b)
        case Op("not", (Op("or", (a, b)),)):
            return conjuncts(_negate(a)) + conjuncts(_negate(b))
    return [] if condition is TRUE else [condition]


def within(position: Expr, extent: Expr) -> Expr:
    """The condition `0 <= position < extent`."""
    return _connect("and", index.not_negative(position), index.less(position, extent))


def select(condition: Expr, then: Expr, otherwise: Expr) -> Expr:
    if isinstance(condition, Const) or then is otherwise:
        return otherwise if condition is FALSE else then
    known = min(then.lo, otherwise.lo), max(then.hi, otherwise.hi)
    return intern(Select, then.type, (condition, then, otherwise), *known)


def load(source: Source, indices: Iterable[Expr]) -> Load:
    return intern(Load, source.dtype, tuple(indices), *LIMITS[source.dtype], source)


def checked(value: Expr, condition: Expr, fault: Fault) -> Expr:
    if condition is TRUE:
        return value
    lo, hi = value.lo, value.hi
    for part in conjuncts(condition):
        if value.type == INDEX and (slack := index.slack_of(part)) is not None:
            lo, hi = max(lo, index.sub(value, slack).lo), min(hi, index.add(value, slack).hi)
    return intern(Checked, value.type, (value, condition), min(lo, 0), max(hi, 0), fault)
