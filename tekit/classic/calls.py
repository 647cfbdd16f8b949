"""TVM's ways to call a function by name. C's math functions and TVM's intrinsics are tekit's own operators."""

from __future__ import annotations

from collections.abc import Sequence

from tekit import ir, tir
from tekit.classic.intrinsics import IntrinsicCall
from tekit.dsl import functions
from tekit.dsl.axes import Array
from tekit.errors import DefinitionError

_MATRIX_CALLS = ("tvm_fill_fragment", "tvm_load_matrix_sync", "tvm_mma_sync", "tvm_store_matrix_sync")


def convert(value: object) -> object:
    """An expression from a number, and an array from a list. A string stays as it is."""
    if isinstance(value, list | tuple):
        return Array(map(convert, value))
    return value if isinstance(value, str) else ir.promote.convert(value)


def call_pure(dtype: str | None, func_name: str, *args: object) -> ir.Expr:
    """A math function in any spelling, such as "tir.exp", "expf" or CUDA's "__expf"; otherwise `call_extern`."""
    name = func_name.removeprefix("tir.")
    if name in _MATRIX_CALLS:
        matrix_call: ir.Expr = getattr(tir, name)(*args)
        return matrix_call
    bare = name.removeprefix("__")
    for spelling in bare, bare.removesuffix("f"):
        if (known := "abs" if spelling == "fabs" else spelling) in functions.__all__:
            result: ir.Expr = getattr(functions, known)(*args).astype(dtype)
            return result
    return tir.call_extern(dtype, name, *args)


class _CallKind(type):
    Extern, ExternCPlusPlus, PureExtern, Halide, Intrinsic, PureIntrinsic = range(6)

    def __call__(
        cls,
        dtype: str | None,
        name: str,
        args: Sequence[object],
        call_type: int = 0,
        func: None = None,
        value_index: int = 0,
    ) -> ir.Expr:
        if call_type == cls.Halide or func is not None or value_index != 0:
            raise DefinitionError(f"a Call cannot read the tensor `{name}`.", f"Index the tensor, as in {name}[i].")
        return call_pure(dtype, name, *args)

    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, ir.Call | IntrinsicCall)


class CallConstructor(metaclass=_CallKind):
    """Build a call, such as the barrier "tvm_storage_sync". Its name says what it is, so its kind adds nothing."""
