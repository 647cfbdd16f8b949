"""`tekit.advise`: try the moves that suit each costly stage, and keep those that lower and that the model prefers."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tekit.auto.advice import grids, kernels, limits, loops, stages
from tekit.auto.advice.grading import advice_is_allowed
from tekit.auto.advice.limits import Bottleneck, Diagnosis
from tekit.auto.advice.moves import Move, Situation
from tekit.auto.advice.record import Advice, AdviceList, spelt
from tekit.auto.model.processor import Processor
from tekit.backends.inputs.sizes import by_key, variables_of
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage
from tekit.dsl.tensor import PlaceholderOp, Tensor, upstream
from tekit.errors import ArgumentError, TargetError, TekitError
from tekit.ir import printer
from tekit.ir.depth import recursive
from tekit.ir.expr import Var
from tekit.ir.stmt import Allocate, Kernel, Program, Store
from tekit.ir.visit import walk
from tekit.lowering.checks import listed_arguments, pragmas_are_handled
from tekit.passes.lower import lower
from tekit.passes.manager import Pass
from tekit.runtime.target import Target

_CPU_MOVES = (
    *(kernels.register_tiles, loops.threads, loops.interchanges, loops.vectors, kernels.packings),
    *(kernels.partial_sums, kernels.jammed_rows, loops.cache_tiles, loops.unrollings),
)
_GPU_MOVES = (grids.swaps, grids.paddings, grids.new_grids)
_LEAST_GAIN = 1.08  # a smaller one is within the models' error
# The statements that one call may lower and cost in all. It bounds the time without making the answer depend on it.
_CPU_EFFORT, _GPU_EFFORT = 2500, 500
_FEWEST_MOVES = 12
_PORTABLE_SHARED_BYTES = 32 << 10
_TYPICAL = Processor(vector_bytes=32, registers=16, threads=4)


@recursive
def advise(
    schedule: Schedule,
    args: Iterable[Any],
    target: Target | str | None = "cpu",
    *,
    sizes: Mapping[Any, float] | None = None,
    constants: Iterable[Any] = (),
    passes: Sequence[Pass] = (),
    model: Any = None,
) -> AdviceList:
    """What limits a schedule, and the calls that would help: a list, best first, and empty when nothing helps.

        advice = tekit.advise(s, [A, B, C], "cpu")
        s2, args2 = advice[0].apply()      # s itself is unchanged

    Nothing is compiled or timed. "opencl", "sim" and any schedule with threads get a GPU's advice, for which `model`
    is as for `tekit.trace`. For a CPU it may be a `tekit.auto.Processor`. `sizes` gives symbolic sizes their values.
    `constants` and `passes` are as for `tekit.build`.
    """
    advice_is_allowed()
    if not isinstance(target, Target | str | None):
        raise TargetError(f"there is no advice for {target!r:.60}.", 'Use "cpu", "numba", "opencl" or "sim".')
    target, listed = Target.of(target), listed_arguments(schedule, args)
    program = lower(schedule, listed, passes=passes)
    pragmas_are_handled(program)
    if not program.body:
        return AdviceList()
    ops = upstream(schedule.outputs)
    known = by_key(sizes, variables_of(ops, listed), "sizes=")
    inputs = [arg for arg in listed if isinstance(arg, Tensor) and isinstance(arg.op, PlaceholderOp)]
    fixed = list(by_key(dict.fromkeys(constants), inputs, "constants="))
    situation = Situation(schedule, listed, known)
    if target.name in ("opencl", "sim") or _kernels(program):
        return _Adviser(situation, program, passes, _Gpu(target, situation, program, model)).advise()
    return _Adviser(situation, program, passes, _Cpu(known, fixed, _processor(model))).advise()


def _processor(model: object) -> Processor:
    if isinstance(model, Processor):
        return model
    if model is not None:
        raise ArgumentError(f"{model!r:.60} is no model of a CPU.", 'Give a tekit.auto.Processor, or the target "sim".')
    try:
        return Processor.host()
    except ImportError:  # as in a browser, where nothing compiles for the host
        return _TYPICAL


def _kernels(program: Program) -> list[Kernel]:
    return [stmt for stmt in walk(program) if isinstance(stmt, Kernel)]


@dataclass(frozen=True, slots=True)
class _Cpu:
    sizes: Mapping[Var, float]
    constants: Sequence[Tensor]
    processor: Processor
    effort = _CPU_EFFORT

    def can_run(self, program: Program) -> bool:
        return True

    def diagnose(self, program: Program) -> Diagnosis:
        return limits.on_a_cpu(program, self.sizes, self.constants, self.processor)

    def moves(self, situation: Situation, stage: Stage) -> Iterator[Move]:
        yield from stages.inlinings(situation, stage)
        yield from stages.attachments(situation, stage)
        for propose in _CPU_MOVES:
            yield from propose(situation, stage, self.processor)


class _Gpu:
    effort = _GPU_EFFORT

    def __init__(self, target: Target, situation: Situation, program: Program, model: Any) -> None:
        self.situation, self.model, self.threads = situation, model, min(target.max_num_threads, 256)
        self.portable = target.max_num_threads, _PORTABLE_SHARED_BYTES
        self.used = self._needs(program)

    def _needs(self, program: Program) -> tuple[int, int]:
        """The most threads, and the most shared memory, of any block."""
        threads = shared = 0
        for kernel in _kernels(program):
            buffers = {each.buffer for each in walk([kernel]) if isinstance(each, Allocate)}
            sides = [self.situation.number(each.extent) for each in kernel.threads if not each.is_block]
            sizes = [self.situation.number(each.bytes) for each in buffers if each.scope == "shared"]
            threads, shared = max(threads, math.prod(sides)), max(shared, sum(sizes))
        return threads, shared

    def can_run(self, program: Program) -> bool:
        """No device is asked, so advice keeps to what every one allows, or to what the schedule needed before."""
        stores = {stmt for stmt in walk(program) if isinstance(stmt, Store)}
        needs = zip(self._needs(program), self.portable, self.used, strict=True)
        return stores <= set(walk(_kernels(program))) and all(need <= max(most) for need, *most in needs)

    def diagnose(self, program: Program) -> Diagnosis:
        variables = variables_of(upstream(self.situation.schedule.outputs), self.situation.args)
        sizes = {var: self.situation.number(var) for var in variables if var.lo >= 0}
        return limits.on_a_gpu(program, sizes | dict(self.situation.sizes), self.model)

    def moves(self, situation: Situation, stage: Stage) -> Iterator[Move]:
        for propose in _GPU_MOVES:
            yield from propose(situation, stage, self.threads)
        yield from stages.inlinings(situation, stage)


class _Adviser:
    """The search for one schedule's advice."""

    def __init__(self, situation: Situation, program: Program, passes: Sequence[Pass], device: _Cpu | _Gpu) -> None:
        self.situation, self.passes, self.device = situation, passes, device
        self.lines = printer.lines(program)
        self.before = device.diagnose(program)
        self.seen = {str(program)}

    def advise(self) -> AdviceList:
        best: dict[tuple[str, Stage], tuple[Move, Schedule, Diagnosis]] = {}
        for move in itertools.islice(self._moves(), max(self.device.effort // len(self.lines), _FEWEST_MOVES)):
            if tried := self._try(move):
                key = move.idea.name, self.situation.served(move.stage)
                # An earlier move is the plainer one, so a later one has to be clearly better.
                to_beat = best[key][2].seconds / 1.02 if key in best else self.before.seconds / _LEAST_GAIN
                if tried[1].seconds < to_beat:
                    best[key] = move, *tried
        return AdviceList(sorted([self._worded(*each) for each in best.values()], key=lambda advice: advice.after))

    def _moves(self) -> Iterator[Move]:
        """Those of the costliest stages first, and those that only revise a call last."""
        situation, device = self.situation, self.device
        if isinstance(device, _Gpu) and grids.loose_stages(situation):
            yield from grids.first_bindings(situation, device.threads)
            return
        by_name = {stage.name: situation.served(stage) for stage in situation.schedule.stages}
        blame: dict[Stage | None, float] = defaultdict(float)
        for each in self.before.bottlenecks:
            blame[by_name.get(each.stmt.origin.stage)] += each.amount
        ranked = sorted(situation.schedule.stages, key=lambda stage: -blame[situation.served(stage)])
        plain = [stage for stage in ranked if situation.is_plain(stage)]
        for stage in plain:
            yield from device.moves(situation, stage)
        for stage in ranked:
            yield from stages.storings(situation, stage)
        for stage in plain:
            yield from stages.revisions(situation, stage)

    def _try(self, move: Move) -> tuple[Schedule, Diagnosis] | None:
        """The move's schedule and what the model makes of it, unless it is refused or gives a program seen before."""
        try:
            schedule = move.made_on(self.situation.schedule)
            program = lower(schedule, schedule.twin(self.situation.args), passes=self.passes)
            if (text := str(program)) in self.seen or not self.device.can_run(program):
                return None
            self.seen.add(text)
            return schedule, self.device.diagnose(program)
        except TekitError:
            return None

    def _worded(self, move: Move, schedule: Schedule, after: Diagnosis) -> Advice:
        original, lifted = self.situation.schedule, self._lifted(move, after)
        kept = [step for step in original.steps if move.changes.get(step.number, {}) is not None]
        changed = [new for old, new in zip(kept, schedule.steps, strict=False) if old.number in move.changes]
        return Advice(
            title=move.idea.name,
            limit=lifted.limit,
            reason=lifted.reason,
            line=self._line_of(lifted),
            remedy=move.remedy,
            removed=tuple([spelt(step) for step in original.steps if step.number in move.changes]),
            calls=tuple(map(spelt, [*changed, *schedule.steps[len(kept) :]])),
            before=self.before.seconds,
            after=after.seconds,
            _schedule=schedule,
            _args=tuple(schedule.twin(self.situation.args)),
        )

    def _lifted(self, move: Move, after: Diagnosis) -> Bottleneck:
        """The bottleneck that the move shrinks most, among those that it is meant for."""
        before, served = self.before, self.situation.served

        def rank(limit: str) -> tuple[bool, float]:
            relief = before.amount(limit) - after.amount(limit)
            # Whatever saves time also saves idle threads' time.
            is_meant = limit in move.idea.limits if move.idea.limits else limit != "idle threads"
            return is_meant and relief > 0, relief

        limit = max(dict.fromkeys(each.limit for each in before.bottlenecks), key=rank)
        own = {stage.name for stage in self.situation.schedule.stages if served(stage) is served(move.stage)}
        found = [each for each in before.bottlenecks if each.limit == limit]
        return next((each for each in found if each.stmt.origin.stage in own), found[0])

    def _line_of(self, bottleneck: Bottleneck) -> int:
        """With constants the model sees copies of the statements, which still have their origins."""
        stmt = bottleneck.stmt
        ranks = [(line.node is stmt, line.origin is stmt.origin, type(line.node) is type(stmt)) for line in self.lines]
        return ranks.index(max(ranks)) + 1
