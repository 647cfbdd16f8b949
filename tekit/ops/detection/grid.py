"""NMS for the CPU: file the boxes in a grid, so that a kept box is tested only against its neighbours.

A box's cell comes from its class and its top left corner: a class has bands, and a band has columns. The boxes are
stored cell by cell, so those in a stretch of one band are adjacent, and are tested a vector at a time. The grid
only saves time. Each test is the full one, and a box that is dropped gets a class of minus infinity.
"""

from __future__ import annotations

import math
from dataclasses import dataclass

from tekit import te
from tekit.dsl.ir_builder import IRBuilder
from tekit.ops.aliases import Extent
from tekit.ops.detection.boxes import BoundingBox, allocate_boxes, greater, lesser, load_box, suppresses
from tekit.ops.detection.idioms import counting_sort, in_vectors, read_index, variable
from tekit.ops.detection.suppression import SuppressionScope
from tekit.tir import PrimExpr

# The grid is laid over this many boxes. Boxes that lie outside it go to the cells at its edge.
_SAMPLES = 64
_BOXES_PER_CELL = 2
_MOST_STEPS = 1 << 20  # along one side, so that float32 counts them exactly


@dataclass(frozen=True, eq=False)
class _Bins:
    """Cuts a coordinate into `steps` equal bins. A larger coordinate is never in an earlier bin, however it rounds."""

    steps: PrimExpr
    start: PrimExpr
    scale: PrimExpr
    last: PrimExpr

    @staticmethod
    def over(ib: IRBuilder, name: str, low: PrimExpr, high: PrimExpr, wanted: PrimExpr, most: PrimExpr) -> _Bins:
        whole = read_index(ib, f"{name}.wanted", wanted.astype("int32"))
        steps = ib.let(f"{name}s", te.max(te.min(whole, te.min(most, _MOST_STEPS)), 1))
        scale = te.if_then_else(high > low, steps / (high - low), 0)
        last = ib.let(f"{name}.last", (steps - 1).astype(low.dtype))
        return _Bins(steps, ib.let(f"{name}.start", low), ib.let(f"{name}.scale", scale), last)

    def step(self, ib: IRBuilder, name: str, coordinate: PrimExpr) -> PrimExpr:
        exact = ib.let("exact", (coordinate - self.start) * self.scale)
        inside = ib.let("inside", greater(exact, te.const(0, exact.dtype)))
        return ib.let(name, lesser(inside, self.last).astype("int32"))


def _lay_out(
    ib: IRBuilder, job: SuppressionScope, image: PrimExpr, count: PrimExpr, band_cost: int
) -> tuple[_Bins, _Bins, _Bins]:
    """The bins of the class, the band and the column, with no more cells in all than boxes."""
    fields = ("label", "y1", "x1")
    lows = [variable(ib, f"{field}.low", job.dtype, math.inf) for field in fields]
    highs = [variable(ib, f"{field}.high", job.dtype, -math.inf) for field in fields]
    spacing = ib.let("spacing", count // _SAMPLES + 1)
    with ib.for_range(0, _SAMPLES, "sample") as sample, ib.if_scope(sample * spacing < count):
        box = job.box(image, sample * spacing, "box")
        with ib.if_scope(te.all(box.label >= 0, te.isfinite(box.label + box.x1 + box.y1))):
            for field, low, high in zip(fields, lows, highs, strict=True):
                low[0], high[0] = lesser(getattr(box, field), low[0]), greater(getattr(box, field), high[0])
    (first, top, left), (last, bottom, right) = ([each[0] for each in ends] for ends in (lows, highs))
    classes = _Bins.over(ib, "group", first - 0.5, last + 0.5, last - first + 1, count)
    each = ib.let("each", count // classes.steps)
    # More bands mean fewer tests but more loops, each of which costs as much as `band_cost` tests.
    bands = _Bins.over(ib, "band", top, bottom, te.sqrt(each.astype("float32") / band_cost), each)
    room = each // bands.steps
    return classes, bands, _Bins.over(ib, "column", left, right, room // _BOXES_PER_CELL, room)


def _reach(
    ib: IRBuilder, bins: _Bins, name: str, start: PrimExpr, stop: PrimExpr, threshold: float
) -> tuple[Extent, PrimExpr]:
    """The first and last step in which a box can start, along one side, if the box from `start` to `stop` drops it.

    At an IoU of t or more, two boxes share at least t of the longer one's side. So the other starts at most
    (1 - t) / t of this side earlier, or 1 - t of it later. A slightly lower t allows for rounding.
    """
    t = min(threshold, 1) - 0.002
    if t < 0.002:
        return 0, bins.step(ib, f"last.{name}", stop)
    side = ib.let("side", stop - start)
    first = bins.step(ib, f"first.{name}", start - side * ((1 - t) / t))
    return first, bins.step(ib, f"last.{name}", start + side * (1 - t))


def by_grid(ib: IRBuilder, job: SuppressionScope, *, lanes: int, band_cost: int) -> None:
    """Images run in parallel. Memory is linear in the number of boxes."""
    blocks = te.ceildiv(job.most, lanes)
    with ib.for_range(0, job.images, "image", kind="parallel") as image:
        count = job.count(image)
        classes, bands, columns = _lay_out(ib, job, image, count, band_cost)
        ranked, filed = (allocate_boxes(ib, job.dtype, blocks, lanes, name) for name in ("ranked", "filed"))
        # For each rank: its cell, and the cells within its reach, as the top left one and how many across and down.
        cells, corners, across, down, slots = (
            ib.allocate("int32", blocks * lanes, name) for name in ("cells", "corners", "across", "down", "slots")
        )
        starts = ib.allocate("int32", job.most + 2, "starts")

        def cell_at(group: PrimExpr, band: Extent, column: Extent) -> PrimExpr:
            return (group * bands.steps + band) * columns.steps + column

        def file(rank: PrimExpr, slot: PrimExpr) -> None:
            slots[rank] = slot
            load_box(ranked, rank // lanes, rank % lanes, "box").store(filed, slot // lanes, slot % lanes)

        with ib.for_range(0, count, "rank") as rank:
            job.box(image, rank, "box").store(ranked, rank // lanes, rank % lanes)
        with ib.if_scope(count % lanes > 0), ib.for_range(count % lanes, lanes, "spare") as spare:
            for boxes in (ranked, filed):
                BoundingBox(*map(te.const, (-1, 0, 0, 0, 0))).store(boxes, count // lanes, spare)
        with in_vectors(ib, 0, count, lanes) as (block, lane):
            box, rank = load_box(ranked, block, lane, "box"), block * lanes + lane
            group = classes.step(ib, "group", box.label)
            cells[rank] = cell_at(group, bands.step(ib, "band", box.y1), columns.step(ib, "column", box.x1))
            top, bottom = _reach(ib, bands, "band", box.y1, box.y2, job.threshold)
            left, right = _reach(ib, columns, "column", box.x1, box.x2, job.threshold)
            corners[rank], down[rank] = cell_at(group, top, left), bottom - top + 1
            across[rank] = te.max(right - left + 1, 0)
        counting_sort(ib, starts, cell_at(classes.steps, 0, 0), count, lambda rank: cells[rank], file)

        job.clear(image)
        total = variable(ib, "total", "int32", 0)
        with ib.for_range(0, count, "rank") as rank:
            slot = read_index(ib, "slot", slots[rank])
            with ib.if_scope(filed[slot // lanes, 0, slot % lanes] >= 0):
                job.keep(image, rank, total)
                best = load_box(ranked, rank // lanes, rank % lanes, "best")
                corner, width = read_index(ib, "corner", corners[rank]), read_index(ib, "width", across[rank])
                with ib.for_range(0, down[rank], "band") as band:
                    first = corner + band * columns.steps
                    begin, end = read_index(ib, "begin", starts[first]), read_index(ib, "end", starts[first + width])
                    with (
                        ib.if_scope(te.all(begin >= 0, end <= count)),  # always so, but this proves the reads safe
                        in_vectors(ib, begin, end, lanes) as (block, lane),
                    ):
                        # Marking a box that has had its turn is harmless. A sum is faster than a masked store.
                        is_dropped = suppresses(ib, best, load_box(filed, block, lane, "box"), job.threshold)
                        filed[block, 0, lane] += te.if_then_else(is_dropped, -te.infinity(job.dtype), 0)
