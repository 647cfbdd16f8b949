"""How fast a built function is, and how fast its machine could be: timed on real devices, counted on simulated ones."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tekit import te
from tekit.backends import cpu, sim
from tekit.backends.build import build
from tekit.backends.verify import Report, verify
from tekit.dsl.axes import IterVar
from tekit.dsl.extern import ExternOp
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage
from tekit.dsl.tensor import Tensor
from tekit.errors import TargetError
from tekit.ir.depth import recursive
from tekit.ir.stmt import Allocate, Buffer, For
from tekit.runtime import nd
from tekit.runtime.browser import NotInBrowser, refuse_in_browser
from tekit.runtime.function import Function
from tekit.runtime.sizes import value_of
from tekit.tune import count_flop
from tekit.viz.markup import bytes_text, number_text, plural, seconds_text
from tekit.viz.scene import AnyTarget, Scene

_TURN_SECONDS, _TURNS = 0.04, 5


@dataclass(frozen=True, slots=True)
class Measurement:
    """A setting that matched its definition, and what it costs. Less `cost` is better."""

    report: Report | None  # none if it was too large to check in the browser, and was only counted
    cost: float
    unit: str  # "seconds" on a device; "cycles", "estimated seconds" or "cache misses" on a simulator
    flop: float
    traffic: int  # bytes that have to cross to memory: each argument once, and each whole temporary twice
    counts: tuple[tuple[str, int], ...] = ()  # a simulator's other tallies

    @property
    def gflops(self) -> float | None:
        """GFLOP/s, if it ran on a device and its arithmetic can be counted."""
        return self.flop / self.cost / 1e9 if self.unit == "seconds" and self.flop and self.cost else None

    def figures(self) -> list[tuple[str, str]]:
        """Each a (value, caption), the cost first."""
        if self.unit == "seconds":
            rate = (number_text(self.gflops), "GFLOP/s") if self.gflops else (bytes_text(self.traffic), "moved")
            return [(seconds_text(self.cost), "for each call"), rate]
        is_time = self.unit == "estimated seconds"
        first = (seconds_text(self.cost), "estimated GPU time") if is_time else _count_figure(self.cost, self.unit)
        return [first, *[_count_figure(count, name) for name, count in self.counts if name != self.unit]]


def _count_figure(count: float, name: str) -> tuple[str, str]:
    return (f"≈ {count:,}", f"{name} (estimate)") if isinstance(count, sim.Estimate) else (f"{count:,.0f}", name)


@recursive
def measure(scene: Scene, progress: Callable[[str], None] = lambda text: None) -> Measurement:
    """Build a scene, check it against its definition, and then time it or count what it does."""
    assert scene.schedule is not None and scene.program is not None
    progress("Building")
    function = scene.function
    if _may_race_unseen(scene):
        progress("Looking for races")
        for fault in sim.trace(scene.program, inputs=scene.given).faults:
            raise fault.error()
    progress("Checking against the definition")
    report = _verified(scene)
    sizes = dict(report.sizes) if report else {}
    arguments = scene.arguments(sizes)
    call = function.bind([nd.array(each, function.device) if np.ndim(each) else each for each in arguments])
    whole = [param for param in function.program.params if isinstance(param, Buffer)]
    whole += [stmt.buffer for stmt in function.program.body if isinstance(stmt, Allocate)] * 2
    traffic = sum(value_of(buffer.bytes, call.sizes) for buffer in whole)
    flop = scene.flop or count_flop(scene.schedule, call.sizes)
    if hasattr(function, "timeline"):
        progress("Counting cycles")
        timeline = function.timeline(*arguments)
        counts = {"stalled": timeline.stalls, "micro-ops": len(timeline.sites)}
        return Measurement(report, timeline.cycles, "cycles", flop, traffic, tuple(counts.items()))
    if str(function.target) == "sim":
        progress("Counting accesses")
        trace = sim.trace(function.program, inputs=scene.inputs, sizes=sizes, model=scene.model)
        counts = {name.replace("_", " ").replace("footprint", "bytes touched"): n for name, n in trace.tally().items()}
        cost, unit = (
            (trace.gpu_time, "estimated seconds") if scene.has_kernels else (trace.cache_misses, "cache misses")
        )
        return Measurement(report, cost, unit, flop, traffic, tuple(counts.items()))
    progress("Timing")
    return Measurement(report, best_seconds(functools.partial(function.measure, call)), "seconds", flop, traffic)


def _verified(scene: Scene) -> Report | None:
    assert scene.schedule is not None
    given: dict[str, Any] = {"inputs": scene.inputs, "constants": scene.constants}
    try:
        if any(step.primitive == "tensorize" for step in scene.schedule.steps):  # its intrinsics are tried alone too
            return verify(scene.schedule, scene.args, scene.target, passes=scene.passes, **given)
        return verify(scene.function, **given)
    except NotInBrowser:
        return None


def _may_race_unseen(scene: Scene) -> bool:
    """Hand-written IR with threads can race, and a device may give the right results by luck."""
    assert scene.schedule is not None
    is_parallel = any(isinstance(line.node, For) and line.node.kind == "parallel" for line in scene.lines)
    is_hand_written = any(isinstance(stage.op, ExternOp) for stage in scene.schedule.stages)
    return is_hand_written and (is_parallel or scene.has_kernels) and str(scene.target) != "sim"


def best_seconds(repeat: Callable[[int], float]) -> float:
    """The best time for one call, where `repeat(n)` gives the seconds of n. Slow work is done just once."""
    best = repeat(1)
    if best >= 1:
        return best
    for _ in range(_TURNS if best < 0.1 else 1):
        number = math.ceil(_TURN_SECONDS / max(best, 1e-6))
        best = min(best, repeat(number) / number)
    return best


@dataclass(frozen=True, slots=True)
class Roof:
    """What no schedule beats on a device: float32 arithmetic from registers, and streaming through main memory."""

    gflops: float
    gigabytes: float  # each second
    device: str


_roofs: dict[tuple[nd.Device, int], Roof] = {}


@recursive
def measure_roof(target: AnyTarget = "cpu", at_least: float = 0.0) -> Roof:
    """Time two small tekit kernels, for the peak and the bandwidth. The answer is kept for each device.

    If it is under `at_least` GFLOP/s, the machine may have been busy then: it is measured again, and the better kept.
    """
    name = "cpu" if str(target) == "numba" else str(target)  # the roof is the processor's, which "cpu" comes closest to
    if name not in ("cpu", "opencl"):
        raise TargetError(f"{target} is simulated, so it has no speed to measure.", 'Use "cpu" or "opencl".')
    refuse_in_browser("Measuring a roofline")
    key = nd.device(name), cpu.get_num_threads()
    if key not in _roofs or _roofs[key].gflops < at_least:
        new = _roof(name, *key)
        old = _roofs.get(key, new)
        _roofs[key] = Roof(max(old.gflops, new.gflops), max(old.gigabytes, new.gigabytes), new.device)
    return _roofs[key]


def _roof(kind: str, device: nd.Device, threads: int) -> Roof:
    name = getattr(device, "device_name", plural(threads, "CPU thread"))
    arithmetic, stream = _arithmetic(kind, threads), _stream(kind)
    peak = count_flop(arithmetic[0]) / _seconds(build(*arithmetic, kind), arithmetic[1])
    moved = sum(4 * math.prod(map(int, tensor.shape)) for tensor in stream[1])
    return Roof(peak / 1e9, moved / _seconds(build(*stream, kind), stream[1]) / 1e9, name)


def _seconds(function: Function, tensors: Sequence[Tensor]) -> float:
    call = function.bind([nd.array(np.ones([*map(int, each.shape)], "float32"), function.device) for each in tensors])
    function.run(call)
    return best_seconds(functools.partial(function.measure, call))


def _spread(stage: Stage, axis: IterVar, kind: str) -> IterVar:
    """Share a loop among the device's threads, and return the part that one thread holds."""
    if kind == "cpu":
        stage.parallel(axis)
        return axis
    for part, tag in zip(stage.split(axis, 64), ("blockIdx.x", "threadIdx.x"), strict=True):
        stage.bind(part, te.thread_axis(tag))
    return part


def _arithmetic(kind: str, threads: int) -> tuple[Schedule, list[Tensor]]:
    """Many small products, whose operands stay in the first cache and whose sums stay in registers."""
    tiles, lanes = (256 * threads, cpu.host().vector_bytes // 2) if kind == "cpu" else (8192, 16)
    rows, depth, rounds = 6, 128, 16 if kind == "cpu" else 2
    A, B = te.placeholder((2, depth, rows), name="A"), te.placeholder((depth, lanes), name="B")
    again, k = te.reduce_axis((0, rounds), "again"), te.reduce_axis((0, depth), "k")
    C = te.compute(
        (tiles, rows, lanes), lambda t, i, j: te.sum(A[(again + t // 64) % 2, k, i] * B[k, j], [again, k]), name="C"
    )
    s = te.create_schedule(C.op)
    sums = s.cache_write(C, "local")
    s[sums].compute_at(s[C], _spread(s[C], C.op.axis[0], kind))
    s[sums].reorder(*s[sums].op.reduce_axis, *s[sums].op.axis)
    for stage in s[sums], s[C]:
        stage.unroll(stage.op.axis[1])
        stage.vectorize(stage.op.axis[2])
    return s, [A, B, C]


def _stream(kind: str) -> tuple[Schedule, list[Tensor]]:
    """A sum of arrays too large for any cache."""
    shape = (3 << 18, 16) if kind == "cpu" else (3 << 20, 4)
    A, B = te.placeholder(shape, name="A"), te.placeholder(shape, name="B")
    C = te.compute(shape, lambda i, j: A[i, j] + B[i, j], name="C")
    s = te.create_schedule(C.op)
    _spread(s[C], C.op.axis[0], kind)
    s[C].vectorize(C.op.axis[1])
    return s, [A, B, C]
