"""The "sim" target: a function that computes what any other would, and raises where another might go quietly wrong."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from tekit.backends.sim.dependences import DependenceAnalysis
from tekit.backends.sim.interpreter import interpret
from tekit.backends.sim.models import Model
from tekit.backends.sim.state import Lookup, RunState
from tekit.backends.sim.workload import Workload
from tekit.ir import builtins
from tekit.ir.depth import recursive
from tekit.ir.expr import Call
from tekit.ir.rewrite import nodes
from tekit.ir.stmt import Program
from tekit.ir.visit import expressions, walk
from tekit.lowering.warps import builtins_are_used_rightly
from tekit.runtime import externs
from tekit.runtime.arguments import Arguments
from tekit.runtime.function import Function
from tekit.runtime.target import Target


@recursive
def simulate(program: Program, call: Arguments, lookup: Lookup = externs.lookup) -> None:
    """Run `program` whole, and raise its first fault. `lookup` finds the Python function behind a `Call`."""
    analysis = DependenceAnalysis(program, call.sizes)
    Workload(program, analysis, Model()).check()
    interpret(RunState(program, analysis, lookup=lookup), call.arrays)


def checked_functions(program: Program) -> dict[str, Callable[..., object]]:
    """The Python function behind each of a program's calls. One that the simulator could not make is refused."""
    builtins_are_used_rightly(program)  # it may have been edited since it was lowered
    return {
        node.name: externs.lookup(node.name, stmt.origin.location)
        for stmt in walk(program)
        for node in nodes([expr for expr in expressions(stmt) if expr.reads])
        if isinstance(node, Call) and node.name not in builtins.NAMES
    }


class SimFunction(Function):
    """A program on the simulator. A race, a divergent barrier or a read of unwritten memory raises a `RunError`."""

    def __init__(self, program: Program, target: Target) -> None:
        super().__init__(program, target)
        self.functions = checked_functions(program)

    def sources(self) -> Mapping[str, Callable[[], str]]:
        from tekit.backends import cuda  # on first use, since it brings the GPU's passes

        return {"ir": lambda: str(self.program), "cuda": lambda: cuda.source(self.program)}

    def run(self, call: Arguments) -> None:
        simulate(self.program, call, lambda name, location: self.functions[name])


def compile_program(program: Program, target: Target) -> SimFunction:
    return SimFunction(program, target)
