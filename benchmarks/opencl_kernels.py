"""tekit's OpenCL kernels against plain hand-written ones of the same tiling, by the same device's clock.

The hand-written kernels are in opencl_kernels.cl. They get every size and knob as a constant, as tekit's do.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import tekit
from benchmarks.harness import Contestant, Race, Table, random
from tekit import ops, tune
from tekit.auto.sizing import ceil_div
from tekit.ops import gpu

Launch = tuple[str, Sequence[int], Sequence[int], Sequence[Any]]  # the kernel, its blocks and threads, its arguments


def generated(
    template: Callable[..., Any], args: Sequence[Any], inputs: Sequence[Any], **fixed: Any
) -> tuple[Contestant, Any]:
    """tekit's side, and its knobs' values. They are untuned, but for those that the hand-written kernel has `fixed`."""
    with tekit.Target("opencl"), tune.Config(fixed) as config:
        schedule, tensors = template(*args)
    function = tekit.build(schedule, tensors, "opencl")
    blank = np.full([int(side) for side in tensors[-1].shape], 99, "float32")
    arrays = [tekit.nd.array(array, function.device) for array in (*inputs, blank)]
    timer = function.time_evaluator(number=1, repeat=3)
    return Contestant(
        "tekit", lambda: timer(*arrays).min, lambda: function(*arrays) or arrays[-1].numpy()
    ), config.values


def by_hand(section: str, constants: Mapping[str, Any], launches: Sequence[Launch], out: Any) -> Contestant:
    import pyopencl as cl

    queue = tekit.opencl.device().queue
    options = [f"-D{name.upper()}={value}" for name, value in {section: 1, **constants}.items()]
    program = cl.Program(queue.context, Path(__file__).with_suffix(".cl").read_text()).build(options)
    kernels = [cl.Kernel(program, name) for name, *_ in launches]

    def once() -> float:
        events = [
            kernel(queue, np.multiply(blocks, threads).tolist(), threads, *[getattr(a, "memory", a) for a in args])
            for kernel, (_, blocks, threads, args) in zip(kernels, launches, strict=True)
        ]
        queue.finish()
        return sum(event.profile.end - event.profile.start for event in events) / 1e9

    return Contestant("by hand", lambda: min([once() for _ in range(4)][1:]), lambda: (once(), out.numpy())[1])


def on_device(*arrays: Any) -> list[Any]:
    return [tekit.nd.array(array, tekit.opencl.device()) for array in arrays]


def image(height: int, width: int) -> Any:
    import pyopencl as cl

    layout = cl.ImageFormat(cl.channel_order.RGBA, cl.channel_type.FLOAT)
    return cl.create_image(tekit.opencl.device().queue.context, cl.mem_flags.READ_WRITE, layout, (width, height))


def tiles(knobs: Mapping[str, int], **extents: int) -> tuple[list[int], list[int]]:
    """The blocks and threads along each named side."""
    threads = [knobs[f"{name}_threads"] for name in extents]
    return [ceil_div(n, knobs[f"{name}_threads"] * knobs[f"{name}_per_thread"]) for name, n in extents.items()], threads


def matmul(textures: bool, m: int, k: int, n: int) -> Race:
    a, b = random(m, k), random(k, n)[::-1].copy()
    template, args = (gpu.texture_matmul, (m, k, n)) if textures else (ops.templates.matmul, (a.shape, b.shape))
    ours, knobs = generated(template, args, (a, b), columns_per_thread=4, memory="texture" if textures else "shared")
    A, B, C = on_device(a, b, np.zeros((m, n), "float32"))
    grid = tiles(knobs, columns=n, rows=m)
    launches: list[Launch] = [("matmul", *grid, (A, B, C))]
    if textures:
        left, right = image(m, ceil_div(k, 4)), image(k, ceil_div(n, 4))
        launches = [
            ("to_texels", [ceil_div(m * ceil_div(k, 4), 256)], [256], (A, left, np.int32(m), np.int32(k))),
            ("to_texels", [ceil_div(k * ceil_div(n, 4), 256)], [256], (B, right, np.int32(k), np.int32(n))),
            ("matmul", *grid, (left, right, C)),
        ]
    peer = by_hand("texture_matmul" if textures else "shared_matmul", {"m": m, "k": k, "n": n, **knobs}, launches, C)
    return Race(ours, [peer], a.astype("float64") @ b, flop=2 * m * k * n, turns=3)


def conv2d(textures: bool, height: int, width: int, channels: int, outputs: int) -> Race:
    """3 x 3 with a padding of 1: in NHWC through shared memory, or in NCHW4c through textures."""
    x, w = random(1, height, width, channels), random(3, 3, channels, outputs)
    windows = np.lib.stride_tricks.sliding_window_view(np.pad(x, [(0, 0), (1, 1), (1, 1), (0, 0)]), (3, 3), (1, 2))
    y = np.einsum("nhwcrs,rsco->nhwo", windows, w, optimize=True)
    if textures:
        x, y = (each.reshape(1, height, width, -1, 4).transpose(0, 3, 1, 2, 4).copy() for each in (x, y))
        w = w.reshape(3, 3, -1, 4, outputs // 4, 4).transpose(4, 2, 0, 1, 3, 5).copy()
        ours, knobs = generated(gpu.texture_conv2d, (x.shape, w.shape), (x, w))
    else:
        args = x.shape, w.shape, 1, 1, 1, "NHWC", "direct"
        ours, knobs = generated(
            ops.templates.conv2d, args, (x, w), rows_per_thread=1, channels_per_thread=4, memory="shared"
        )
    X, W, Y = on_device(x, w, np.zeros_like(y))
    launches: list[Launch] = [("conv2d", *tiles(knobs, channels=outputs, columns=width, rows=height), (X, W, Y))]
    if textures:
        rows, texels = channels // 4 * (height + 2), channels * 9
        padded, filters = image(rows, width + 2), image(outputs // 4, texels)
        launches = [
            ("pad_to_texels", [ceil_div(rows * (width + 2), 256)], [256], (X, padded)),
            ("to_texels", [ceil_div(w.size, 1024)], [256], (W, filters, np.int32(outputs // 4), np.int32(texels * 4))),
            ("conv2d", *tiles(knobs, columns=width, rows=height, channels=outputs // 4), (padded, filters, Y)),
        ]
    sizes = {"height": height, "width": width, "ins": channels, "outs": outputs}
    peer = by_hand("texture_conv2d" if textures else "shared_conv2d", sizes | knobs, launches, Y)
    return Race(ours, [peer], y, flop=18 * height * width * channels * outputs, turns=3)


ROWS = {
    **{
        f"matmul {m} x {k} x {n}, buffers": partial(matmul, False, m, k, n) for m, k, n in [(512,) * 3, (301, 203, 457)]
    },
    **{
        f"matmul {m} x {k} x {n}, textures": partial(matmul, True, m, k, n) for m, k, n in [(256,) * 3, (201, 103, 157)]
    },
    **{
        f"conv2d {h} x {w}, {c} to {o} channels, {'textures' if textures else 'buffers'}": partial(
            conv2d, textures, h, w, c, o
        )
        for textures, h, w, c, o in [
            (False, 56, 56, 64, 64),
            (False, 27, 45, 40, 96),
            (True, 32, 32, 32, 32),
            (True, 19, 27, 24, 40),
        ]
    },
}
TABLES = [Table("OpenCL kernels against hand-written ones", ROWS, each_goal=1)]
