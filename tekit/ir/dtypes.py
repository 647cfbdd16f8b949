"""The types of values, and which type two mixed ones make.

Beside NumPy's types there is `index`: an integer made from axes and sizes. Its arithmetic is
exact, so it can be rearranged freely, and it wraps only when it becomes data. Users see it as int32.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from tekit.errors import DefinitionError

INDEX = "index"
BOOL = "bool"
HANDLE = "handle"

SIGNED = {"int8": 8, "int16": 16, "int32": 32, "int64": 64}
UNSIGNED = {"uint8": 8, "uint16": 16, "uint32": 32, "uint64": 64}
FLOATS = {"float16": 16, "float32": 32, "float64": 64}
INTEGERS = SIGNED | UNSIGNED | {INDEX: 64}
BITS = {BOOL: 8} | INTEGERS | FLOATS

Bound = Any  # an int, or an infinite float
UNBOUNDED = (-math.inf, math.inf)
LIMITS: dict[str, tuple[Bound, Bound]] = {
    **{name: (-(1 << bits - 1), (1 << bits - 1) - 1) for name, bits in SIGNED.items()},
    **{name: (0, (1 << bits) - 1) for name, bits in UNSIGNED.items()},
    **dict.fromkeys([*FLOATS, INDEX, HANDLE], UNBOUNDED),
    BOOL: (0, 1),
}

_ALIASES = {"float": "float32", "int": "int32", "uint": "uint32", "uint1": BOOL}


def parse(dtype: Any) -> str:
    """The name of a data type given as a string or as NumPy spells it."""
    is_numpy = isinstance(dtype, np.dtype) or (isinstance(dtype, type) and issubclass(dtype, np.generic))
    name = np.dtype(dtype).name if is_numpy else dtype.__name__ if isinstance(dtype, type) else str(dtype)
    name = _ALIASES.get(name, name)
    if name not in BITS or name == INDEX:
        known = ", ".join(known for known in BITS if known != INDEX)
        raise DefinitionError(f"{dtype!r} is not a data type that tekit has.", f"Use one of {known}.")
    return name


def stored(type: str) -> str:
    """The type that a value has once it is data."""
    return "int32" if type == INDEX else type


def numpy_type(type: str) -> np.dtype[Any]:
    """The NumPy type that holds every value of `type`."""
    return np.dtype("int64" if type == INDEX else type)


def size_of(type: str) -> int:
    """Bytes per element."""
    return BITS[type] // 8


def wrap(value: int, type: str) -> int:
    """`value` as two's complement leaves it in an integer type."""
    lo, hi = LIMITS[type]
    return value if lo <= value <= hi else int((value - lo) % (hi - lo + 1) + lo)


def holds_all_of(wide: str, narrow: str) -> bool:
    """Whether every value of one type is exactly a value of another."""
    if wide in FLOATS and narrow in FLOATS:
        return BITS[wide] >= BITS[narrow]
    return wide not in FLOATS and LIMITS[wide][0] <= LIMITS[narrow][0] and LIMITS[narrow][1] <= LIMITS[wide][1]


def common(left: str, right: str) -> str:
    """TVM's promotion: a float beats an integer, then the wider wins, then the unsigned."""
    if left == right:
        return left
    return max(
        stored(left), stored(right), key=lambda type: (type in FLOATS, type != BOOL, BITS[type], type in UNSIGNED)
    )
