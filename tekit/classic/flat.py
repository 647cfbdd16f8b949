"""The flat spelling of TVM before 0.7, as in `tvm.compute`, where `/` on two integers truncates."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Mapping
from typing import Any

from tekit import te
from tekit.dsl import constructors
from tekit.errors import DefinitionError

_MARK = "__flat_tvm__"

int8, int32, float32, handle = "int8", "int32", "float32", "handle"


def mark(namespace: dict[str, object]) -> None:
    """Note that a script, module or notebook has used a flat name."""
    namespace[_MARK] = True


def division_truncates() -> bool:
    """Whether the `/` now running is in the function of a flat `tvm.compute`, or else in a flat program."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    start = next(at for at, frame in enumerate(frames) if not frame.f_globals.get("__name__", "").startswith("tekit."))
    for frame, outer in zip(frames[start:], frames[start + 1 :], strict=False):
        if frame.f_code is te.compute.__code__:
            return outer.f_code is compute.__code__
    return _MARK in frames[start].f_globals


def compute(
    shape: object,
    fcompute: Callable[..., object],
    name: str = "compute",
    tag: str = "",
    attrs: Mapping[str, object] | None = None,
) -> Any:
    """`te.compute`, with `/` on two integers rounding toward zero."""
    return te.compute(shape, fcompute, name, tag, attrs)


def node(type_key: str, **fields: object) -> Any:
    """`tvm.make.node`, for the constants that it was used to make."""
    if type_key not in ("IntImm", "UIntImm", "FloatImm"):
        raise DefinitionError(f"make.node makes constants here, not {type_key!r}.", "Use ir_builder for statements.")
    made = constructors.IntImm(**fields)
    if isinstance(made, constructors.FloatImm) != (type_key == "FloatImm"):
        raise DefinitionError(f"{type_key} cannot have the type {made.dtype}.", "Use tvm.const(value, dtype).")
    return made
