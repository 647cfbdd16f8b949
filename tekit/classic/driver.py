"""`tvm.lower` and `tvm.build`, in the call shapes that they have had."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import tekit
from tekit.api import Lowered
from tekit.classic import targets
from tekit.classic.options import PassContext
from tekit.classic.runtime import Module
from tekit.errors import ArgumentError
from tekit.ir.stmt import Program

VERSION = "0.19.0"  # the last TVM whose names these are


class IRModule(Lowered):
    """A lowered program, with the methods by which TVM's showed itself."""

    __slots__ = ()

    def script(self) -> str:
        """The loops, as text."""
        return str(self)

    astext = script

    def show(self) -> None:
        """Print the loops."""
        print(self)

    def __getitem__(self, name: str) -> IRModule:
        if name != self.name:
            raise ArgumentError(f"this program's function is named {self.name!r}, not {name!r}.")
        return self


def lower(
    inp: Any = None,
    args: Any = None,
    name: str = "main",
    binds: Any = None,
    simple_mode: bool = False,
    *,
    sch: Any = None,
) -> Program:
    """The loops that a schedule makes, as `tekit.lower` gives them, under the current `PassContext`."""
    check_binds(binds or {})
    if args is None:
        raise ArgumentError("`lower` needs a schedule and the list of arguments.", "Write tvm.lower(s, [A, B, C]).")
    made = tekit.lower(inp if sch is None else sch, args, name, passes=PassContext.current().passes)
    return IRModule(made.name, made.params, made.body, made.requirements, made.passes)


def build(
    inputs: Any = None,
    args: Any = None,
    target: Any = None,
    target_host: Any = None,
    name: str | None = None,
    binds: Any = None,
    *,
    sch: Any = None,
) -> Module:
    """Compile a schedule, or what `lower` made of one. "llvm ..." is this machine's CPU, and any GPU is OpenCL."""
    targets.to_host(target_host)
    inputs = inputs if sch is None else sch
    if isinstance(inputs, list | tuple):
        if len(inputs) != 1:
            raise ArgumentError("a module holds one function in tekit.", "Call tvm.build once for each.")
        (inputs,) = inputs
    if not isinstance(inputs, Program):
        inputs = lower(inputs, args, name or "default_function", binds)
    elif target is None and isinstance(args, str | targets.Target):
        target = args
    return Module(tekit.build(inputs, None, targets.to_native(target), name=name))


def check_binds(binds: Mapping[Any, Any]) -> None:
    """A buffer may stand for an argument if it says nothing new."""
    for tensor, buffer in binds.items():
        if buffer.strides or buffer.offset_factor or (buffer.dtype, buffer.shape) != (tensor.dtype, tensor.shape):
            raise ArgumentError(
                f"`{tensor.name}` cannot be bound to a buffer with strides, an offset, or another shape or type.",
                "Leave `binds` out: a built function takes strided NumPy arrays as they are.",
            )
