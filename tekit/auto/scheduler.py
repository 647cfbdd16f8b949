"""The automatic scheduler's entry: read the stage graph, rank each group's schedules, and apply the best."""

from __future__ import annotations

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

from tekit.auto.cpu.sketch import CpuScheduler
from tekit.auto.decisions import Decisions, Path
from tekit.auto.gpu.sketch import for_this_gpu
from tekit.auto.graph import Graph, Group
from tekit.auto.model.processor import Processor
from tekit.auto.ranking import Scheduler, ranked
from tekit.dsl.schedule import Schedule
from tekit.dsl.tensor import ComputeOp, Operation, Tensor
from tekit.ir.depth import recursive
from tekit.runtime.target import Target
from tekit.tune.config import Config

Tensors = Tensor | Sequence[Tensor]


def scheduler_for(target: Target | str | None) -> Scheduler:
    """The sketches and the cost model of a target, or of the current one."""
    return for_this_gpu(target) if Target.of(target).name in ("opencl", "sim") else CpuScheduler(Processor.host())


@recursive
def schedule(
    tensors: Tensors,
    config: Config | None = None,
    *,
    constants: Collection[Tensor] = (),
    scheduler: Scheduler | None = None,
) -> Schedule:
    """Schedule any definition from its access patterns alone. `config` overrules decisions by their knobs' names.

    `constants` are the inputs that `build` will be given as such, so that packing them ahead costs nothing.
    """
    return _scheduled(tensors, config, constants, scheduler or scheduler_for("cpu"), {})


def schedule_group(
    s: Schedule, group: Group, scheduler: Scheduler, config: Config | None, path: Path | None = None
) -> None:
    """Apply the best schedule of one group, or the one at `path`. If lowering refuses all, its loops stay plain."""
    if trials := ranked(group, scheduler):
        scheduler.sketch(s, group, Decisions(trials[0].path if path is None else path, config))


def knob_prefixes(heads: Sequence[Operation], operators: Sequence[Operation]) -> dict[Operation, str]:
    """What keeps the knobs of each of `heads` apart from the others'. The only one of `operators` needs nothing."""
    prefixes, seen = {}, Counter[str]()
    for op in heads:
        seen[op.name] += 1
        prefixes[op] = f"{op.name}." if seen[op.name] == 1 else f"{op.name}#{seen[op.name]}."
    if len(operators or heads) == 1:
        prefixes[(operators or heads)[0]] = ""
    return prefixes


def _scheduled(
    tensors: Tensors,
    config: Config | None,
    constants: Collection[Tensor],
    scheduler: Scheduler,
    paths: Mapping[ComputeOp, Path],
) -> Schedule:
    s = Schedule(tensors)
    graph = Graph(s, constants=constants)
    groups = graph.groups(scheduler.most_untiled)
    for op in graph.scanned:
        scheduler.scanned(s[op])
    heads = [group.head for group in reversed(groups)]
    prefixes = knob_prefixes(heads, [group.head for group in groups if group.epilogues])
    with config or nullcontext():
        for group in groups:
            with config.scope(prefixes[group.head]) if config else nullcontext() as part:
                schedule_group(s, group, scheduler, part, paths.get(group.head))
    return s


@dataclass(frozen=True, slots=True, eq=False)
class Candidate:
    """One schedule, with its predicted time. `schedule(tensors, Config(choices))` makes it again."""

    seconds: float
    choices: Mapping[str, Any]
    schedule: Schedule


@recursive
def candidates(
    tensors: Tensors, count: int = 16, *, constants: Collection[Tensor] = (), scheduler: Scheduler | None = None
) -> list[Candidate]:
    """Up to `count` schedules that are worth measuring: the one that `schedule` gives, and then the next best.

    In a graph of several groups, each differs from the first in one group.
    """
    scheduler = scheduler or scheduler_for("cpu")
    groups = Graph(Schedule(tensors), constants=constants).groups(scheduler.most_untiled)
    rankings = {group.head: trials for group in groups if (trials := ranked(group, scheduler, count))}
    total = sum(trials[0].seconds for trials in rankings.values())
    changes = [
        (total - best.seconds + trial.seconds, trial.seconds / best.seconds, {head: trial.path})
        for head, (best, *others) in rankings.items()
        for trial in others
        if best.seconds > total / 20  # a change in a smaller group would be lost in the noise
    ]
    found = []
    for seconds, _, paths in [(total, 1.0, {}), *sorted(changes, key=lambda change: change[1])][:count]:
        config = Config({})
        s = _scheduled(tensors, config, constants, scheduler, paths)
        found.append(Candidate(seconds, config.values, s))
    return found
