"""The usual shapes of a kernel: a thread for each element, or a tile for each block with a part for each thread."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tekit import te
from tekit.auto.sizing import ceil_div, even_part, size
from tekit.ops.aliases import Extent
from tekit.ops.checks import known
from tekit.ops.sizing import knob
from tekit.runtime.target import Target
from tekit.te import Schedule, Stage, Tensor
from tekit.tir import IterVar
from tekit.tune import Config

THREADS = 256  # in a block: enough to hide waits for memory
SHARED_BYTES = 16 << 10  # half of the least that OpenCL promises, so that two blocks fit at once
WARP = 32
ENOUGH_THREADS = 4096  # to keep a GPU busy


def most_threads() -> int:
    """The largest block to choose for the current target."""
    return min(THREADS, Target.of(None).max_num_threads)


def threads_for(count: int) -> int:
    """A block's size for `count` independent pieces of work: whole warps, unless there are fewer pieces than one."""
    return min(count if count < WARP else ceil_div(even_part(count, THREADS), WARP) * WARP, most_threads())


def bind_to_threads(stage: Stage, axes: Sequence[IterVar], count: int) -> IterVar:
    """Give each of the `count` steps of these loops a thread, neighbours side by side, and return that loop."""
    block, thread = stage.split(stage.fuse(*axes), threads_for(count))
    stage.bind(block, te.thread_axis("blockIdx.x"))
    stage.bind(thread, te.thread_axis("threadIdx.x"))
    return thread


def schedule_injective(s: Schedule, tensor: Tensor) -> None:
    """A stage that is no reduction: a thread for each element, or for each vector where rows are whole vectors."""
    stage, axes, count = s[tensor], list(s[tensor].op.axis), size(tensor.shape)
    is_texture = stage.scope.startswith("global.texture")
    row = known(tensor.shape[-1]) if axes else None
    if is_texture or (row is not None and row % 4 == 0 and count >= 4 * THREADS):
        axes[-1], lane = stage.split(axes[-1], 4)
        stage.vectorize(lane)
        count //= 4
    bind_to_threads(stage, axes, count)


def in_local_memory(s: Schedule, result: Tensor, last: Tensor) -> Stage:
    """The stage that keeps a reduction's running values in a thread's own memory, for `last` to write out."""
    if last is result:
        return s[s.cache_write(list(result.op.outputs), "local")[0]]
    s[result].set_scope("local")
    return s[result]


@dataclass(frozen=True, slots=True)
class Side:
    """A block's tile along one dimension: `threads` threads, each with `virtual` vthreads of `each` elements."""

    threads: int = 1
    each: int = 1
    virtual: int = 1

    @property
    def length(self) -> int:
        return self.threads * self.each * self.virtual


def tile_knobs(cfg: Config, **limits: tuple[Extent, int, int]) -> list[Side]:
    """Two knobs for each side of a tile, from `name=(extent, threads, elements for each)`.

    Untuned, the tile is at most that large, fits in a block, and overhangs the extents little.
    """
    counts = {name: threads for name, (_, threads, _) in limits.items()}
    while math.prod(counts.values()) > max(most_threads(), 1):
        counts[max(counts, key=lambda name: counts[name])] //= 2
    sides = []
    for name, (extent, _, most_each) in limits.items():
        length = size([extent])
        power_of_two = 1 << (length.bit_length() - 1)  # the largest that the extent holds
        each = knob(cfg, f"{name}_per_thread", (1, 2, 4, 8), min(most_each, power_of_two))
        threads = knob(cfg, f"{name}_threads", (1, 2, 4, 8, 16, 32), even_part(ceil_div(length, each), counts[name]))
        sides.append(Side(threads, each))
    return sides


@dataclass(frozen=True, slots=True)
class Tiled:
    """A kernel in which each thread keeps its part of a reduction in registers."""

    sums: Stage  # the stage that does so
    output: Stage
    block: IterVar  # the output's loop over blocks
    threads: Mapping[str, int]  # by tag, "threadIdx.x" first

    def cooperative_fetch(self, cache: Stage, loop: IterVar | None = None) -> None:
        """Fill a shared cache at each step of the sums' `loop`, or else once. Neighbouring threads fetch neighbours."""
        if loop is None:
            cache.compute_at(self.output, self.block)
        else:
            cache.compute_at(self.sums, loop)
        rest = cache.fuse(*cache.op.axis)
        for tag, count in self.threads.items():
            rest, thread = cache.split(rest, count)
            cache.bind(thread, te.thread_axis(tag))


def tile(s: Schedule, result: Tensor, last: Tensor, sides: Mapping[int, Side]) -> Tiled:
    """Cut a reduction into tiles, with a `Side` for some of its dimensions. Its reduction loops are left outermost."""
    sums, output = in_local_memory(s, result, last), s[last]
    blocks = []
    virtual, threads, own = (list[tuple[IterVar, int]]() for _ in range(3))  # loops, with their extents
    for at, axis in enumerate(output.op.axis):
        side = sides.get(at, Side())
        for count, loops in (side.each, own), (side.threads, threads), (side.virtual, virtual):
            if count > 1:
                axis, inner = output.split(axis, count)
                loops.append((inner, count))
        blocks.append(axis)
    output.reorder(*blocks, *[loop for loop, _ in virtual + threads + own])
    site = block = output.fuse(*blocks)
    output.bind(block, te.thread_axis("blockIdx.x"))
    for site, _ in virtual:
        output.bind(site, te.thread_axis("vthread"))
    bound = {f"threadIdx.{letter}": pair for letter, pair in zip("xyz", threads[::-1], strict=False)}
    for tag, (loop, _) in bound.items():
        output.bind(loop, te.thread_axis(tag))
    sums.compute_at(output, threads[-1][0] if threads else site)
    sums.reorder(*sums.op.reduce_axis, *sums.op.axis)
    _unroll_and_vectorize(output, [loop for loop, _ in own])
    _unroll_and_vectorize(sums, [axis for at, axis in enumerate(sums.op.axis) if sides.get(at, Side()).each > 1])
    return Tiled(sums, output, block, {tag: count for tag, (_, count) in bound.items()})


def _unroll_and_vectorize(stage: Stage, loops: Sequence[IterVar]) -> None:
    for loop in loops:
        if loop is loops[-1]:
            stage.vectorize(loop)
        else:
            stage.unroll(loop)
