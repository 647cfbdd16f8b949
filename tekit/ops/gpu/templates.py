"""Templates for the GPU lessons, for the explorer and the tuner.

    tekit.explore(ops.gpu.conv2d_nhwc, (16, 14, 14, 64), (3, 3, 64, 128), target="opencl")

Each texture template has the knob "memory", which runs the same tiling on plain buffers instead.
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from tekit import te, tune
from tekit.auto.gpu.device import Device, power_of_two
from tekit.auto.gpu.reuse import Side
from tekit.auto.gpu.threads import elementwise
from tekit.auto.gpu.tiles import tile
from tekit.auto.sizing import ceil_div, even_part, size
from tekit.errors import DefinitionError
from tekit.ops import convolution
from tekit.ops.aliases import Extent, Padding, Sides
from tekit.ops.conversions import accumulator_type, converted
from tekit.ops.gpu import knobs
from tekit.ops.sizing import knob
from tekit.te import Schedule, Tensor
from tekit.tir import PrimExpr
from tekit.tune import Config

Shape = Sequence[int]
Scheduled = tuple[Schedule, list[Tensor]]


def _begin(y: Tensor) -> tuple[Schedule, Config, Tensor]:
    """The schedule, the knobs, and the reduction that `y` is, or is converted from."""
    return te.create_schedule(y.op), tune.get_config(), y if y.op.reduce_axis else y.op.input_tensors[0]


@tune.template("ops.gpu.conv2d_nhwc")
def conv2d_nhwc(
    x: Shape, w: Shape, stride: Sides = 1, padding: Padding = 1, dilation: Sides = 1, dtype: str = "float32"
) -> Scheduled:
    """Convolution of a large batch in NHWC: at each output pixel, a product of images by output channels.

    tile_n, tile_c: the images and channels that a thread keeps in registers.
    num_thread_n, num_thread_c: a block's threads along each.
    vthread_n, vthread_c: how many such tiles a thread takes, a block's width apart.
    step: the input channels that shared memory holds at a time.
    """
    X, W = te.placeholder(x, dtype, "X"), te.placeholder(w, dtype, "W")
    Y = convolution.conv2d(X, W, stride, padding, dilation, "NHWC", "direct")
    s, cfg, result = _begin(Y)
    each = [knob(cfg, f"tile_{axis}", (1, 2, 4, 8), default) for axis, default in (("n", 2), ("c", 4))]
    threads = [knob(cfg, f"num_thread_{axis}", (4, 8, 16), default) for axis, default in (("n", 8), ("c", 16))]
    virtual = [knob(cfg, f"vthread_{axis}", (1, 2), 1) for axis in "nc"]
    step = knob(cfg, "step", (3, 8, 16, 32, 64), 16)

    padded = result.op.attrs["data"]
    s[padded].compute_inline()
    shared = [s.cache_read(operand, "shared", [result]) for operand in (padded, W)]
    registers = [s.cache_read(cache, "local", [result]) for cache in shared]
    images, channels = map(Side, threads, each, virtual)
    kernel = tile(s, s[result], s[Y], {0: images, 3: channels})

    ry, rx, rc = kernel.sums.op.reduce_axis
    outer, inner = kernel.sums.split(rc, step)
    kernel.sums.reorder(outer, ry, rx, inner)
    # With rows of an odd length, the images that a warp reads at once start in different banks.
    s[shared[0]].storage_align(shared[0].op.axis[0], 2, 1)
    for cache, own in zip(shared, registers, strict=True):
        kernel.cooperative_fetch(s[cache], rx, cache.op.axis)
        s[own].compute_at(kernel.sums, inner)
    s[registers[0]].unroll(registers[0].op.axis[0])
    s[registers[1]].vectorize(registers[1].op.axis[3])
    return s, [X, W, Y]


def _tile_within(**limits: tuple[Extent, int, int]) -> dict[str, int]:
    """Starting values of two knobs for each side, from `name=(extent, threads, elements for each)`.

    The tile is at most that large, fits in a block, and overhangs the extents little.
    """
    counts, start = {name: threads for name, (_, threads, _) in limits.items()}, {}
    while math.prod(counts.values()) > Device.of().threads:
        counts[max(counts, key=counts.__getitem__)] //= 2
    for name, (extent, _, most_each) in limits.items():
        each = start[f"{name}_per_thread"] = min(most_each, power_of_two(size([extent])))
        start[f"{name}_threads"] = even_part(ceil_div(size([extent]), each), counts[name])
    return start


def _as_texels(matrix: Tensor) -> Tensor:
    """Each row in groups of 4, the last filled up with zeros."""
    rows, columns = matrix.shape

    def lane_of(row: PrimExpr, texel: PrimExpr, lane: PrimExpr) -> PrimExpr:
        column = texel * 4 + lane
        return te.if_then_else(column < columns, matrix[row, column], te.const(0, matrix.dtype))

    texels: Tensor = te.compute((rows, (columns + 3) // 4, 4), lane_of, f"{matrix.name}.texels")
    return texels


@tune.template("ops.gpu.texture_matmul")
def texture_matmul(rows: int, depth: int, columns: int, dtype: str = "float32") -> Scheduled:
    """A matrix product whose operands are first copied to textures. One read of A then serves four steps of the sum."""
    A, B = te.placeholder((rows, depth), dtype, "A"), te.placeholder((depth, columns), dtype, "B")
    left, right, k = _as_texels(A), _as_texels(B), te.reduce_axis((0, depth), "k")
    wide, narrow = accumulator_type("texture_matmul", A, B, None)

    def element(i: PrimExpr, j: PrimExpr) -> PrimExpr:
        total: PrimExpr = te.sum(left[i, k // 4, k % 4].astype(wide) * right[k, j // 4, j % 4].astype(wide), axis=k)
        return total

    C = converted(te.compute((rows, columns), element, "C"), narrow)
    s, cfg, result = _begin(C)
    start, sides = _tile_within(rows=(rows, 8, 4), columns=(columns, 16, 4)), {}
    for dimension, name in enumerate(["rows", "columns"]):
        each = knob(cfg, f"{name}_per_thread", knobs.PER_THREAD, start[f"{name}_per_thread"])
        sides[dimension] = Side(knob(cfg, f"{name}_threads", knobs.THREADS, start[f"{name}_threads"]), each)
    kernel = tile(s, s[result], s[C], sides)
    kernel.sums.unroll(kernel.sums.split(kernel.sums.op.reduce_axis[0], 4)[1])
    is_texture = knob(cfg, "memory", ("global", "texture"), "texture") == "texture"
    for texels in left, right:
        s[texels].set_scope("global.texture" if is_texture else "global")
        elementwise(s[texels], Device.of())
    return s, [A, B, C]


def _in_texels(x: Shape, w: Shape, dtype: str) -> tuple[Tensor, Tensor]:
    X, W = te.placeholder(x, dtype, "X"), te.placeholder(w, dtype, "W")
    if X.shape[-1:] != [4] or W.shape[-1:] != [4] or X.dtype not in ("float16", "float32"):
        raise DefinitionError(
            f"{X.dtype} images of shape {X.shape} and filters of shape {W.shape} cannot both be textures.",
            "Use the layout NCHW4c, so that both shapes end in 4, and float32 or float16.",
        )
    return X, W


@tune.template("ops.gpu.texture_conv2d")
def texture_conv2d(
    x: Shape, w: Shape, stride: Sides = 1, padding: Padding = 1, dilation: Sides = 1, dtype: str = "float32"
) -> Scheduled:
    """Convolution through textures: `x` is (n, c / 4, h, w, 4), and `w` is (o / 4, c / 4, rows, columns, 4, 4)."""
    X, W = _in_texels(x, w, dtype)
    Y = convolution.conv2d(X, W, stride, padding, dilation, "NCHWc", "direct")
    s, cfg, result = _begin(Y)
    start = _tile_within(channels=(Y.shape[1], 8, 1), rows=(Y.shape[2], 4, 1), columns=(Y.shape[3], 8, 4))
    knobs.operator(s, cfg, result, Y, {**start, "memory": "texture"})
    return s, [X, W, Y]


@tune.template("ops.gpu.texture_depthwise_conv2d")
def texture_depthwise_conv2d(
    x: Shape, w: Shape, stride: Sides = 1, padding: Padding = 1, dilation: Sides = 1, dtype: str = "float32"
) -> Scheduled:
    """Depthwise convolution through textures: `x` is (n, c / 4, h, w, 4), and `w` is (c / 4, 1, rows, columns, 4)."""
    X, W = _in_texels(x, w, dtype)
    Y = convolution.depthwise_conv2d(X, W, stride, padding, dilation, "NCHWc")
    s, cfg, result = _begin(Y)
    start = _tile_within(channels=(Y.shape[1], 1, 1), rows=(Y.shape[2], 8, 2), columns=(Y.shape[3], 16, 1))
    knobs.operator(s, cfg, result, Y, {**start, "memory": "texture"})
    return s, [X, W, Y]
