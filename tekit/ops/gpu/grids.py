"""The usual shapes of a kernel: a thread for each element, or a tile for each block with a part for each thread."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tekit import te
from tekit.backends.target import Target
from tekit.ops.sizing import ceil_div, even_part, knob, size
from tekit.te import Schedule, Stage, Tensor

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


def over_threads(stage: Stage, axes: Sequence[Any], count: int) -> Any:
    """Give each of the `count` steps of these loops a thread, neighbours side by side, and return that loop."""
    block, thread = stage.split(stage.fuse(*axes), threads_for(count))
    stage.bind(block, te.thread_axis("blockIdx.x"))
    stage.bind(thread, te.thread_axis("threadIdx.x"))
    return thread


def spread(s: Schedule, tensor: Tensor) -> None:
    """A stage that is no reduction: a thread for each element, or for each vector where rows are whole vectors."""
    stage, axes, count = s[tensor], list(s[tensor].op.axis), size(tensor.shape)
    is_texture = stage.scope.startswith("global.texture")
    if is_texture or (axes and not tensor.shape[-1].free and int(tensor.shape[-1]) % 4 == 0 and count >= 4 * THREADS):
        axes[-1], lane = stage.split(axes[-1], 4)
        stage.vectorize(lane)
        count //= 4
    over_threads(stage, axes, count)


def in_local_memory(s: Schedule, result: Tensor, last: Tensor) -> Stage:
    """The stage that keeps a reduction's running values in a thread's own memory, for `last` to write out."""
    if last is result:
        return s[s.cache_write(list(result.op.outputs), "local")[0]]
    s[result].set_scope("local")
    return s[result]


@dataclass(frozen=True, slots=True)
class Side:
    """A block's tile along one dimension: `virtual` rounds of `threads` threads, with `each` elements apiece."""

    threads: int = 1
    each: int = 1
    virtual: int = 1

    @property
    def length(self) -> int:
        return self.threads * self.each * self.virtual


def tile_knobs(cfg: Any, **wishes: tuple[Any, int, int]) -> list[Side]:
    """Two knobs for each side of a tile, from `name=(extent, threads, elements for each)`.

    Untuned, the tile is at most that large, fits in a block, and overhangs the extents little.
    """
    counts = {name: threads for name, (_, threads, _) in wishes.items()}
    while math.prod(counts.values()) > max(most_threads(), 1):
        counts[max(counts, key=lambda name: counts[name])] //= 2
    sides = []
    for name, (extent, _, wished) in wishes.items():
        length = size([extent])
        each = knob(cfg, f"{name}_per_thread", (1, 2, 4, 8), min(wished, 1 << length.bit_length() - 1))
        threads = knob(cfg, f"{name}_threads", (1, 2, 4, 8, 16, 32), even_part(ceil_div(length, each), counts[name]))
        sides.append(Side(threads, each))
    return sides


@dataclass(frozen=True, slots=True)
class Tiled:
    """A kernel in which each thread keeps its part of a reduction in registers."""

    sums: Stage  # the stage that does so
    output: Stage
    block: Any  # the output's loop over blocks
    threads: Mapping[str, int]  # by tag, "threadIdx.x" first

    def fetch_together(self, cache: Stage, loop: Any = None) -> None:
        """Fill a shared cache at each step of the sums' `loop`, or else once. Neighbouring threads fetch neighbours."""
        cache.compute_at(*((self.output, self.block) if loop is None else (self.sums, loop)))
        rest = cache.fuse(*cache.op.axis)
        for tag, count in self.threads.items():
            rest, thread = cache.split(rest, count)
            cache.bind(thread, te.thread_axis(tag))


def tile(s: Schedule, result: Tensor, last: Tensor, sides: Mapping[int, Side]) -> Tiled:
    """Cut a reduction into tiles, with a `Side` for some of its dimensions. Its reduction loops are left outermost."""
    sums, output = in_local_memory(s, result, last), s[last]
    blocks = []
    rounds, threads, own = (list[tuple[Any, int]]() for _ in range(3))  # loops, with their extents
    for at, axis in enumerate(output.op.axis):
        side = sides.get(at, Side())
        for count, loops in (side.each, own), (side.threads, threads), (side.virtual, rounds):
            if count > 1:
                axis, inner = output.split(axis, count)
                loops.append((inner, count))
        blocks.append(axis)
    output.reorder(*blocks, *[loop for loop, _ in rounds + threads + own])
    site = block = output.fuse(*blocks)
    output.bind(block, te.thread_axis("blockIdx.x"))
    for site, _ in rounds:
        output.bind(site, te.thread_axis("vthread"))
    crew = {f"threadIdx.{letter}": pair for letter, pair in zip("xyz", threads[::-1], strict=False)}
    for tag, (loop, _) in crew.items():
        output.bind(loop, te.thread_axis(tag))
    sums.compute_at(output, threads[-1][0] if threads else site)
    sums.reorder(*sums.op.reduce_axis, *sums.op.axis)
    _in_registers(output, [loop for loop, _ in own])
    _in_registers(sums, [axis for at, axis in enumerate(sums.op.axis) if sides.get(at, Side()).each > 1])
    return Tiled(sums, output, block, {tag: count for tag, (_, count) in crew.items()})


def _in_registers(stage: Stage, loops: Sequence[Any]) -> None:
    for loop in loops:
        (stage.vectorize if loop is loops[-1] else stage.unroll)(loop)
