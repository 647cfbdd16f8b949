"""The classic ladder of GPU matmuls, as schedules, with the speeds that its rungs reach on a real card.

The kernels and their measurements are Simon Boehm's (github.com/siboehm/SGEMM_CUDA): float32, at size 4092, on an
NVIDIA RTX A6000. These schedules follow his tilings.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from tekit import te
from tekit.dsl.axes import IterVar

SIZE = 4092
Scheduled = tuple[te.Schedule, list[te.Tensor]]


def product(size: int, transposed: bool = False, dtype: str = "float32") -> list[te.Tensor]:
    """A, B, the left operand as the sum reads it, and C. If `transposed`, it reads a stage that turns A over."""
    A, B = te.placeholder((size, size), dtype, "A"), te.placeholder((size, size), dtype, "B")
    left = te.compute(A.shape, lambda k, i: A[i, k], name="A.turned") if transposed else A
    k = te.reduce_axis((0, size), "k")
    C = te.compute(A.shape, lambda i, j: te.sum((left[k, i] if transposed else A[i, k]) * B[k, j], k), name="C")
    return [A, B, left, C]


def bind(stage: te.Stage, kind: str, loops: Sequence[IterVar]) -> None:
    for letter, loop in zip("xyz", loops, strict=False):
        stage.bind(loop, te.thread_axis(f"{kind}.{letter}"))


def cut(stage: te.Stage, axis: IterVar, factors: Sequence[int]) -> list[IterVar]:
    """Split a loop by each of `factors`, which are listed outermost first."""
    parts: list[IterVar] = []
    for factor in reversed(factors):
        axis, part = stage.split(axis, factor)
        parts.insert(0, part)
    return [axis, *parts]


def one_each(size: int = SIZE, coalesced: bool = True) -> Scheduled:
    """Each thread sums one result, straight from global memory."""
    A, B, _, C = product(size)
    s = te.create_schedule(C.op)
    sums = s.cache_write(C, "local")
    i_block, j_block, i, j = s[C].tile(C.op.axis[0], C.op.axis[1], 32, 32)
    bind(s[C], "blockIdx", [j_block, i_block])
    bind(s[C], "threadIdx", [j, i] if coalesced else [i, j])
    s[sums].compute_at(s[C], j)
    return s, [A, B, C]


def tiled(
    size: int = SIZE,
    threads: tuple[int, int] = (16, 16),  # each pair is (down, across)
    each: tuple[int, int] = (8, 8),  # neighbouring results of a thread
    step: int = 8,  # of the sum, for each fetch
    float4: bool = False,
    warps: tuple[int, int] = (1, 1),  # how often the block repeats its threads
    rounds: int = 1,  # virtual threads, across
    double_buffer: bool = False,
    dtype: str = "float32",
) -> Scheduled:
    """Tiles of both operands go to shared memory, and on to registers."""
    A, B, left, C = product(size, float4, dtype)  # a thread's values of A then lie side by side
    s = te.create_schedule(C.op)
    tiles = [left if float4 else s.cache_read(A, "shared", [C]), s.cache_read(B, "shared", [C])]
    s[tiles[0]].set_scope("shared")
    registers = [s.cache_read(tile, "local", [C]) for tile in tiles]
    sums = s.cache_write(C, "local")

    i_block, i_warp, i_thread, i = cut(s[C], C.op.axis[0], [warps[0], threads[0], each[0]])
    j_block, j_warp, j_round, j_thread, j = cut(s[C], C.op.axis[1], [warps[1], rounds, threads[1], each[1]])
    s[C].reorder(i_block, j_block, j_round, i_warp, j_warp, i_thread, j_thread, i, j)
    bind(s[C], "blockIdx", [j_block, i_block])
    bind(s[C], "threadIdx", [j_thread, i_thread, s[C].fuse(i_warp, j_warp)])
    s[C].bind(j_round, te.thread_axis("vthread"))
    lanes = 4 if float4 else 1
    s[C].vectorize(s[C].split(j, lanes)[1])

    s[sums].compute_at(s[C], j_thread)
    k_outer, k = s[sums].split(s[sums].op.reduce_axis[0], step)
    s[sums].reorder(k_outer, k, *s[sums].op.axis)
    for tile, own in zip(tiles, registers, strict=True):
        s[own].compute_at(s[sums], k)
        s[own].vectorize(s[own].split(own.op.axis[1], 4)[1])  # as NVIDIA's compiler does with neighbours
        s[tile].compute_at(s[sums], k_outer)
        axes = tile.op.axis[::-1] if tile is left else tile.op.axis  # in the order of global memory
        s[tile].reorder(*axes)
        _, z, y, x, lane = cut(s[tile], s[tile].fuse(*axes), [warps[0] * warps[1], *threads, lanes])
        bind(s[tile], "threadIdx", [x, y, z])
        s[tile].vectorize(lane)
        if double_buffer:
            s[tile].double_buffer()
    return s, [A, B, C]


class Rung(NamedTuple):
    schedule: Callable[..., Scheduled]  # takes the size
    measured: int  # GFLOP/s


RUNGS = {
    "naive": Rung(partial(one_each, coalesced=False), 309),
    "coalesced": Rung(one_each, 1_987),
    "shared tiles": Rung(partial(tiled, threads=(32, 32), each=(1, 1), step=32), 2_980),
    "8 for each thread": Rung(partial(tiled, threads=(8, 64), each=(8, 1)), 8_475),
    "8 x 8 for each thread": Rung(tiled, 15_972),
    "float4": Rung(partial(tiled, float4=True), 18_237),
    "tuned": Rung(partial(tiled, float4=True, step=16), 19_721),
    "warp tiles": Rung(
        partial(tiled, threads=(8, 4), each=(8, 4), step=16, float4=True, warps=(2, 2), rounds=4), 21_779
    ),
}
