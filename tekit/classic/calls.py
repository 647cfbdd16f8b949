"""TVM's ways to call a function by name. C's math functions and TVM's intrinsics are tekit's own operators."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tekit import ir, tir
from tekit.dsl import functions
from tekit.dsl.axes import Array


def convert(value: Any) -> Any:
    """An expression from a number, and an array from a list. A string stays as it is."""
    if isinstance(value, list | tuple):
        return Array(map(convert, value))
    return value if isinstance(value, str) else ir.promote.convert(value)


def call_pure(dtype: Any, func_name: str, *args: Any) -> Any:
    """A math function in any spelling, such as "tir.exp", "expf" or CUDA's "__expf"; otherwise `call_extern`."""
    name = func_name.removeprefix("tir.")
    bare = name.removeprefix("__")
    for spelling in bare, bare.removesuffix("f"):
        if (known := "abs" if spelling == "fabs" else spelling) in functions.__all__:
            return getattr(functions, known)(*args).astype(dtype)
    return tir.call_extern(dtype, name, *args)


class _CallKind(type):
    Extern, ExternCPlusPlus, PureExtern, Halide, Intrinsic, PureIntrinsic = range(6)

    def __call__(cls, dtype: Any, name: str, args: Sequence[Any], *before_0_7: Any) -> Any:
        return call_pure(dtype, name, *args)

    def __instancecheck__(cls, instance: Any) -> bool:
        return isinstance(instance, ir.Call)


class Call(metaclass=_CallKind):
    """Build a call, such as the barrier "tvm_storage_sync". Its name says what it is, so its kind adds nothing."""
