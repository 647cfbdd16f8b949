"""Moves that change where a stage is computed, and those that only change a call that the schedule has made."""

from __future__ import annotations

from collections.abc import Iterator
from numbers import Integral

from tekit.auto.advice.loops import TRAFFIC
from tekit.auto.advice.moves import Changes, Idea, Move, Situation
from tekit.dsl.axes import IterVar
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage
from tekit.dsl.tensor import ComputeOp
from tekit.ir.expr import Const

_INLINE = Idea("Inline", (*TRAFFIC, "loads and stores", "global traffic"))
_FUSE = Idea("Fuse with the consumer", TRAFFIC)
_STORE = Idea("Recompute less", ("recomputation", "arithmetic"))
_RESIZE = Idea("Resize a tile", ())
_UNDO = Idea("Take back a call", ())

_PLACING = ("compute_at", "compute_inline", "compute_root", "store_at", "store_root", "rolling_buffer")
_DEEPEST_SITE = 4
_STRIP = 32


def _unplaced(situation: Situation, stage: Stage) -> Changes:
    return situation.without(situation.calls_on(stage, *_PLACING, "double_buffer"))


def _is_movable(situation: Situation, stage: Stage) -> bool:
    is_argument = any(getattr(arg, "op", None) is stage.origin_op for arg in situation.args)
    return isinstance(stage.op, ComputeOp) and not stage.is_output and not is_argument


def inlinings(situation: Situation, stage: Stage) -> Iterator[Move]:
    if _is_movable(situation, stage) and stage.origin_op.reduction is None and situation.served(stage) is stage:
        remedy = f"Compute `{stage.name}` where it is read, so that it never goes to memory and back."
        changes = {**situation.afresh(stage), **_unplaced(situation, stage)}
        yield Move(_INLINE, stage, remedy, _inline, (stage,), changes)


def _inline(s: Schedule, stage: Stage) -> None:
    stage.compute_inline()


def attachments(situation: Situation, stage: Stage) -> Iterator[Move]:
    """Each loop that is around all of the stage's readers is a site for it."""
    # A whole axis that is unrolled or vectorized was meant for the size that it has now.
    is_sized = any(each.kind != "parallel" and axis in stage.op.axis for axis, each in stage.annotations.items())
    if not _is_movable(situation, stage) or (stage.attachment and is_sized):
        return
    paths = [reader.path for reader in situation.readers(stage)]
    shared = [loops[0] for loops in zip(*paths, strict=False) if len(set(loops)) == 1]
    sites = [loop for loop in shared if loop.is_written and loop.kind != "time"][:_DEEPEST_SITE]
    changes = {**_unplaced(situation, stage), **situation.without(situation.calls_on(stage, "parallel"))}
    now = situation.plans[stage].site
    for site in sites:
        host, loop = site.stage, site.axis
        idea = _STORE if now in sites and sites.index(site) <= sites.index(now) else _FUSE
        if site is not now:
            remedy = f"Compute `{stage.name}` for each step of `{loop.name}`, so that it is read while it is cached."
            yield Move(idea, stage, remedy, _attach, (stage, host, loop), changes)
        is_long = situation.number(site.extent) >= 4 * _STRIP and not loop.is_reduction
        if site is sites[0] and is_long and situation.served(stage) is stage:
            remedy = (
                f"Compute `{stage.name}` for strips of {_STRIP} steps of `{loop.name}`: "
                "a strip fits in the cache, and only its edges are computed twice."
            )
            yield Move(idea, stage, remedy, _attach_in_strips, (stage, host, loop), changes)
            remedy = (
                f"Slide a window of `{stage.name}` down strips of `{loop.name}`, "
                "so that each step computes only what is new and finds the rest in the cache."
            )
            yield Move(idea, stage, remedy, _slide, (stage, host, loop), changes)


def _attach(s: Schedule, stage: Stage, host: Stage, loop: IterVar) -> None:
    stage.compute_at(host, loop)


def _attach_in_strips(s: Schedule, stage: Stage, host: Stage, loop: IterVar) -> None:
    stage.compute_at(host, host.split(loop, _STRIP)[0])


def _slide(s: Schedule, stage: Stage, host: Stage, loop: IterVar) -> None:
    strip, step = host.split(loop, _STRIP)
    stage.compute_at(host, step)
    stage.store_at(host, strip)


def storings(situation: Situation, stage: Stage) -> Iterator[Move]:
    """Give a stage that is inlined or attached its own loops and memory back."""
    if (stage.inlined or stage.attachment) and situation.served(stage) is stage:
        remedy = f"Compute all of `{stage.name}` first, each element once."
        yield Move(_STORE, stage, remedy, changes=_unplaced(situation, stage))


def revisions(situation: Situation, stage: Stage) -> Iterator[Move]:
    """Halve and double each factor, and leave out each annotation."""
    for step in situation.calls_on(stage, "split", "tile"):
        for name, value in step.call.arguments.items():
            if name.endswith(("factor", "nparts")) and isinstance(value, Const | Integral):
                old = int(value)
                for new in sorted({old // 4, old // 2, old * 2, old * 4} - {0}):
                    loop = step.call.arguments[name.replace("factor", "parent").replace("nparts", "parent")]
                    remedy = f"Split `{loop.name}` by {new}, not {old}."
                    yield Move(_RESIZE, stage, remedy, changes={step.number: {name: new}})
    for step in situation.calls_on(stage, "parallel", "vectorize", "unroll", "reorder", "double_buffer"):
        yield Move(_UNDO, stage, f"`{step}` costs more than it saves.", changes=situation.without([step]))
