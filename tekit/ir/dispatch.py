"""What a node offers as a method, though a later module does the work.

`a + b` needs the type rules, and `repr(a)` needs the printer. Both of those need the node classes, so the classes
call these functions, and `promote`, `printer` and `dsl.compute` register the code for each kind of receiver.
"""

from __future__ import annotations

from functools import singledispatch
from typing import Any


@singledispatch
def apply_operator(receiver: object, name: str, *operands: object) -> Any:
    """A row of the operator table on `operands`, of which `receiver` is one."""
    raise NotImplementedError


@singledispatch
def convert_type(receiver: object, dtype: object) -> Any:
    """`receiver.astype(dtype)`."""
    raise NotImplementedError


@singledispatch
def take_slice(receiver: object, key: tuple[object, ...]) -> Any:
    """`receiver[key]`, where the key holds a slice, `...` or None."""
    raise NotImplementedError


@singledispatch
def as_constant(receiver: object) -> Any:
    """The number that `receiver` simplifies to, or None."""
    raise NotImplementedError


@singledispatch
def describe(node: object) -> str:
    """The printed form of an expression, a statement or a program."""
    raise NotImplementedError


@singledispatch
def as_html(node: object) -> str | None:
    """What a notebook shows for a program. The top of the package, which knows the views, registers it."""
    return None
