"""The user's names as C identifiers: changed as little as possible, and never the same twice.

A.shared -> A_shared        kernel -> kernel_        k, k -> k, k_1
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from tekit.ir.names import Names
from tekit.ir.operators import OPERATORS

_LONGEST = 48
_TYPE = r"(u?(char|short|int|long)|bool|half|float|double|quad)(\d+(x\d+)?)?"
_RESERVED_IN_C = [
    "asm|auto|break|case|complex|const|continue|default|defined|do|else|enum|extern|false|for|goto|if|imaginary|inline",
    "linux|register|restrict|return|signed|sizeof|static|struct|switch|true|typedef|typeof|union|unix|unsigned|void",
    "volatile|while",
    *[row.opencl for row in OPERATORS.values() if row.opencl.isidentifier()],
    rf"(.*_)?{_TYPE}",  # the types, and the functions that are named for one
    r".*_t|[A-Z][A-Z0-9]*_[A-Z0-9_]*[A-Z0-9]|[A-Z][A-Z0-9]{2,}",  # these may be macros
]


def reserved_words(*patterns: str) -> re.Pattern[str]:
    """What C keeps for itself, and what a dialect adds to that."""
    return re.compile("|".join([*_RESERVED_IN_C, *patterns]))


def identifier(name: str) -> str:
    """`name` in letters that C allows."""
    spelled = "".join(letter if letter.isascii() or not letter.isalnum() else f"u{ord(letter):x}" for letter in name)
    plain = re.sub(r"[^A-Za-z0-9]+", "_", spelled)[:_LONGEST].strip("_")
    return plain if plain[:1].isalpha() else f"v{plain}"


class Identifiers(Names):
    """The identifiers in use."""

    def __init__(self, reserved: re.Pattern[str], taken: Iterable[str] = ()) -> None:
        super().__init__(taken)
        self.reserved = reserved

    def stem(self, wanted: str) -> str:
        return identifier(wanted)

    def escaped(self, name: str) -> str:
        return f"{name}_" if self.reserved.fullmatch(name) else name
