"""A registered `@numba.njit` function, kept up to date with the values that it reads from outside.

numba compiles globals, closure variables and module attributes in as constants, and never looks at them again.
So they are compared before each use, and the function is compiled afresh if one has changed.
"""

from __future__ import annotations

import inspect
import pickle
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import CodeType, ModuleType
from typing import TYPE_CHECKING, TypeGuard

import numpy as np

from tekit.runtime.internals import bounds_checked_copy
from tekit.runtime.interrupts import delaying_forks

if TYPE_CHECKING:
    from numba.core.dispatcher import Dispatcher


def is_jitted(function: object) -> TypeGuard[Dispatcher]:
    """Whether numba's `jit` or `njit` made it."""
    return hasattr(function, "py_func") and hasattr(function, "recompile")


class Jitted:
    """What every target calls in place of the person's own dispatcher: a copy of it, with bounds checks."""

    def __init__(self, original: Dispatcher) -> None:
        self._original = original
        self._copy = original
        self._compiled_with: list[object] | None = None

    def current(self) -> Dispatcher:
        """A dispatcher that has today's values."""
        values = list(_outside_values(self._original.py_func))
        snapshot = [_snapshot(value) for value in values]
        if snapshot != self._compiled_with:
            with delaying_forks():
                for callee in filter(is_jitted, values):
                    callee.recompile()
                self._copy = bounds_checked_copy(self._original)
            self._compiled_with = snapshot
        return self._copy

    def __call__(self, *operands: object) -> object:
        with delaying_forks():  # a first call compiles
            return self.current()(*operands)


def _outside_values(function: Callable[..., object], callers: frozenset[object] = frozenset()) -> Iterator[object]:
    """All that `function` may read from outside. A function that it calls comes after what that one reads."""
    names = _names_in(function.__code__)
    values = [function.__globals__[name] for name in names if name in function.__globals__]
    values += [cell.cell_contents for cell in function.__closure__ or ()]
    callers |= {function}
    modules: set[ModuleType] = set()
    for value in values:  # the list grows as modules are found
        if isinstance(value, ModuleType) and value not in modules:
            modules.add(value)
            values += [vars(value)[name] for name in names if name in vars(value)]
        elif is_jitted(value) and value.py_func not in callers:
            yield from _outside_values(value.py_func, callers)
        yield value


@lru_cache(maxsize=256)
def _names_in(code: CodeType) -> tuple[str, ...]:
    """The globals and attributes that the code names, and any code nested in it."""
    nested = [name for constant in code.co_consts if inspect.iscode(constant) for name in _names_in(constant)]
    return (*code.co_names, *nested)


def _snapshot(value: object) -> object:
    """Something that compares equal to a later snapshot only if numba would compile the same constant."""
    if isinstance(value, tuple):
        return type(value), [_snapshot(part) for part in value]
    if isinstance(value, np.ndarray | np.generic | int | float | complex | str | bytes):
        return pickle.dumps(value)  # `==` would confuse 1 with 1.0 and 0.0 with -0.0, and an array can change in place
    return id(value), [value]  # the list keeps it alive, and compares by identity first
