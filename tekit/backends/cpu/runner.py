"""A program built for the CPU: compile it or find it compiled, pack a frame, and jump in."""

from __future__ import annotations

import ctypes
import struct
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any

import numpy as np

from tekit.backends.arguments import Arguments
from tekit.backends.cpu import calls, jit, scratch, threads
from tekit.backends.cpu.entry import runs_on_a_cpu, translate
from tekit.backends.cpu.frames import ENTRY, Field
from tekit.backends.cpu.identity import identify
from tekit.backends.cpu.machine import Machine
from tekit.backends.function import Function
from tekit.backends.target import Target
from tekit.errors import Location, RunError
from tekit.ir.dtypes import FLOATS
from tekit.ir.expr import Call, Checked, Var
from tekit.ir.stmt import Buffer, Program

_Entry = ctypes.CFUNCTYPE(None, ctypes.c_char_p)  # lets go of the GIL while it runs
_MOST_REMEMBERED = 256


@dataclass(frozen=True)
class Compiled:
    """Machine code, which serves every program with the same identity."""

    entry: Callable[[bytes], None]
    launcher: int
    sites: list[tuple[Checked | Call, Location | None]]
    layout: Callable[[tuple[Any, ...], int], tuple[Any, int]] | None  # of the arena, from the sizes and the threads


_remembered: OrderedDict[Hashable, Compiled] = OrderedDict()
_remembering = threading.Lock()


def _compile(program: Program, sizes: list[Var], machine: Machine) -> Compiled:
    module = translate(program, sizes, machine)
    plan = module.plan

    @lru_cache(maxsize=16)
    def layout(values: tuple[Any, ...], workers: int) -> tuple[Any, int]:
        return plan.layout(dict(zip(sizes, values, strict=True)), workers)

    if not any(buffer.size.free for slot in plan.slots for buffer in slot.buffers):
        layout((0,) * len(sizes), 1)  # refuse now what no call could hold
    entry = _Entry(jit.load(ENTRY, *module.texts(), machine))
    return Compiled(
        entry, threads.launcher() if module.is_parallel else 0, module.sites, layout if plan.slots else None
    )


def _word(var: Var) -> str:
    """The `struct` code of a scalar's word."""
    return "d" if var.type in FLOATS else "Q" if var.type == "uint64" else "q"


class CpuFunction(Function):
    """A function that runs as machine code in this process."""

    def __init__(self, program: Program, target: Target, machine: Machine) -> None:
        runs_on_a_cpu(program)
        super().__init__(program, target)
        self.machine = machine
        key, self.sizes = identify(program)
        key = key, machine, calls.places(program)
        self.compiled = _remembered.get(key) or _compile(program, self.sizes, machine)
        with _remembering:
            _remembered[key] = self.compiled
            _remembered.move_to_end(key)
            if len(_remembered) > _MOST_REMEMBERED:
                _remembered.popitem(last=False)
        self.externs = calls.Table(self.compiled.sites)
        arrays = sum(isinstance(param, Buffer) for param in program.params)
        self._pack = struct.Struct("Q" * (len(Field) + arrays) + "".join(map(_word, self.sizes))).pack

    def run(self, call: Arguments) -> None:
        compiled, sizes = self.compiled, call.sizes
        values = tuple([sizes[var] for var in self.sizes]) if sizes else ()
        workers = threads.get_num_threads() if compiled.launcher else 1
        status: Any = np.zeros(2, np.int64) if compiled.sites else None
        arena = layout = None
        if compiled.layout:
            layout, size = compiled.layout(values, workers)
            arena = scratch.borrow(size)
        fields = workers, compiled.launcher, id(status), id(arena), id(layout), id(self.externs.addresses)
        compiled.entry(self._pack(*fields, *map(id, call.arrays.values()), *values))
        if arena is not None:
            scratch.give_back(arena)
        if status is not None and status[0]:
            node = compiled.sites[status[0] - 1][0]
            if error := self.externs.error_of(status):
                raise error
            assert isinstance(node, Checked)
            value = status[1:].view(
                "float64" if node.type in FLOATS else "uint64" if node.type == "uint64" else "int64"
            )
            raise RunError(*node.fault.explain(value[0]))

    def sources(self) -> Mapping[str, Callable[[], str]]:
        return {"llvm": partial(self._listing, "llvm"), "asm": partial(self._listing, "asm"), "python": self._python}

    def _listing(self, kind: str) -> str:
        return jit.listing(kind, *translate(self.program, self.sizes, self.machine).texts(), self.machine)

    def _python(self) -> str:
        from tekit.backends.python_source import njit_source

        return njit_source(self.program)
