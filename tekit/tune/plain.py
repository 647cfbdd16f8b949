"""A template's arguments and a knob's values as JSON data, which is how a log knows them again."""

from __future__ import annotations

import hashlib
import inspect
import json
from collections.abc import Mapping, Sequence
from types import CodeType
from typing import Any

import numpy as np

from tekit.dsl.tensor import Tensor
from tekit.ir.expr import Const


def plain(value: Any) -> Any:
    """Tuples become lists, a tensor its shape and type, a function its name, and anything unknown its repr."""
    match value:
        case np.generic():
            return plain(value.item())
        case None | bool() | int() | float() | str():
            return value
        case list() | tuple() | range():
            return [plain(each) for each in value]
        case Const():
            return value.value
        case Tensor():
            return ["TENSOR", plain(value.shape), value.dtype]
        case Mapping():
            return {str(key): plain(value[key]) for key in sorted(value, key=str)}
        case set() | frozenset():
            return sorted(map(plain, value), key=str)
        case np.dtype():
            return value.name
        case np.ndarray():
            return ["ARRAY", list(value.shape), value.dtype.name, hashlib.sha256(value.tobytes()).hexdigest()[:16]]
    name = getattr(value, "__qualname__", None)
    if name and "<lambda>" in name:
        return f"<lambda {hashlib.sha256(repr(code_of(value)).encode()).hexdigest()[:8]}>"
    return name or repr(value)


def code_of(function: Any) -> Any:
    """A function's code, in a form that stays the same when it only moves to another line."""

    def words(code: CodeType) -> list[Any]:
        return [
            code.co_code.hex(),
            code.co_names,
            [words(c) if isinstance(c, CodeType) else plain(c) for c in code.co_consts],
        ]

    code = getattr(inspect.unwrap(function), "__code__", None)
    return code and words(code)


def workload_key(workload: Sequence[Any]) -> str:
    """One string for a template's name and arguments."""
    return json.dumps(plain(workload), sort_keys=True)
