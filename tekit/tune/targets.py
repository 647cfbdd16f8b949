"""What a task may be tuned for."""

from __future__ import annotations

from typing import Protocol

from tekit.ir.stmt import Program
from tekit.runtime.function import Function
from tekit.runtime.target import Target


class Accelerator(Protocol):
    """A target that compiles programs itself, as an `npu.Environment` does."""

    def compile_program(self, program: Program) -> Function: ...


AnyTarget = Target | Accelerator
