"""`tvm.lower` and `tvm.build`, in the call shapes that they have had."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Mapping, Sequence

import tekit
from tekit.classic import schedules, targets
from tekit.classic.intrinsics import lower_intrinsics
from tekit.classic.keywords import either
from tekit.classic.options import PassContext
from tekit.classic.pragmas import apply_pragmas
from tekit.classic.runtime import RuntimeModule
from tekit.dsl.buffers import DeclaredBuffer
from tekit.dsl.schedule import Schedule
from tekit.dsl.tensor import Tensor
from tekit.errors import ArgumentError, ExplainsAbsence, TargetError
from tekit.ir.expr import Var
from tekit.ir.index import ZERO
from tekit.ir.stmt import Buffer, Program
from tekit.runtime import externs

VERSION = "0.19.0"  # the last TVM whose names these are

Binds = Mapping[Tensor, DeclaredBuffer]


class IRModule(Program, ExplainsAbsence):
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
    inp: Schedule | None = None,
    args: Iterable[Tensor | Var] | None = None,
    name: str = "main",
    binds: Binds | None = None,
    simple_mode: bool = False,
    *,
    sch: Schedule | None = None,
) -> Program:
    """The loops that a schedule makes, as `tekit.lower` gives them, under the current `PassContext`."""
    schedule = either(inp=inp, sch=sch)
    if schedule is None or args is None:
        raise ArgumentError("`lower` needs a schedule and the list of arguments.", "Write tvm.lower(s, [A, B, C]).")
    if isinstance(args, list | tuple):
        schedule = schedules.storing(schedule, args)
    made = tekit.lower(schedule, args, name, passes=PassContext.current().passes)
    check_binds(binds or {}, made)
    return IRModule(made.name, made.params, made.body, made.requirements, made.passes)


def build(
    inputs: Schedule | Program | Sequence[Program] | None = None,
    args: Iterable[Tensor | Var] | str | targets.TvmTarget | None = None,
    target: targets.Spelling = None,
    target_host: targets.Spelling = None,
    name: str | None = None,
    binds: Binds | None = None,
    *,
    sch: Schedule | None = None,
) -> RuntimeModule:
    """Compile a schedule, or what `lower` made of one. "llvm ..." is this machine's CPU, and any GPU is OpenCL."""
    targets.to_host(target_host)
    subject = either(inputs=inputs, sch=sch)
    if isinstance(subject, Sequence):
        if len(subject) != 1:
            raise ArgumentError("a module holds one function in tekit.", "Call tvm.build once for each.")
        (subject,) = subject
    if isinstance(args, str | targets.TvmTarget):  # as in build(lowered, "llvm")
        args, target = None, either(args=args, target=target)
    if isinstance(subject, Program):
        _check_arguments(args, subject)
        check_binds(binds or {}, subject)
    else:
        subject = lower(subject, args, name or "default_function", binds)
    kind = targets.kind_of(target)
    program = apply_pragmas(lower_intrinsics(subject, kind))
    module = RuntimeModule(tekit.build(program, None, targets.to_native(target), name=name))
    _show_source(module, kind, target)
    return module


def _show_source(module: RuntimeModule, kind: str, target: targets.Spelling) -> None:
    """Call the hook with which TVM's users read a kernel's source. It could also edit it there, which is refused."""
    name = f"tvm_callback_{kind}_postproc"
    if hook := externs.registered().get(name):
        source = module.get_source("cu" if kind == "cuda" else "")
        takes = len(inspect.signature(getattr(hook, "function", hook)).parameters)  # newer ones take the target too
        if hook(*[source, target][:takes]) != source:
            raise TargetError(f"{name} changed the source, and tekit runs only its own.", "Return it as it was given.")


def _arguments_of(program: Program) -> list[object]:
    return [param.tensor if isinstance(param, Buffer) else param for param in program.params]


def _check_arguments(args: Iterable[Tensor | Var] | None, program: Program) -> None:
    if args is not None and list(map(id, args)) != list(map(id, _arguments_of(program))):
        raise ArgumentError(
            "a lowered program has its arguments already, and these are not the same.",
            "Leave them out, or build from the schedule.",
        )


def check_binds(binds: Binds, program: Program) -> None:
    """A buffer may stand for an argument if it says nothing new."""
    for tensor, buffer in binds.items():
        if not isinstance(tensor, Tensor) or not isinstance(buffer, DeclaredBuffer):
            raise ArgumentError(f"cannot bind `{tensor}` to `{buffer}`.", "Bind a tensor to a tir.decl_buffer.")
        if not any(tensor is argument for argument in _arguments_of(program)):
            raise ArgumentError(
                f"`{tensor.name}` is bound to a buffer, but is not an argument of the program.",
                "List it among the arguments of tvm.lower, or leave it unbound.",
            )
        if buffer.scope not in ("", "global"):
            raise ArgumentError(
                f"`{tensor.name}` is an argument, so it is in global memory and cannot be bound to {buffer.scope!r}.",
                f"Copy it there with s.cache_read or s.cache_write, giving the scope {buffer.scope!r}.",
            )
        is_window = buffer.strides or buffer.offset_factor or buffer.elem_offset is not ZERO
        if is_window or (buffer.dtype, buffer.shape) != (tensor.dtype, tensor.shape):
            raise ArgumentError(
                f"`{tensor.name}` cannot be bound to a buffer with strides, an offset, or another shape or type.",
                "Leave `binds` out: a built function takes strided NumPy arrays as they are.",
            )
