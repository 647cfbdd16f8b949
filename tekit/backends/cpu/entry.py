"""A whole program as LLVM functions. The entry calls one for each loop nest."""

from __future__ import annotations

from collections.abc import Sequence

from tekit.backends.cpu.arithmetic import IN_REGISTER
from tekit.backends.cpu.frames import CLOSURE, ENTRY, FIRST, LAST, Field, LlvmModule
from tekit.backends.cpu.machine import Machine
from tekit.backends.cpu.ssa import Value
from tekit.backends.cpu.statements import FunctionWriter
from tekit.errors import TargetError
from tekit.ir.depth import recursive
from tekit.ir.dtypes import FLOATS
from tekit.ir.expr import Call, Var
from tekit.ir.stmt import TEXTURE_SCOPES, Allocate, Buffer, For, Kernel, Program, Stmt, Subroutine, While
from tekit.ir.visit import contains, walk
from tekit.passes.manager import run_target_passes
from tekit.passes.pipelines import cpu_passes


def runs_on_a_cpu(program: Program) -> None:
    """No part of the program is meant for a GPU or an accelerator."""
    for stmt in walk(program):
        if isinstance(stmt, Kernel):
            bound = f"is bound to {stmt.threads[0].tag}" if stmt.threads else "is a GPU kernel"
            raise TargetError(
                f"`{stmt.origin.stage or stmt.name}` {bound}, and a CPU has no such threads.",
                'Build for "opencl" or "sim". For the CPU, use s[stage].parallel(axis) in place of bind.',
                (stmt.threads[0] if stmt.threads else stmt).origin.location,
            )
        if isinstance(stmt, Allocate) and (stmt.buffer.scope in TEXTURE_SCOPES or stmt.buffer.scope.startswith("npu.")):
            way = (
                'Build for "opencl" or "sim"' if stmt.buffer.scope in TEXTURE_SCOPES else "Build for an npu.Environment"
            )
            raise TargetError(
                f"`{stmt.buffer.name}` is in {stmt.buffer.scope} memory, which a CPU does not have.",
                f'{way}, or give it the scope "global" or "local".',
                stmt.origin.location,
            )


class _Entry(FunctionWriter):
    """The function that Python calls, which finds everything in the frame."""

    def __init__(self, module: LlvmModule, words: Sequence[Buffer | Var]) -> None:
        super().__init__(module, None)
        self.words = {thing: len(Field) + number for number, thing in enumerate(words)}
        self.only_calls = True
        self.stack_left = -1  # only the arena lets one temporary take the place of another

    def outside(self, thing: Var | Buffer | Field) -> Value:
        frame = self.frame
        if thing is Field.THREADS or thing is Field.LAUNCHER:
            return frame.word(CLOSURE, thing, "i64" if thing is Field.THREADS else "ptr", thing.name)
        number = thing if isinstance(thing, Field) else self.words[thing]
        if not isinstance(thing, Var):
            return frame.data(frame.word(CLOSURE, number, "ptr"), thing.name)
        wide, kind = "double" if thing.type in FLOATS else "i64", IN_REGISTER[thing.type]
        word = frame.word(CLOSURE, number, wide, thing.name)
        narrow = "fptrunc" if thing.type in FLOATS else "trunc"
        return word if kind == wide else frame.fetch(f"{narrow} {word} to {kind}", kind, thing.name)

    def statement(self, stmt: Stmt) -> None:
        if not isinstance(stmt, Subroutine):
            return super().statement(stmt)
        body = stmt.body
        is_launch = len(body) == 1 and isinstance(body[0], For) and body[0].kind == "parallel"
        if is_launch or not any(isinstance(each, For | While | Allocate) for each in walk(body)):
            self.only_calls &= is_launch
            self.write(body)
        else:
            self.outline(
                stmt.name,
                body,
                lambda callee: callee.write(body),
                lambda function, closure: f"call void {function.name}({closure}, i64 0, i64 0, i64 0)",
                is_task=False,
            )


@recursive
def translate(lowered: Program, sizes: Sequence[Var], machine: Machine) -> LlvmModule:
    """Run the CPU's passes and print the result, for a frame that holds its arrays and then `sizes`."""
    has_calls = contains(lowered, Call)
    program = run_target_passes(lowered, cpu_passes(machine.vector_bytes, machine.features))
    module = LlvmModule(machine, has_calls)
    entry = _Entry(module, [*[param for param in program.params if isinstance(param, Buffer)], *sizes])
    with entry.code.loop("run", FIRST, LAST, ()):
        entry.poll()
        for stmt in program.body:
            entry.statement(stmt)
    module.define(entry.frame, ENTRY, is_plain=False, only_calls=entry.only_calls)
    return module
