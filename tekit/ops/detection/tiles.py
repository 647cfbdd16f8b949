"""NMS for the GPU: take the boxes a tile at a time, in score order, with two kernels for each tile.

A box's fate depends on which better boxes are kept, so one thread for each box cannot simply test them all: it would
read what the others are still writing. Here a kernel's end stands between the writing and the reading.
"""

from __future__ import annotations

from tekit import te, tir
from tekit.dsl.ir_builder import BufferVar, IRBuilder
from tekit.ops.detection.boxes import allocate_boxes, load_box, suppresses
from tekit.ops.detection.idioms import kernel, read_index, variable
from tekit.ops.detection.suppression import SuppressionScope
from tekit.tir import PrimExpr

_WORD = 32


def by_tiles(ib: IRBuilder, job: SuppressionScope, *, tile: int) -> None:
    """`tile` is the number of threads in a block, a multiple of 32. Memory is linear in the number of boxes."""
    tiles = te.ceildiv(job.most, tile)
    alive = ib.allocate("bool", (job.images, job.rows), "alive")
    totals = ib.allocate("int32", (job.images, tiles + 1), "totals")  # boxes kept before each tile
    winners = allocate_boxes(ib, job.dtype, job.images, tile, "winners")  # those kept in the latest

    with kernel(ib, job.images, job.rows, tile) as (image, rank), ib.if_scope(rank < job.rows):
        job.kept[image, rank] = -1
        alive[image, rank] = te.all(rank < job.count(image), job.box(image, rank, "box").label >= 0)
        with ib.if_scope(rank == 0):
            totals[image, 0] = 0

    with ib.for_range(0, tiles, "tile") as number:
        with kernel(ib, job.images, tile, tile) as (image, thread):
            _suppress_within_tile(ib, job, image, number, thread, tile, alive, totals, winners)

        # Each box after the tile has a thread, which alone writes its flag.
        with (
            kernel(ib, job.images, job.most, tile) as (image, rank),
            ib.if_scope(te.all((number + 1) * tile <= rank, rank < job.most, alive[image, rank])),
        ):
            box = job.box(image, rank, "box")
            kept = read_index(ib, "kept", totals[image, number + 1] - totals[image, number], tile)
            with (
                ib.for_range(0, kept, "winner") as winner,
                ib.if_scope(suppresses(ib, load_box(winners, image, winner, "best"), box, job.threshold)),
            ):
                alive[image, rank] = False


def _suppress_within_tile(
    ib: IRBuilder,
    job: SuppressionScope,
    image: PrimExpr,
    number: PrimExpr,
    thread: PrimExpr,
    tile: int,
    alive: BufferVar,
    totals: BufferVar,
    winners: BufferVar,
) -> None:
    """One block decides which boxes of a tile are kept. The tests run in parallel; one thread then reads the bits."""
    words, rank, one = tile // _WORD, number * tile + thread, te.const(1, "uint32")
    boxes = allocate_boxes(ib, job.dtype, 1, tile, "boxes", "shared")
    suppressors = ib.allocate(
        "uint32", (words, tile), "suppressors", "shared"
    )  # a bit for each better box that would drop it
    places = ib.allocate("int32", tile, "places", "shared")  # among the tile's kept boxes, or -1

    is_alive = ib.let("is_alive", te.all(rank < job.most, alive[image, rank]))
    places[thread] = te.if_then_else(is_alive, 0, -1)
    with ib.if_scope(te.all(rank < job.most, is_alive)):
        job.box(image, rank, "box").store(boxes, 0, thread)
    ib.barrier()

    with ib.if_scope(is_alive):
        box = load_box(boxes, 0, thread, "box")
        with ib.for_range(0, words, "word") as word:
            bits = variable(ib, "bits", "uint32", 0)
            with ib.for_range(0, _WORD, "bit") as bit:
                better = word * _WORD + bit
                with (
                    ib.if_scope(te.all(better < thread, places[better] >= 0)),
                    ib.if_scope(suppresses(ib, load_box(boxes, 0, better, "best"), box, job.threshold)),
                ):
                    bits[0] |= one << bit.astype("uint32")
            suppressors[word, thread] = bits[0]
    ib.barrier()

    with ib.if_scope(thread == 0):
        kept, total = ib.allocate("uint32", words, "kept"), variable(ib, "total", "int32", 0)
        for at in range(words):
            kept[at] = 0
        with ib.for_range(0, tile, "i") as i, ib.if_scope(places[i] >= 0):
            beaten = te.any(*[(suppressors[at, i] & kept[at]) != 0 for at in range(words)])
            places[i] = -1
            with ib.if_scope(tir.Not(beaten)):
                kept[i // _WORD] |= one << (i % _WORD).astype("uint32")
                places[i] = total[0]
                total[0] += 1
        totals[image, number + 1] = totals[image, number] + total[0]
    ib.barrier()

    with ib.if_scope(te.all(rank < job.most, places[thread] >= 0)):
        place = read_index(ib, "place", places[thread], tile - 1)
        job.keep(image, rank, variable(ib, "before", "int32", totals[image, number] + place))
        load_box(boxes, 0, thread, "box").store(winners, image, place)
