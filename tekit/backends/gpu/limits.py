"""The limits that every GPU has: what is needed, what there is, and which stage to shrink."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tekit.backends.gpu.kernels import KernelSource
from tekit.backends.gpu.memory import Memory, Space
from tekit.backends.gpu.translation import Module
from tekit.errors import LimitError
from tekit.ir.expr import Expr, Var
from tekit.ir.stmt import Allocate, Buffer, Kernel, Origin
from tekit.ir.visit import walk
from tekit.runtime import texture
from tekit.runtime.sizes import value_of

MAX_PRIVATE_BYTES = 1 << 17  # for each thread

Sizes = Mapping[Var, Any]


@dataclass(frozen=True, slots=True)
class Limits:
    """The most that one device allows, or that any of a family does."""

    name: str
    threads: int  # in a block
    sides: Mapping[str, int]  # by tag, such as "threadIdx.z"
    shared_bytes: int
    image: tuple[int, int]  # height and width


def program_fits(module: Module, limits: Limits, sizes: Sizes) -> None:
    """Check all that `sizes` decide. With none, that is all that is constant."""
    origins = origins_of(module)
    for source in module.kernels.values():
        _threads_fit(source.kernel, limits, sizes)
        _shared_memory_fits(source, limits, sizes, origins)
        _private_memory_fits(source, sizes, origins)
        for memory in source.arrays:
            if texture.is_texture(memory.buffer):
                _image_fits(memory.buffer, limits, sizes, origins.get(memory.buffer, source.kernel.origin))


def origins_of(module: Module) -> dict[Buffer, Origin]:
    return {stmt.buffer: stmt.origin for stmt in walk(module.host) if isinstance(stmt, Allocate)}


def known(expr: Expr | None, sizes: Sizes) -> int:
    """A count, or the least that matters if it is not known yet."""
    return max(value_of(expr, sizes), 0) if expr is not None and expr.free <= sizes.keys() else 1


def threads_per_block(kernel: Kernel, sizes: Sizes) -> int:
    return math.prod([known(each.extent, sizes) for each in kernel.threads if not each.is_block])


def too_many_threads(kernel: Kernel, need: int, limit: int, device: str, where: str = "") -> LimitError:
    widest = max([each for each in kernel.threads if not each.is_block], key=lambda each: each.extent.hi)
    return LimitError(
        f"`{kernel.name}` needs {need:,} threads per block{where}, but {device} allows it {limit:,}.",
        f"In `{widest.origin.stage or kernel.name}`, bind a shorter axis to {widest.tag}, and the rest to a blockIdx.",
        widest.origin.location,
    )


def _threads_fit(kernel: Kernel, limits: Limits, sizes: Sizes) -> None:
    if (total := threads_per_block(kernel, sizes)) > limits.threads:
        raise too_many_threads(kernel, total, limits.threads, limits.name)
    for thread in kernel.threads:
        need = known(thread.extent, sizes)
        if need <= (limit := limits.sides.get(thread.tag, need)):
            continue
        if not thread.is_block:
            raise too_many_threads(kernel, need, limit, limits.name, f" along {thread.tag}")
        raise LimitError(
            f"`{kernel.name}` needs {need:,} blocks along {thread.tag}, but {limits.name} allows {limit:,}.",
            "Bind the longest axis to blockIdx.x, or give each block more to do.",
            thread.origin.location,
        )


def bytes_in(source: KernelSource, space: Space, sizes: Sizes) -> dict[Buffer, int]:
    return {each.buffer: elements(each, sizes) * each.element_bytes for each in source.memory if each.space == space}


def elements(memory: Memory, sizes: Sizes) -> int:
    """How many an array gets. A private one of symbolic size is rounded up, so that few sizes need a new build."""
    capacity = memory.capacity()
    count = known(capacity, sizes)
    return max(1 << (count - 1).bit_length(), memory.lanes) if capacity.free and memory.space == "private" else count


def overfull(cause: str, arrays: dict[Buffer, int], origins: Mapping[Buffer, Origin], other: str = "") -> LimitError:
    largest = max(arrays, key=lambda buffer: arrays[buffer])
    return LimitError(
        cause,
        f"Shrink `{largest.name}`, which takes {arrays[largest]:,}: use smaller tiles, or attach it further in{other}.",
        origins[largest].location,
    )


def _shared_memory_fits(source: KernelSource, limits: Limits, sizes: Sizes, origins: Mapping[Buffer, Origin]) -> None:
    arrays, limit = bytes_in(source, "shared", sizes), limits.shared_bytes
    if (need := sum(arrays.values())) > limit:
        cause = f"`{source.kernel.name}` needs {need:,} bytes of shared memory, but {limits.name} has {limit:,}."
        raise overfull(cause, arrays, origins)


def _private_memory_fits(source: KernelSource, sizes: Sizes, origins: Mapping[Buffer, Origin]) -> None:
    arrays = bytes_in(source, "private", sizes)
    if (each := sum(arrays.values())) > MAX_PRIVATE_BYTES:
        cause = f"`{source.kernel.name}` needs {each:,} bytes of private memory for each work-item of a work-group"
        raise overfull(f"{cause}, past tekit's limit of {MAX_PRIVATE_BYTES:,}.", arrays, origins)


def _image_fits(buffer: Buffer, limits: Limits, sizes: Sizes, origin: Origin) -> None:
    height, width = [known(side, sizes) for side in texture.sides(buffer)]
    most_high, most_wide = limits.image
    if height > most_high or width > most_wide:
        raise LimitError(
            f"`{buffer.name}` folds into a texture {height:,} high and {width:,} wide, "
            f"but {limits.name} allows {most_high:,} by {most_wide:,}.",
            f'Give `{buffer.name}` another fold ("global.texture", "global.texture-weight" or "global.texture-nhwc"), '
            'or the scope "global".',
            origin.location,
        )
