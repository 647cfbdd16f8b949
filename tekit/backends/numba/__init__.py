"""The numba back end: the lowered program is printed as `@njit` Python, which numba compiles and runs.

`source` writes the text, `compiler` hands it to numba, and `runner` calls the result. There are no passes.
"""

from __future__ import annotations

from tekit.ir.stmt import Program
from tekit.runtime.function import Function
from tekit.runtime.interrupts import delaying_forks, uninterrupted
from tekit.runtime.target import Target


def compile_program(program: Program, target: Target) -> Function:
    """`program` as a function that numba has compiled."""
    with delaying_forks(), uninterrupted():  # a library that is half imported stays broken
        from tekit.backends.numba.runner import NumbaFunction
    return NumbaFunction(program, target)
