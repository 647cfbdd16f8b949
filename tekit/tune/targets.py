"""What a task may be tuned for."""

from __future__ import annotations

from typing import Protocol

from tekit.backends.function import Function
from tekit.backends.target import Target
from tekit.ir.stmt import Program


class Accelerator(Protocol):
    """A target that compiles programs itself, as an `npu.Environment` does."""

    def compile_program(self, program: Program) -> Function: ...


AnyTarget = Target | Accelerator
