"""What users write, made well typed: Python numbers become constants and mixed types meet, as in TVM."""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

import numpy as np

from tekit.errors import DefinitionError
from tekit.ir import dtypes, index, values
from tekit.ir.depth import recursive
from tekit.ir.dispatch import apply_operator, as_constant, convert_type
from tekit.ir.dtypes import BOOL, FLOATS, HANDLE, INDEX, INTEGERS
from tekit.ir.expr import Cast, Const, Expr, Op, Operand
from tekit.ir.operators import DIVISIONS, OPERATORS
from tekit.ir.rewrite import rebuild

# True while the function given to `te.compute` runs. Index arithmetic is then kept as it is written, so that
# `verify` can evaluate the person's own formula, and `simplified` makes it canonical afterwards.
defining: ContextVar[bool] = ContextVar("defining", default=False)

# Before TVM 0.6, `/` on two integers truncated. `tekit.classic` adds a test for programs of that age.
division_truncates: list[Callable[[], bool]] = []

_SCALARS = (Operand, int, float, np.number, np.bool_)
_ON_BOOLS = {
    **{"mul": "and", "min": "and", "bitwise_and": "and", "max": "or", "bitwise_or": "or"},
    **{"bitwise_xor": "ne", "bitwise_not": "not"},
}
_ROUNDINGS = ("floor", "ceil", "trunc", "round", "rint")


def convert(value: object) -> Expr:
    """An expression from whatever can stand for one."""
    if isinstance(value, Expr):
        return value
    if isinstance(value, bool | np.bool_):
        return values.const(value, BOOL)
    if isinstance(value, int | np.integer):
        if not -(1 << 63) <= int(value) < 1 << 64:
            raise DefinitionError(f"{value} does not fit in 64 bits.", "Write it as a float.")
        return index.number(int(value))
    if isinstance(value, float | np.floating):
        return values.const(value, "float32")
    if hasattr(value, "as_expr"):
        converted: Expr = value.as_expr()
        return converted
    raise DefinitionError(
        f"a {type(value).__name__} ({value!r:.60}) cannot stand in an expression.",
        "Use a number, an axis, an element of a tensor, or an expression made of those.",
    )


def _type_among_data(expr: Expr) -> str:
    """An integer literal too large for int32 is as wide as it needs to be."""
    if isinstance(expr, Const) and expr.type == INDEX and dtypes.wrap(expr.value, "int32") != expr.value:
        return "int64" if expr.value < 1 << 63 else "uint64"
    return expr.type


def to_type(value: object, type: str) -> Expr:
    """`value` as `type`. A Python float goes there directly, so float64 keeps all of its digits."""
    if isinstance(value, float) and type in FLOATS:
        return values.const(value, type)
    return values.cast(convert(value), type)


def to_data(value: object) -> Expr:
    """`value` as it would be stored."""
    expr = convert(value)
    return values.cast(expr, dtypes.stored(_type_among_data(expr)))


def to_index(value: object, what: str = "an index") -> Expr:
    """`value` as an exact integer; `what` names it in the error."""
    expr = convert(value)
    if expr.type == INDEX:
        return expr
    if expr.type not in INTEGERS:
        raise DefinitionError(
            f"{what} must be an integer, but `{expr}` is {expr.dtype}.",
            'Divide with // rather than /, or convert with .astype("int32").',
        )
    return values.cast_as_written(expr, INDEX) if defining.get() and expr.args else values.cast(expr, INDEX)


def to_condition(value: object) -> Expr:
    """`value` as a truth value: any number but zero is true."""
    return values.cast(convert(value), BOOL)


@convert_type.register(Operand)
def astype(value: object, dtype: object) -> Expr:
    if isinstance(dtype, str) and dtype == INDEX:
        return to_index(value)
    type, expr = dtypes.parse(dtype), convert(value)
    return expr if _type_among_data(expr) == INDEX and type == "int32" else to_type(value, type)


def _common_type(exprs: list[Expr]) -> str:
    first, last = exprs[0], exprs[-1]
    if HANDLE in (first.type, last.type):
        raise DefinitionError("a pointer or a string can only be handed to call_extern or call_packed.")
    if first.type == last.type:
        return first.type
    return dtypes.common(_type_among_data(first), _type_among_data(last))


@apply_operator.register(Operand)
def _python_operator(receiver: Operand, name: str, *operands: object) -> Any:
    """Anything foreign, a whole tensor for one, gets its own turn."""
    if isinstance(operands[0], _SCALARS) and isinstance(operands[-1], _SCALARS):
        return call(name, *operands)
    return NotImplemented


def call(name: str, *operands: object) -> Expr:
    """A row of the operator table on anything that can stand for an expression."""
    exprs = [convert(operand) for operand in operands]
    type, rule = _common_type(exprs), OPERATORS[name].rule
    if type in FLOATS:
        if name in DIVISIONS:
            return _divide_floats(name, *[to_type(operand, type) for operand in operands])
        if rule == "integer":
            raise DefinitionError(f"{name} needs integers, and was given {type}.", "Convert with .astype first.")
        if name == "add" and (exprs[0] is index.ZERO or exprs[1] is index.ZERO):  # Python's sum starts at 0
            return to_type(operands[exprs[0] is index.ZERO], type)
    elif name == "div":
        return _divide_integers(*exprs)
    elif name in DIVISIONS and type != BOOL:
        _divisor_is_not_zero(name, exprs)
    elif name in _ROUNDINGS:
        return exprs[0]
    elif name == "pow" and isinstance(exprs[1], Const) and exprs[1].value >= 0:
        return _integer_power(values.cast(exprs[0], type), exprs[1].value)
    elif rule == "float":
        type = "float32"
    elif type == BOOL and rule != "logic":
        name = _ON_BOOLS.get(name, name)
        type = BOOL if name in ("and", "or", "not", "eq", "ne") else "int32"
    elif rule == "compare" and type != "uint64" and INDEX in (exprs[0].type, exprs[1].type):
        type = INDEX  # exact, and a condition that the prover can use
    elif name == "popcount":
        type = dtypes.stored(type)
    elif name.startswith(("shift", "bitwise")):
        type = _type_beside_literal(exprs, type)
    if rule == "logic":
        type = BOOL
    typed = [to_type(operand, type) for operand in operands]
    if (type == INDEX or name == "not") and defining.get() and not all(isinstance(each, Const) for each in typed):
        return values.as_written(name, *typed)
    return values.add_or_subtract(name, *typed) if name in ("add", "sub") else values.apply(name, *typed)


def simplified(expr: Expr) -> Expr:
    """`expr` with the index arithmetic that was kept as written made canonical."""
    return _simplified(expr) if expr.args else expr


@recursive
def _simplified(expr: Expr) -> Expr:
    done: dict[Expr, Expr] = {}

    def visit(node: Expr) -> Expr:
        if node.args and node not in done:
            done[node] = _simplified_node(node, [visit(arg) for arg in node.args])
        return done.get(node, node)

    return visit(expr)


def _simplified_node(node: Expr, args: list[Expr]) -> Expr:
    if isinstance(node, Op) and (args[0].type == INDEX or node.name == "not"):
        _divisor_is_not_zero(node.name, args)
        return values.apply(node.name, *args)
    return values.cast(args[0], node.type) if isinstance(node, Cast) else rebuild(node, args)


@as_constant.register(Expr)
def _as_constant(expr: Expr) -> float | None:
    value = simplified(expr) if defining.get() else expr
    return value.value if isinstance(value, Const) else None


def _divisor_is_not_zero(name: str, operands: list[Expr]) -> None:
    if name in DIVISIONS and isinstance(operands[1], Const) and operands[1].value == 0:
        raise DefinitionError(f"`{operands[0]}` is divided by zero.")


def _type_beside_literal(exprs: list[Expr], otherwise: str) -> str:
    """In a bit operation, a literal that fits takes the type of the other side."""
    for literal, other in (exprs[0], exprs[-1]), (exprs[-1], exprs[0]):
        if (
            isinstance(literal, Const)
            and literal.type == INDEX
            and dtypes.wrap(literal.value, other.type) == literal.lo
        ):
            return other.type
    return otherwise


def _divide_floats(name: str, a: Expr, b: Expr) -> Expr:
    if name == "truncmod":
        return values.apply("fmod", a, b)
    if name == "floormod":
        rest, zero = values.apply("fmod", a, b), values.const(0, a.type)
        return select((rest != zero) & ((rest < zero) != (b < zero)), rest + b, rest)
    return values.apply(name.removesuffix("div"), values.apply("div", a, b))


def _divide_integers(a: Expr, b: Expr) -> Expr:
    if any(test() for test in division_truncates):
        return call("truncdiv", a, b)
    raise DefinitionError(
        f"`/` is ambiguous on the integers `{a}` and `{b}`.",
        'Use // to round down, te.truncdiv to round toward zero, or .astype("float32") for a fraction.',
    )


def _integer_power(base: Expr, exponent: int) -> Expr:
    if exponent == 0:
        return values.const(1, base.type)
    half = _integer_power(base, exponent // 2)
    return call("mul", call("mul", half, half), base) if exponent % 2 else call("mul", half, half)


def select(condition: object, then: object, otherwise: object) -> Expr:
    """`then` where `condition` holds, else `otherwise`. The branch not taken reads nothing."""
    test, branches = to_condition(condition), [convert(then), convert(otherwise)]
    type = _common_type(branches)
    if type == INDEX and test.reads:  # chosen by data, so it is data
        type = _common_type([to_data(branch) for branch in branches])
    return values.select(test, to_type(then, type), to_type(otherwise, type))
