"""What PoCL, a driver that runs OpenCL on the CPU, gets wrong.

It turns a block's threads into loops, cut at each barrier. Before 7.0 that can give wrong values, hang or abort.
7.1 still goes wrong where a block may skip a barrier, unless its first optimiser is off.
"""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

from tekit.backends.opencl.kernels import has_barrier
from tekit.ir.expr import Const
from tekit.ir.stmt import Body, For, If, Kernel, Let, While
from tekit.ir.visit import children, walk

if TYPE_CHECKING:
    import pyopencl

PLATFORM = "Portable Computing Language"
_OLDEST = 7


def known_fault(handle: pyopencl.Device) -> str | None:
    """Why this device must not be used, even though a small kernel works on it."""
    version = re.match(r"(\d+)\.\d+", handle.driver_version)
    if handle.platform.name == PLATFORM and version and int(version[1]) < _OLDEST:
        return f"PoCL {version[0]} miscompiles some kernels with barriers, and tekit needs {_OLDEST}.0 or later"
    return None


def build_options(handle: pyopencl.Device, kernels: list[Kernel]) -> tuple[str, ...]:
    if handle.platform.name != PLATFORM:
        return ()
    is_fragile = any(_has_conditional_barrier(kernel.body) or _has_skippable_loop(kernel) for kernel in kernels)
    return ("-cl-opt-disable",) if is_fragile else ()


def _has_conditional_barrier(body: Body) -> bool:
    """Whether some barrier may be skipped, by a whole block at once."""
    loops = [stmt for stmt in walk(body) if isinstance(stmt, For) and not isinstance(stmt.extent, Const)]
    return has_barrier((*loops, *[stmt for stmt in walk(body) if isinstance(stmt, If | While)]))


def _has_skippable_loop(kernel: Kernel) -> bool:
    """Whether a whole block may skip some loop. In a kernel with barriers, PoCL adds its own to such loops."""
    threads = {thread.var for thread in kernel.threads if not thread.is_block}

    def search(body: Body, skippable: bool) -> bool:
        for stmt in body:
            if isinstance(stmt, If) and not stmt.condition.free.isdisjoint(threads):
                continue  # threads part ways here, so PoCL leaves the loops inside alone
            is_loop = isinstance(stmt, While) or (isinstance(stmt, For) and stmt.kind != "vectorized")
            is_lanes = isinstance(stmt, For) and any(isinstance(each, If | Let) for each in stmt.body)
            varies = isinstance(stmt, While) or (isinstance(stmt, For) and not isinstance(stmt.extent, Const))
            if varies or (skippable and (is_loop or is_lanes)):
                return True
            if search(children(stmt), skippable or isinstance(stmt, If)):
                return True
        return False

    return has_barrier(kernel.body) and search(kernel.body, False)
