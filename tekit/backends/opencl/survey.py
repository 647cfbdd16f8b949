"""Load the OpenCL drivers that are safe to load, and sort their devices into those that work and those that do not."""

from __future__ import annotations

import os
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

from tekit.backends.opencl import drivers, pocl
from tekit.backends.opencl.probe import list_devices, name_of
from tekit.backends.opencl.stacks import on_large_stacks
from tekit.backends.opencl.verdicts import cache_folder, problem_with

if TYPE_CHECKING:
    import pyopencl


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
        if problem := pocl.known_fault(handle) or problem_with(safe, key):
            failures.append(Failure(name_of(handle), problem))
        else:
            handles.append(handle)
    return Survey(tuple(handles), stack_bytes, tuple(failures))
