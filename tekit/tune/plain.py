"""A template's arguments and a knob's values as JSON data, which is how a log knows them again."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping, Sequence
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
        return (
            f"{name}:{hashlib.sha256(value.__code__.co_code + repr(value.__code__.co_consts).encode()).hexdigest()[:8]}"
        )
    return name or repr(value)


def workload_key(name: str, args: Sequence[Any]) -> str:
    """One string for a template and its arguments."""
    return json.dumps([name, *plain(args)], ensure_ascii=False)
