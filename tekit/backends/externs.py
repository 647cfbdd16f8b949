"""Functions written in Python that `call_extern` and `call_packed` reach."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tekit.errors import ArgumentError, DefinitionError, Location, RunError, TargetError
from tekit.ir.expr import Call
from tekit.ir.operators import convert_array

_registered: dict[str, Callable[..., Any]] = {}


def register_func(func_name: Any, f: Callable[..., Any] | None = None, override: bool = True) -> Any:
    """Let `tir.call_extern` and `tir.call_packed` reach a Python function by name.

        @tekit.register_func("axpy")
        def axpy(y, x, a, n):
            for i in range(n):
                y[i] += a * x[i]

    Buffers arrive as NumPy arrays. A program keeps the function that had the name when it was built.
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


def registered() -> dict[str, Callable[..., Any]]:
    """Every registered function, by name."""
    return dict(_registered)


def lookup(name: str, location: Location | None = None) -> Callable[..., Any]:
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
    return _registered[name]


def window_of(memory: Any, offset: int, shape: Sequence[int], strides: Sequence[int], access: str) -> Any:
    """What a function gets for a `Window` on a buffer's flat `memory`."""
    view = memory[offset:]
    if shape:
        steps = [stride * memory.itemsize for stride in strides]
        view = np.lib.stride_tricks.as_strided(view, [max(side, 0) for side in shape], steps)
    if "w" not in access:
        view.flags.writeable = False
    return view


def run(call: Call, function: Callable[..., Any], operands: Sequence[Any], location: Location | None = None) -> Any:
    """Call `function` as Python. Its result has the call's type, and is 0 if it returns nothing."""
    try:
        result = function(*operands)
        return convert_array(0 if result is None else result, np.dtype(call.type)).reshape(())[()]
    except Exception as error:
        raise failure(call.name, error, location) from error


def failure(name: str, error: Exception, location: Location | None = None) -> RunError:
    """The error that ends a program when a function that it calls raises."""
    return RunError(
        f"the function {name!r} raised {type(error).__name__}: {error}",
        "Check it against the arguments that the call gives it.",
        location,
    )
