"""Where the GPU lessons run."""

from tekit.backends import opencl
from tekit.errors import TargetError
from tekit.runtime.browser import IN_BROWSER


def gpu_target() -> str:
    """The target "opencl" if this machine has a device that works, and else "sim". It prints which, and why."""
    if IN_BROWSER:
        print("The browser has no OpenCL, so GPU code runs on the simulator: the same results, but slowly.")
        return "sim"
    for failure in opencl.failures():
        print(failure)
    if not opencl.devices():
        print("No OpenCL device that works was found, so GPU code runs on the simulator: the same results, but slowly.")
        return "sim"
    try:
        print(f"GPU code runs on the OpenCL device {opencl.device().name}.")
    except TargetError:
        print("TEKIT_OPENCL_DEVICE names no device that works, so GPU code runs on the simulator.")
        return "sim"
    return "opencl"
