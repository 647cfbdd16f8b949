"""Let machine code call a registered function: directly if numba has compiled it, and else as Python.

A call passes a block of 64-bit words: the result, the address of the status, its `Callback`, and then each operand.
A number is one word. A window is the address of its first element, and for each side an extent and a stride in bytes.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Sequence
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Literal

import numpy as np
from numpy.typing import NDArray

from tekit.backends.cpu import jit
from tekit.backends.cpu.polls import makes_a_call
from tekit.errors import Location, RunError
from tekit.ir.dtypes import FLOATS, HANDLE, numpy_type
from tekit.ir.expr import Call, Checked, Expr, Text, Window
from tekit.ir.stmt import Program, compact_strides
from tekit.ir.visit import walk
from tekit.runtime import externs, internals
from tekit.runtime.externs import Operand
from tekit.runtime.interrupts import delaying_forks, raise_in
from tekit.runtime.jitted import Jitted

if TYPE_CHECKING:
    from numba.core.ccallback import CFunc
    from numba.core.dispatcher import Dispatcher
    from numba.core.types import Type

Words = NDArray[np.int64]

_RESULT, _STATUS, _OPERANDS = 0, 1, 3  # places in a block


def lines_that_call(program: Program) -> tuple[Location | None, ...]:
    """The user's lines that make calls, which an error must be able to point at."""
    return tuple(stmt.origin.location for stmt in walk(program) if makes_a_call(stmt))


class _Cancelled(BaseException):
    """Ends a function in a thread that the interrupt itself does not reach."""


class Callback:
    """One place where a program calls a function. callback.ll calls `run`, and `note_error` if that raises."""

    def __init__(self, call: Call, location: Location | None) -> None:
        self.call = call
        self.location = location
        self.function = externs.lookup(call.name, location)
        self.compiled: CFunc | None = None
        self.errors: dict[int, BaseException] = {}  # by the address of the status of the call that each ended
        self.running: dict[int, int] = {}  # for each thread that is in the function, the address of its call's status
        self.places = [_OPERANDS]  # each operand's first word, and last the block's length
        for arg in call.args:
            self.places.append(self.places[-1] + _word_count(arg))

    def run(self, block: int) -> None:
        words, thread = self._words(block), threading.get_ident()
        operands = [_operand(arg, words[at:]) for arg, at in zip(self.call.args, self.places[:-1], strict=True)]
        try:
            self.running[thread] = int(words[_STATUS])
            result = externs.run(self.call, self.function, operands, self.location)
        finally:
            self.running.pop(thread, None)
        if self.compiled:  # It has failed in machine code, which cannot say why, and has run again to tell us.
            raise externs.failure(self.call.name, RuntimeError("it failed once, but not again"), self.location)
        if self.call.type in FLOATS:
            words.view(np.float64)[_RESULT] = result
        else:
            words[_RESULT] = result.astype(np.int64)

    def note_error(self, block: int, error: BaseException) -> None:
        if not isinstance(error, _Cancelled):
            self.errors.setdefault(int(self._words(block)[_STATUS]), error)

    def _words(self, block: int) -> Words:
        return np.asarray((ctypes.c_int64 * self.places[-1]).from_address(block), np.int64)


class Table:
    """A row for each site that can fail: the address to call, one that says why that failed, and the callback."""

    def __init__(self, sites: Sequence[tuple[Checked | Call, Location | None]]) -> None:
        self.rows = np.zeros((len(sites), 3), np.uint64)
        self.callbacks = {
            number: Callback(node, location) for number, (node, location) in enumerate(sites) if isinstance(node, Call)
        }
        for number, callback in self.callbacks.items():
            self.rows[number] = _call_python(), 0, id(callback)
        self.refresh()

    def refresh(self) -> None:
        """Point each call of an `@njit` function at code that has today's values of what it reads."""
        for number, callback in self.callbacks.items():
            if isinstance(callback.function, Jitted):
                compiled = _adapter(callback.function.current(), callback)
                if compiled is not callback.compiled:
                    callback.compiled = compiled
                    if compiled and compiled.address:
                        self.rows[number, :2] = compiled.address, _call_python()
                    else:
                        self.rows[number, :2] = _call_python(), 0

    def stop_python(self, status: Words, caller: int) -> None:
        """Interrupt the functions that other threads are running for one call. Its caller has its own interrupt."""
        for callback in self.callbacks.values():
            for thread, address in list(callback.running.items()):
                if address == status.ctypes.data and thread != caller:
                    raise_in(thread, _Cancelled)

    def take_error(self, status: Words) -> BaseException | None:
        """What the functions raised in the call with this status: an interrupt, or else the error that ended it."""
        errors = {number + 1: each.errors.pop(status.ctypes.data, None) for number, each in self.callbacks.items()}
        interrupts = [error for error in errors.values() if error and not isinstance(error, RunError)]
        return interrupts[0] if interrupts else errors.get(int(status[0]))


@cache
def _call_python() -> int:
    return jit.load_file("call_python", "callback.ll")


def _word_count(arg: Expr) -> int:
    if isinstance(arg, Window):
        return 1 + 2 * max(len(arg.shape), 1)
    return 0 if isinstance(arg, Text) else 1


def _operand(arg: Expr, words: Words) -> Operand:
    """The operand that starts at the first of `words`."""
    if isinstance(arg, Text):
        return arg.value
    if not isinstance(arg, Window):
        wide = words.view(np.float64) if arg.type in FLOATS else words
        number: np.generic = wide[0].astype(numpy_type(arg.type))
        return number
    address, *sides = words[: _word_count(arg)].tolist()
    dtype, shape, strides = np.dtype(arg.source.dtype), sides[::2], sides[1::2]
    last = sum([(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)])
    length = last + dtype.itemsize if all(shape) else 0
    memory = np.asarray((ctypes.c_byte * length).from_address(address)).view(dtype)
    return externs.window_of(memory, 0, shape, [stride // dtype.itemsize for stride in strides], arg.access)


def _adapter(dispatcher: Dispatcher, callback: Callback) -> CFunc | None:
    """None if the call must go through Python: strings and float16 have no place in numba's words."""
    call = callback.call
    dtypes = [arg.source.dtype if isinstance(arg, Window) else arg.type for arg in call.args]
    if HANDLE in dtypes or "float16" in [*dtypes, call.type]:
        return None
    operands = tuple([_numba_type(arg, dtype) for arg, dtype in zip(call.args, dtypes, strict=True)])
    return _compile(dispatcher, operands, tuple(callback.places[:-1]), call.type)


def _numba_type(arg: Expr, dtype: str) -> Type:
    import numba

    element: Type = numba.from_dtype(numpy_type(dtype))
    if not isinstance(arg, Window):
        return element
    is_compact = all(a is b for a, b in zip(arg.strides, compact_strides(arg.shape), strict=True))
    layout: Literal["C", "A"] = "C" if is_compact else "A"
    return numba.types.Array(element, len(arg.shape) or 1, layout, readonly="w" not in arg.access)


@lru_cache(maxsize=64)
def _compile(dispatcher: Dispatcher, operands: tuple[Type, ...], places: tuple[int, ...], dtype: str) -> CFunc | None:
    import numba

    with delaying_forks():
        try:
            returned = internals.return_type(dispatcher, operands)
        except Exception:  # numba refuses in many ways. A call through Python reports it, just as the simulator does.
            return None
        is_whole = isinstance(returned, numba.types.NoneType | numba.types.Boolean | numba.types.Integer)
        # Python converts a float to an integer, since numba's cast does not saturate.
        if is_whole or (isinstance(returned, numba.types.Float) and dtype in FLOATS):
            return internals.adapter(dispatcher, operands, places, numba.from_dtype(np.dtype(dtype)))
        return None
