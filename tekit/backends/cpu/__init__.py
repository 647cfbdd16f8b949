"""The CPU back end: loops become LLVM with explicit vectors, which llvmlite compiles and numba's threads run.

To read it, start at `entry.translate`. `tekit.passes` reshapes each nest, `statements` and `expressions` write it out
through `ssa`, `jit` compiles the text, and `runner` calls the result.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from tekit.backends.cpu.machine import Machine, host
from tekit.backends.cpu.threads import get_num_threads, set_num_threads
from tekit.runtime.interrupts import delaying_forks, uninterrupted

if TYPE_CHECKING:
    from tekit.ir.stmt import Program
    from tekit.runtime.function import Function
    from tekit.runtime.target import Target

__all__ = ["Machine", "compile_program", "get_num_threads", "host", "set_num_threads"]


def compile_program(program: Program, target: Target) -> Function:
    """`program` as machine code for this processor."""
    with delaying_forks(), uninterrupted():  # a library that is half imported stays broken
        from tekit.backends.cpu.runner import CpuFunction
    return CpuFunction(program, target, host())
