"""The user's names as OpenCL C identifiers: changed as little as possible, and never the same twice.

A.shared -> A_shared        kernel -> kernel_        k, k -> k, k_1
"""

from __future__ import annotations

import re

from tekit.ir.names import Names
from tekit.ir.operators import OPERATORS

_LONGEST = 48
_TYPE = r"(u?(char|short|int|long)|bool|half|float|double|quad)(\d+(x\d+)?)?"
_RESERVED = re.compile(
    "|".join(
        [
            "asm|auto|break|case|complex|const|constant|continue|default|defined|do|else|enum|extern|false|for",
            "generic|global|goto|if|imaginary|inline|kernel|linux|local|pipe|private|read_only|read_write|register",
            "restrict|return|signed|sizeof|static|struct|switch|true|typedef|typeof|uniform|union|unix|unsigned",
            "vec_step|void|volatile|while|write_only|kernel_exec|nearest",
            "atomic_cmpxchg|barrier|get_group_id|get_local_id|prefetch|read_imagef|write_imagef|v(load|store).*",
            *[row.opencl for row in OPERATORS.values() if row.opencl.isidentifier()],
            rf"(.*_)?{_TYPE}",  # the types, and the functions that are named for one
            r"(cl|cles|pocl)_.*|.*_t|[A-Z][A-Z0-9]*_[A-Z0-9_]*[A-Z0-9]|[A-Z][A-Z0-9]{2,}",  # these may be macros
        ]
    )
)


def identifier(name: str) -> str:
    """`name` in letters that C allows."""
    spelled = "".join(letter if letter.isascii() or not letter.isalnum() else f"u{ord(letter):x}" for letter in name)
    plain = re.sub(r"[^A-Za-z0-9]+", "_", spelled)[:_LONGEST].strip("_")
    return plain if plain[:1].isalpha() else f"v{plain}"


class Identifiers(Names):
    """The identifiers in use."""

    def stem(self, wanted: str) -> str:
        return identifier(wanted)

    def escaped(self, name: str) -> str:
        return f"{name}_" if _RESERVED.fullmatch(name) else name
