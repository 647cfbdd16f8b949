"""The flat spelling of TVM before 0.7, as in `tvm.compute`, where `/` on two integers truncates."""

from __future__ import annotations

import inspect
import itertools
import sys
import traceback
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

from tekit import te
from tekit.dsl import constructors
from tekit.errors import DefinitionError

_FLAG = "__flat_tvm__"

int8, int32, float32, handle = "int8", "int32", "float32", "handle"


def note_flat_name(namespace: dict[str, object]) -> None:
    """Note that a script, module or notebook has used a flat name."""
    namespace[_FLAG] = True


def division_truncates() -> bool:
    """Whether the `/` now running is in the function of a flat `tvm.compute`, or else in a flat program."""
    stack = (frame for frame, _ in traceback.walk_stack(sys._getframe()))  # innermost first
    program, *callers = itertools.dropwhile(_is_on_the_way_here, stack)
    # `te.compute.__code__` is only its decorator's, which other functions share.
    in_compute = inspect.unwrap(te.compute).__code__
    callers = [frame for frame in callers if frame.f_code is not te.compute.__code__]
    for frame, outer in itertools.pairwise(callers):
        if frame.f_code is in_compute:
            return outer.f_code is compute.__code__
    return _FLAG in program.f_globals


def _is_on_the_way_here(frame: FrameType) -> bool:
    """Whether this is tekit's own code, or the `functools` dispatch through which it reaches an operator."""
    module: str = frame.f_globals.get("__name__", "")
    return module == "functools" or module.startswith("tekit.")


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
