"""The helpers of the NNPU accelerator's TVM fork, as scopes and copies on `tekit.npu`."""

from __future__ import annotations

import os
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from tekit import te
from tekit.backends import npu
from tekit.classic import driver, targets
from tekit.classic.runtime import Module
from tekit.errors import ArgumentError, TargetError


class Environment:
    """An NPU, from a TOML file or the defaults. Inside `with`, it is what `get_env` returns. `native` is tekit's."""

    def __init__(self, cfg_path: str | os.PathLike[str] | None = None) -> None:
        self.native = native = npu.Environment() if cfg_path is None else npu.Environment.load(cfg_path)
        self.cfg = {"vector_unit": {"size": native.vector_size}, "dtype_n": native.dtype_n, "dtype_w": native.dtype_w}
        self.intrins = SimpleNamespace(get=self._intrinsic)

    def _intrinsic(self, intrin_op: str, mode: str = "w", **options: Any) -> te.TensorIntrin:
        # Each instruction takes any scratchpad, so also those that are named.
        for key in [key for key in options if key.startswith("scope_")]:
            self.scope(options.pop(key))
        return self.native.intrin(intrin_op, mode, **options)

    def scope(self, scratchpad: str) -> str:
        """tekit's scope for a scratchpad."""
        if scratchpad not in self.native.scratchpads:
            raise TargetError(
                f"the NPU has no scratchpad {scratchpad!r}.", f"It has {', '.join(self.native.scratchpads)}."
            )
        return f"npu.{scratchpad}"

    def __enter__(self) -> Environment:
        _environments.append(self)
        return self

    def __exit__(self, *error: object) -> None:
        _environments.pop()


_environments = [Environment()]


def get_env() -> Environment:
    """The NPU of the innermost `with` block, or the default one."""
    return _environments[-1]


def set_device(env: Environment, device_id: int = 0, type: str = "S0") -> None:
    """Check the choice of simulator. tekit's one is exact and counts cycles, so it stands for all three."""
    if device_id != 0 or type not in ("S0", "S1", "SC"):
        raise TargetError(f"there is no NPU {device_id} of type {type!r}.", 'Use device 0, of type "S0".')


def set_dump(value: bool) -> None:
    """Check that no dump is asked for: the simulator prints nothing as it runs."""
    if value:
        raise ArgumentError("the simulator cannot print as it runs.", 'Read f.get_source("uop") and f.timeline().')


class ScheduleProcHelper:
    """Keeps changes to make to a schedule that does not exist yet."""

    def __init__(self) -> None:
        self.changes: list[Callable[[te.Schedule], Any]] = []

    def Add(self, change: Callable[[te.Schedule], Any]) -> None:
        self.changes.append(change)

    def MarkScope(self, tensor: te.Tensor, scope: str = "buffer0") -> None:
        """Have `Transform` put `tensor` in a scratchpad."""
        memory = get_env().scope(scope)
        self.Add(lambda s: s[tensor].set_scope(memory))

    def Transform(self, s: te.Schedule) -> None:
        """Make the changes."""
        for change in self.changes:
            change(s)


def _copy(tensor: te.Tensor, name: str) -> Any:
    return te.compute(tensor.shape, lambda *indices: tensor(*indices), name)


def CopyHtoBuf(
    tensor: te.Tensor, name_prefix: str, sph: ScheduleProcHelper, dst_scope: str = "buffer0"
) -> tuple[te.Tensor, te.Tensor]:
    """A copy in a scratchpad, and the tensor in DRAM that it reads: `tensor` itself, since DMA reaches the host."""
    copy = _copy(tensor, f"{name_prefix}_buf")
    sph.MarkScope(copy, dst_scope)
    return copy, tensor


def CopyBufToH(tensor: te.Tensor, name_prefix: str, sph: ScheduleProcHelper) -> tuple[te.Tensor, te.Tensor]:
    """A copy on the host, and one in DRAM, which is the same."""
    copy = _copy(tensor, f"{name_prefix}_host")
    return copy, copy


def build(sch: Any, args: Any = None, target: str = "nnpu", target_host: Any = None, name: str | None = None) -> Module:
    """Compile for the current NPU."""
    native = get_env().native if target in ("nnpu", "ext_dev") else targets.to_native(target)
    return driver.build(sch, args, native, target_host, name)
