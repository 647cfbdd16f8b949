"""Arrays and built modules, with the names that they have had in TVM."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, SupportsIndex

from numpy.typing import ArrayLike, DTypeLike

import tekit
from tekit.classic import imported_llvm
from tekit.classic.keywords import either, only
from tekit.dsl.axes import several
from tekit.errors import ArgumentError, ExplainsAbsence
from tekit.files import File, write_atomically
from tekit.runtime import nd
from tekit.runtime.function import Function
from tekit.runtime.saved import read_saved

_SOURCE_KINDS = {"ll": "llvm", "s": "asm", "cl": "opencl", "cu": "cuda"}
_OBJECT_KINDS = ("o", "obj", "ptx", "cubin", "hsaco")  # machine code in TVM, and the saved function here
# TVM loads a kernel's source with the help of a second file. Here that one holds the saved function.
_KERNEL_KINDS, _BESIDE = ("cl", "cu"), ".tvm_meta.json"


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


class RuntimeModule(ExplainsAbsence):
    """What `tvm.build` returns. `function` is tekit's own, and answers for whatever is not listed here."""

    def __init__(self, function: Function) -> None:
        self.function = function

    def __call__(self, *args: object) -> None:
        self.function(*args)

    def __getattr__(self, name: str) -> Any:
        function = object.__getattribute__(self, "function")
        return getattr(function, name) if hasattr(function, name) else super().__getattr__(name)  # type: ignore[misc]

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

    def export_library(self, file_name: File, fcompile: object = None, **others: object) -> None:
        """Write a file for `load_module`. Whatever its name ends in, it holds the lowered program, not machine code."""
        for option, value in {"fcompile": None if fcompile is create_shared else fcompile, **others}.items():
            only("export_library", option, value or None, None)
        if imported_llvm.is_called_by(self.function.program):
            raise ArgumentError(
                "this module calls imported LLVM, and a saved function holds no machine code.",
                "Build it from its schedule where it is needed.",
            )
        tekit.save(self.function, file_name)

    def save(self, file_name: File, fmt: str = "") -> None:
        """Write source as .ll, .s, .cl or .cu, or else what `export_library` does, as .o or .ptx."""
        kind = fmt or Path(file_name).suffix[1:]
        if kind in _OBJECT_KINDS:
            self.export_library(file_name)
        elif kind in _SOURCE_KINDS:
            write_atomically(file_name, self.get_source(kind))
            if kind in _KERNEL_KINDS:
                self.export_library(Path(file_name).with_suffix(_BESIDE))
        else:
            kinds = ", ".join([*_OBJECT_KINDS, *_SOURCE_KINDS])
            raise ArgumentError(f"tekit cannot save a module as {kind!r}.", f"Use export_library, or one of {kinds}.")

    def import_module(self, module: RuntimeModule) -> None:
        """Check that `module` is this one's device code, which a loaded module has already."""
        if not isinstance(module, RuntimeModule) or str(module.function.program) != str(self.function.program):
            raise ArgumentError("a module holds one function in tekit, and this is another.", "Call each by itself.")

    def __repr__(self) -> str:
        return repr(self.function)


def load_module(path: File, fmt: str = "") -> RuntimeModule:
    """Build again what `export_library` or `save` wrote."""
    kind = fmt or Path(path).suffix[1:]
    if kind not in _KERNEL_KINDS:
        return RuntimeModule(tekit.load(path))
    module = RuntimeModule(tekit.load(Path(path).with_suffix(_BESIDE)))
    if not Path(path).is_file() or Path(path).read_text(encoding="utf-8") != module.get_source(kind):
        raise ArgumentError(
            f"{path} is not the source that tekit makes of the function saved beside it, and it runs no other.",
            "Load the file from export_library instead.",
        )
    return module


def create_shared(output: File, objects: File | Sequence[File], options: None = None, cc: None = None) -> None:
    """Make a file for `load_module` of the one that `module.save("name.o")` wrote. Nothing is compiled or linked."""
    only("create_shared", "options", options or None, None)
    only("create_shared", "cc", cc, None)
    files = several(objects)
    if len(files) != 1:
        raise ArgumentError(f"a module holds one function in tekit, not {len(files)}.", "Make a library of each.")
    read_saved(files[0])  # refuses C, and real object files
    write_atomically(output, Path(files[0]).read_text(encoding="utf-8"))
