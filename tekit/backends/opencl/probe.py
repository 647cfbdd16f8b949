"""A script that tries OpenCL drivers, so that if one crashes or hangs, only this process is lost.

python probe.py DEVICE LIBRARY...

It loads the libraries and lists their devices. Unless DEVICE is empty, it then runs a kernel with a barrier on that
one. It leaves its answer in the working folder. It imports nothing of tekit, which would make it slower to start.
"""

from __future__ import annotations

import ctypes
import json
import os
import sys
import tempfile
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pyopencl

ANSWER = "answer.json"
_MOST_PLATFORMS = 16  # of one driver
_THREADS = 16
_MIRROR = """
__kernel void mirror(__global float *values, __local float *tile) {
    const int me = get_local_id(0);
    tile[me] = values[get_global_id(0)];
    barrier(CLK_LOCAL_MEM_FENCE);
    values[get_global_id(0)] = tile[get_local_size(0) - 1 - me] * 2.0f;
}
"""


@contextmanager
def _environment(settings: Mapping[str, str | None]) -> Iterator[None]:
    """Set some variables for a while. None unsets one."""

    def apply(values: Mapping[str, str | None]) -> None:
        for name, value in values.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value

    before = {name: os.environ.get(name) for name in settings}
    apply(settings)
    try:
        yield
    finally:
        apply(before)


def _loaders_platforms(libraries: Sequence[str]) -> list[pyopencl.Platform]:
    """Start OpenCL's loader on these drivers in place of its usual list, which it reads once in a process."""
    import pyopencl as cl

    with tempfile.TemporaryDirectory() as vendors:
        for number, library in enumerate(libraries):
            Path(vendors, f"{number}.icd").write_bytes(os.fsencode(library) + b"\n")
        # The loader in pyopencl's wheels would read a second folder, under PYOPENCL_HOME.
        with _environment({"OCL_ICD_VENDORS": vendors, "OCL_ICD_FILENAMES": None, "PYOPENCL_HOME": None}):
            try:
                return list(cl.get_platforms())
            except cl.Error:  # how the loader says that it has no drivers
                return []


def _own_platforms(library: str) -> list[pyopencl.Platform]:
    """Ask a driver for its platforms, as the loader would."""
    import pyopencl as cl

    look_up = ctypes.CDLL(library).clGetExtensionFunctionAddress
    look_up.restype = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_uint, ctypes.c_void_p, ctypes.c_void_p)
    addresses = (ctypes.c_void_p * _MOST_PLATFORMS)()
    look_up(b"clIcdGetPlatformIDsKHR")(len(addresses), addresses, None)
    return [cl.Platform.from_int_ptr(address) for address in addresses if address]


def _platforms(libraries: Sequence[str]) -> list[pyopencl.Platform]:
    if sys.platform != "win32":
        return _loaders_platforms(libraries)
    # That loader always loads the drivers in the registry, and for an administrator it can be given no others.
    added = [platform for library in libraries for platform in _own_platforms(library)]
    return list(dict.fromkeys([*_loaders_platforms([]), *added]))


def name_of(handle: pyopencl.Device) -> str:
    return f"{handle.name.strip()} ({handle.platform.name.strip()})"


def list_devices(libraries: Sequence[str]) -> dict[str, pyopencl.Device]:
    """The devices of these drivers, each under a key that is the same in every process until the driver changes."""
    import pyopencl as cl

    found, seen = {}, Counter[str]()
    for platform in _platforms(libraries):
        try:
            handles = platform.get_devices()
        except cl.Error:  # a driver without its hardware
            continue
        for handle in handles:
            if handle.available and handle.compiler_available:
                model = f"{name_of(handle)} {handle.driver_version}"
                seen[model] += 1
                found[f"{model} #{seen[model]}"] = handle
    return found


def _run_kernel(handle: pyopencl.Device) -> str | None:
    """What is wrong with the device, if anything."""
    import pyopencl as cl

    values = np.arange(3 * _THREADS, dtype="float32").reshape(3, _THREADS)
    expected = values[:, ::-1] * 2
    step = "start"
    try:
        context = cl.Context([handle])
        queue = cl.CommandQueue(context)
        step = "compile a test kernel"
        kernel = cl.Kernel(cl.Program(context, _MIRROR).build(), "mirror")
        step = "run a test kernel"
        memory = cl.Buffer(context, cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR, hostbuf=values)
        kernel(queue, (values.size,), (_THREADS,), memory, cl.LocalMemory(values[0].nbytes))  # type: ignore[arg-type]
        cl.enqueue_copy(queue, values, memory)
    except cl.Error as error:
        return f"it could not {step}: {error}"
    return None if np.array_equal(values, expected) else "it gave wrong values for a test kernel with a barrier"


def _problem(device: str, libraries: Sequence[str]) -> str | None:
    found = list_devices(libraries)
    for library in libraries:  # the loader passes over one that it cannot load, without a word
        try:
            ctypes.CDLL(library)
        except OSError as error:
            return f"it cannot be loaded: {error}"
    if not device:
        return None
    return _run_kernel(found[device]) if device in found else "a fresh process does not find it"


def _loaded_libraries() -> list[str]:
    if sys.platform == "darwin":  # which does not tell
        return []
    import psutil  # the browser has none, and still prints OpenCL

    paths = [each.path for each in psutil.Process().memory_maps()]
    return [path for path in paths if {".so", ".dll"} & set(Path(path.lower()).suffixes) and os.path.isfile(path)]


if __name__ == "__main__":
    problem = _problem(sys.argv[1], sys.argv[2:])
    Path(ANSWER).write_text(json.dumps({"problem": problem, "files": _loaded_libraries()}))
    os._exit(0)  # how a driver tidies up is not on trial
