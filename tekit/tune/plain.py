"""A template's arguments and a knob's values as JSON data, which is how a log knows them again."""

from __future__ import annotations

import functools
import hashlib
import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from types import CodeType

import numpy as np

from tekit.dsl.tensor import Tensor
from tekit.ir.expr import Const
from tekit.tune.fingerprint import digest, fingerprint


def plain(value: object, name_of: Callable[[object], str] | None = None) -> object:
    """Tuples become lists and a tensor its shape and type. A function, or anything else, becomes its name."""
    inner = functools.partial(plain, name_of=name_of)
    match value:
        case np.generic():
            return plain(value.item())
        case None | bool() | int() | float() | str():
            return value
        case list() | tuple() | range():
            return [inner(each) for each in value]
        case Const():
            return value.value
        case Tensor():
            return ["TENSOR", plain(value.shape), value.dtype]
        case Mapping():
            return {str(key): inner(value[key]) for key in sorted(value, key=str)}
        case set() | frozenset():
            return sorted(map(inner, value), key=str)
        case np.dtype():
            return value.name
        case np.ndarray():
            return ["ARRAY", list(value.shape), value.dtype.name, hashlib.sha256(value.tobytes()).hexdigest()[:16]]
    return (name_of or _name)(value)


def _name(value: object) -> str:
    name: str = getattr(value, "__qualname__", "")
    if "<lambda>" in name:
        return f"<lambda {digest(repr(code_of(value)), 8)}>"
    text = name or repr(value)
    # An address means nothing to another process.
    return f"<{type(value).__name__} {fingerprint(value)[-8:]}>" if " at 0x" in text else text


def knob_value(value: object) -> object:
    """`plain`, where the functions that one `def` or `lambda` makes differ by a tag, as in "scaled #8fb04a63"."""

    def tagged_name(value: object) -> str:
        captured = [getattr(value, name, None) for name in ("__closure__", "__defaults__", "__kwdefaults__")]
        return f"{_name(value)} #{fingerprint(value)[-8:]}" if any(captured) else _name(value)

    return plain(value, tagged_name)


def code_of(function: object) -> list[object] | None:
    """A function's code, in a form that stays the same when it only moves to another line."""

    def words(code: CodeType) -> list[object]:
        return [
            code.co_code.hex(),
            code.co_names,
            [words(c) if isinstance(c, CodeType) else plain(c) for c in code.co_consts],
        ]

    code = getattr(inspect.unwrap(function), "__code__", None) if callable(function) else None
    return None if code is None else words(code)


def workload_key(workload: Sequence[object]) -> str:
    """One string for a template's name and arguments."""
    return json.dumps(plain(workload), sort_keys=True)
