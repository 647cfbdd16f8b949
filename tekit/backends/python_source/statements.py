"""A program's statements as Python functions under `@njit`.

The body of a parallel loop is outlined: it becomes a function, which `prange` calls. There it may return early, and
numba's analysis of parallel loops, which moves allocations and guesses at reductions, leaves it as it is.

for i in parallel(4):              def B_task(i, A, B):
    B[i] = A[i]                        B[i] = A[i]
                                   ...
                                   for i in prange(4):
                                       B_task(np.int64(i), A, B)
"""

from __future__ import annotations

from tekit.backends.python_source.expressions import PRODUCT, SIGN, ExpressionWriter, is_flat
from tekit.backends.python_source.vocabulary import HELPERS, numpy_name, refuse
from tekit.ir import index
from tekit.ir.expr import Checked, Expr, Load, Op, Var
from tekit.ir.operators import OPERATORS
from tekit.ir.rewrite import nodes, substitute
from tekit.ir.stmt import (
    Allocate,
    Body,
    Buffer,
    Evaluate,
    For,
    If,
    Intrinsic,
    Let,
    Prefetch,
    Program,
    Stmt,
    Store,
    While,
)
from tekit.ir.visit import expressions, walk
from tekit.runtime.sizes import Solver

OPTIONS = 'error_model="numpy"'  # a float divided by zero is infinite, and raises nothing


class ModuleWriter(ExpressionWriter):
    """Writes one program. The "numba" target overrides the methods that say how a call ends early."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self.program = program
        self.entry = self.supply.fresh(program.name)
        self.options = OPTIONS  # of the entry
        self.imports: list[str] = []  # beyond NumPy and numba
        self.hidden: list[str] = []  # what every function takes after the program's own values
        self.in_scope: list[Var | Buffer] = []
        self.tasks: list[str] = []  # the outlined functions
        self.in_task = False

    def module(self) -> str:
        """The whole text."""
        params = [self.introduce(param) for param in self.program.params]
        self.prologue()
        self.body(self.program.body)
        imports = ["import math", ""] if self.uses_math else []
        imports += ["import numpy as np", "from numba import njit, prange" if self.tasks else "from numba import njit"]
        helpers = [f"@njit({OPTIONS})\ndef {name}{HELPERS[name]}" for name in self.helpers]
        entry = self.definition(self.entry, params, f"{self.options}, parallel=True" if self.tasks else self.options)
        return "\n\n\n".join(["\n".join(imports + self.imports), *helpers, *self.tasks, entry]) + "\n"

    def definition(self, name: str, params: list[str], options: str) -> str:
        return "\n".join([f"@njit({options})", f"def {name}({', '.join(params + self.hidden)}):", *self.lines])

    def introduce(self, thing: Var | Buffer) -> str:
        self.in_scope.append(thing)
        return self.name(thing)

    def prologue(self) -> None:
        """Give scalars their types, find the symbolic sizes, and check the shapes."""
        for param in self.program.params:
            cast = numpy_name(param.type if isinstance(param, Var) else param.dtype)
            if isinstance(param, Var):
                self.emit(f"{self.name(param)} = {cast}({self.name(param)})")
        solver = Solver(self.program)
        for var, buffer, side in solver.steps:
            start, then = [substitute(buffer.shape[side], {var: trial}) for trial in (index.ZERO, index.ONE)]
            found = f"{self.name(buffer)}.shape[{side}]"
            if start is not index.ZERO:
                found = f"({found} - {self.text(start, PRODUCT)})"
            if (step := index.sub(then, start)) is not index.ONE:
                found = f"{found} // {self.text(step, SIGN)}"
            self.emit(f"{self.introduce(var)} = {found}")
        for buffer in solver.buffers:
            name = self.name(buffer)
            if not buffer.shape:  # prange would turn an array with no dimensions into a number
                self.emit(f"{name} = {name}.reshape(1)")
            self.emit(f"assert {name}.shape == {self.shape(buffer)}")
        for requirement in self.program.requirements:
            self.emit(f"assert {self.text(requirement.condition)}")

    def count(self, extent: Expr) -> str:
        """An extent, or 0 where it is negative."""
        return self.text(extent) if extent.lo >= 0 else f"max({self.text(extent)}, 0)"

    def shape(self, buffer: Buffer) -> str:
        sides = [self.count(side) for side in ((buffer.size,) if is_flat(buffer) else buffer.shape)]
        return f"({sides[0]},)" if len(sides) == 1 else f"({', '.join(sides)})"

    def body(self, body: Body) -> None:
        scope = len(self.in_scope)
        for stmt in body:
            self.start(stmt)
            self.statement(stmt)
        if not body:
            self.emit("pass")
        del self.in_scope[scope:]

    def statement(self, stmt: Stmt) -> None:
        match stmt:
            case For(var):
                is_parallel = stmt.kind == "parallel" and not self.in_task and self.can_outline(stmt)
                self.introduce(var)
                self.loop(stmt, is_parallel)
                self.in_scope.pop()
            case While():
                self.while_loop(stmt)
            case If(condition, then, otherwise):
                with self.block(f"if {self.text(condition)}:"):
                    self.body(then)
                if otherwise:
                    with self.block("else:"):
                        self.body(otherwise)
            case Store():
                self.store(stmt)
            case Let(var, value):
                text = self.text(value)
                self.emit(f"{self.introduce(var)} = {text}")
            case Allocate(buffer):
                self.emit(f"{self.introduce(buffer)} = np.empty({self.shape(buffer)}, {numpy_name(buffer.dtype)})")
            case Evaluate(value):
                self.emit(self.text(value))
            case Intrinsic(name, body):
                self.emit(f"# the intrinsic {name!r}")
                self.body(body)
            case Prefetch(buffer):
                self.emit(f"pass  # numba cannot prefetch {self.name(buffer)}")
            case _:
                refuse("it runs on GPU threads", self.location)

    def store(self, store: Store) -> None:
        target = self.element(store.buffer, store.indices)
        match store.value:
            case Op("add" | "sub" | "mul" as name, (Load() as old, change)) if self.text(old) == target:
                self.emit(f"{target} {OPERATORS[name].python}= {self.text(change)}")
            case value:
                self.emit(f"{target} = {self.text(value)}")

    def can_outline(self, loop: For) -> bool:
        """A failed check raises, and numba loses what its threads raise."""
        inside = nodes([expr for stmt in walk(loop.body) for expr in expressions(stmt)])
        return not any(isinstance(node, Checked) for node in inside)

    def loop(self, loop: For, is_parallel: bool) -> None:
        self.steps(loop, self.count(loop.extent) if is_parallel else self.text(loop.extent), is_parallel)

    def steps(self, loop: For, bounds: str, is_parallel: bool) -> None:
        """Run the loop's body for `range(bounds)`."""
        counter = self.name(loop.var)
        if is_parallel:
            call = self.outline(loop)
            with self.block(f"for {counter} in prange({bounds}):"):
                self.emit(call)
        else:
            remark = "" if loop.kind == "serial" else f"  # scheduled as {loop.kind}"
            with self.block(f"for {counter} in range({bounds}):{remark}"):
                self.step(loop)

    def step(self, loop: For | While) -> None:
        self.body(loop.body)

    def outline(self, loop: For) -> str:
        """Write a step of the loop as a function, and return the call to it."""
        outside = self.lines, self.depth, self.loops
        self.lines, self.depth, self.loops = [], 1, 0
        self.mentioned = set()
        self.in_task = True
        self.step(loop)
        self.in_task = False
        captured = [self.name(each) for each in dict.fromkeys(self.in_scope) if each in self.mentioned - {loop.var}]
        name, counter = self.supply.fresh(f"{loop.origin.stage}_task"), self.name(loop.var)
        self.tasks.append(self.definition(name, [counter, *captured], OPTIONS))
        self.lines, self.depth, self.loops = outside
        # prange counts with unsigned numbers, and to numba a signed one plus an unsigned one is a float.
        return f"{name}({', '.join([f'np.int64({counter})', *captured, *self.hidden])})"

    def while_loop(self, loop: While) -> None:
        lines, (condition, _) = self.aside(loop.condition)
        with self.block("while True:" if lines else f"while {condition}:"):
            if lines:
                self.lines += lines
                with self.block(f"if not ({condition}):"):
                    self.emit("break")
            self.step(loop)
