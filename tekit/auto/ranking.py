"""Rank the ways to schedule a group, by lowering each and asking a cost model.

The search is greedy: it takes a sketch's decisions in order, tries the likely values of each, and keeps the best.
It counts its trials and never reads the clock, so one definition always gets one schedule.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import NamedTuple, Protocol

from tekit.auto.decisions import Decision, Decisions, Path
from tekit.auto.graph import Group
from tekit.dsl.axes import IterVar
from tekit.dsl.bounds_check import CheckedBody
from tekit.dsl.reducers import Combiner
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage
from tekit.dsl.tensor import ComputeOp, Operation, PlaceholderOp, Tensor
from tekit.errors import LimitError, ScheduleError
from tekit.ir import values
from tekit.ir.fingerprint import Fingerprint
from tekit.ir.rewrite import substituter
from tekit.ir.stmt import Program
from tekit.passes.lower import lower

_TRIALS, _TRIALS_FOR_A_STAGE = 8, 1
_NEGLIGIBLE = 2e-6  # seconds; nothing that is quicker is worth a second trial
_CLEAR_GAIN = 0.98  # the model cannot tell closer times apart, so the sketch's own guess stands
_MOST_REMEMBERED = 512


class Scheduler(Hashable, Protocol):
    """What a kind of target supplies."""

    @property
    def most_untiled(self) -> int:
        """The most points of stages that are worth fusing though they share no axis."""

    def sketch(self, s: Schedule, group: Group, decisions: Decisions) -> None:
        """Schedule the stages of one group."""

    def scanned(self, stage: Stage) -> None:
        """Schedule a stage that a scan runs a step at a time."""

    def seconds(self, program: Program, constants: list[Tensor]) -> float:
        """Its cost model."""


class Trial(NamedTuple):
    seconds: float
    decisions: tuple[Decision, ...]

    @property
    def path(self) -> Path:
        return tuple(decision.value for decision in self.decisions)


_remembered: OrderedDict[Hashable, list[Trial]] = OrderedDict()


def ranked(group: Group, scheduler: Scheduler, count: int = 1) -> list[Trial]:
    """The schedules that were tried, the chosen one first and then by time. Equal groups are searched just once.

    For a `count` above what the search needed, it goes on among the neighbours of the best.
    """
    key = _fingerprint(group), scheduler, count
    trials = _remembered.pop(key, None)
    if trials is None:
        trials = _Search(_alone(group), scheduler).run(count)
    _remembered[key] = trials
    if len(_remembered) > _MOST_REMEMBERED:
        _remembered.popitem(last=False)
    return trials


class _Search:
    def __init__(self, group: Group, scheduler: Scheduler) -> None:
        self.group, self.scheduler = group, scheduler
        self.trials: dict[Path, Trial] = {}

    def run(self, count: int) -> list[Trial]:
        best = self._attempt(())
        budget = _TRIALS + _TRIALS_FOR_A_STAGE * len(self.group.stages)
        best = self._descend(best, lambda decision: list(decision.likely), budget, _NEGLIGIBLE)
        if count > 1:
            self._descend(best, _nearest, budget + 2 * count, 0)
        # Trials of just the same time differ only in a decision that made no difference.
        distinct: dict[float, Trial] = {}
        for trial in best, *sorted(self.trials.values(), key=lambda each: each.seconds):
            distinct.setdefault(trial.seconds, trial)
        return [trial for trial in distinct.values() if trial.seconds < float("inf")]

    def _descend(self, best: Trial, values_of: Callable[[Decision], list[object]], budget: int, enough: float) -> Trial:
        position = 0
        while position < len(best.decisions) and best.seconds > enough:
            decision, before = best.decisions[position], best.path[:position]
            for value in values_of(decision):
                if value != decision.value and len(self.trials) < budget:
                    trial = self._attempt((*before, value))
                    if trial.seconds < _CLEAR_GAIN * best.seconds:
                        best = trial
            position += 1
        return best

    def _attempt(self, path: Path) -> Trial:
        """A schedule that lowering refuses takes for ever."""
        group, decisions = self.group, Decisions(path)
        s = Schedule(group.sink)
        try:
            self.scheduler.sketch(s, group, decisions)
            if decisions.path in self.trials:
                return self.trials[decisions.path]
            program = lower(s, [*group.inputs, *group.sink.outputs])
            seconds = self.scheduler.seconds(program, [each for each in group.inputs if each.op in group.constants])
        except (ScheduleError, LimitError):
            seconds = float("inf")
        trial = self.trials[decisions.path] = Trial(seconds, tuple(decisions.made.values()))
        return trial


def _nearest(decision: Decision) -> list[object]:
    at = decision.possible.index(decision.value)
    return [*decision.likely, *decision.possible[max(at - 1, 0) : at + 2]]


def _alone(group: Group) -> Group:
    """A copy of a group whose inputs are placeholders, so that lowering it lowers nothing else."""
    twins: dict[Operation, Operation] = {}
    tensors = {
        tensor: PlaceholderOp(tensor.name, "", None, [(tensor.shape, tensor.dtype)]).output(0)
        for tensor in group.inputs
    }
    twins |= {tensor.op: twin.op for tensor, twin in tensors.items()}
    redirect = substituter({}, lambda load, at: values.load(tensors[load.source], at))
    copies: dict[ComputeOp, ComputeOp] = {}
    for op in group.stages:
        copy = copies[op] = twins[op] = ComputeOp(op.name, "", None, op.axis, map(redirect, op.body))
        copy.checked = CheckedBody(tuple(map(redirect, op.checked.body)), ())
        tensors.update(zip(op.outputs, copy.outputs, strict=True))
    return replace(
        group,
        stages=list(copies.values()),
        product=group.product and copies[group.product],
        epilogues={copies[op]: [copies[each] for each in after] for op, after in group.epilogues.items()},
        following={copies[op]: group.following[op] for op in group.stages},
        constants={twins[op] for op in group.constants},
    )


def _fingerprint(group: Group) -> Hashable:
    """Equal for groups that differ only in their names."""
    tensors = [*group.inputs, *[tensor for op in group.stages for tensor in op.outputs]]

    def foreign(thing: object) -> Hashable:
        if isinstance(thing, Tensor):
            return tensors.index(thing), thing.dtype, prints.describe(thing.shape), thing.op in group.constants
        if isinstance(thing, IterVar):
            return prints.describe(thing.var)
        if isinstance(thing, Combiner):
            return thing.built_in, prints.describe((thing.lhs, thing.rhs, thing.result, thing.identity_element))
        return thing

    prints = Fingerprint(foreign)
    epilogues = tuple(len(group.epilogues.get(op, ())) for op in group.stages)
    return prints.of(epilogues, group.product is None, *[(op.outputs, op.axis, op.body) for op in group.stages])
