"""Arrays that live on a device, and the limit on how much memory may be asked for.

A back end with memory of its own subclasses `Device` (`allocate`, `sync`) and `NDArray` (`read`, `write`).
"""

from __future__ import annotations

import importlib
import math
import operator
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from tekit.errors import ArgumentError, ExplainsAbsence, LimitError, Location, TargetError
from tekit.ir import dtypes
from tekit.runtime import browser, dlpack
from tekit.runtime.target import Target

if TYPE_CHECKING:
    from numpy.typing import ArrayLike, DTypeLike

Array = np.ndarray[Any, np.dtype[np.generic]]  # NumPy's, as opposed to the `NDArray` below

ALIGNMENT = 64
_ALWAYS_FITS = 1 << 26


def memory_limit() -> int:
    """The most bytes that tekit asks for at once: the machine's memory, or this user's share on a JupyterHub."""
    if browser.IN_BROWSER:
        return browser.MEMORY_BYTES
    import psutil

    share = os.environ.get("MEM_LIMIT", "")
    total: int = psutil.virtual_memory().total
    return min(total, int(share)) if share.isdecimal() and int(share) else total


def check_allocation(size: int, what: str, remedy: str, location: Location | None = None) -> None:
    """Refuse `size` bytes for `what` if they are past the limit."""
    if size > _ALWAYS_FITS and size > (limit := memory_limit()):
        raise LimitError(
            f"{what} would take {size / 2**30:,.1f} GiB, past the {limit / 2**30:,.1f} GiB of memory that there is.",
            remedy,
            location,
        )


def aligned(shape: tuple[int, ...], dtype: DTypeLike) -> np.typing.NDArray[Any]:
    """An unwritten NumPy array that starts on a cache line."""
    size, remedy = math.prod(shape) * np.dtype(dtype).itemsize, "Use smaller sizes."
    check_allocation(size, f"an array of shape {shape}", remedy)
    try:
        memory = np.empty(size + ALIGNMENT, np.uint8)
    except MemoryError:
        raise LimitError(f"there is no memory left for {size:,} more bytes.", remedy) from None
    return np.ndarray(shape, dtype, memory, -memory.ctypes.data % ALIGNMENT)


@dataclass(frozen=True)
class Device(ExplainsAbsence):
    """Where arrays live. This class is the host, whose memory the CPU and the simulators use."""

    kind: str = "cpu"
    device_id: int = 0

    @property
    def exist(self) -> bool:
        """Whether the device is there."""
        return True

    @property
    def device_type(self) -> int:
        """DLPack's number for this kind of device."""
        return dlpack.HOST if self.kind == "cpu" else dlpack.OPENCL

    def allocate(self, shape: tuple[int, ...], dtype: str) -> NDArray:
        """An unwritten array."""
        return HostArray(aligned(shape, dtype))

    def sync(self) -> None:
        """Wait until the device has finished its work. The host always has."""

    def __repr__(self) -> str:
        return f"{self.kind}({self.device_id})"


HOST = Device()


class NDArray(ExplainsAbsence):
    """An array on a device. Make one with `nd.array` or `nd.empty`, and get its values with `numpy()`."""

    def __init__(self, shape: tuple[int, ...], dtype: str, device: Device) -> None:
        self.shape = shape
        self.dtype = dtype
        self.device = device

    def read(self) -> Array:
        """A new NumPy array of the values."""
        raise NotImplementedError

    def write(self, values: Array) -> None:
        """Take the values of a contiguous NumPy array of the same shape and type."""
        raise NotImplementedError

    def numpy(self) -> Array:
        """A copy of the values, as a NumPy array."""
        return self.read()

    asnumpy = numpy  # its name before TVM 0.8

    @property
    def context(self) -> Device:
        """`device`, under its name before TVM 0.8."""
        return self.device

    ctx = context

    def __setitem__(self, key: slice, values: ArrayLike) -> None:
        if not isinstance(key, slice) or key != slice(None):
            raise ArgumentError("an array is assigned whole.", "Write array[:] = values.")
        self.copyfrom(values)

    def copyfrom(self, source_array: ArrayLike) -> NDArray:
        """Take the values of an array of the same shape, converted to this one's type."""
        values = _numbers(source_array).astype(self.dtype, order="C", copy=False)
        if values.shape != self.shape:
            raise ArgumentError(f"cannot copy an array of shape {values.shape} into one of shape {self.shape}.")
        self.write(values)
        return self

    def copyto(self, target: NDArray | Device) -> NDArray:
        """Copy the values into another array, or into a new one on a device, and return it."""
        return target.copyfrom(self) if isinstance(target, NDArray) else array(self, target)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError(f"an array on {self.device} can only reach NumPy as a copy")
        return np.asarray(self.read(), dtype)

    def __dlpack_device__(self) -> tuple[int, int]:
        return self.device.device_type, self.device.device_id

    def __dlpack__(self, *, dl_device: tuple[int, int] | None = None, copy: bool | None = None, **options: Any) -> Any:
        if dl_device != (dlpack.HOST, 0) or copy is False:
            raise BufferError(
                f"an array on {self.device} can only reach another library as a copy on the host. "
                'Call its numpy(), or from_dlpack(array, device="cpu").'
            )
        return HostArray(self.read()).__dlpack__(copy=copy, **options)

    def __repr__(self) -> str:
        return f"<tekit.nd.NDArray shape={self.shape}, {self.device}>\n{self.numpy()!r}"

    def __str__(self) -> str:
        return str(self.numpy())


class HostArray(NDArray):
    """An array in the host's memory. `np.asarray` and any library's `from_dlpack` view it without a copy."""

    def __init__(self, memory: Array) -> None:
        super().__init__(memory.shape, memory.dtype.name, HOST)
        self.memory = memory

    def read(self) -> Array:
        return self.memory.copy()

    def write(self, values: Array) -> None:
        if not self.memory.flags.writeable:
            raise ArgumentError("this array shares memory that is read-only.", "Copy it with nd.array.")
        self.memory[...] = values

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> Array:
        return np.array(self.memory.view(), dtype, copy=copy)

    def __dlpack__(self, **options: Any) -> Any:
        return cast(Any, self.memory).__dlpack__(**options)


def cpu(dev_id: int = 0) -> Device:
    """The host."""
    if dev_id != 0:
        raise TargetError(f"there is no cpu({dev_id}): all cores share one memory.", "Use cpu(0).")
    return HOST


def device(name: Device | Target | str = "cpu", dev_id: int | None = None) -> Device:
    """The device that holds arrays for a target: "cpu", "opencl" or "sim"."""
    if isinstance(name, Device):
        return name
    if hasattr(name, "compile_program") or Target.of(name).name != "opencl":
        return cpu(dev_id or 0)
    found: Device = importlib.import_module("tekit.backends.opencl").device(dev_id)
    return found


_find_device = device


def empty(shape: Any, dtype: DTypeLike = "float32", device: Device | Target | str = HOST) -> NDArray:
    """An unwritten array on `device`."""
    try:
        sides = tuple(map(operator.index, shape if np.iterable(shape) else [shape]))
    except TypeError:
        raise ArgumentError(f"an array's shape must be whole numbers, not {shape}.") from None
    if min(sides, default=0) < 0:
        raise ArgumentError(f"an array cannot have the negative shape {sides}.")
    return _find_device(device).allocate(sides, dtypes.parse(dtype))


def array(arr: ArrayLike, device: Device | Target | str = HOST) -> NDArray:
    """A copy of `arr` on `device`. On the host it starts on a cache line, which suits vector loads."""
    values = _numbers(arr)
    return empty(values.shape, values.dtype.name, device).copyfrom(values)


def from_dlpack(tensor: object) -> NDArray:
    """An array that shares the memory of a tensor on the host, from PyTorch or any other library that has DLPack."""
    if not hasattr(tensor, "__dlpack__"):
        raise ArgumentError(f"a {type(tensor).__name__} cannot be shared through DLPack.", "Copy it with nd.array.")
    return HostArray(_numbers(dlpack.view(tensor, "this tensor")))


def _numbers(source: ArrayLike) -> Array:
    if hasattr(source, "__dlpack__") and not hasattr(source, "__array__"):
        source = dlpack.view(source, "this tensor")
    try:
        values = np.asarray(source)
    except ValueError as error:
        raise ArgumentError(f"cannot make an array of this: {error}") from None
    if values.dtype.kind not in "biuf":
        raise ArgumentError(f"an array must hold real numbers, not {values.dtype}.")
    return values
