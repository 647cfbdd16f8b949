"""Load the OpenCL drivers that are safe to load, and sort their devices into those that work and those that do not."""

from __future__ import annotations

import os
import re
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from tekit.backends.opencl import drivers
from tekit.backends.opencl.probe import list_devices, name_of
from tekit.backends.opencl.stacks import on_large_stacks
from tekit.backends.opencl.verdicts import cache_folder, problem_with

if TYPE_CHECKING:
    import pyopencl

POCL = "Portable Computing Language"
_OLDEST_POCL = 7


@dataclass(frozen=True, slots=True)
class Failure:
    """A driver or a device that is not offered."""

    name: str
    reason: str

    def __str__(self) -> str:
        return f"{self.name} is not used: {self.reason}."


@dataclass(frozen=True, slots=True)
class Survey:
    handles: tuple[pyopencl.Device, ...]
    stack_bytes: int  # of the threads that the drivers started
    failures: tuple[Failure, ...]


@cache
def driver() -> Any:
    """pyopencl, imported on first use."""
    # Its cache fails in a read-only home, and a killed build leaves it locked. PoCL cannot do without one.
    os.environ.setdefault("PYOPENCL_NO_CACHE", "1")
    os.environ.setdefault("POCL_CACHE_DIR", str(cache_folder() / "pocl"))
    # PoCL turns a block's threads into loops. Its usual method can give wrong values, or compile without end, where a
    # block may skip a barrier. The other, continuation-based synchronisation, does not.
    os.environ.setdefault("POCL_WORK_GROUP_METHOD", "cbs")
    import pyopencl

    return pyopencl


def survey() -> Survey:
    """This process does nothing with a driver that the probe has not done first."""
    try:
        driver()
    except ImportError as error:
        return Survey((), 0, (Failure("pyopencl", f"it cannot be imported: {error}"),))
    safe: list[str] = []
    failures = []
    for library in drivers.installed():
        # Beside those before it, since two drivers can each work alone and clash in one process.
        if problem := problem_with([*safe, library]):
            failures.append(Failure(f"The driver {library}", problem))
        else:
            safe.append(library)
    # With no library, the loader still has the drivers that come with Windows or macOS.
    if not safe and (problem := problem_with([])):
        return Survey((), 0, (*failures, Failure("The system's OpenCL", problem)))
    listed, stack_bytes = on_large_stacks(lambda: list_devices(safe))
    handles = []
    for key, handle in listed.items():
        if problem := _known_fault(handle) or problem_with(safe, key):
            failures.append(Failure(name_of(handle), problem))
        else:
            handles.append(handle)
    return Survey(tuple(handles), stack_bytes, tuple(failures))


def _known_fault(handle: pyopencl.Device) -> str | None:
    """Why this device must not be used, even though a small kernel works on it."""
    version = re.match(r"(\d+)\.\d+", handle.driver_version)
    if handle.platform.name == POCL and version and int(version[1]) < _OLDEST_POCL:
        return f"PoCL {version[0]} miscompiles some kernels with barriers, and tekit needs {_OLDEST_POCL}.0 or later"
    return None
