"""Moves for the CPU that reshape the loops of one stage: interchange, tiling, vectors and threads.

None changes the order of the reduction loops among themselves, so a sum keeps its rounding.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from tekit.auto.advice.moves import Idea, Move, Situation, move_innermost, move_outermost
from tekit.auto.model.processor import Processor
from tekit.dsl.axes import IterVar
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage

TRAFFIC = ("L2 traffic", "L3 traffic", "memory traffic")

_INTERCHANGE = Idea("Interchange loops", (*TRAFFIC, "strided access", "latency", "vector width"))
_TILE = Idea("Tile for the cache", TRAFFIC)
_VECTORIZE = Idea("Vectorize", ("vector width", "latency", "loads and stores", "loop overhead"))
_UNROLL = Idea("Unroll", ("loop overhead", "loads and stores", "latency"))
_PARALLELISE = Idea("Parallelise", ("idle threads", "starting threads"))

_STEPS_PER_THREAD = 8  # with fewer, a step left over keeps the other threads waiting for long
_LONGEST_UNROLLED = 8
_LONG_LOOP = 1024


def interchanges(situation: Situation, stage: Stage, processor: Processor) -> Iterator[Move]:
    loops = [loop for loop in situation.loops(stage) if not _is(stage, loop, "vectorized")]
    for at, loop in enumerate(loops):
        if at < len(loops) - 1 and not _is(stage, loop, "parallel") and not _passes_its_kin(loop, loops[at + 1 :]):
            gain = "are independent and use" if loops[-1].is_reduction else "use"
            remedy = f"Run `{loop.name}` inside `{loops[-1].name}`, so that successive steps {gain} nearby data."
            order = [*loops[at + 1 :], loop]
            yield Move(_INTERCHANGE, stage, remedy, _reorder, (stage, order))
        if at > 0 and len(loops) > 2 and not _passes_its_kin(loop, loops[:at]):
            remedy = f"Run `{loop.name}` outermost, so that what one step of it reads is used up while it is cached."
            move = Move(_INTERCHANGE, stage, remedy, _reorder, (stage, [loop, *loops[:at]]))
            yield keeping_threads(move, situation, stage, processor)


def _reorder(s: Schedule, stage: Stage, order: Sequence[IterVar]) -> None:
    stage.reorder(*order)


def _passes_its_kin(loop: IterVar, passed: Sequence[IterVar]) -> bool:
    return loop.is_reduction and any(each.is_reduction for each in passed)


def _is(stage: Stage, loop: IterVar, kind: str) -> bool:
    return loop in stage.annotations and stage.annotations[loop].kind == kind


def cache_tiles(situation: Situation, stage: Stage, processor: Processor) -> Iterator[Move]:
    steps = situation.loops(stage)
    loops = list(steps)
    for at, loop in enumerate(loops):
        for factor in 16, 64:
            if at > 0 and steps[loop] >= 2 * factor and not _passes_its_kin(loop, loops[:at]):
                remedy = f"Take {factor} steps of `{loop.name}` at a time, so that their data stays in the cache."
                move = Move(_TILE, stage, remedy, _strip_mine, (stage, [loop], factor))
                yield keeping_threads(move, situation, stage, processor)
    spatial = [loop for loop in loops if not loop.is_reduction and steps[loop] >= 64]
    for other in spatial[:-1]:
        for factor in 8, 32:
            names = f"`{other.name}` and `{spatial[-1].name}`"
            remedy = f"Walk {names} in tiles of {factor} × {factor}, which fit in the cache by rows and by columns."
            move = Move(_TILE, stage, remedy, _strip_mine, (stage, [other, spatial[-1]], factor))
            yield keeping_threads(move, situation, stage, processor)


def _strip_mine(s: Schedule, stage: Stage, loops: Sequence[IterVar], factor: int) -> None:
    move_outermost(stage, *[stage.split(loop, factor)[0] for loop in loops])


def vectors(situation: Situation, stage: Stage, processor: Processor) -> Iterator[Move]:
    steps, lanes = situation.loops(stage), processor.lanes(stage.op.output(0).dtype)
    earlier = situation.without(situation.calls_on(stage, "vectorize"))
    spatial = [loop for loop in steps if not loop.is_reduction]
    along_rows = [stage.follow(axis) for axis in list(situation.dimensions(stage))[-1:]]
    for loop in dict.fromkeys([*along_rows, *spatial[-1:]]):
        if loop in steps and not _is(stage, loop, "vectorized"):
            # Several vectors side by side hide the latency of a reduction's updates.
            for width in dict.fromkeys([min(count * lanes, steps[loop]) for count in (1, 4)]):
                remedy = f"Compute {width} steps of `{loop.name}` at once, as the lanes of vectors."
                factor = width if width < steps[loop] or situation.plans[stage].extents[loop].free else None
                yield Move(_VECTORIZE, stage, remedy, _vectorize, (stage, loop, factor), earlier)


def _vectorize(s: Schedule, stage: Stage, loop: IterVar, factor: int | None) -> None:
    lanes = loop if factor is None else stage.split(loop, factor)[1]
    move_innermost(stage, lanes)
    stage.vectorize(lanes)


def unrollings(situation: Situation, stage: Stage, processor: Processor) -> Iterator[Move]:
    short: list[IterVar] = []
    for loop, steps in reversed(situation.loops(stage).items()):
        if steps > _LONGEST_UNROLLED and not _is(stage, loop, "vectorized"):
            break
        if loop not in stage.annotations:
            short = [loop, *short]
            names = " and ".join(f"`{each.name}`" for each in short)
            remedy = f"Write out {names}, so that the steps share their loads and need no branches."
            yield Move(_UNROLL, stage, remedy, _unroll, (stage, short))


def _unroll(s: Schedule, stage: Stage, loops: Sequence[IterVar]) -> None:
    for loop in loops:
        stage.unroll(loop)


def threads(situation: Situation, stage: Stage, processor: Processor) -> Iterator[Move]:
    if processor.threads == 1 or stage.attachment:
        return
    remedy = f"Share the outermost steps of `{stage.name}` among the {processor.threads} threads."
    earlier = situation.without(situation.calls_on(stage, "parallel"))
    yield Move(_PARALLELISE, stage, remedy, _parallelise_all, ([stage], situation, processor), earlier)
    serial = [
        each
        for each, plan in situation.plans.items()
        if situation.is_plain(each) and plan.site is None and not situation.calls_on(each, "parallel")
    ]
    if len(serial) > 1 and stage in serial:
        remedy = f"Share the outermost steps of every stage among the {processor.threads} threads."
        yield Move(_PARALLELISE, stage, remedy, _parallelise_all, (serial, situation, processor))


def _parallelise_all(s: Schedule, stages: Sequence[Stage], before: Situation, processor: Processor) -> None:
    situation = replace(before, schedule=s, args=s.twin(before.args))
    for stage, steps in [(stage, situation.loops(stage)) for stage in stages]:
        free = [loop for loop in steps if not loop.is_reduction and loop not in stage.annotations]
        chosen = free[:1]
        for loop in free[1:-1]:  # the last stays whole, for vectors
            if math.prod(steps[each] for each in chosen) < _STEPS_PER_THREAD * processor.threads:
                chosen.append(loop)
        if len(free) == len(steps) == 1 and steps[free[0]] >= _LONG_LOOP:
            # LLVM vectorizes a plain innermost loop by itself, but not a parallel one.
            outer, lanes = stage.split(free[0], 4 * processor.lanes(stage.op.output(0).dtype))
            stage.vectorize(lanes)
            stage.parallel(outer)
        elif chosen:
            if len(chosen) > 1 or chosen[0] is not next(iter(steps)):
                move_outermost(stage, *chosen)
            stage.parallel(stage.fuse(*chosen) if len(chosen) > 1 else chosen[0])


def keeping_threads(move: Move, situation: Situation, stage: Stage, processor: Processor) -> Move:
    """The same move, which also takes the stage's `parallel` along to whichever loop ends up outermost."""
    earlier = situation.calls_on(stage, "parallel")
    own: Callable[..., None] | None = move.calls
    if not earlier or own is None:
        return move

    def calls(s: Schedule, *arguments: object) -> None:
        own(s, *arguments)
        _parallelise_all(s, [s.twin(stage)], situation, processor)

    return replace(move, calls=calls, changes={**move.changes, **situation.without(earlier)})
