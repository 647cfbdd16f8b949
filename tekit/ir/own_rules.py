"""`transform` and `transform_expressions` for a person's rules, whose results are checked as they come back."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any, TypeVar

from tekit.errors import ArgumentError, Location
from tekit.ir import visit
from tekit.ir.depth import recursive
from tekit.ir.expr import Expr
from tekit.ir.stmt import Body, Program, Stmt

Tree = TypeVar("Tree", Program, Body)


@recursive
def transform(body: Tree, rule: visit.StatementRule) -> Tree:
    """Apply `rule` to every statement, inner ones first. It returns one, several, () or None to keep it."""

    def checked(stmt: Stmt) -> list[Stmt] | None:
        result: object = rule(stmt)
        if result is None:
            return None
        statements: list[Any] = list(result) if isinstance(result, Iterable) else [result]
        for each in statements:
            if problem := flaw(each, Stmt):
                raise refusal(rule, stmt, problem, "Return a statement, a tuple of them, or None to keep this one.")
        return statements

    return visit.transform(body, checked)


@recursive
def transform_expressions(program: Program, rule: Callable[[Expr], Expr | None]) -> Program:
    """Apply `rule` to every node of every expression, operands first. None keeps the node."""

    def checked(node: Expr) -> Expr | None:
        result = rule(node)
        if result is not None and (problem := flaw(result, Expr)):
            remedy = "Return an expression, such as te.const(3, node.dtype), or None to keep the node."
            raise refusal(rule, node, problem, remedy)
        return result

    return visit.transform_expressions(program, checked)


def flaw(result: object, wanted: type) -> str | None:
    """Words for `result`, unless it is of the wanted kind and its bodies are tuples."""
    if not isinstance(result, wanted):
        return f"{result!r:.60}" if not isinstance(result, Stmt) else f"a {type(result).__name__}"
    for body in getattr(result, "body", ()), getattr(result, "otherwise", ()):
        if not isinstance(body, tuple):
            return f"a {type(result).__name__} whose body is a {type(body).__name__}, not a tuple"
    return None


def refusal(function: Callable[[Any], object], given: object, problem: str, remedy: str) -> ArgumentError:
    """The error for a function that returned what it may not, at the line where it did."""
    about = "" if isinstance(given, Program) else f" for `{str(given).splitlines()[0]}`"
    return ArgumentError(
        f"`{name_of(function)}` returned {problem}{about}.", remedy, _line_returned_at(function, given)
    )


def name_of(function: object) -> str:
    return getattr(function, "__name__", type(function).__name__)


def line_of(function: Callable[..., object]) -> Location | None:
    """Where it is defined."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return Location(code.co_filename, code.co_firstlineno) if code else None


def _line_returned_at(function: Callable[[Any], object], given: object) -> Location | None:
    """Python keeps no record of that, so the call is made again, and watched."""
    found, profiler = line_of(function), sys.getprofile()

    def watch(frame: FrameType, event: str, value: object) -> None:
        nonlocal found
        if event == "return":  # the last is the function's own
            found = Location(frame.f_code.co_filename, frame.f_lineno)

    sys.setprofile(watch)
    try:
        function(given)
    finally:
        sys.setprofile(profiler)
    return found
