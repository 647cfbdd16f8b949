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
from typing import Literal, Self, TypeVar

import numpy as np

from tekit.backends.cpu import calls, cancellation, jit, scratch, threads
from tekit.backends.cpu.calls import Words
from tekit.backends.cpu.cancellation import CANCELLED
from tekit.backends.cpu.entry import runs_on_a_cpu, translate
from tekit.backends.cpu.frames import ENTRY, Field
from tekit.backends.cpu.gate import CachedCall
from tekit.backends.cpu.machine import Machine
from tekit.backends.cpu.polls import is_idempotent, time_depends_on_data
from tekit.errors import Location, RunError
from tekit.ir.dtypes import FLOATS
from tekit.ir.expr import Call, Checked, Expr, Var
from tekit.ir.fingerprint import Fingerprint
from tekit.ir.stmt import Buffer, Program
from tekit.passes.pipelines import cpu_passes
from tekit.runtime import nd
from tekit.runtime.arguments import Arguments, unwrapped
from tekit.runtime.function import Function
from tekit.runtime.interrupts import delaying_forks
from tekit.runtime.target import Target

_Result = TypeVar("_Result")
_Entry = ctypes.CFUNCTYPE(None, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64)  # lets go of the GIL while it runs
_CACHE_SIZE = 256
_SHORT_CALL = 0.01  # seconds; after such a call, the next with the same sizes is expected to be short too
_NEVER_FAILS = np.zeros(2, np.int64)  # the status of short calls of programs with nothing to check


@dataclass(frozen=True)
class Compiled:
    """Machine code, which serves every program with the same fingerprint."""

    address: int
    entry: Callable[[bytes, int, int], None]
    launcher: int
    sites: list[tuple[Checked | Call, Location | None]]
    layout: Callable[[tuple[float, ...], int], tuple[Words, int]] | None  # of the arena, from the sizes and the threads
    time_depends_on_data: bool
    is_idempotent: bool


@dataclass(frozen=True, slots=True)
class _FastPath:
    """What the last checked call leaves for later ones like it."""

    call: CachedCall
    workers: int  # 0 if the program is serial
    arena_bytes: int
    layout: Words | None  # the frame points at it
    was_short: bool
    needs_status: bool  # since a call may fail, or be cancelled


_cache: OrderedDict[Hashable, Compiled] = OrderedDict()
_cache_lock = threading.Lock()


def _find_or_compile(program: Program, machine: Machine) -> tuple[Compiled, list[Var]]:
    """The machine code, and the sizes and scalars in the order that it takes them."""
    fingerprint = Fingerprint()
    key = fingerprint.of(program.params, program.body), machine, calls.lines_that_call(program)
    sizes = fingerprint.sizes
    compiled = _cache.get(key) or _compile(program, sizes, machine)
    with delaying_forks(), _cache_lock:
        _cache[key] = compiled
        _cache.move_to_end(key)
        if len(_cache) > _CACHE_SIZE:
            _cache.popitem(last=False)
    return compiled, sizes


def _compile(program: Program, sizes: list[Var], machine: Machine) -> Compiled:
    module = translate(program, sizes, machine)
    arena = module.arena

    @lru_cache(maxsize=16)
    def layout(values: tuple[float, ...], workers: int) -> tuple[Words, int]:
        return arena.layout(dict(zip(sizes, values, strict=True)), workers)

    if not any(buffer.size.free for slot in arena.slots for buffer in slot.buffers):
        layout((0,) * len(sizes), 1)  # refuse now what no call could hold
    address = jit.load(ENTRY, *module.texts())
    return Compiled(
        address,
        _Entry(address),
        threads.launcher() if module.is_parallel else 0,
        module.sites,
        layout if arena.slots else None,
        time_depends_on_data(program),
        is_idempotent(program),
    )


def _struct_code(scalar: Expr) -> str:
    """How a scalar's word is packed."""
    if scalar.type in FLOATS:
        return "d"
    return "Q" if scalar.type == "uint64" else "q"


class CpuFunction(Function):
    """A function that runs as machine code in this process."""

    def __init__(self, program: Program, target: Target, machine: Machine) -> None:
        runs_on_a_cpu(program)
        super().__init__(program, target, pipeline=cpu_passes(machine.vector_bytes, machine.features))
        self.machine = machine
        self.compiled, self.sizes = _find_or_compile(program, machine)
        self.externs = calls.Table(self.compiled.sites)
        self._fast_path: _FastPath | None = None
        arrays = sum(isinstance(param, Buffer) for param in program.params)
        self._pack = struct.Struct("Q" * (len(Field) + arrays) + "".join(map(_struct_code, self.sizes))).pack

    def with_constants(self, arrays: Sequence[nd.NDArray]) -> Self:
        bound = super().with_constants(arrays)
        bound._fast_path = None
        return bound

    def __call__(self, *args: object) -> None:
        fast = self._fast_path
        if fast is not None and (not fast.workers or fast.workers == threads.get_num_threads()):
            arena = scratch.borrow(fast.arena_bytes) if fast.arena_bytes else None
            if fast.needs_status:
                ran = self._run_cached(fast, arena, args)
            else:
                gate, words = fast.call.gate, fast.call.words
                ran = gate(words, arena, _NEVER_FAILS, *args) or gate(words, arena, _NEVER_FAILS, *unwrapped(args))
            if arena is not None:
                scratch.give_back(arena)
            if ran:
                return
        views = unwrapped(args)
        call = self.bind(views)
        self._repeat(call, 1, views)
        call.finish()

    def _run_cached(self, fast: _FastPath, arena: scratch.Arena | None, args: Sequence[object]) -> bool:
        """Run through the gate, and return False if the call is still to be made."""
        gate, words, status = fast.call.gate, fast.call.words, np.zeros(2, np.int64)

        def enter() -> bool:
            return gate(words, arena, status, *args) or gate(words, arena, status, *unwrapped(args))

        if fast.was_short and not self.compiled.time_depends_on_data:
            ran = enter()
        elif fast.was_short and self.compiled.is_idempotent:
            statuses = cancellation.on_deadline()
            try:
                statuses[id(status)] = status
                ran = enter()
            finally:
                del statuses[id(status)]
        else:
            return self._run_cancellably(enter, status)
        site = status.item(0)
        if site > 0:
            self._raise_fault(site, status)
        return ran and site != CANCELLED

    def run(self, call: Arguments) -> None:
        self._repeat(call, 1)

    def measure(self, call: Arguments, number: int) -> float:
        return self._repeat(call, number)

    def _repeat(self, call: Arguments, number: int, given: Sequence[object] = ()) -> float:
        """Run `number` times, and return the seconds taken. If the `given` arguments needed no copy, cache the call."""
        compiled = self.compiled
        values = tuple([call.sizes[var] for var in self.sizes])
        workers = threads.get_num_threads() if compiled.launcher else 0
        layout, arena_bytes = compiled.layout(values, workers) if compiled.layout else (None, 0)
        arena = scratch.borrow(arena_bytes) if arena_bytes else None
        status = np.zeros(2, np.int64)
        fields = id(arena), id(status), workers, compiled.launcher, id(layout), id(self.externs.rows)
        frame = self._pack(*fields, *map(id, call.arrays.values()), *values)

        def timed() -> float:
            start = time.perf_counter()
            compiled.entry(frame, 0, number)
            return time.perf_counter() - start

        seconds = self._run_cancellably(timed, status)
        if arena is not None:
            scratch.give_back(arena)
        if given and self._are_used_in_place(given, call):
            was_short = seconds < _SHORT_CALL
            needs_status = not was_short or compiled.time_depends_on_data or bool(compiled.sites)
            cached = CachedCall(compiled.address, frame, self.signature, given)
            self._fast_path = _FastPath(cached, workers, arena_bytes, layout, was_short, needs_status)
        return seconds

    def _are_used_in_place(self, given: Sequence[object], call: Arguments) -> bool:
        return all(
            value is call.arrays[param] if isinstance(param, Buffer) else isinstance(value, Number)
            for param, value in zip(self.signature.params, given, strict=False)
        )

    def _run_cancellably(self, enter: Callable[[], _Result], status: Words) -> _Result:
        """Enter the machine code, and raise whatever ends it early."""

        def work() -> _Result:
            try:
                result = enter()
            finally:
                error = self.externs.take_error(status)
            if error:  # raised here, since `cancellation` must see an interrupt that landed in a registered function
                raise error
            return result

        self.externs.refresh()
        result = cancellation.run(work, partial(self._cancel, status, threading.get_ident()))
        if site := status.item(0):
            self._raise_fault(site, status)
        return result

    def _raise_fault(self, site: int, status: Words) -> None:
        node = None if site == CANCELLED else self.compiled.sites[site - 1][0]
        if isinstance(node, Checked):
            raise RunError(*node.fault.explain(status[1:].view(_struct_code(node))[0]))
        raise KeyboardInterrupt  # a registered function has swallowed the interrupt itself

    def _cancel(self, status: Words, caller: int) -> None:
        status[0] = CANCELLED
        self.externs.stop_python(status, caller)

    def sources(self) -> Mapping[str, Callable[[], str]]:
        return {"llvm": partial(self._listing, "llvm"), "asm": partial(self._listing, "asm"), "python": self._python}

    def _listing(self, kind: Literal["llvm", "asm"]) -> str:
        return jit.listing(kind, *translate(self.program, self.sizes, self.machine).texts(), self.machine)

    def _python(self) -> str:
        from tekit.backends.python_source import njit_source

        return njit_source(self.program)
