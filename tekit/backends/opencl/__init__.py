"""The OpenCL back end: `tekit.build(s, args, "opencl")`, and the devices that it runs on.

tekit.opencl.devices()          # best first
tekit.opencl.failures()         # what is left out, and why
tekit.opencl.use("nvidia")      # by a part of the name, or by number
tekit.opencl.source(program)    # needs no device
"""

from tekit.backends.opencl.hardware import Device, DeviceArray, device, devices, failures, use
from tekit.backends.opencl.runtime import OpenCLFunction, compile_program
from tekit.backends.opencl.translation import source

__all__ = [
    "Device",
    "DeviceArray",
    "OpenCLFunction",
    "compile_program",
    "device",
    "devices",
    "failures",
    "source",
    "use",
]
