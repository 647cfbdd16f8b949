"""The user's names as OpenCL C identifiers: changed as little as possible, and never the same twice.

A.shared -> A_shared        kernel -> kernel_        k, k -> k, k_1
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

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


class Names:
    """The identifiers in use."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._suffixes: Counter[str] = Counter()
        self._spare: dict[str, list[str]] = {}

    def fresh(self, wanted: str) -> str:
        stem = identifier(wanted)
        while True:
            name = f"{stem}_{self._suffixes[stem]}" if self._suffixes[stem] else stem
            name += "_" * bool(_RESERVED.fullmatch(name))
            self._suffixes[stem] += 1
            if name not in self._taken:
                self._taken.add(name)
                return name

    @contextmanager
    def borrowed(self, wanted: str) -> Iterator[str]:
        """A name for a loop's counter, which a later loop can have again."""
        spare = self._spare.setdefault(wanted, [])
        name = spare.pop() if spare else self.fresh(wanted)
        yield name
        spare.append(name)
