"""A program built for the NPU."""

from __future__ import annotations

from collections.abc import Callable, Mapping

import numpy as np

from tekit.backends.npu import addresses, checks, machine, stream
from tekit.backends.npu.hardware import NpuHardware
from tekit.backends.npu.timeline import Timeline, simulate
from tekit.errors import ArgumentError
from tekit.ir.stmt import Allocate, Buffer, Program
from tekit.ir.visit import walk
from tekit.passes.manager import run_target_passes
from tekit.passes.pipelines import NPU_PASSES
from tekit.runtime.arguments import Arguments
from tekit.runtime.function import Function
from tekit.runtime.sizes import Sizes, elements_of

CYCLES_PER_SECOND = 1e9


class NpuFunction(Function):
    """Call it like any built function. `timeline()` gives its cycles, and `time_evaluator` counts them at 1 GHz."""

    def __init__(self, program: Program, env: NpuHardware) -> None:
        super().__init__(program, env, pipeline=NPU_PASSES)
        self.hardware = env
        self.instructions = run_target_passes(program, self.pipeline)
        checks.runs_on_the_npu(program, self.instructions, env)
        self.buffers = [stmt.buffer for stmt in walk(program) if isinstance(stmt, Allocate)]
        self.addresses = addresses.assign_addresses(self.instructions.body, env)

    def run(self, call: Arguments) -> None:
        # Unwritten bytes hold a pattern rather than zeros, so that a missing reset shows.
        pads = {scope: np.full(top, 0x5A, np.uint8) for scope, top in addresses.bytes_used(self.addresses).items()}
        memory = {buffer: np.asarray(array).reshape(-1) for buffer, array in call.arrays.items()}
        for buffer in self.buffers:
            if (span := self.addresses.get(buffer)) is None:
                memory[buffer] = np.zeros(elements_of(buffer, call.sizes), buffer.dtype)
            else:
                memory[buffer] = pads[buffer.scope][span.start : span.stop].view(buffer.dtype)
        machine.execute(stream.issue(self.instructions.body, call.sizes), memory)

    def timeline(self, *args: object) -> Timeline:
        """Cycles, stalls, and when each micro-op ran. Give a call's arguments only if the sizes are symbolic."""
        if not args and any(not isinstance(param, Buffer) or param.size.free for param in self.program.params):
            raise ArgumentError(
                "the cycles depend on this function's sizes.", "Pass the arguments of a call to timeline."
            )
        return self._timeline(self.bind(args).sizes if args else {})

    def _timeline(self, sizes: Sizes) -> Timeline:
        return simulate(stream.issue(self.instructions.body, sizes), self.addresses, self.hardware)

    def measure(self, call: Arguments, number: int) -> float:
        return number * self._timeline(call.sizes).cycles / CYCLES_PER_SECOND

    def sources(self) -> Mapping[str, Callable[[], str]]:
        return {
            "uop": lambda: "\n".join(stream.listing(self.instructions.body, self.addresses)),
            "ir": lambda: str(self.instructions),
        }
