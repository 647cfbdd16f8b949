"""The helpers of the NNPU accelerator's TVM fork, as scopes and copies on `tekit.npu`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from dataclasses import replace
from types import SimpleNamespace

from tekit import ir, te
from tekit.backends import npu
from tekit.classic import driver, targets
from tekit.classic.runtime import RuntimeModule
from tekit.dsl.axes import Array
from tekit.dsl.buffers import DeclaredBuffer, window
from tekit.errors import ArgumentError, TargetError
from tekit.ir import index
from tekit.ir.expr import Window
from tekit.ir.rewrite import rewriter
from tekit.ir.visit import map_expressions

# Each names the scratchpad that some operands of an instruction must be in. Without one, any scratchpad will do.
_SCOPE_OPTIONS = ("scope_in", "scope_in1", "scope_in2", "scope_out")

_entered: ContextVar[tuple[NnpuEnvironment, ...]] = ContextVar("NPU environments", default=())


def _with_buffers(intrinsic: te.TensorIntrin, replacements: Mapping[DeclaredBuffer, DeclaredBuffer]) -> te.TensorIntrin:
    """The same instruction on other buffers. An instruction only ever gets whole buffers, as windows."""

    def moved(node: ir.Expr) -> ir.Expr | None:
        if isinstance(node, Window) and (buffer := replacements.get(node.source)):
            return window(buffer, index.ZERO, buffer.shape, buffer.steps, node.access)
        return None

    bodies = [intrinsic.body, intrinsic.reduce_init, intrinsic.reduce_update]
    body, reset, update = (each and map_expressions(each, rewriter(moved)) for each in bodies)
    buffers = Array(replacements.get(buffer, buffer) for buffer in intrinsic.buffers)
    return replace(intrinsic, buffers=buffers, body=body, reduce_init=reset, reduce_update=update)


class NnpuEnvironment:
    """An NPU, from a TOML file or the defaults. Inside `with`, it is what `get_env` returns. `native` is tekit's."""

    def __init__(self, cfg_path: str | os.PathLike[str] | None = None) -> None:
        self.native = native = npu.Environment() if cfg_path is None else npu.Environment.load(cfg_path)
        self.cfg = {"vector_unit": {"size": native.vector_size}, "dtype_n": native.dtype_n, "dtype_w": native.dtype_w}
        self.intrins = SimpleNamespace(get=self._intrinsic)

    def _intrinsic(self, intrin_op: str, mode: str = "w", **options: object) -> te.TensorIntrin:
        scopes = {key: self.scope(str(options.pop(key))) for key in _SCOPE_OPTIONS if key in options}
        intrinsic = self.native.intrin(intrin_op, mode, **options)
        *inputs, output = intrinsic.buffers
        operands = {"scope_in": inputs, "scope_in1": inputs[:1], "scope_in2": inputs[1:], "scope_out": [output]}
        placed: dict[DeclaredBuffer, DeclaredBuffer] = {}
        for key, scope in scopes.items():
            if not operands[key]:
                raise TargetError(f"{intrin_op} has one input, so it takes no {key}.")
            placed |= {buffer: replace(buffer, scope=scope) for buffer in operands[key]}
        return _with_buffers(intrinsic, placed)

    def scope(self, scratchpad: str) -> str:
        """tekit's scope for a scratchpad."""
        if scratchpad not in self.native.scratchpads:
            raise TargetError(
                f"the NPU has no scratchpad {scratchpad!r}.", f"It has {', '.join(self.native.scratchpads)}."
            )
        return f"npu.{scratchpad}"

    def __enter__(self) -> NnpuEnvironment:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *error: object) -> None:
        _entered.set(_entered.get()[:-1])


_DEFAULT = NnpuEnvironment()


def get_env() -> NnpuEnvironment:
    """The NPU of the innermost `with` block, or the default one."""
    return _entered.get()[-1] if _entered.get() else _DEFAULT


def set_device(env: NnpuEnvironment, device_id: int = 0, type: str = "S0") -> None:
    """Check the choice of simulator. tekit's one is exact and counts cycles, so it stands for all three."""
    if env is not get_env():
        raise TargetError("this environment is not the one that `build` would use.", "Enter it first: `with env:`.")
    if device_id != 0 or type not in ("S0", "S1", "SC"):
        raise TargetError(f"there is no NPU {device_id} of type {type!r}.", 'Use device 0, of type "S0".')


def set_dump(value: bool) -> None:
    """Check that no dump is asked for: the simulator prints nothing as it runs."""
    if value:
        raise ArgumentError("the simulator cannot print as it runs.", 'Read f.get_source("uop") and f.timeline().')


class ScheduleProcHelper:
    """Keeps changes to make to a schedule that does not exist yet."""

    def __init__(self) -> None:
        self.changes: list[Callable[[te.Schedule], object]] = []

    def Add(self, change: Callable[[te.Schedule], object]) -> None:
        self.changes.append(change)

    def MarkScope(self, tensor: te.Tensor, scope: str = "buffer0") -> None:
        """Have `Transform` put `tensor` in a scratchpad."""
        memory = get_env().scope(scope)
        self.Add(lambda s: s[tensor].set_scope(memory))

    def Transform(self, s: te.Schedule) -> None:
        """Make the changes."""
        for change in self.changes:
            change(s)


def _copy(tensor: te.Tensor, name: str) -> te.Tensor:
    copy: te.Tensor = te.compute(tensor.shape, lambda *indices: tensor(*indices), name)
    return copy


def CopyHtoBuf(
    tensor: te.Tensor, name_prefix: str, sph: ScheduleProcHelper, dst_scope: str = "buffer0"
) -> tuple[te.Tensor, te.Tensor]:
    """A copy in a scratchpad, and the tensor in DRAM that it reads: `tensor` itself, since DMA reaches the host."""
    copy = _copy(tensor, f"{name_prefix}_buf")
    sph.MarkScope(copy, dst_scope)
    return copy, tensor


def CopyBufToH(tensor: te.Tensor, name_prefix: str, sph: ScheduleProcHelper) -> tuple[te.Tensor, te.Tensor]:
    """A copy on the host, and one in DRAM, which is the same. Neither needs a scope, so `sph` has nothing to keep."""
    copy = _copy(tensor, f"{name_prefix}_host")
    return copy, copy


def build(
    sch: te.Schedule | ir.Program,
    args: Iterable[te.Tensor | ir.Var] | None = None,
    target: str = "nnpu",
    target_host: targets.Spelling = None,
    name: str | None = None,
) -> RuntimeModule:
    """Compile for the current NPU."""
    native = get_env().native if target in ("nnpu", "ext_dev") else targets.to_native(target)
    return driver.build(sch, args, native, target_host, name)
