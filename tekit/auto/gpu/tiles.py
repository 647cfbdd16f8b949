"""The loops of a tiled kernel: a block takes a tile of a reduction's results, and each thread a part of that."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from tekit.auto.cpu.loops import fused, put_in_order
from tekit.auto.decisions import because
from tekit.auto.gpu.reuse import Side
from tekit.auto.gpu.threads import Threads, in_registers, spread
from tekit.dsl.axes import IterVar, thread_axis
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage


@dataclass(frozen=True, slots=True)
class Tiled:
    sums: Stage  # keeps a thread's part in registers
    output: Stage
    block: IterVar  # the output's loop over blocks
    thread: IterVar  # and the one that `sums` stands in
    threads: Threads

    def cooperative_fetch(self, cache: Stage, loop: IterVar | None, loops: Sequence[IterVar]) -> None:
        """Fill a shared cache at each step of the sums' `loop`, or else once. The threads share the cache's `loops`."""
        if loop is None:
            cache.compute_at(self.output, self.block)
        else:
            cache.compute_at(self.sums, loop)
        spread(cache, loops, self.threads)


def tile(
    s: Schedule, reduction: Stage, output: Stage, sides: Mapping[int, Side], sliding: Collection[int | None] = ()
) -> Tiled:
    """Cut a reduction into tiles, with a `Side` for some of its dimensions. Its reduction loops are left outermost.

    Along the dimensions that a window is `sliding` along, its values straddle vectors, so the sums have none there.
    """
    sums = in_registers(s, reduction, output)
    each = [sides.get(at, Side()) for at in range(len(output.op.axis))]
    whole, part = _shape([side.length for side in each]), _shape([side.each * side.virtual for side in each])
    with because(s, f"a block takes {whole} results and a thread {part}, which all use what it loads"):
        blocks = []
        virtual, threads, own = (list[tuple[IterVar, int]]() for _ in range(3))  # loops, with their extents
        for axis, side in zip(output.op.axis, each, strict=True):
            for count, loops in (side.each, own), (side.threads, threads), (side.virtual, virtual):
                if count > 1:
                    axis, inner = output.split(axis, count)
                    loops.append((inner, count))
            blocks.append(axis)
        put_in_order(output, *blocks, *[loop for loop, _ in virtual + threads + own])
        site = block = fused(output, blocks)
        output.bind(block, thread_axis("blockIdx.x"))
        with because(s, "a thread's elements lie a block's width apart, so that a warp's are neighbours"):
            for site, _ in virtual:
                output.bind(site, thread_axis("vthread"))
        if len(threads) > 3:
            outer, counts = zip(*threads[:-2], strict=True)
            threads[:-2] = [(output.fuse(*outer), math.prod(counts))]
        bound = {f"threadIdx.{letter}": pair for letter, pair in zip("xyz", threads[::-1], strict=False)}
        for tag, (loop, _) in bound.items():
            output.bind(loop, thread_axis(tag))
        site = threads[-1][0] if threads else site
        sums.compute_at(output, site)
        order = sorted(range(len(each)), key=lambda at: at not in sliding)
        put_in_order(sums, *sums.op.reduce_axis, *[sums.op.axis[at] for at in order])
    with because(s, "registers need constant indices"):
        is_contiguous = bool(each) and each[-1].each > 1
        write_out(output, [loop for loop, _ in own], is_contiguous)
        held = [at for at in order if each[at].each > 1]
        write_out(sums, [sums.op.axis[at] for at in held], not set(held) <= set(sliding))
    return Tiled(sums, output, block, site, {tag: count for tag, (_, count) in bound.items()})


def write_out(stage: Stage, loops: Sequence[IterVar], as_vectors: bool) -> None:
    """Unroll these loops, or vectorize the last of them."""
    for loop in loops:
        if as_vectors and loop is loops[-1]:
            stage.vectorize(loop)
        else:
            stage.unroll(loop)


def _shape(lengths: Sequence[int]) -> str:
    return " x ".join(str(length) for length in lengths if length > 1) or "1"
