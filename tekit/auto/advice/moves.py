"""A move: a change to a schedule that might make it faster. Whether it does is for the cost model to say."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from tekit.auto.model.nests import TYPICAL_EXTENT
from tekit.dsl.axes import IterVar, several
from tekit.dsl.schedule import Schedule
from tekit.dsl.stage import Stage
from tekit.dsl.steps import Step
from tekit.dsl.tensor import ComputeOp, Tensor
from tekit.ir import index
from tekit.ir.expr import Const, Expr, Var
from tekit.ir.rewrite import loads, substitute
from tekit.lowering.plan import Plan, Plans
from tekit.lowering.planner import plan_stages

Changes = Mapping[int, Mapping[str, Any] | None]  # as `Schedule.replay` takes them

_SHAPING = ("split", "fuse", "reorder", "tile", "unroll", "vectorize", "parallel", "bind", "set_store_predicate")
_HELPING = ("cache_read", "cache_write", "rfactor")


@dataclass(frozen=True, slots=True)
class Idea:
    """An optimisation under the field's name for it, and the limits that it can lift."""

    name: str
    limits: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Move:
    """Replay the schedule with `changes`, and then call `calls(schedule, *arguments)`."""

    idea: Idea
    stage: Stage
    remedy: str  # what it does and why that helps, as a sentence
    calls: Callable[..., None] | None = None
    arguments: tuple[object, ...] = ()  # in the original schedule's axes and stages
    changes: Changes = field(default_factory=dict)

    def made_on(self, original: Schedule) -> Schedule:
        """A new schedule. A primitive may refuse."""
        schedule = original.replay(None, self.changes)
        replayed = len(schedule.steps)
        if self.calls is not None:
            self.calls(schedule, *schedule.twin(self.arguments))
        for step in schedule.steps[replayed:]:
            step.location = None  # no line of the person's made it
            step.reason = self.idea.name.lower()
        return schedule


@dataclass(frozen=True, eq=False)
class Situation:
    """A schedule, with the questions that moves ask of it."""

    schedule: Schedule
    args: Sequence[Tensor | Var]
    sizes: Mapping[Var, float]

    @cached_property
    def plans(self) -> Plans:
        return plan_stages(self.schedule, {arg.op for arg in self.args if isinstance(arg, Tensor)})

    def number(self, extent: Expr) -> int:
        """An extent with the symbolic sizes filled in. One that varies counts as a typical size."""
        sizes = {var: index.number(int(self.sizes.get(var, TYPICAL_EXTENT))) for var in extent.free}
        known = substitute(extent, sizes)
        return int(known.value) if type(known) is Const else TYPICAL_EXTENT

    def loops(self, stage: Stage) -> dict[IterVar, int]:
        """The steps of each of the stage's loops that has several, outermost first."""
        return {loop.axis: self.number(loop.extent) for loop in self.plans[stage].loops if loop.var is not None}

    def dimensions(self, stage: Stage) -> dict[IterVar, int]:
        """The same for the tensor's own axes, over the region that the stage computes at one time."""
        sides = zip(stage.op.axis, map(self.number, self.plans[stage].region.shape), strict=True)
        return {axis: side for axis, side in sides if side > 1}

    def readers(self, stage: Stage) -> list[Plan]:
        """The stages with loops that read this one."""
        return [
            plan for plan in self.plans.values() if any(read.source.op is stage.origin_op for read in loads(plan.body))
        ]

    def served(self, stage: Stage) -> Stage:
        """The stage of the definition that a cache or a partial result works for. Any other stage is its own."""
        if stage.steps and stage in stage.steps[0].made:
            return self.served(self._client(stage.steps[0]))
        return stage

    def _client(self, step: Step) -> Stage:
        named = step.call.arguments["readers" if step.primitive == "cache_read" else "tensor"]
        return self.schedule[several(named)[0]]

    def is_plain(self, stage: Stage) -> bool:
        """Whether moves may reshape its loops: they come from te.compute, and no intrinsic or pass counts on them."""
        is_spoken_for = any(
            each.tensorized_axis is not None or any("unroll" not in pragma.name for pragma in each.pragmas)
            for each in self.schedule.stages
            if self.served(each) is self.served(stage)
        )
        return stage in self.plans and isinstance(stage.op, ComputeOp) and not is_spoken_for

    def calls_on(self, stage: Stage, *primitives: str) -> list[Step]:
        return [step for step in self.schedule.steps if step.owner is stage and step.primitive in primitives]

    def afresh(self, stage: Stage) -> Changes:
        """Take back all that shaped the loops of a stage of the definition, and its caches. It keeps its place."""
        helping = [step for step in self.schedule.steps if step.primitive in _HELPING and self._client(step) is stage]
        return self.without([*self.calls_on(stage, *_SHAPING), *helping])

    def without(self, steps: Iterable[Step]) -> Changes:
        """Leave out these steps, and each later one that needs an axis or a stage which they made."""
        unwanted = set(steps)
        gone: set[int] = set()
        changes: dict[int, None] = {}
        for step in self.schedule.steps:
            named = [each for value in (step.owner, *step.args, *step.kwargs.values()) for each in several(value)]
            things = [*named, *[each.op for each in named if isinstance(each, Tensor)]]
            if step in unwanted or not gone.isdisjoint(map(id, things)):
                changes[step.number] = None
                gone.update(id(made.op if isinstance(made, Tensor) else made) for made in step.made)
        return changes


def results(stage: Stage) -> Any:
    """A stage's tensor, or its list of them, as `cache_write` takes it."""
    tensors = list(stage.origin_op.outputs)
    return tensors if len(tensors) > 1 else tensors[0]


def move_outermost(stage: Stage, *loops: IterVar) -> None:
    _arrange(stage, [*loops, *[each for each in stage.leaf_iter_vars if each not in loops]])


def move_innermost(stage: Stage, *loops: IterVar) -> None:
    _arrange(stage, [*[each for each in stage.leaf_iter_vars if each not in loops], *loops])


def _arrange(stage: Stage, order: Sequence[IterVar]) -> None:
    if any(new is not old for old, new in zip(stage.leaf_iter_vars, order, strict=True)):
        stage.reorder(*order)
