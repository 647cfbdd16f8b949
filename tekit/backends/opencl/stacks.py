"""The stacks of a CPU driver's threads.

PoCL runs a whole block on one stack, with a copy of each value for each thread, and ends the process if that
overflows. So its threads are started with large stacks where the system allows, and `limits` is told their size.
"""

from __future__ import annotations

import ctypes
import os
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

if TYPE_CHECKING:
    import pyopencl

Result = TypeVar("Result")

_LARGE = 1 << 28  # of addresses: memory is only taken as it is used
_SMALLEST = 1 << 19  # what macOS gives a thread
_INTELS = 1 << 26  # Intel's runtime makes a stack of the size that a kernel needs, on any system


def stack_bytes_of(handle: pyopencl.Device, thread_stack_bytes: int) -> int:
    return _INTELS if handle.platform.name == "Intel(R) OpenCL" else thread_stack_bytes


def on_large_stacks(start_driver: Callable[[], Result]) -> tuple[Result, int]:
    """What `start_driver` returns, and the bytes of stack that the driver's threads can be trusted to have."""
    libc = ctypes.CDLL(None) if sys.platform == "linux" else None
    if libc is None or not hasattr(libc, "pthread_setattr_default_np"):
        return start_driver(), _SMALLEST
    import resource

    attributes, usual = (ctypes.c_long * 32)(), ctypes.c_size_t()
    libc.pthread_getattr_default_np(attributes)
    libc.pthread_attr_getstacksize(attributes, ctypes.byref(usual))

    def set_default(size: int) -> bool:
        libc.pthread_attr_setstacksize(attributes, ctypes.c_size_t(size))
        return not libc.pthread_setattr_default_np(attributes)

    caps = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    is_raised = set(caps) == {resource.RLIM_INFINITY} and usual.value < _LARGE and set_default(_LARGE)
    before = _threads()
    try:
        result = start_driver()
    finally:
        set_default(usual.value)
        libc.pthread_attr_destroy(attributes)
    # If no thread began meanwhile, other code had started the driver already.
    return result, _LARGE if is_raised and _threads() - before else usual.value


def _threads() -> set[str]:
    return set(os.listdir("/proc/self/task")) if os.path.isdir("/proc/self/task") else set()
