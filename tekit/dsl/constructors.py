"""TVM's node classes, such as `tir.IntImm`: call one to build a node, or give it to `isinstance`."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from tekit.dsl import functions
from tekit.dsl.axes import size_var, var
from tekit.dsl.buffers import call_extern
from tekit.dsl.ir_builder import stmt_seq
from tekit.ir import dtypes, expr, promote, stmt


class _NodeClass(type):
    build: Callable[..., Any]
    test: Callable[[Any], bool]

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        return cls.build(*args, **kwargs)

    def __instancecheck__(cls, instance: Any) -> bool:
        return cls.test(instance)


def _kind(name: str, build: Callable[..., Any], test: Callable[[Any], bool]) -> Any:
    doc = f"Build a {name} node, or test for one with isinstance."
    return _NodeClass(name, (), {"build": staticmethod(build), "test": staticmethod(test), "__doc__": doc})


def _operator(title: str, name: str, reflected: bool = False) -> Any:
    def build(*operands: Any) -> expr.Expr:
        return functions.div(*operands) if name == "div" else promote.call(name, *operands[:: -1 if reflected else 1])

    return _kind(title, build, lambda node: isinstance(node, expr.Op) and node.name == name and not reflected)


def _constant(title: str, floats: bool) -> Any:
    return _kind(
        title,
        lambda dtype, value: functions.const(value, dtype),
        lambda node: isinstance(node, expr.Const) and (node.type in dtypes.FLOATS) == floats,
    )


def _of(node_class: type) -> Callable[[Any], bool]:
    return lambda node: isinstance(node, node_class)


def _call(dtype: Any, op: str, args: Any) -> expr.Expr:
    return call_extern(dtype, op.removeprefix("tir."), *args)


IntImm, FloatImm = _constant("IntImm", False), _constant("FloatImm", True)
Add, Sub, Mul, Div = (_operator(title, title.lower()) for title in ("Add", "Sub", "Mul", "Div"))
FloorDiv, FloorMod, Min, Max = (_operator(title, title.lower()) for title in ("FloorDiv", "FloorMod", "Min", "Max"))
EQ, NE, LT, LE = (_operator(title, title.lower()) for title in ("EQ", "NE", "LT", "LE"))
And, Or, Not = (_operator(title, title.lower()) for title in ("And", "Or", "Not"))
Mod, GT, GE = _operator("Mod", "truncmod"), _operator("GT", "lt", True), _operator("GE", "le", True)
Var = _kind("Var", var, _of(expr.Var))
SizeVar = _kind("SizeVar", size_var, lambda node: isinstance(node, expr.Var) and node.role == "size" and node.lo >= 0)
Select = _kind("Select", promote.select, _of(expr.Select))
Cast = _kind("Cast", lambda dtype, value: promote.astype(value, dtype), _of(expr.Cast))
Call = _kind("Call", _call, _of(expr.Call))
Evaluate = _kind("Evaluate", stmt_seq, _of(stmt.Evaluate))
