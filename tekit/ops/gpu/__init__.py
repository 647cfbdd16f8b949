"""The library's own rules and templates for "opencl" and "sim". Importing this registers the rules."""

from tekit.ops.gpu import attention, knobs, winograd
from tekit.ops.gpu.templates import conv2d_nhwc, texture_conv2d, texture_depthwise_conv2d, texture_matmul

__all__ = ["conv2d_nhwc", "texture_conv2d", "texture_depthwise_conv2d", "texture_matmul"]
