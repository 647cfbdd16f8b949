"""Moves for a GPU: which thread computes what, and what is staged through shared memory and registers."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tekit.auto.advice.moves import Idea, Move, Situation, move_innermost, results
from tekit.dsl.axes import IterVar, several, thread_axis
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage
from tekit.dsl.tensor import ComputeOp
from tekit.ir.rewrite import loads

_BIND = Idea("Give each element a thread", ("no threads", "uncoalesced access", "occupancy"))
_SWAP = Idea("Swap two threads", ("uncoalesced access", "bank conflicts"))
_ACCUMULATE = Idea("Add up in a register", ("data reuse",))
_SHARE = Idea("Stage through shared memory", ("uncoalesced access", "data reuse"))
_COARSEN = Idea("Give each thread a tile", ("data reuse", "shared traffic"))
_COOPERATE = Idea("Reduce across threads", ("uncoalesced access", "occupancy"))
_PAD = Idea("Pad shared memory", ("bank conflicts",))

_WARP = 32


def loose_stages(situation: Situation) -> list[Stage]:
    """The stages that run outside any kernel, and could have one."""
    plans = situation.plans
    return [each for each, plan in plans.items() if situation.is_plain(each) and plan.is_top and plan.grid is None]


def first_bindings(situation: Situation, threads: int) -> Iterator[Move]:
    """All at once, since a device runs nothing until every stage has its threads."""
    stages = loose_stages(situation)
    changes = situation.without([step for stage in stages for step in situation.calls_on(stage, "parallel")])
    for stage in stages:
        changes = {**changes, **situation.afresh(stage)}
    remedy = "Bind the elements to blocks and threads, with neighbouring elements on neighbouring threads."
    yield Move(_BIND, stages[-1], remedy, _bind_each, (stages, threads), changes)


def _bind_each(s: Schedule, stages: Sequence[Stage], threads: int) -> None:
    for stage in stages:
        _bind(s, stage, threads)


def _bind(s: Schedule, stage: Stage, threads: int) -> IterVar:
    axes = stage.op.axis
    block, thread = stage.split(axes[0] if len(axes) == 1 else stage.fuse(*axes), threads)
    stage.bind(block, thread_axis("blockIdx.x"))
    stage.bind(thread, thread_axis("threadIdx.x"))
    return thread


def swaps(situation: Situation, stage: Stage, threads: int) -> Iterator[Move]:
    bindings = {step.call.arguments["thread_ivar"].thread_tag: step for step in situation.calls_on(stage, "bind")}
    if (lanes := bindings.pop("threadIdx.x", None)) is None:
        return
    for other in bindings.values():
        mine, its = lanes.call.arguments["ivar"], other.call.arguments["ivar"]
        remedy = f"A warp's threads differ in `threadIdx.x`. Give that to `{its.name}`, so that they use neighbours."
        if lanes.number > max(_made_by(situation, its), _made_by(situation, mine)) < other.number:
            yield Move(_SWAP, stage, remedy, changes={lanes.number: {"ivar": its}, other.number: {"ivar": mine}})
        else:  # one of the loops is not yet there at the other's call
            first, second = lanes.call.arguments["thread_ivar"], other.call.arguments["thread_ivar"]
            changes = {lanes.number: {"thread_ivar": second}, other.number: {"thread_ivar": first}}
            yield Move(_SWAP, stage, remedy, changes=changes)


def _made_by(situation: Situation, loop: IterVar) -> int:
    return next((step.number for step in situation.schedule.steps if any(each is loop for each in step.made)), -1)


def paddings(situation: Situation, stage: Stage, threads: int) -> Iterator[Move]:
    if situation.plans[stage].scope == "shared" and len(sides := situation.dimensions(stage)) > 1:
        rows, width = list(sides)[-2], list(sides.values())[-1]
        for extra in 1, 4:  # four keep a row aligned for vectors
            remedy = f"Make the rows of `{stage.name}` {width + extra} long, so that a column spreads over the banks."
            earlier = situation.without(situation.calls_on(stage, "storage_align"))
            yield Move(_PAD, stage, remedy, _pad, (stage, rows, width, extra), earlier)


def _pad(s: Schedule, stage: Stage, rows: IterVar, width: int, extra: int) -> None:
    stage.storage_align(rows, *((width, extra) if extra < width else (width + extra, 0)))


def new_grids(situation: Situation, stage: Stage, threads: int) -> Iterator[Move]:
    """Start a kernel afresh, in each of the usual shapes."""
    op = stage.origin_op
    if situation.served(stage) is not stage or not situation.plans[stage].is_top or not isinstance(op, ComputeOp):
        return
    afresh, sides = situation.afresh(stage), situation.dimensions(stage)
    remedy = f"Use blocks of {threads} threads, with neighbouring elements on neighbouring threads."
    yield Move(_BIND, stage, remedy, _bind_each, ([stage], threads), afresh)
    if op.reduction is not None:
        remedy = "Keep each thread's running result in a register, and store it once."
        yield Move(_ACCUMULATE, stage, remedy, _accumulate, (stage, threads), afresh)
        steps = math.prod(situation.number(axis.range.extent) for axis in op.reduce_axis)
        for width in dict.fromkeys([_WARP, threads]):
            if steps >= 2 * width and math.prod(sides.values()) < _WARP * steps and not _has_reuse(op, sides):
                remedy = (
                    f"Let {width} threads share each element's reduction, reading side by side. "
                    "That regroups the terms, so a float's last digits may differ."
                )
                yield Move(_COOPERATE, stage, remedy, _cooperate, (stage, width), afresh)
    for idea, remedy, tile in _tiles(op, sides, threads):
        yield Move(idea, stage, remedy, _tile, (stage, tile), afresh)


def _has_reuse(op: ComputeOp, sides: dict[IterVar, int]) -> bool:
    """Whether every operand is shared among the elements along some axis, as a matrix product's are."""
    return all(any(axis.var not in read.free for axis in sides) for read in loads(op.body))


def _accumulate(s: Schedule, stage: Stage, threads: int) -> None:
    sums = s[several(s.cache_write(results(stage), "local"))[0]]
    sums.compute_at(stage, _bind(s, stage, threads))


def _cooperate(s: Schedule, stage: Stage, width: int) -> None:
    spatial, reducing = stage.op.axis, stage.op.reduce_axis
    stage.bind(spatial[0] if len(spatial) == 1 else stage.fuse(*spatial), thread_axis("blockIdx.x"))
    steps = reducing[0] if len(reducing) == 1 else stage.fuse(*reducing)
    stage.bind(stage.split(steps, width)[1], thread_axis("threadIdx.x"))


@dataclass(frozen=True, slots=True)
class _Tile:
    """A block's tile: two axes, and for each the threads along it and the elements of one thread."""

    axes: tuple[IterVar, IterVar]
    threads: tuple[int, int]
    each: tuple[int, int]
    depth: int = 0  # the steps of a reduction that are staged at a time
    is_padded: bool = False


def _tiles(op: ComputeOp, sides: dict[IterVar, int], threads: int) -> Iterator[tuple[Idea, str, _Tile]]:
    if len(sides) < 2 or threads < _WARP:
        return
    *others, columns = sides
    reads = list(loads(op.body))
    across = [axis for axis in others if any(read.args and axis.var in read.args[-1].free for read in reads)]
    if op.reduction is None and across:
        remedy = (
            f"Copy {_WARP} × {_WARP} tiles into shared memory by rows and read them back by columns, so that both the "
            "loads and the stores coalesce. One element of padding keeps a column out of a single bank."
        )
        height = threads // _WARP
        yield _SHARE, remedy, _Tile((across[-1], columns), (height, _WARP), (max(_WARP // height, 1), 1), 0, True)
    elif op.reduction is None and len(reads) > len(op.input_tensors):
        remedy = "Copy each block's inputs into shared memory once, since neighbouring threads read the same ones."
        yield _SHARE, remedy, _Tile((others[-1], columns), (threads // _WARP, _WARP), (1, 1))
    elif op.reduction is not None:
        sharing = [axis for axis in others if any(axis.var not in read.free for read in reads)]
        axes, side = (max(sharing or others, key=sides.__getitem__), columns), math.isqrt(threads)
        remedy = f"Let a block of {side} × {side} threads copy each slab of its operands into shared memory once."
        yield _SHARE, remedy, _Tile(axes, (side, side), (1, 1), side)
        for each in 4, 8:
            if min(sides[axis] for axis in axes) >= side * each:
                remedy = (
                    f"Stage slabs through shared memory, and let each thread add up {each} × {each} elements in "
                    f"registers: each value that it loads then feeds {each} updates."
                )
                yield _COARSEN, remedy, _Tile(axes, (side, side), (each, each), 8)


def _tile(s: Schedule, stage: Stage, tile: _Tile) -> None:
    reader = stage if not tile.depth else s[several(s.cache_write(results(stage), "local"))[0]]
    blocks, lanes, own = [axis for axis in stage.op.axis if axis not in tile.axes], [], []
    for axis, count, each in zip(tile.axes, tile.threads, tile.each, strict=True):
        if each > 1:
            axis, inner = stage.split(axis, each)
            own.append(inner)
        block, lane = stage.split(axis, count)
        blocks.append(block)
        lanes.append(lane)
    move_innermost(stage, *blocks, *lanes, *own)
    # The other axes share the blocks of the rows.
    site = blocks[-1]
    stage.bind(blocks[0] if len(blocks) == 2 else stage.fuse(*blocks[:-1]), thread_axis("blockIdx.y"))
    stage.bind(site, thread_axis("blockIdx.x"))
    threads = [thread_axis("threadIdx.y"), thread_axis("threadIdx.x")]
    for lane, thread in zip(lanes, threads, strict=True):
        stage.bind(lane, thread)
    if tile.depth:
        reader.compute_at(stage, lanes[-1])
        site, step = _slabs(reader, tile)
        if own:
            stage.vectorize(own[-1])
    for tensor in reader.op.input_tensors:
        copy = s[s.cache_read(tensor, "shared", [reader.origin_op.output(0)])]
        copy.compute_at(reader, site)
        if tile.depth and own:  # what a step reads of it waits in registers
            values = s[s.cache_read(results(copy), "local", [reader.origin_op.output(0)])]
            values.compute_at(reader, step)
            values.vectorize(values.op.axis[-1])
        if tile.is_padded and len(copy.op.axis) > 1:
            copy.storage_align(copy.op.axis[-2], _WARP, 1)
        rest = copy.fuse(*copy.op.axis)
        for thread, count in zip(threads[::-1], tile.threads[::-1], strict=True):
            rest, lane = copy.split(rest, count)
            copy.bind(lane, thread)


def _slabs(sums: Stage, tile: _Tile) -> tuple[IterVar, IterVar]:
    """Put the reduction outside a thread's elements. Returns the loop over its slabs, and its innermost loop."""
    slab = sums.split(max(sums.op.reduce_axis, key=lambda axis: axis.range.extent.hi), tile.depth)[0]
    step = sums.leaf_iter_vars[-1]
    if max(tile.each) > 1:
        move_innermost(sums, *sums.op.axis)
        for axis in sums.op.axis:
            sums.unroll(axis)
    return slab, step
