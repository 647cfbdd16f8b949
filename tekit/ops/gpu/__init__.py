"""The library's schedules for "opencl" and "sim". Importing this registers them with `ops.schedule`."""

from tekit.ops.gpu import attention, generic, products, rows, sliding, summation, winograd
from tekit.ops.gpu.templates import conv2d_nhwc, texture_conv2d, texture_depthwise_conv2d, texture_matmul

__all__ = ["conv2d_nhwc", "texture_conv2d", "texture_depthwise_conv2d", "texture_matmul"]
