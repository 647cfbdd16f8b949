"""Arrays and built modules, with the names that they have had in TVM."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex

from numpy.typing import ArrayLike, DTypeLike

import tekit
from tekit.classic.keywords import either
from tekit.errors import ArgumentError
from tekit.files import write_atomically
from tekit.runtime import nd
from tekit.runtime.function import Function

_SOURCE_KINDS = {"ll": "llvm", "s": "asm", "cl": "opencl", "cu": "cuda"}


def array(arr: ArrayLike | nd.NDArray, device: nd.Device | None = None, *, ctx: nd.Device | None = None) -> nd.NDArray:
    """A copy of `arr` on a device."""
    return nd.array(arr, either(device=device, ctx=ctx) or nd.HOST)


def empty(
    shape: int | Sequence[SupportsIndex],
    dtype: DTypeLike = "float32",
    device: nd.Device | None = None,
    *,
    ctx: nd.Device | None = None,
) -> nd.NDArray:
    """An unwritten array on a device."""
    return nd.empty(shape, dtype, either(device=device, ctx=ctx) or nd.HOST)


class RuntimeModule:
    """What `tvm.build` returns. `function` is tekit's own, and answers for whatever is not listed here."""

    def __init__(self, function: Function) -> None:
        self.function = function

    def __call__(self, *args: object) -> None:
        self.function(*args)

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "function"), name)

    def get_function(self, name: str, query_imports: bool = False) -> Function:
        """The module's one function, by the name that it was built with. Its imports hold no other to query."""
        if name != self.function.entry_name:
            raise ArgumentError(f"this module's function is named {self.function.entry_name!r}, not {name!r}.")
        return self.function

    __getitem__ = get_function

    @property
    def entry_func(self) -> Function:
        return self.function

    @property
    def type_key(self) -> str:
        return "llvm" if str(self.function.target) == "cpu" else str(self.function.target)

    @property
    def imported_modules(self) -> list[RuntimeModule]:
        """The device's code. tekit has no host code beside it, so that is this same module."""
        return [] if self.type_key == "llvm" else [self]

    def get_source(self, fmt: str = "") -> str:
        """The generated code: LLVM IR or "asm" for the CPU, and for any GPU OpenCL C, or "cu" for CUDA."""
        if not fmt and self.type_key == "llvm":
            fmt = "llvm"
        return self.function.get_source(_SOURCE_KINDS.get(fmt, fmt))

    def time_evaluator(
        self, func_name: str, dev: nd.Device | None = None, *args: Any, ctx: nd.Device | None = None, **options: Any
    ) -> Callable[..., Any]:
        """A timer that takes the function's arguments; see `Function.time_evaluator`."""
        return self.function.time_evaluator(func_name, either(dev=dev, ctx=ctx), *args, **options)

    def export_library(self, file_name: str | os.PathLike[str]) -> None:
        """Write a file for `load_module`. Whatever its name ends in, it holds the lowered program, not machine code."""
        tekit.save(self.function, file_name)

    def save(self, file_name: str | os.PathLike[str], fmt: str = "") -> None:
        """Write the generated code, as text, to a file whose name ends in .ll, .s, .cl or .cu."""
        kind = fmt or os.fspath(file_name).rpartition(".")[2]
        if kind not in _SOURCE_KINDS:
            raise ArgumentError(
                f"tekit cannot save a module as {kind!r}: it links no object files.",
                "Use export_library(path), and load_module(path) to get it back.",
            )
        write_atomically(file_name, self.get_source(kind))

    def __repr__(self) -> str:
        return repr(self.function)


def load_module(path: str | os.PathLike[str]) -> RuntimeModule:
    """Build again what `export_library` wrote."""
    return RuntimeModule(tekit.load(path))
