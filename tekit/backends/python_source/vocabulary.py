"""The words of the generated Python: its types, its helper functions, and the names that are left for the user's."""

from __future__ import annotations

import keyword
import unicodedata
from typing import NoReturn

from tekit.errors import Location, TargetError
from tekit.ir import dtypes
from tekit.ir.names import Names

# What numba lacks, or means otherwise. Only those that a program uses are written out.
HELPERS = {
    "floordiv": """(a, b):
    return -a if b == -1 else a // b""",
    "truncdiv": """(a, b):
    if b == -1:
        return -a
    return a // b + 1 if a % b != 0 and (a < 0) != (b < 0) else a // b""",
    "truncmod": """(a, b):
    return a % b - b if a % b != 0 and (a < 0) != (b < 0) else a % b""",
    "popcount": """(a, bits):
    count = 0
    for bit in range(bits):
        count += np.int64(a) >> bit & 1
    return count""",
    "round_away": """(a):
    return np.trunc(a) + np.sign(a) if np.abs(a - np.trunc(a)) == 0.5 else np.rint(a)""",
    "saturated": """(a, least, most):
    if a <= least or a >= most:
        return least if a <= least else most
    return type(most)(a) if a == a else type(most)(0)""",
}
_LONGEST = 100  # letters of a name. LLVM cuts a local one at 1,024 bytes, which could make two the same.
_IMPORTED = ("math", "njit", "np", "prange", "fail", "stopped")
_BUILT_IN = ("max", "min", "range", "type", "AssertionError", "Exception", "ValueError")


class PythonNames(Names):
    """Identifiers that hide nothing which the generated code needs."""

    def __init__(self) -> None:
        super().__init__([*keyword.kwlist, *HELPERS, *_IMPORTED, *_BUILT_IN])

    def stem(self, wanted: str) -> str:
        normal = unicodedata.normalize("NFKC", wanted)  # as Python reads it: the ligature in "ﬁ" is "fi"
        stem = "".join(letter if f"_{letter}".isidentifier() else "_" for letter in normal[:_LONGEST]).strip("_")
        return stem if stem.isidentifier() else f"v{stem}"


def refuse(reason: str, location: Location | None = None) -> NoReturn:
    raise TargetError(
        f"this program cannot be written for numba's @njit: {reason}.",
        'Build for another target, and read get_source("ir").',
        location,
    )


def numpy_name(type: str) -> str:
    """Such as `np.float32`."""
    if type == "float16":
        refuse("numba has no float16")
    return "np.bool_" if type == dtypes.BOOL else f"np.{dtypes.numpy_type(type)}"
