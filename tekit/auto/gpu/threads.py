"""The simplest ways to give loops to threads. In each, neighbouring threads take neighbouring steps."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from tekit.auto.cpu.loops import fused
from tekit.auto.decisions import because
from tekit.auto.gpu.device import LANES, THREADS, Device
from tekit.auto.sizing import size
from tekit.dsl.axes import IterVar, thread_axis
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage
from tekit.ir.expr import Const, Expr
from tekit.ir.stmt import TEXTURE_SCOPES

Threads = Mapping[str, int]  # how many a block has, by tag, "threadIdx.x" first


def bind_to_threads(stage: Stage, loops: Sequence[IterVar], count: int, device: Device) -> IterVar:
    """Give each of the `count` steps of these loops a thread of a new kernel, and return that loop."""
    block, thread = stage.split(fused(stage, loops), device.threads_for(count))
    stage.bind(block, thread_axis("blockIdx.x"))
    stage.bind(thread, thread_axis("threadIdx.x"))
    return thread


def spread(stage: Stage, loops: Sequence[IterVar], threads: Threads) -> None:
    """Share the steps of these loops among the threads of the block that the stage is in."""
    if threads:
        rest = fused(stage, loops)
        for tag, count in threads.items():
            rest, thread = stage.split(rest, count)
            stage.bind(thread, thread_axis(tag))


def elementwise(stage: Stage, device: Device) -> None:
    """A kernel with a thread for each element, or for each vector where rows are whole vectors."""
    loops, count = list(stage.op.axis), size(stage.op.shape)
    has_vectors = bool(loops) and is_multiple(stage.op.shape[-1], LANES) and count >= LANES * THREADS
    if has_vectors or stage.scope in TEXTURE_SCOPES:
        with because(stage, f"one instruction moves {LANES} neighbouring elements"):
            loops[-1], lane = stage.split(loops[-1], LANES)
            stage.vectorize(lane)
        count //= LANES
    with because(stage, f"neighbouring threads write neighbouring elements of `{stage.name}`, which coalesces"):
        bind_to_threads(stage, loops, count, device)


def in_registers(s: Schedule, sums: Stage, last: Stage) -> Stage:
    """The stage that keeps a reduction's running values in a thread's own memory, for `last` to write out."""
    with because(s, f"the running values of `{sums.name}` stay in registers, and each result is written once"):
        if last is sums:
            return s[s.cache_write(list(sums.origin_op.outputs), "local")[0]]
        sums.set_scope("local")
    return sums


def is_multiple(extent: Expr, of: int) -> bool:
    return type(extent) is Const and extent.value % of == 0
