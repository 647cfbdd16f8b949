"""A quick way in for a call that is just like an earlier one.

Checking arguments in Python takes ten microseconds, which is longer than a small kernel runs. So a call that
passes leaves a pass: the types, shapes and scalars that it had. gate.ll compares later calls with that.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from functools import cache
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

from tekit.backends.arguments import Signature
from tekit.backends.cpu import jit
from tekit.backends.cpu.frames import DATA_OFFSET, Field
from tekit.ir.stmt import Buffer

_CONTIGUOUS, _ALIGNED, _WRITEABLE = 0x1, 0x100, 0x400  # NumPy's flags
_FASTCALL = 0x80  # Python's convention for a built-in function that takes an array of arguments


class _Method(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), ("code", ctypes.c_void_p), ("flags", ctypes.c_int), ("doc", ctypes.c_char_p))


_method = _Method(b"gate", None, _FASTCALL, None)


@cache
def gate() -> Callable[..., bool]:
    """The function in gate.ll."""
    text = files(__package__).joinpath("gate.ll").read_text(encoding="utf-8")
    for name in ("PyEval_SaveThread", "PyEval_RestoreThread", "PyBool_FromLong"):
        jit.define_symbol(name, ctypes.cast(ctypes.pythonapi[name], ctypes.c_void_p).value or 0)
    _method.code = jit.load("gate", text.replace("HEAD", str(DATA_OFFSET - 8)))
    make = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)
    function: Callable[..., bool] = make(("PyCFunction_NewEx", ctypes.pythonapi))(ctypes.addressof(_method), None, None)
    return function


class Pass(NamedTuple):
    gate: Callable[..., bool]
    words: Any  # what the gate reads
    workers: int
    arena_bytes: int
    alive: object  # all that the words point at


def issue(entry: int, frame: bytes, signature: Signature, args: Sequence[Any]) -> tuple[Any, object]:
    """The words of a pass for calls like this one, and the objects that must outlive them."""
    shapes: list[int] = []
    rules, alive, word = [], [], len(Field)
    for param, value in zip(signature.params, args, strict=False):
        if isinstance(param, Buffer):
            is_written, dtype = param in signature.written, value.dtype
            flags = _CONTIGUOUS | _ALIGNED | _WRITEABLE * is_written
            rules.append([word, id(dtype), flags, value.nbytes, is_written, value.ndim, len(shapes)])
            shapes += value.shape
            word += 1
        else:  # numbers never change, so the same object is the same number
            rules.append([0, id(value), 0, 0, 0, 0, 0])
        alive.append(dtype if isinstance(param, Buffer) else value)
    words = np.empty(6 + 7 * len(rules) + len(shapes) + len(frame) // 8, np.int64)
    rules_at = words.ctypes.data + 6 * 8
    shapes_at = rules_at + 7 * 8 * len(rules)
    head = [entry, len(rules), rules_at, len(frame) // 8, shapes_at + 8 * len(shapes), id(np.ndarray)]
    listed = [number for *rule, first in rules for number in (*rule, shapes_at + 8 * first)]
    words[:] = [*head, *listed, *shapes, *memoryview(frame).cast("q")]
    return words, alive
