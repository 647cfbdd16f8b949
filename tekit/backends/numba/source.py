"""The text that runs: the plain `@njit` source, with a status that long loops poll and failed checks set.

while x[0] > 0:              while x[0] > 0:
    ...                          if stopped(status):
                                     return
                                 ...
"""

from __future__ import annotations

from tekit.backends.cpu.polls import steps_between_polls
from tekit.backends.python_source.statements import ModuleWriter
from tekit.ir.dtypes import INDEX
from tekit.ir.expr import Checked, Fault
from tekit.ir.stmt import Allocate, For, Program, Stmt, While

# A prange cannot be left early: once the call is stopped, each step that remains still has to return.
_LONGEST_PRANGE = 1 << 22
_SMALL_ALLOCATION = 1 << 20  # bytes; a process that cannot find so few is past saving


class PollingWriter(ModuleWriter):
    """Its functions take the status as their last argument."""

    def __init__(self, program: Program) -> None:
        super().__init__(program)
        self.status = self.supply.fresh("status")
        self.hidden = [self.status]
        self.imports = ["", "from tekit.backends.numba.status import fail, stopped"]
        self.options += ", nogil=True"  # so that the thread which sets the status can run
        self.checks: list[tuple[Fault, str]] = []  # each with the type of its value; number 1 comes first
        self._polls_each_step: set[For] = set()

    def poll(self) -> None:
        with self.block(f"if stopped({self.status}):"):
            self.emit("return")

    def failure(self, check: Checked, value: str) -> str:
        return self._fail(check.fault, value, check.type)

    def _fail(self, fault: Fault, value: str, type: str) -> str:
        self.checks.append((fault, type))
        return f"return fail({self.status}, {len(self.checks)}, {value})"

    def statement(self, stmt: Stmt) -> None:
        if not (self.in_task and isinstance(stmt, Allocate) and stmt.buffer.bytes.hi > _SMALL_ALLOCATION):
            return super().statement(stmt)
        # numba loses what its threads raise, a MemoryError too.
        cause = f"there is not enough memory for each thread to have its own `{stmt.buffer.name}`."
        fault = Fault(cause, "Attach it at an inner loop, or use fewer threads.", stmt.origin.location)
        with self.block("try:"):
            super().statement(stmt)
        with self.block("except Exception:"):
            self.emit(self._fail(fault, "0", INDEX))

    def can_outline(self, loop: For) -> bool:
        return True

    def loop(self, loop: For, is_parallel: bool) -> None:
        strip = steps_between_polls(loop, is_nested=self.in_task or self.loops > 0)
        if strip == 1:
            self._polls_each_step.add(loop)
            strip = _LONGEST_PRANGE if is_parallel and loop.extent.hi > _LONGEST_PRANGE else None
        if strip is None:
            super().loop(loop, is_parallel)
        else:
            extent = self.named(loop.extent) if loop.extent.args else self.text(loop.extent)
            first = self.supply.fresh("strip")
            with self.block(f"for {first} in range(0, {extent}, {strip}):"):
                self.poll()
                self.steps(loop, f"{first}, min({first} + {strip}, {extent})", is_parallel)
        if is_parallel:  # a task's `return` has ended only that task
            self.poll()

    def step(self, loop: For | While) -> None:
        if isinstance(loop, While) or loop in self._polls_each_step:
            self.poll()
        super().step(loop)
