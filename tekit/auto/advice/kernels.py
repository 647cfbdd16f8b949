"""Moves for the CPU that build the parts of a fast kernel: register tiles, packed operands, and partial sums."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tekit.auto.advice.loops import TRAFFIC, keeping_threads
from tekit.auto.advice.moves import Idea, Move, Situation, move_innermost, move_outermost, results
from tekit.auto.model.processor import Processor
from tekit.dsl.axes import IterVar, several
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage
from tekit.dsl.tensor import Tensor
from tekit.ir.rewrite import loads

_REGISTER_TILE = Idea(
    "Keep a tile in registers", ("loads and stores", "latency", "vector width", "register spills", *TRAFFIC)
)
_UNROLL_AND_JAM = Idea("Unroll and jam", ("loads and stores", "arithmetic", "vector width"))
_PACK = Idea("Pack an operand", ("strided access", *TRAFFIC))
_PARTIAL_SUMS = Idea("Vectorize the reduction", ("latency", "vector width"))

_MOST_ROWS = 8


def register_tiles(situation: Situation, stage: Stage, processor: Processor) -> Iterator[Move]:
    sides = situation.dimensions(stage)
    if situation.served(stage) is not stage or stage.origin_op.reduction is None or not sides:
        return
    *others, columns = sides
    lanes, afresh = processor.lanes(stage.op.output(0).dtype), situation.afresh(stage)
    # Rows pay only if they share an operand.
    reads = loads(stage.origin_op.output(0).compute_op.body)
    for rows in [axis for axis in others if any(axis.var not in read.free for read in reads)][-3:]:
        for height, width in _shapes(sides[rows], sides[columns], lanes, processor.registers):
            remedy = (
                f"Add up {height} × {width} elements at a time in registers, so that each value loaded feeds "
                "several independent updates."
            )
            for order in [rows, columns], [columns, rows]:
                arguments = stage, {rows: height, columns: width}, order
                move = Move(_REGISTER_TILE, stage, remedy, _register_tile, arguments, afresh)
                yield keeping_threads(move, situation, stage, processor)


def _shapes(rows: int, columns: int, lanes: int, registers: int) -> list[tuple[int, int]]:
    """Tiles that leave registers for a row of one operand and a value of the other."""
    counts = (2, 3) if registers <= 16 else (2, 4)
    tallest = [(min((registers - 2) // count - 1, _MOST_ROWS), count) for count in counts]
    shapes = [(min(height, rows), min(count * lanes, columns)) for height, count in [*tallest, (4, 2), (8, 1)]]
    return list(dict.fromkeys(shapes))


def _register_tile(s: Schedule, stage: Stage, tile: dict[IterVar, int], order: Sequence[IterVar]) -> None:
    rows, columns = tile
    sums = s[several(s.cache_write(results(stage), "local"))[0]]
    parts = {axis: stage.split(axis, side) for axis, side in tile.items()}
    move_innermost(stage, *[parts[axis][0] for axis in order], parts[rows][1], parts[columns][1])
    stage.vectorize(parts[columns][1])
    sums.compute_at(stage, parts[order[-1]][0])
    own = dict(zip(stage.op.axis, sums.op.axis, strict=True))
    move_innermost(sums, own[rows], own[columns])
    sums.unroll(own[rows])
    sums.vectorize(own[columns])


def jammed_rows(situation: Situation, stage: Stage, processor: Processor) -> Iterator[Move]:
    sides, plan = situation.dimensions(stage), situation.plans[stage]
    reads = loads(plan.body)
    is_stencil = len(reads) > len({read.source for read in reads})
    if not is_stencil or plan.reduction is not None or len(sides) < 2 or situation.served(stage) is not stage:
        return
    *_, rows, columns = sides
    for height in 2, 4:
        remedy = f"Compute {height} rows side by side, so that they load just once the inputs that they share."
        tile = {rows: height, columns: processor.lanes(stage.op.output(0).dtype)}
        move = Move(_UNROLL_AND_JAM, stage, remedy, _jam, (stage, tile), situation.afresh(stage))
        yield keeping_threads(move, situation, stage, processor)


def _jam(s: Schedule, stage: Stage, tile: dict[IterVar, int]) -> None:
    (rows, height), (columns, width) = tile.items()
    _, _, row, lane = stage.tile(rows, columns, height, width)
    stage.unroll(row)
    stage.vectorize(lane)


def packings(situation: Situation, stage: Stage, processor: Processor) -> Iterator[Move]:
    plan = situation.plans[stage]
    lanes = [loop.var for loop in plan.loops if loop.kind == "vectorized"]
    if plan.reduction is None or not lanes:
        return
    host = plan.site.stage if plan.site else stage
    hosts_loops = [loop for loop in plan.path if loop.stage is host and loop.is_written and not loop.axis.is_reduction]
    for read in loads(stage.compute_op.body):
        tensor = read.source
        if situation.served(situation.schedule[tensor]) is situation.served(stage):
            continue  # it is a copy already
        counters = [{var for axis in at.free for var in plan.bindings.get(axis, axis).free} for at in read.args]
        along = [dimension for dimension, used in enumerate(counters) if lanes[0] in used]
        selecting = [loop.axis for loop in hosts_loops if any(loop.var in used for used in counters)]
        if len(along) != 1 or not selecting or len(selecting) == len(hosts_loops):
            continue
        how = "a dense panel" if along[0] == len(counters) - 1 else "a dense panel, transposed"
        remedy = f"For each step of `{selecting[-1].name}`, copy what is read of `{tensor.name}` into {how}."
        move = Move(_PACK, stage, remedy, _pack, (tensor, stage, host, selecting, along[0]))
        yield keeping_threads(move, situation, host, processor)


def _pack(s: Schedule, tensor: Tensor, reader: Stage, host: Stage, loops: Sequence[IterVar], along: int) -> None:
    """The loops that choose the panel go outermost, so that all the others reuse it."""
    before = host.leaf_iter_vars
    move_outermost(host, *loops)
    if reader is not host and reader.attachment:  # the tile must stay as deep as it was, or it would grow
        depth = before.index(host.follow(reader.attachment.axis))
        if host.leaf_iter_vars[depth] is not before[depth]:
            reader.compute_at(host, host.leaf_iter_vars[depth])
    panel = s[s.cache_read(tensor, "local", [reader.origin_op.output(0)])]
    if along < len(panel.op.axis) - 1:
        # A written cache is laid out as its stage's loops are.
        move_innermost(panel, panel.op.axis[along])
        copy, panel = panel, s[s.cache_write(results(panel), "local")]
        copy.compute_inline()
    panel.compute_at(host, loops[-1])


def partial_sums(situation: Situation, stage: Stage, processor: Processor) -> Iterator[Move]:
    op = stage.origin_op
    if situation.served(stage) is not stage or op.reduction is None:
        return
    axis, lanes = op.reduce_axis[-1], processor.lanes(op.output(0).dtype)
    for width in lanes, 4 * lanes:
        if situation.number(axis.range.extent) >= 4 * width:
            remedy = (
                f"Give each of {width} lanes along `{axis.name}` a partial result, and combine those at the end. "
                "That regroups the terms, so a float's last digits may differ."
            )
            move = Move(_PARTIAL_SUMS, stage, remedy, _partial_sums, (stage, axis, width), situation.afresh(stage))
            yield keeping_threads(move, situation, stage, processor)


def _partial_sums(s: Schedule, stage: Stage, axis: IterVar, width: int) -> None:
    lanes = stage.split(axis, width)[1]
    parts = s[several(s.rfactor(stage.origin_op.output(0), lanes, factor_axis=-1))[0]]
    move_innermost(parts, parts.op.axis[-1])
    parts.vectorize(parts.op.axis[-1])
    if stage.op.axis:
        parts.compute_at(stage, stage.op.axis[-1])
