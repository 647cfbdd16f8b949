"""Compile LLVM text, and load the machine code into this process."""

from __future__ import annotations

import ctypes
import itertools
import json
import os
import re
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import cache
from importlib.resources import files
from typing import Literal

from llvmlite import binding as llvm

from tekit.backends.cpu import compiler, windows
from tekit.backends.cpu.compiler import LlvmSource, Output
from tekit.backends.cpu.machine import Machine, host
from tekit.errors import LimitError
from tekit.runtime.interrupts import WAKE_SECONDS, delaying_forks, uninterrupted

# LLVM cannot be stopped part of the way through, except by ending its process. Starting one takes a tenth of a
# second, so only programs that take several times as long to compile get their own.
_MOST_LINES_IN_PROCESS = 12_000
_OPTIMIZER_COST = 4  # a line that goes through -O3 takes as long as this many that do not

_serial = itertools.count()
_target_machine = cache(compiler.target_machine)


@cache
def _engine() -> llvm.ExecutionEngine:
    """What holds all the machine code, until the process ends."""
    if sys.platform == "win32":
        for name, address in windows.math_symbols().items():
            define_symbol(name, address)
    return llvm.create_mcjit_compiler(llvm.parse_assembly(""), compiler.target_machine(host().triple))


def load(entry: str, finished: str, plain: str = "") -> int:
    """Compile LLVM text into this process for good, and return the address of the function `entry`."""
    symbol = f"tekit.{next(_serial)}"
    code = _compile(LlvmSource(finished, plain, entry, symbol, host().triple), "object")
    with delaying_forks(), uninterrupted():
        _engine().add_object_file(llvm.ObjectFileRef.from_data(code))
        _engine().finalize_object()
        return int(_engine().get_function_address(symbol))


def load_file(entry: str, name: str, preamble: str = "") -> int:
    """`load` for one of this package's .ll files, which may call Python's C API."""
    with delaying_forks():
        text = preamble + files(__package__).joinpath(name).read_text(encoding="utf-8")
        for function in re.findall(r"^declare \w+ @(Py\w+)", text, re.MULTILINE):
            define_symbol(function, ctypes.cast(ctypes.pythonapi[function], ctypes.c_void_p).value or 0)
        return load(entry, text)


def listing(kind: Literal["llvm", "asm"], finished: str, plain: str, machine: Machine) -> str:
    """The optimised LLVM or the assembly that `load` would compile for `machine`."""
    return _compile(LlvmSource(finished, plain, "entry", "entry", machine.triple), kind).decode()


@uninterrupted()
def define_symbol(name: str, address: int) -> None:
    """Let code that is loaded later call the function at `address` by name."""
    llvm.add_symbol(name, address)


def _compile(source: LlvmSource, output: Output) -> bytes:
    lines = source.finished.count("\n") + _OPTIMIZER_COST * source.plain.count("\n")
    with delaying_forks():
        if lines > _MOST_LINES_IN_PROCESS:
            return _compile_in_subprocess(source, output)
        with uninterrupted():  # an exception inside llvmlite can leave its lock held
            return compiler.compile_source(source, output, _target_machine(source.triple))


def _compile_in_subprocess(source: LlvmSource, output: Output) -> bytes:
    command = [sys.executable, "-P", compiler.__file__]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    pipe = subprocess.PIPE
    with ExitStack() as cleanup:
        with uninterrupted():  # or an interrupt could leave a process that nothing ends
            child = subprocess.Popen(
                command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment, start_new_session=True
            )
            cleanup.enter_context(child)
            cleanup.callback(child.wait)
            cleanup.callback(child.kill)
        assert child.stdin
        with suppress(OSError):  # it has died already, and its errors will say why
            child.stdin.write(json.dumps([output, *source]).encode())
        while True:
            with suppress(subprocess.TimeoutExpired):
                result, errors = child.communicate(timeout=WAKE_SECONDS)
                break
    if child.returncode:
        message = errors.decode(errors="replace")[-500:]
        raise LimitError(
            f"LLVM ended with status {child.returncode} on this large program. {message}",
            "It may have run out of memory: unroll or inline less.",
        )
    return result
