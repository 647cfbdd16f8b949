"""Functions written in Python that `call_extern` and `call_packed` reach."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tekit.errors import ArgumentError, DefinitionError, Location, RunError, TargetError
from tekit.ir.dtypes import INDEX, numpy_type
from tekit.ir.expr import Call, Expr, Text, Window
from tekit.ir.operators import convert_array
from tekit.runtime.jitted import Jitted, is_jitted

Operand = NDArray[np.generic] | np.generic | int | float | str
Registered = Callable[..., object]

_registered: dict[str, Registered] = {}
_jitted = lru_cache(maxsize=64)(Jitted)  # so that a repeated build compiles nothing


def register_func(func_name: str | Registered, f: Registered | None = None, override: bool = True) -> Any:
    """Let `tir.call_extern` and `tir.call_packed` reach a Python function by name.

        @tekit.register_func("axpy")
        def axpy(y, x, a, n):
            for i in range(n):
                y[i] += a * x[i]

    Buffers arrive as NumPy arrays, and numbers as NumPy scalars. The function runs as Python on every target,
    unless it is under `@numba.njit`: then it is compiled on every target.
    A program keeps the function that had the name when it was built.
    """
    if callable(func_name):
        return register_func(func_name.__name__, func_name, override)
    if f is None:
        return lambda function: register_func(func_name, function, override)
    if not isinstance(func_name, str) or not callable(f):
        raise ArgumentError("register_func takes a name and a function.", 'Write @tekit.register_func("name").')
    if func_name in _registered and not override:
        raise ArgumentError(f"a function named {func_name!r} is already registered.", "Pass override=True.")
    _registered[func_name] = f
    return f


def registered() -> dict[str, Registered]:
    """Every registered function, by name."""
    return dict(_registered)


def lookup(name: str, location: Location | None = None) -> Registered:
    """The function registered as `name`. Back ends ask when they build."""
    if name not in _registered and name.startswith("npu."):
        raise TargetError(
            f"{name!r} is an instruction of the NPU, and runs nowhere else.",
            "Build for an npu.Environment, whose functions have a timeline() in place of a trace.",
            location,
        )
    if name not in _registered:
        raise DefinitionError(
            f"the program calls {name!r}, and no function has that name.",
            f"Write it in Python, under @tekit.register_func({name!r}), before you build.",
            location,
        )
    function = _registered[name]
    return _jitted(function) if is_jitted(function) else function


def window_of(
    memory: NDArray[np.generic], offset: int, shape: Sequence[int], strides: Sequence[int], access: str
) -> NDArray[np.generic]:
    """What a function gets for a `Window` on a buffer's flat `memory`."""
    view = memory[offset:]
    if shape:
        steps = [stride * memory.itemsize for stride in strides]
        view = np.lib.stride_tricks.as_strided(view, [max(side, 0) for side in shape], steps)
    if "w" not in access:
        view.flags.writeable = False
    return view


def run(call: Call, function: Registered, operands: Sequence[Operand], location: Location | None = None) -> np.generic:
    """Call `function` from Python. Its result has the call's type, and is 0 if it returns nothing."""
    typed = [_typed(operand, arg) for operand, arg in zip(operands, call.args, strict=True)]
    try:
        with np.errstate(all="ignore"):  # overflow wraps and 1 / 0 is infinite, as in the rest of a program
            result = function(*typed)
            number: np.generic = convert_array(0 if result is None else result, np.dtype(call.type)).reshape(())[()]
    except Exception as error:
        raise failure(call.name, error, location) from error
    return number


def _typed(operand: Operand, arg: Expr) -> Operand:
    """A number has the type that the program gave it, whichever target computed it. An index is an `int`."""
    if isinstance(arg, Window | Text):
        return operand
    number: np.generic = numpy_type(arg.type).type(operand)
    return int(number.item()) if arg.type == INDEX else number


def failure(name: str, error: Exception, location: Location | None = None) -> RunError:
    """The error that ends a program when a function that it calls raises."""
    return RunError(
        f"the function {name!r} raised {type(error).__name__}: {error}",
        "Check it against the arguments that the call gives it.",
        location,
    )
