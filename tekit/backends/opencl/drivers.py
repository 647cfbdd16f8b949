"""The OpenCL drivers that are installed, found without loading any: a broken one can crash whoever loads it."""

from __future__ import annotations

import os
import sys
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

_INTEL_LIBRARIES = ("libintelocl.so", "intelocl64.dll")


def installed() -> list[str]:
    """The library of each driver that OpenCL's loader would load, and then of the one that pip installs."""
    intel = _files_of("intel-opencl-rt")
    libraries = os.environ.get("OCL_ICD_FILENAMES", "").split(os.pathsep)
    # Intel's wheel has .icd files too, but they name the folder that it was built in.
    libraries += [_library_in(file) for file in _icd_files() if file.resolve() not in intel]
    libraries += [str(file) for file in intel if file.name in _INTEL_LIBRARIES]
    # A bare name is left for the system to look up.
    paths = [os.path.realpath(library) if os.path.dirname(library) else library for library in libraries if library]
    return list(dict.fromkeys(paths))


def _files_of(package: str) -> list[Path]:
    files = [file for found in metadata.distributions(name=package) for file in found.files or []]
    return [Path(str(file.locate())).resolve() for file in files]


def _icd_files() -> list[Path]:
    """An .icd file, for "installable client driver", holds the name of a driver's library."""
    system = Path(os.environ.get("OPENCL_VENDOR_PATH") or "/etc/OpenCL/vendors")
    conda = Path(sys.prefix, "etc/OpenCL/vendors")
    pyopencl = find_spec("pyopencl")
    wheels = [Path(pyopencl.origin).with_name(".libs")] if pyopencl and pyopencl.origin else []
    chosen = os.environ.get("OCL_ICD_VENDORS")
    if chosen and not os.path.isdir(chosen):  # one .icd file, or the library itself
        return [system / chosen if chosen.endswith(".icd") and os.path.isfile(system / chosen) else Path(chosen)]
    folders = [Path(chosen)] if chosen else [system, conda, *wheels]
    return [file for folder in folders for file in sorted(folder.glob("*.icd"))]


def _library_in(file: Path) -> str:
    if file.suffix != ".icd":
        return str(file)
    try:
        library = os.fsdecode(file.read_bytes()).partition("\0")[0].strip()
    except OSError:  # the probe will say that it cannot be loaded
        return str(file)
    beside = file.parent / library
    return str(beside) if os.path.isfile(beside) else library
