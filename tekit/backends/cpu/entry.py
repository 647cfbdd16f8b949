"""A whole program as LLVM functions. Each loop nest is one, so compile time grows only as the program does."""

from __future__ import annotations

from collections.abc import Sequence

from tekit.backends.cpu.arithmetic import IN_REGISTER
from tekit.backends.cpu.frames import CLOSURE, ENTRY, FIRST, LAST, Field, Module
from tekit.backends.cpu.loops import prepare
from tekit.backends.cpu.machine import Machine
from tekit.backends.cpu.polls import makes_a_call
from tekit.backends.cpu.ssa import Value
from tekit.backends.cpu.statements import Writer
from tekit.backends.cpu.steps import last_uses
from tekit.errors import TargetError
from tekit.ir.dtypes import FLOATS
from tekit.ir.expr import Var
from tekit.ir.stmt import TEXTURE_SCOPES, Allocate, Body, Buffer, For, Kernel, Let, Program, While
from tekit.ir.visit import walk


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


class _Entry(Writer):
    """The function that Python calls, which finds everything in the frame."""

    def __init__(self, module: Module, words: Sequence[Buffer | Var]) -> None:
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

    def nest(self, body: Body) -> None:
        """Write a top statement, as `prepare` has left it."""
        is_launch = len(body) == 1 and isinstance(body[0], For) and body[0].kind == "parallel"
        if is_launch or not any(isinstance(stmt, For | While | Allocate) for stmt in walk(body)):
            self.only_calls &= is_launch
            self.write(body)
        else:
            self.outline(
                body,
                lambda callee: callee.write(body),
                lambda function, closure: f"call void {function.name}({closure}, i64 0, i64 0, i64 0)",
                is_task=False,
            )


def translate(program: Program, sizes: Sequence[Var], machine: Machine) -> Module:
    """The program's functions, for a frame that holds its arrays and then `sizes`."""
    module = Module(machine, has_calls=any(makes_a_call(stmt) for stmt in walk(program)))
    entry = _Entry(module, [*[param for param in program.params if isinstance(param, Buffer)], *sizes])
    last_use = last_uses(program.body)
    live: list[Buffer] = []
    with entry.code.loop("run", FIRST, LAST, None):
        entry.poll()
        for at, stmt in enumerate(program.body):
            if isinstance(stmt, Allocate | Let):
                entry.statement(prepare((stmt,), machine)[0])
                if isinstance(stmt, Allocate):
                    live.append(stmt.buffer)
            else:
                entry.nest(prepare((stmt,), machine))
                live = [buffer for buffer in live if last_use.get(buffer, 0) > at]
                module.plan.keep_only(live)
    module.define(entry.frame, ENTRY, is_plain=False, only_calls=entry.only_calls)
    return module
