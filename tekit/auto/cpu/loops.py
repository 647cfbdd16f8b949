"""The usual shape of a stage's loops: threads outermost, then tiles, each unrolled down and vectorized across."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tekit.auto.decisions import because
from tekit.auto.sizing import ceil_div, size
from tekit.dsl.axes import IterVar
from tekit.dsl.stage import Stage


@dataclass(frozen=True, slots=True, eq=False)
class Tiling:
    """The innermost loops of a stage, and why."""

    sides: Mapping[int, int]  # each dimension's number with the tile's side along it; the last named is the vector's
    reason: str
    attached: Sequence[Stage] = ()  # computed for each tile
    joined: int = 0  # how many dimensions before the vector's are fused with it


def fused(stage: Stage, axes: Sequence[IterVar]) -> IterVar:
    """One loop for `axes`, with no step in the log if there is just one."""
    return axes[0] if len(axes) == 1 else stage.fuse(*axes)


def put_in_order(stage: Stage, *axes: IterVar) -> None:
    """`reorder`, with no step in the log if they are in order."""
    if list(axes) != [axis for axis in stage.leaf_iter_vars if axis in axes]:
        stage.reorder(*axes)


def unroll_and_vectorize(stage: Stage, *axes: IterVar) -> None:
    """Vectorize the last of `axes`, and unroll the others, so that their values can stay in registers."""
    for axis in axes[:-1]:
        stage.unroll(axis)
    stage.vectorize(axes[-1])


def parallelize_outer(stage: Stage, steps: Mapping[IterVar, int], threads: int) -> None:
    """Run the outermost of these loops in parallel, fusing as many as it takes to keep the threads equally busy."""
    loops, counts = list(steps), list(steps.values())
    if threads > 1 and math.prod(counts) > 1:
        for taken in range(1, len(loops) + 1):
            iterations = math.prod(counts[:taken])
            if iterations % threads == 0 or iterations >= 16 * threads:
                break
        with because(stage, f"{threads} threads share {iterations:,} steps"):
            stage.parallel(fused(stage, loops[:taken]))


def tile_loops(stage: Stage, tiling: Tiling, threads: int, loops: Mapping[IterVar, int] | None = None) -> None:
    """Go through a stage tile by tile. `loops` has each dimension's loop and extent, if not the stage's own axes."""
    if loops is None:
        loops = {axis: size([axis.range.extent]) for axis in stage.op.axis}
    dimensions = dict(enumerate(loops.items()))
    steps, inner = {}, {}
    with because(stage, tiling.reason):
        if tiling.joined:
            last = list(tiling.sides)[-1]
            axes, extents = zip(*[dimensions.pop(at) for at in range(last - tiling.joined, last + 1)], strict=True)
            dimensions[last] = stage.fuse(*axes), math.prod(extents)
        for at, (axis, extent) in sorted(dimensions.items()):
            if at in tiling.sides:
                axis, inner[at] = stage.split(axis, tiling.sides[at])
            steps[axis] = ceil_div(extent, tiling.sides.get(at, 1))
        if inner:
            put_in_order(stage, *steps, *[inner[at] for at in tiling.sides])
            unroll_and_vectorize(stage, *[inner[at] for at in tiling.sides])
        for other in tiling.attached:
            if not other.scope:
                other.set_scope("local")
            if steps:
                other.compute_at(stage, list(steps)[-1])
    parallelize_outer(stage, steps, threads)
