"""The processors' integer dot products, as intrinsics: `c[lane] += sum(a[k] * b[lane, k])`, in int32.

All are exact. AVX2's `vpmaddubsw` takes bytes, but saturates at 16 bits, so it is not here: there, bytes are widened
to int16 first, with `cache_read(..., dtype="int16")`.
"""

from __future__ import annotations

from collections.abc import Collection
from functools import cache
from typing import NamedTuple

from tekit.dsl.axes import reduce_axis
from tekit.dsl.compute import compute, placeholder
from tekit.dsl.instructions import decl_instruction
from tekit.dsl.intrinsics import TensorIntrin
from tekit.dsl.reducers import sum as total
from tekit.errors import DefinitionError
from tekit.ir.dtypes import BITS, holds_all_of
from tekit.ir.expr import MachineForm


class _Row(NamedTuple):
    left: str
    right: str
    lanes: int
    llvm: str
    feature: str
    accumulates: bool = True


# The quickest come first.
_ROWS = {
    "vpdpbusd.512": _Row("uint8", "int8", 16, "llvm.x86.avx512.vpdpbusd.512", "avx512vnni"),
    "vpdpbusd.256": _Row("uint8", "int8", 8, "llvm.x86.avx512.vpdpbusd.256", "avxvnni"),
    "vpdpwssd.512": _Row("int16", "int16", 16, "llvm.x86.avx512.vpdpwssd.512", "avx512vnni"),
    "vpmaddwd.512": _Row("int16", "int16", 16, "llvm.x86.avx512.pmaddw.d.512", "avx512bw", accumulates=False),
    "vpmaddwd.256": _Row("int16", "int16", 8, "llvm.x86.avx2.pmadd.wd", "avx2", accumulates=False),
    "pmaddwd": _Row("int16", "int16", 4, "llvm.x86.sse2.pmadd.wd", "sse2", accumulates=False),
    "sdot": _Row("int8", "int8", 4, "llvm.aarch64.neon.sdot.v4i32.v16i8", "dotprod"),
    "udot": _Row("uint8", "uint8", 4, "llvm.aarch64.neon.udot.v4i32.v16i8", "dotprod"),
    "usdot": _Row("uint8", "int8", 4, "llvm.aarch64.neon.usdot.v4i32.v16i8", "i8mm"),
}
NAMES = tuple(_ROWS)


@cache
def dot_product(name: str) -> TensorIntrin:
    """The intrinsic for an instruction, such as "vpmaddwd.256" or "sdot". Its `inputs` say what it takes."""
    if name not in _ROWS:
        raise DefinitionError(f"there is no dot product called {name!r:.60}.", f"Use one of {', '.join(NAMES)}.")
    row = _ROWS[name]
    depth = 32 // BITS[row.left]
    a, b = placeholder((depth,), row.left, "a"), placeholder((row.lanes, depth), row.right, "b")
    k = reduce_axis((0, depth), "k")
    c = compute((row.lanes,), lambda lane: total(a[k].astype("int32") * b[lane, k].astype("int32"), k), "c")
    return decl_instruction(c, row.llvm, row.feature, name, accumulates=row.accumulates, packed=name.startswith("vpdp"))


def best_dot_product(left: str, right: str, features: Collection[str]) -> TensorIntrin | None:
    """The quickest that a processor with these features has, whose operands can hold every value of these types."""
    usable = [
        name
        for name, row in _ROWS.items()
        if row.feature in features and holds_all_of(row.left, left) and holds_all_of(row.right, right)
    ]
    return dot_product(usable[0]) if usable else None


def is_shipped(form: MachineForm) -> bool:
    return any(row.llvm == form.name and dot_product(name).form is form for name, row in _ROWS.items())
