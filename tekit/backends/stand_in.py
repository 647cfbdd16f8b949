"""The "cpu" target in the browser: the simulator gives its results, and what only machine code can tell is refused."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NoReturn

from tekit.backends import cpu
from tekit.backends.cpu.entry import runs_on_a_cpu
from tekit.backends.python_source import njit_source
from tekit.backends.sim.dependences import DependenceAnalysis
from tekit.backends.sim.models import Model
from tekit.backends.sim.target import SimFunction
from tekit.backends.sim.workload import Workload
from tekit.ir.depth import recursive
from tekit.ir.stmt import Program
from tekit.passes.pipelines import cpu_passes
from tekit.runtime.arguments import Arguments
from tekit.runtime.browser import NotInBrowser
from tekit.runtime.function import Function
from tekit.runtime.target import Target

# Some seconds of work. The simulator's own limits are far higher, but a page cannot interrupt it.
_MOST_ACCESSES = 200_000_000
_MOST_SERIAL_STEPS = 100_000


class StandIn(SimFunction):
    """A program for the CPU, with the CPU's passes to look at. Its `target` is "sim", since that is what runs it."""

    def __init__(self, program: Program) -> None:
        runs_on_a_cpu(program)
        super().__init__(program, Target("sim"))
        self.pipeline = cpu_passes(cpu.host().vector_bytes, cpu.host().features)

    def sources(self) -> Mapping[str, Callable[[], str]]:
        return {"llvm": _no_listing, "asm": _no_listing, "python": lambda: njit_source(self.program)}

    @recursive
    def run(self, call: Arguments) -> None:
        work, body = Workload(self.program, DependenceAnalysis(self.program, call.sizes), Model()), self.program.body
        if work.exceeds(_MOST_ACCESSES) or work.serial_steps(body) > _MOST_SERIAL_STEPS:
            raise NotInBrowser("Running a program this large")
        super().run(call)

    def time_evaluator(self, *args: object, **options: object) -> NoReturn:
        raise NotInBrowser("Timing")


def _no_listing() -> NoReturn:
    raise NotInBrowser("Showing machine code")


def compile_program(program: Program, target: Target) -> Function:
    """What `build` gives in the browser for any target but the simulators."""
    if target.name != "cpu":
        raise NotInBrowser(
            f'The target "{target}"', "an OpenCL driver" if target.name == "opencl" else "the native CPU"
        )
    return StandIn(program)
