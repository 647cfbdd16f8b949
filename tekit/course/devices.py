"""Where the GPU lessons run."""

from tekit.backends import opencl
from tekit.errors import TargetError


def gpu_target() -> str:
    """The target "opencl" if this machine has a device for it, and else "sim". It prints which."""
    try:
        device = opencl.device() if opencl.devices() else None
    except TargetError:
        device = None
    if device is None or not device.info:
        print("No OpenCL device was found, so GPU code runs on the simulator: the same results, but slowly.")
        return "sim"
    print(f"GPU code runs on the OpenCL device {device.name}.")
    return "opencl"
