"""Fusion: the stages of a group are computed a tile of its sink at a time, so that they never leave the cache.

Where a stencil makes neighbouring tiles overlap, a tile is a tall band, and a window slides down it:

for band in parallel:
    P = allocate(a few rows)
    for y in the band:
        compute the rows of P that are new, and then row y of the sink
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from tekit.auto.cpu.loops import fused, put_in_order
from tekit.auto.decisions import Decisions, because
from tekit.auto.graph import Group
from tekit.auto.model.processor import LINE, Processor
from tekit.auto.sizing import ceil_div, even_part, long_dimensions, size
from tekit.dsl.axes import IterVar
from tekit.dsl.stage import Stage
from tekit.dsl.tensor import ComputeOp
from tekit.ir.dtypes import size_of

_WINDOW = 6  # about how many rows of a stage are alive while it slides


@dataclass(frozen=True, slots=True)
class Fusion:
    """The side of a tile along each of the sink's axes that is cut, and the axis that windows slide along."""

    sides: Mapping[int, int]
    sliding: int | None
    has_halo: bool

    def extents(self, op: ComputeOp, group: Group) -> list[int]:
        """About how much of a stage one tile needs."""
        extents = [size([extent]) for extent in op.shape]
        for axis, side in self.sides.items():
            at = group.following[op][axis]
            extents[at] = ceil_div(extents[at] * side, size([group.sink.shape[axis]]))
        return extents

    def whole_from(self, op: ComputeOp, group: Group) -> int:
        """The first dimension of a stage that may be fused with those after it: none of them is cut, or slides."""
        return max(group.following[op][axis] + (axis == self.sliding) for axis in self.sides)


def plan_fusion(
    group: Group, stored: Sequence[ComputeOp], threads: int, processor: Processor, decisions: Decisions
) -> Fusion | None:
    """None if the `stored` stages are best computed whole."""
    extents = {axis: size([group.sink.shape[axis]]) for axis in group.shared}
    if not stored or not extents:
        return None
    tensors = [*group.inputs, *[tensor for op in (*stored, group.sink) for tensor in op.outputs]]
    point_bytes = sum(size(tensor.shape) * size_of(tensor.dtype) for tensor in tensors) / size(extents.values())
    last = long_dimensions(group.sink.shape)[-1]
    stencil = min([axis for axis in group.shared if axis in group.overlapping and axis != last], default=None)
    first, second = (cache.size >> 10 for cache in processor.caches[:2])
    likely = [second, second // 4, 0] if stencil is not None else [first, 4 * second, 16 * second]
    kib = decisions.pick("tile_kib", likely, (0, 1, 4, 16, 32, 64, 128, 256, 512, 1024))
    if not kib:
        return None
    room = (kib << 10) / point_bytes
    sides, sliding = {}, None
    if stencil is not None:
        sliding = stencil if decisions.pick("slide", [True, False]) else None
        sides = {axis: 1 for axis in extents if axis < stencil}
        ways = ceil_div(threads, size(extents[axis] for axis in sides))
        band = decisions.pick("band", [16, 32] if sliding is None else [128], (8, 16, 32, 64, 128, 256))
        sides[stencil] = even_part(extents[stencil], band, ways)
        room /= _WINDOW if sliding is not None else sides[stencil]
    # The tile takes in whole axes from the innermost outwards, until it is full.
    for axis in reversed([axis for axis in extents if axis not in sides]):
        unit = 2 * LINE // size_of(group.sink.output(0).dtype) if axis == last else 1
        outside = size(ceil_div(extents[other], sides.get(other, 1)) for other in extents if other < axis)
        side = unit * even_part(ceil_div(extents[axis], unit), int(room / unit), ceil_div(threads, outside))
        if side < extents[axis] or any(other > axis for other in sides):
            sides[axis] = side
        room /= min(side, extents[axis])
    return Fusion(dict(sorted(sides.items())) or {min(extents): extents[min(extents)]}, sliding, stencil is not None)


def fuse(sink: Stage, members: Sequence[Stage], fusion: Fusion, step: int, threads: int) -> dict[IterVar, int]:
    """Compute `members` for each tile, or for each `step` rows of one, and return the sink's loops inside that."""
    loops = [(axis, size([axis.range.extent])) for axis in sink.op.axis]
    shape = " x ".join(str(min(fusion.sides.get(at, extent), extent)) for at, (_, extent) in enumerate(loops))
    outer = []
    with because(
        sink, f"what a {shape} tile of `{sink.name}` needs is computed just before it, and stays in the cache"
    ):
        for at, side in fusion.sides.items():
            tiles, inner = sink.split(loops[at][0], side)
            outer.append(tiles)
            loops[at] = inner, side
        rows = []
        if fusion.sliding is not None:
            row, inner = sink.split(loops[fusion.sliding][0], step)
            rows, loops[fusion.sliding] = [row], (inner, step)
        put_in_order(sink, *outer, *rows, *[axis for axis, _ in loops])
        tile = fused(sink, outer)
        if threads > 1:
            sink.parallel(tile)
        for member in members:
            member.compute_at(sink, rows[0] if rows else tile)
    with because(sink, "a window slides down the tile, so that no row is computed twice"):
        for member in members if rows else ():
            member.store_at(sink, tile)
    with because(sink, "each row starts a line of the cache, and rows fall in different sets of it"):
        for member in members if fusion.has_halo else ():
            line = LINE // size_of(member.op.output(0).dtype)
            if len(member.op.axis) > 1 and size(member.op.shape[-1:]) > 8 * line:
                member.storage_align(member.op.axis[-2], 2 * line, line)
    return dict(loops)
