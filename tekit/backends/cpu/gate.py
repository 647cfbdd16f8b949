"""The fast path, for a call with the same types, shapes and scalars as the one before.

Checking arguments in Python takes longer than a small kernel runs. So a checked call is recorded as a list of
guards, as in an inline cache. gate.ll tests a later call against them, fills in the frame and runs the program.
"""

from __future__ import annotations

import ctypes
import struct
from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from tekit.backends.cpu import jit
from tekit.backends.cpu.frames import Field
from tekit.ir.stmt import Buffer
from tekit.runtime import internals
from tekit.runtime.arguments import Signature

_FASTCALL = 0x80  # Python's convention for a built-in function that takes an array of arguments


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


_method = _MethodDef(b"gate", None, _FASTCALL, None)


@cache
def _gate() -> Callable[..., bool]:
    """gate.ll as a built-in function, which Python calls several times faster than a ctypes one."""
    _method.code = jit.load_file("gate", "gate.ll", internals.ARRAY_LAYOUT)
    prototype = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
    new_function = prototype(("PyCFunction_NewEx", ctypes.pythonapi))
    function: Callable[..., bool] = new_function(ctypes.addressof(_method), None, None)
    return function


class CachedCall:
    """A checked call. `gate(words, arena, status, *args)` runs another like it, or returns False."""

    def __init__(self, entry: int, frame: bytes, signature: Signature, args: Sequence[object]) -> None:
        self.gate = _gate()
        self._alive: list[object] = []  # all that the words point at
        guards: list[int] = []
        word = len(Field)
        for param, value in zip(signature.params, args, strict=False):  # constants come last, and are in the frame
            if isinstance(param, Buffer):
                assert isinstance(value, np.ndarray)
                is_written = param in signature.written
                flags = internals.CONTIGUOUS | internals.ALIGNED | (internals.WRITEABLE if is_written else 0)
                shape = self._address_of(value.shape)
                guards += [word, self._id_of(value.dtype), flags, value.nbytes, is_written, value.ndim, shape]
                word += 1
            else:  # numbers never change, so the same object is the same number
                guards += [0, self._id_of(value), 0, 0, 0, 0, 0]
        words = struct.unpack(f"{len(frame) // 8}q", frame)
        header = [entry, len(args), self._address_of(guards), len(words), self._address_of(words), id(np.ndarray)]
        self.words = np.array(header, np.int64)

    def _id_of(self, value: object) -> int:
        self._alive.append(value)
        return id(value)

    def _address_of(self, words: Sequence[int]) -> int:
        array = np.array(words, np.int64)
        self._alive.append(array)
        return array.ctypes.data
