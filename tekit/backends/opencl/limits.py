"""A device's limits, checked before any launch: what is needed, what there is, and which stage to shrink."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

from tekit.backends.opencl.hardware import Device
from tekit.backends.opencl.kernels import KernelSource
from tekit.backends.opencl.memory import Memory, Space
from tekit.backends.opencl.translation import Module
from tekit.errors import LimitError, TargetError
from tekit.ir.expr import Expr, Var
from tekit.ir.spans import static_bound
from tekit.ir.stmt import Allocate, Body, Buffer, For, Kernel, Let, Origin
from tekit.ir.visit import children, walk
from tekit.runtime import texture
from tekit.runtime.sizes import value_of

MAX_LONE_STEPS = 1 << 22  # about two seconds for one thread of a GPU, after which a desktop's driver resets it
MAX_PRIVATE_BYTES = 1 << 17  # for each thread

Sizes = Mapping[Var, Any]


def program_fits(module: Module, device: Device, sizes: Sizes) -> None:
    """Check all that `sizes` decide. With none, that is all that is constant."""
    origins = {stmt.buffer: stmt.origin for stmt in walk(module.host) if isinstance(stmt, Allocate)}
    for source in module.kernels.values():
        _types_are_offered(source, device)
        _lone_thread_is_brief(source.kernel, sizes)
        threads = _threads_fit(source.kernel, device, sizes)
        _shared_memory_fits(source, device, sizes, origins)
        _private_memory_fits(source, device, sizes, origins, threads)
        for memory in source.arrays:
            if texture.is_texture(memory.buffer):
                _image_fits(memory.buffer, device, sizes, origins.get(memory.buffer, source.kernel.origin))


def _known(expr: Expr | None, sizes: Sizes) -> int:
    """A count, or the least that matters if it is not known yet."""
    return max(value_of(expr, sizes), 0) if expr is not None and expr.free <= sizes.keys() else 1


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
        repeats = _known(static_bound(stmt.extent), sizes) if isinstance(stmt, For) else 1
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


def too_many_threads(kernel: Kernel, need: int, limit: int, device: Device, where: str = "") -> LimitError:
    widest = max([each for each in kernel.threads if not each.is_block], key=lambda each: each.extent.hi)
    return LimitError(
        f"`{kernel.name}` needs {need:,} threads per block{where}, but {device.name} allows it {limit:,}.",
        f"In `{widest.origin.stage or kernel.name}`, bind a shorter axis to {widest.tag}, and the rest to a blockIdx.",
        widest.origin.location,
    )


def _threads_fit(kernel: Kernel, device: Device, sizes: Sizes) -> int:
    sides = {each.tag[-1]: _known(each.extent, sizes) for each in kernel.threads if not each.is_block}
    if (total := math.prod(sides.values())) > device.max_threads_per_block:
        raise too_many_threads(kernel, total, device.max_threads_per_block, device)
    for side, limit in zip("xyz", device.info.max_work_item_sizes, strict=False):
        if sides.get(side, 1) > limit:
            raise too_many_threads(kernel, sides[side], limit, device, f" along threadIdx.{side}")
    return total


def _bytes(source: KernelSource, space: Space, sizes: Sizes) -> dict[Buffer, int]:
    return {each.buffer: elements(each, sizes) * each.element_bytes for each in source.memory if each.space == space}


def elements(memory: Memory, sizes: Sizes) -> int:
    """How many an array gets. A private one of symbolic size is rounded up, so that few sizes need a new build."""
    capacity = memory.capacity()
    count = _known(capacity, sizes)
    return max(1 << (count - 1).bit_length(), memory.lanes) if capacity.free and memory.space == "private" else count


def _overfull(cause: str, arrays: dict[Buffer, int], origins: Mapping[Buffer, Origin], other: str = "") -> LimitError:
    largest = max(arrays, key=lambda buffer: arrays[buffer])
    return LimitError(
        cause,
        f"Shrink `{largest.name}`, which takes {arrays[largest]:,}: use smaller tiles, or attach it further in{other}.",
        origins[largest].location,
    )


def _shared_memory_fits(source: KernelSource, device: Device, sizes: Sizes, origins: Mapping[Buffer, Origin]) -> None:
    arrays, limit = _bytes(source, "shared", sizes), device.max_shared_memory_per_block
    if (need := sum(arrays.values())) > limit:
        cause = f"`{source.kernel.name}` needs {need:,} bytes of shared memory, but {device.name} has {limit:,}."
        raise _overfull(cause, arrays, origins)


def _private_memory_fits(
    source: KernelSource, device: Device, sizes: Sizes, origins: Mapping[Buffer, Origin], threads: int
) -> None:
    arrays, name = _bytes(source, "private", sizes), source.kernel.name
    if (each := sum(arrays.values())) > MAX_PRIVATE_BYTES:
        cause = f"`{name}` needs {each:,} bytes of private memory for each work-item of a work-group"
        raise _overfull(f"{cause}, past tekit's limit of {MAX_PRIVATE_BYTES:,}.", arrays, origins)
    # Half of a CPU driver's stack is left for what its compiler adds by unrolling.
    each += source.kept_bytes
    if device.is_cpu and each * threads > (limit := device.stack_bytes // 2):
        cause = (
            f"`{name}` needs {each * threads:,} bytes of private memory ({each:,} for each of {threads:,} threads "
            f"per block), but {device.name} has {limit:,} for a block."
        )
        if arrays:
            raise _overfull(cause, arrays, origins, ", or use fewer threads")
        raise LimitError(cause, f"Unroll less of `{name}`, or use fewer threads.", source.kernel.origin.location)


def _image_fits(buffer: Buffer, device: Device, sizes: Sizes, origin: Origin) -> None:
    height, width = [_known(side, sizes) for side in texture.sides(buffer)]
    most_high, most_wide = device.info.image2d_max_height, device.info.image2d_max_width
    if height > most_high or width > most_wide:
        raise LimitError(
            f"`{buffer.name}` folds into a texture {height:,} high and {width:,} wide, "
            f"but {device.name} allows {most_high:,} by {most_wide:,}.",
            f'Give `{buffer.name}` another fold ("global.texture", "global.texture-weight" or "global.texture-nhwc"), '
            'or the scope "global".',
            origin.location,
        )
