"""Where generated code finds the C library's mathematics on Windows.

Left to itself, LLVM takes a name from whichever loaded library has it, which may be the old msvcrt.dll rather than
the C99 library that NumPy uses. And none has `hypotf`, so LLVM would end the process.
"""

from __future__ import annotations

import ctypes

from tekit.ir.operators import OPERATORS

_EXPORTED_AS = {"hypotf": "_hypotf"}


def math_symbols() -> dict[str, int]:
    """The address of each function that `elementary` may call, by its name in standard C."""
    library = ctypes.CDLL("ucrtbase")
    doubles = [row.name for row in OPERATORS.values() if row.rule == "float" and not row.llvm[0]]
    floats = [name + "f" for name in doubles]
    functions = {name: library[_EXPORTED_AS.get(name, name)] for name in doubles + floats}
    return {name: ctypes.cast(function, ctypes.c_void_p).value or 0 for name, function in functions.items()}
