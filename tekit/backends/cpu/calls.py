"""Let machine code call a function that was written in Python: compiled by numba if it can be, else as it is.

A call passes a block of 64-bit words: the result, the address of the status, and then each operand. A number is
one word. A window is the address of its first element, and for each side an extent and a stride in bytes.
"""

from __future__ import annotations

import ctypes
import inspect
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from functools import lru_cache
from types import ModuleType
from typing import Any

import numba
import numpy as np

from tekit.backends import externs
from tekit.backends.cpu import jit
from tekit.errors import Location
from tekit.ir.dtypes import FLOATS, HANDLE, INDEX, numpy_type
from tekit.ir.expr import Call, Checked, Expr, Text, Window
from tekit.ir.rewrite import nodes
from tekit.ir.stmt import Program, compact_strides
from tekit.ir.visit import expressions, walk

_Callback = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)
_RESULT, _STATUS, _OPERANDS = 0, 1, 2


def lines_that_call(program: Program) -> tuple[Location | None, ...]:
    """The user's lines that make calls, which an error must be able to point at."""
    return tuple(
        stmt.origin.location
        for stmt in walk(program)
        if any(type(node) is Call for node in nodes([expr for expr in expressions(stmt) if expr.reads]))
    )


def _laid_out(call: Call) -> Iterator[tuple[Expr, int, int]]:
    """Each operand, with its first word and the one after its last."""
    at = _OPERANDS
    for arg in call.args:
        first, at = (
            at,
            at + (1 + 2 * max(len(arg.shape), 1) if isinstance(arg, Window) else 0 if isinstance(arg, Text) else 1),
        )
        yield arg, first, at


class Table:
    """For each of a program's calls, the address that it goes to, and one that says why if that fails."""

    def __init__(self, sites: Sequence[tuple[Checked | Call, Location | None]]) -> None:
        self.addresses = np.zeros((len(sites), 2), np.uint64)
        self._errors: dict[int, BaseException] = {}  # by the status of the call that they ended
        self._alive: list[object] = []
        compiled: dict[Hashable, Any] = {}
        for number, (call, location) in enumerate(sites):
            if isinstance(call, Call):
                function = externs.lookup(call.name, location)
                places = tuple([first for _, first, _ in _laid_out(call)])
                key = function, tuple([_numba_type(arg) for arg in call.args]), places, call.type
                if key not in compiled:
                    compiled[key] = _compiled(*key, _surroundings(function))
                self.addresses[number] = self._addresses(call, function, location, compiled[key])

    def error_of(self, status: Any) -> BaseException | None:
        """What a function raised, if that is why the call with this status ended."""
        return self._errors.pop(status.ctypes.data, None)

    def _addresses(self, call: Call, function: Callable[..., Any], location: Location | None, fast: Any) -> list[int]:
        count = max([end for _, _, end in _laid_out(call)], default=_OPERANDS)

        def in_python(block: int) -> int:
            words = np.ctypeslib.as_array((ctypes.c_int64 * count).from_address(block))
            try:
                operands = [_operand(arg, words[first:end]) for arg, first, end in _laid_out(call)]
                result = externs.run(call, function, operands, location)
                if fast:  # numba cannot say what it caught, so the function has run again to tell us
                    raise externs.failure(call.name, RuntimeError("it fails only when numba compiles it"), location)
            except BaseException as error:  # an interrupt too: nothing can pass through the machine code
                self._errors.setdefault(int(words[_STATUS]), error)
                return 1
            words[_RESULT] = np.float64(result).view(np.int64) if call.type in FLOATS else result.astype(np.int64)
            return 0

        callback = _Callback(in_python)
        address = ctypes.cast(callback, ctypes.c_void_p).value or 0
        self._alive += [callback, fast]
        return [fast.address, address] if fast else [address, 0]


def _operand(arg: Expr, words: Any) -> Any:
    if isinstance(arg, Text):
        return arg.value
    if isinstance(arg, Window):
        address, *sides = words.tolist()
        dtype, shape, strides = np.dtype(arg.source.dtype), sides[::2], sides[1::2]
        reach = sum([(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]) + dtype.itemsize
        memory = np.asarray((ctypes.c_byte * (reach if all(shape) else 0)).from_address(address)).view(dtype)
        return externs.window_of(memory, 0, shape, [stride // dtype.itemsize for stride in strides], arg.access)
    return (
        int(words[0])
        if arg.type == INDEX
        else (words.view(np.float64) if arg.type in FLOATS else words).astype(arg.type)[0]
    )


def _is_compact(window: Window) -> bool:
    return all(a is b for a, b in zip(window.strides, compact_strides(window.shape), strict=True))


def _numba_type(arg: Expr) -> Any:
    """None for a string or a float16, which go to Python."""
    type = arg.source.dtype if isinstance(arg, Window) else arg.type
    if type in (HANDLE, "float16"):
        return None
    element = numba.from_dtype(numpy_type(type))
    if not isinstance(arg, Window):
        return element
    return numba.types.Array(element, len(arg.shape) or 1, "C" if _is_compact(arg) else "A", "w" not in arg.access)


def _surroundings(function: Callable[..., Any]) -> Hashable:
    """The outside values that numba freezes into `function`: a new object each time, if they may have changed."""
    function = getattr(function, "py_func", function)
    if not inspect.isfunction(function):
        return None
    codes = [function.__code__]
    for code in codes:
        codes += [each for each in code.co_consts if inspect.iscode(each)]
    seen = [function.__globals__.get(name) for code in codes for name in code.co_names]
    seen += [cell.cell_contents for cell in function.__closure__ or ()]
    fixed = (int, float, str, np.number, type(None), ModuleType)
    return tuple([each if isinstance(each, fixed) or callable(each) else object() for each in seen])


@lru_cache(maxsize=64)
def _compiled(
    function: Callable[..., Any], operands: tuple[Any, ...], places: tuple[int, ...], type: str, surroundings: Hashable
) -> Any:
    """`function` as a C function of a block, or None if numba cannot give it the meaning that it has in Python."""
    function, types = getattr(function, "py_func", function), numba.types
    if None in operands or type == "float16" or not inspect.isfunction(function):
        return None
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            compiled = numba.njit(operands, boundscheck=True, error_model="numpy")(function)
    except Exception:  # numba refuses in many ways, and Python will say if the function itself is at fault
        return None
    returned = compiled.nopython_signatures[0].return_type
    # numba's casts from a float to an integer do not saturate.
    castable = (types.NoneType, types.Boolean, types.Integer, *([types.Float] if type in FLOATS else []))
    return jit.adapter(compiled, places, numba.from_dtype(np.dtype(type))) if isinstance(returned, castable) else None
