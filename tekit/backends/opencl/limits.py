"""An OpenCL device's limits, checked before any launch. Those that every GPU has are in `gpu/limits.py`."""

from __future__ import annotations

from tekit.backends.gpu import limits
from tekit.backends.gpu.kernels import KernelSource
from tekit.backends.gpu.limits import Limits, Sizes
from tekit.backends.gpu.translation import Module
from tekit.backends.opencl.hardware import Device
from tekit.errors import LimitError, TargetError
from tekit.ir.spans import static_bound
from tekit.ir.stmt import Allocate, Body, For, Kernel, Let
from tekit.ir.visit import children
from tekit.runtime import texture

MAX_LONE_STEPS = 1 << 22  # about two seconds for one thread of a GPU, after which a desktop's driver resets it


def program_fits(module: Module, device: Device, sizes: Sizes) -> None:
    """Check all that `sizes` decide. With none, that is all that is constant."""
    for source in module.kernels.values():
        _types_are_offered(source, device)
        _lone_thread_is_brief(source.kernel, sizes)
    limits.program_fits(module, _limits_of(device), sizes)
    if device.is_cpu:
        _blocks_fit_the_stack(module, device, sizes)


def _limits_of(device: Device) -> Limits:
    info = device.info
    sides = {f"threadIdx.{side}": most for side, most in zip("xyz", info.max_work_item_sizes, strict=False)}
    image = info.image2d_max_height, info.image2d_max_width
    return Limits(device.name, device.max_threads_per_block, sides, device.max_shared_memory_per_block, image)


def _types_are_offered(source: KernelSource, device: Device) -> None:
    kernel, info = source.kernel, device.info
    if source.uses_doubles and not info.double_fp_config:
        lacking, remedy = "float64", "Use float32"
    elif any(texture.is_texture(each.buffer) for each in source.arrays) and not info.image_support:
        lacking, remedy = "textures", 'Use the scope "global"'
    elif (count := len(source.arrays) + len(source.scalars) + source.takes_fault) * 8 > info.max_parameter_size:
        lacking, remedy = (
            f"{count} parameters in one kernel",
            "Break the stage into several that each read fewer tensors",
        )
    else:
        return
    cause = f"`{kernel.name}` needs {lacking}, which {device.name} does not offer."
    raise TargetError(cause, f'{remedy}, or try another device or "sim".', kernel.origin.location)


def _steps(body: Body, sizes: Sizes) -> int:
    total = 0
    for stmt in body:
        repeats = limits.known(static_bound(stmt.extent), sizes) if isinstance(stmt, For) else 1
        total += repeats * (_steps(children(stmt), sizes) if children(stmt) else not isinstance(stmt, Allocate | Let))
    return total


def _lone_thread_is_brief(kernel: Kernel, sizes: Sizes) -> None:
    if not kernel.threads and (steps := _steps(kernel.body, sizes)) > MAX_LONE_STEPS:
        raise LimitError(
            f"`{kernel.name}` is bound to no threads, so one thread would take all its {steps:,} steps. "
            f"The limit is {MAX_LONE_STEPS:,}: more can hang a GPU.",
            f'Split an axis of `{kernel.name}` and bind the parts to "blockIdx.x" and "threadIdx.x", or inline it.',
            kernel.origin.location,
        )


def _blocks_fit_the_stack(module: Module, device: Device, sizes: Sizes) -> None:
    limit = device.stack_bytes // 2  # the other half is for what the driver's compiler adds by unrolling
    for source in module.kernels.values():
        arrays, name = limits.bytes_in(source, "private", sizes), source.kernel.name
        each, threads = sum(arrays.values()) + source.kept_bytes, limits.threads_per_block(source.kernel, sizes)
        if each * threads <= limit:
            continue
        cause = (
            f"`{name}` needs {each * threads:,} bytes of private memory ({each:,} for each of {threads:,} threads "
            f"per block), but {device.name} has {limit:,} for a block."
        )
        if arrays:
            raise limits.overfull(cause, arrays, limits.origins_of(module), ", or use fewer threads")
        raise LimitError(cause, f"Unroll less of `{name}`, or use fewer threads.", source.kernel.origin.location)
