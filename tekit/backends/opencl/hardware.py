"""Choose an OpenCL device, and keep arrays on it."""

from __future__ import annotations

import ctypes
import math
import os
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cache, cached_property, lru_cache
from typing import Any

import numpy as np

from tekit.backends.gpu.memory import ALIGNMENT
from tekit.backends.opencl.probe import name_of
from tekit.backends.opencl.stacks import stack_bytes_of
from tekit.backends.opencl.survey import POCL, Failure, driver, survey
from tekit.backends.opencl.waiting import Worker
from tekit.errors import LimitError, RunError, TargetError
from tekit.runtime import nd
from tekit.runtime.interrupts import delaying_forks

_HOW_TO_GET_ONE = (
    "Install your GPU's driver, or one that runs OpenCL on the CPU. On x86-64 Linux and Windows, that is "
    'pip install ".[opencl]" in tekit\'s clone; elsewhere, conda install -c conda-forge pocl. '
    'The target "sim" needs nothing, and runs the same schedules.'
)
_KINDS = ("GPU", "ACCELERATOR", "CPU")  # best first
# One lock serves all devices: neither a kernel's arguments nor every driver's compiler can be shared by threads.
_lock = threading.RLock()
worker = Worker()
_survey_lock = threading.RLock()
_chosen: list[Device] = []


@dataclass(frozen=True, repr=False)
class Device(nd.Device):
    """An OpenCL device. `handle` is pyopencl's, which knows all its limits."""

    handle: Any = field(default=None, compare=False)
    stack_bytes: int = field(default=0, compare=False)  # for a whole block, if the device is a CPU
    process: int = field(default_factory=os.getpid, compare=False)
    # What CUDA programs ask before they use float16 or tensor cores. tekit runs both on any device.
    compute_version = "7.0"

    @property
    def exist(self) -> bool:
        return self.handle is not None

    @property
    def info(self) -> Any:
        if self.handle is None:
            if found := len(devices()):
                raise TargetError(
                    f"there is no {self!r}: this machine has {found}.", "tekit.opencl.devices() lists them."
                )
            raise TargetError(_with_failures("no OpenCL device that works was found."), _HOW_TO_GET_ONE)
        return self.handle

    @property
    def name(self) -> str:
        return name_of(self.info)

    @property
    def is_gpu(self) -> bool:
        return _rank(self.info) == 0

    @cached_property
    def is_cpu(self) -> bool:
        return bool(self.info.type & ~driver().device_type.DEFAULT == driver().device_type.CPU)

    @property
    def max_threads_per_block(self) -> int:
        return int(self.info.max_work_group_size)

    @property
    def max_shared_memory_per_block(self) -> int:
        return int(self.info.local_mem_size)

    @property
    def device_name(self) -> str:
        return self.name

    @cached_property
    def seconds_per_tick(self) -> float:
        """The unit of an event's times. It should be a nanosecond, but Apple's driver counts the Mach clock's ticks."""
        if self.info.platform.name != "Apple":
            return 1e-9
        ratio = (ctypes.c_uint32 * 2)()
        ctypes.CDLL(None).mach_timebase_info(ratio)
        nanoseconds, ticks = ratio
        return float(nanoseconds / ticks * 1e-9)

    @cached_property
    def context(self) -> Any:
        """Kept, since Intel's runtime does not let a queue keep its context alive."""
        return driver().Context([self.info])

    @cached_property
    def queue(self) -> Any:
        cl = driver()
        return cl.CommandQueue(self.context, properties=cl.command_queue_properties.PROFILING_ENABLE)

    @contextmanager
    def in_use(self) -> Iterator[Any]:
        """The device's queue, for this thread alone. The driver's errors become tekit's."""
        if self.process != os.getpid():
            raise TargetError(
                "OpenCL was started before this process was forked, and its driver would hang.",
                'Start workers with multiprocessing.get_context("spawn").',
            )
        cl = driver()
        with _lock:
            worker.catch_up()
            try:
                yield self.queue
            except cl.MemoryError as error:
                raise LimitError(f"{self.name} ran out of memory: {error}", "Use smaller sizes.") from None
            except cl.Error as error:
                raise RunError(f"{self.name} failed: {error}", 'Try another device, or "sim".') from None

    def buffer(self, size: int, what: str) -> Any:
        """`size` bytes of global memory."""
        if size > (limit := self.info.max_mem_alloc_size):
            raise LimitError(
                f"{what} needs {size:,} bytes of global memory, but {self.name} gives one buffer at most {limit:,}.",
                "Use smaller sizes.",
            )
        if self.info.host_unified_memory:
            nd.check_allocation(size, what, "Use smaller sizes.")
        with self.in_use():
            return driver().Buffer(self.context, driver().mem_flags.READ_WRITE, size)

    def allocate(self, shape: tuple[int, ...], dtype: str) -> DeviceArray:
        return DeviceArray(shape, dtype, self)

    def borrow(self, values: Any, is_written: bool) -> DeviceArray:
        """A contiguous NumPy array, as the device sees it. A CPU works on it in place, and others on a copy."""
        if self.is_cpu and 0 < values.nbytes <= self.info.max_mem_alloc_size and values.ctypes.data % ALIGNMENT == 0:
            flags = driver().mem_flags
            access = flags.USE_HOST_PTR | (flags.READ_WRITE if is_written else flags.READ_ONLY)
            memory = driver().Buffer(self.context, access, hostbuf=values)
            return DeviceArray(values.shape, values.dtype.name, self, memory)
        return self.copy_of(values)

    def copy_of(self, values: Any) -> DeviceArray:
        copy = self.allocate(values.shape, values.dtype.name)
        copy.write(values)
        return copy

    def sync(self) -> None:
        with self.in_use() as queue:
            worker.run(queue.finish)

    def __str__(self) -> str:
        return f"{self!r}: {self.name}" if self.exist else repr(self)


class DeviceArray(nd.NDArray):
    """An array in an OpenCL device's global memory."""

    device: Device

    def __init__(self, shape: tuple[int, ...], dtype: str, device: Device, memory: Any = None) -> None:
        super().__init__(shape, dtype, device)
        # An index that fails its check becomes 0, so even an empty array needs somewhere for that to point.
        size = math.prod([max(extent, 1) for extent in shape]) * np.dtype(dtype).itemsize
        self.memory = device.buffer(size, f"an array of shape {shape}") if memory is None else memory
        self.image: Any = None  # its copy as a texture, if it has been used as one

    def view(self, shape: tuple[int, ...], dtype: str) -> DeviceArray:
        """The start of its memory, as an array that is no larger."""
        return DeviceArray(shape, dtype, self.device, self.memory)

    def read(self) -> Any:
        return self.read_into(np.empty(self.shape, self.dtype))

    def read_into(self, values: Any) -> Any:
        with self.device.in_use() as queue:
            if values.size:
                driver().enqueue_copy(queue, values, self.memory)
        return values

    def write(self, values: Any) -> None:
        with self.device.in_use() as queue:
            self.image = None
            if values.size:
                driver().enqueue_copy(queue, self.memory, values)


def _rank(handle: Any) -> int:
    kinds = driver().device_type
    return next((at for at, kind in enumerate(_KINDS) if handle.type & getattr(kinds, kind)), len(_KINDS))


@cache
def _found() -> tuple[tuple[Device, ...], tuple[Failure, ...]]:
    found = survey()
    handles = sorted(found.handles, key=lambda each: (_rank(each), each.host_unified_memory, each.platform.name))
    usable = [
        Device("opencl", at, handle, stack_bytes_of(handle, found.stack_bytes)) for at, handle in enumerate(handles)
    ]
    return tuple(usable), found.failures


def devices() -> list[Device]:
    """Every OpenCL device of this machine that has run a test kernel, best first: a real GPU comes before a CPU."""
    with delaying_forks(), _survey_lock:
        return list(_found()[0])


def failures() -> list[Failure]:
    """The drivers and devices that `devices` leaves out, each with its reason."""
    with delaying_forks(), _survey_lock:
        return list(_found()[1])


def _with_failures(cause: str) -> str:
    return " ".join([cause, *map(str, failures())])


def device(which: int | str | Device | None = None) -> Device:
    """A device by its place in `devices()` or a part of its name; with no argument, the one that `build` uses."""
    if isinstance(which, Device):
        return which
    if which is None:
        setting = os.environ.get("TEKIT_OPENCL_DEVICE") or "0"
        return _chosen[0] if _chosen else device(int(setting) if setting.isdecimal() else setting)
    found = devices()
    if isinstance(which, int):
        return found[which] if 0 <= which < len(found) else Device("opencl", which)
    for each in found:
        if isinstance(which, str) and which.lower() in each.name.lower():
            return each
    choices = f"Choose from {'; '.join(map(str, found))}." if found else _HOW_TO_GET_ONE
    raise TargetError(_with_failures(f"no OpenCL device has {which!r} in its name."), choices)


def use(which: int | str | Device) -> Device:
    """Make later builds for "opencl" run on this device. TEKIT_OPENCL_DEVICE does the same from the environment."""
    chosen = device(which)
    _chosen[:] = [chosen] if chosen.info else []
    return chosen


@lru_cache(maxsize=64)
def compiled(device: Device, text: str, options: tuple[str, ...]) -> dict[str, Any]:
    """A source's kernels by name, compiled once."""
    cl = driver()
    if device.info.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT:
        options += ("-cl-fp32-correctly-rounded-divide-sqrt",)
    if device.info.platform.name == POCL and "barrier(" in text:
        options += ("-cl-opt-disable",)  # its first optimiser can leave such a kernel with wrong values

    def build() -> Any:
        with warnings.catch_warnings(action="ignore", category=cl.CompilerWarning):  # Intel's logs every step
            return cl.Program(device.context, text).build(["-w", *options])

    with device.in_use():
        try:
            program = worker.run(build)
        except cl.Error as error:
            raise TargetError(
                f"{device.name} could not compile the kernels: {str(error)[:2000]}",
                'f.get_source() shows them. Try another device, or "sim".',
            ) from None
        return {kernel.function_name: kernel for kernel in program.all_kernels()}
