"""Micro-kernels in C: `clang.create_llvm` makes LLVM of them, and the pragma "import_llvm" lets a program call it."""

from __future__ import annotations

import base64
import ctypes
import hashlib
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from tekit import ir, tir
from tekit.errors import DefinitionError, Location, TargetError
from tekit.files import write_atomically
from tekit.ir import dtypes
from tekit.ir.expr import Text, Window
from tekit.runtime import externs

_SOURCE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".ll")
_NUMBERS = {"i32": ctypes.c_int32, "i64": ctypes.c_int64, "float": ctypes.c_float, "double": ctypes.c_double}
_C_TYPES: dict[str, Any] = {**_NUMBERS, "ptr": ctypes.c_void_p, "void": None}
_IN_PYTHON = "write the kernel in Python under @tekit.register_func and @numba.njit."
_MARK = ".llvm."  # between an imported function's name and the digest of its source


def find_clang(required: bool = True) -> list[str]:
    """The path of clang, in a list that is empty if there is none."""
    found = shutil.which("clang")
    if required and not found:
        raise TargetError("clang is not installed, or is not on the PATH.", f"Install it, or {_IN_PYTHON}")
    return [found] if found else []


def create_llvm(
    inputs: str | Sequence[str], output: str | None = None, options: Sequence[str] | None = None, cc: str | None = None
) -> str:
    """The LLVM text that clang makes of C++ source, or of a source file. It is also written to `output`, if given."""
    sources = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if len(sources) != 1:
        raise DefinitionError(f"create_llvm makes one module, from one source, not {len(sources)}.", "Join them.")
    source, compiler = os.fspath(sources[0]), cc or find_clang()[0]
    with tempfile.TemporaryDirectory(prefix="tekit-") as folder:
        result = Path(folder, "kernel.out.ll")
        if not source.endswith(_SOURCE_SUFFIXES):
            Path(folder, "kernel.cc").write_text(source, encoding="utf-8")
            source = os.path.join(folder, "kernel.cc")
        command = [compiler, "-S", "-emit-llvm", "-o", str(result), *(options or ()), source]
        try:
            done = subprocess.run(command, capture_output=True, text=True, errors="replace", stdin=subprocess.DEVNULL)
        except OSError as error:
            raise TargetError(f"cannot run {compiler}: {error.strerror}.", "Leave `cc` out to use clang.") from None
        if done.returncode or not result.exists():
            raise DefinitionError(f"clang could not compile the kernel:\n{done.stderr.strip()}")
        text = result.read_text(encoding="utf-8")
    if output:
        write_atomically(output, text)
    return text


@dataclass(frozen=True, eq=False)
class Library:
    """LLVM that has been compiled into this process."""

    digest: str
    signatures: dict[str, list[str]]  # each function's result, and then its parameters
    addresses: dict[str, int]
    owners: object  # the machine code lives as long as these do


def load(value: object, location: Location | None) -> Library:
    """Compile the pragma's value: LLVM text, or the name of a .ll or .bc file."""
    if not isinstance(value, str):
        raise DefinitionError(f"import_llvm cannot take {value!r:.60}.", "Give it what create_llvm returns.", location)
    try:
        return _compiled(Path(value).read_bytes() if value.endswith((".ll", ".bc")) else value.encode())
    except (OSError, RuntimeError) as error:
        raise DefinitionError(
            f"the LLVM given to import_llvm cannot be used: {error}", f"Mend it, or {_IN_PYTHON}", location
        ) from None


@cache
def _compiled(source: bytes) -> Library:
    from tekit.classic import llvm_compiler

    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    command = [sys.executable, "-P", llvm_compiler.__file__]
    done = subprocess.run(command, input=source, capture_output=True, env=environment)
    if done.returncode:
        raise RuntimeError(done.stderr.decode(errors="replace").strip()[:1000] or "LLVM crashed on it.")
    made = json.loads(done.stdout)
    owners = llvm_compiler.link(base64.b64decode(made["code"]), made["signatures"])
    addresses = {name: owners[0][name] for name in made["signatures"]}
    return Library(hashlib.sha256(source).hexdigest()[:12], made["signatures"], addresses, owners)


def bind(call: ir.Call, library: Library, location: Location | None) -> ir.Expr:
    """`call`, under a name that only this library's function has, so that programs may import different ones."""
    result, *parameters = signature = library.signatures[call.name]
    if result == "ptr" or not set(signature) <= set(_C_TYPES):
        raise DefinitionError(
            f"tekit cannot call `{result} {call.name}({', '.join(parameters)})`.",
            "Let it take pointers, int, int64_t, float and double, and return one of those numbers or nothing.",
            location,
        )
    if len(parameters) != len(call.args) or not all(map(_fits, call.args, parameters)):
        given = ", ".join("ptr" if isinstance(arg, Window) else arg.dtype for arg in call.args)
        raise DefinitionError(
            f"`{call.name}` takes ({', '.join(parameters)}), and is called with ({given}).",
            "Pass a buffer's access_ptr for each pointer, and a number of the same kind for each number.",
            location,
        )
    has_halves = any(isinstance(arg, Window) and arg.source.dtype == "float16" for arg in call.args)
    name = f"{call.name}{_MARK}{library.digest}{'.half' if has_halves else ''}"
    externs.register_func(name, _caller(library, call.name, compiled=not has_halves))  # numba has no float16 arrays
    return tir.call_extern(call.type, name, *call.args)


def _fits(arg: ir.Expr, parameter: str) -> bool:
    if isinstance(arg, Window | Text):
        return isinstance(arg, Window) and parameter == "ptr"
    if arg.type in dtypes.FLOATS:
        return parameter in ("float", "double") and arg.type != "float16"
    return parameter in ("i32", "i64")


@cache
def _caller(library: Library, name: str, compiled: bool) -> Callable[..., object]:
    """A function of arrays and numbers that calls the machine code. numba needs each parameter written out."""
    import numba

    signature = library.signatures[name]
    kernel = ctypes.CFUNCTYPE(*[_C_TYPES[type] for type in signature])(library.addresses[name])
    names = [f"a{number}" for number in range(len(signature) - 1)]
    passed = [f"{each}.ctypes.data" if type == "ptr" else each for each, type in zip(names, signature[1:], strict=True)]
    function: Callable[..., object] = eval(
        f"lambda {', '.join(names)}: kernel({', '.join(passed)})", {"kernel": kernel}
    )
    return numba.njit(function) if compiled else function


def is_called_by(program: ir.Program) -> bool:
    """Whether a program calls imported LLVM."""
    return re.search(rf"{re.escape(_MARK)}[0-9a-f]{{12}}", str(program)) is not None
