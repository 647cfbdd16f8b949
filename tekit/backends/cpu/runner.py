"""A program built for the CPU: compile it or find it compiled, pack a frame, and jump in."""

from __future__ import annotations

import ctypes
import struct
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from numbers import Number
from typing import Any, Self

import numpy as np

from tekit.backends import nd
from tekit.backends.arguments import Arguments
from tekit.backends.cpu import calls, gate, jit, scratch, threads
from tekit.backends.cpu.entry import runs_on_a_cpu, translate
from tekit.backends.cpu.frames import ENTRY, Field
from tekit.backends.cpu.identity import identify
from tekit.backends.cpu.machine import Machine
from tekit.backends.function import Function
from tekit.backends.target import Target
from tekit.errors import Location, RunError
from tekit.ir.dtypes import FLOATS
from tekit.ir.expr import Call, Checked, Expr, Var
from tekit.ir.stmt import Buffer, Program

_Entry = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64)  # lets go of the GIL while it runs
_MOST_REMEMBERED = 256
_LONGEST_BATCH = 0.05  # seconds


@dataclass(frozen=True)
class Compiled:
    """Machine code, which serves every program with the same identity."""

    address: int
    entry: Callable[[bytes, int, int], None]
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
    address = jit.load(ENTRY, *module.texts(), machine)
    return Compiled(
        address,
        _Entry(address),
        threads.launcher() if module.is_parallel else 0,
        module.sites,
        layout if plan.slots else None,
    )


def _unwrapped(args: Sequence[Any]) -> list[Any]:
    return [each.memory if type(each) is nd.HostArray else each for each in args]


def _word(var: Expr) -> str:
    """The `struct` code of a scalar's word."""
    return "d" if var.type in FLOATS else "Q" if var.type == "uint64" else "q"


class CpuFunction(Function):
    """A function that runs as machine code in this process."""

    def __init__(self, program: Program, target: Target, machine: Machine) -> None:
        runs_on_a_cpu(program)
        super().__init__(program, target)
        self.machine = machine
        key, self.sizes = identify(program)
        key = key, machine, calls.lines_that_call(program)
        self.compiled = _remembered.get(key) or _compile(program, self.sizes, machine)
        with _remembering:
            _remembered[key] = self.compiled
            _remembered.move_to_end(key)
            if len(_remembered) > _MOST_REMEMBERED:
                _remembered.popitem(last=False)
        self._pass: gate.Pass | None = None
        self.externs = calls.Table(self.compiled.sites)
        arrays = sum(isinstance(param, Buffer) for param in program.params)
        self._pack = struct.Struct("Q" * (len(Field) + arrays) + "".join(map(_word, self.sizes))).pack

    def with_constants(self, arrays: Sequence[nd.NDArray]) -> Self:
        bound = super().with_constants(arrays)
        bound._pass = None
        return bound

    def __call__(self, *args: Any) -> None:
        last = self._pass
        if last is not None and (not last.workers or last.workers == threads.get_num_threads()):
            arena = scratch.borrow(last.arena_bytes) if last.arena_bytes else None
            status = np.zeros(2, np.int64) if self.compiled.sites else None
            ran = last.gate(last.words, arena, status, *args) or last.gate(last.words, arena, status, *_unwrapped(args))
            if arena is not None:
                scratch.give_back(arena)
            if ran:
                return None if status is None else self._raise_if_failed(status)
        call = self.bind(args)
        self._repeat(call, 1, _unwrapped(args))
        call.finish()

    def run(self, call: Arguments) -> None:
        self._repeat(call, 1)

    def measure(self, call: Arguments, number: int) -> float:
        return self._repeat(call, number)

    def _repeat(self, call: Arguments, number: int, given: Sequence[Any] = ()) -> float:
        """Run `number` times, and return the seconds taken. If the `given` arguments needed no copy, issue a pass."""
        compiled, values = self.compiled, tuple([call.sizes[var] for var in self.sizes])
        workers = threads.get_num_threads() if compiled.launcher else 0
        layout, size = compiled.layout(values, workers) if compiled.layout else (None, 0)
        arena, status = scratch.borrow(size) if size else None, np.zeros(2, np.int64)
        fields = id(arena), id(status), workers, compiled.launcher, id(layout), id(self.externs.addresses)
        frame, entry = self._pack(*fields, *map(id, call.arrays.values()), *values), compiled.entry
        done, seconds = 0, 0.0
        while done < number and not status[0]:  # in batches short enough to interrupt
            batch = min(number - done, int(done * _LONGEST_BATCH / seconds) + 1 if seconds else 1)
            start = time.perf_counter()
            entry(frame, 0, batch)
            done, seconds = done + batch, seconds + time.perf_counter() - start
        if arena is not None:
            scratch.give_back(arena)
        self._raise_if_failed(status)
        used = [call.arrays.get(param) for param in self.program.params]  # type: ignore[arg-type]
        if given and all(a is b or (b is None and isinstance(a, Number)) for a, b in zip(given, used, strict=False)):
            words, alive = gate.issue(compiled.address, frame, self.signature, given)
            self._pass = gate.Pass(gate.gate(), words, workers, size, (alive, layout))
        return seconds

    def _raise_if_failed(self, status: Any) -> None:
        if status[0]:
            node = self.compiled.sites[status[0] - 1][0]
            if error := self.externs.error_of(status):
                raise error
            assert isinstance(node, Checked)
            raise RunError(*node.fault.explain(status[1:].view(_word(node))[0]))

    def sources(self) -> Mapping[str, Callable[[], str]]:
        return {"llvm": partial(self._listing, "llvm"), "asm": partial(self._listing, "asm"), "python": self._python}

    def _listing(self, kind: str) -> str:
        return str(jit.listing(kind, *translate(self.program, self.sizes, self.machine).texts(), self.machine))

    def _python(self) -> str:
        from tekit.backends.python_source import njit_source

        return njit_source(self.program)
