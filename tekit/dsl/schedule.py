"""A schedule: a stage for each operation, the primitives that add stages, and the log of every call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from itertools import groupby
from typing import Any

from tekit.dsl import dataflow, legality
from tekit.dsl.axes import Array, IterVar, several
from tekit.dsl.scan import ScanOp
from tekit.dsl.scopes import known_scope
from tekit.dsl.stage import Stage, StageGraph
from tekit.dsl.steps import primitive
from tekit.dsl.tensor import ComputeOp, Operation, PlaceholderOp, Tensor
from tekit.errors import ExplainsAbsence, ScheduleError
from tekit.ir import dtypes
from tekit.ir.depth import recursive
from tekit.ir.expr import Load
from tekit.ir.rewrite import loads


class Schedule(StageGraph):
    """How a set of tensors is computed. `s[C]` is the stage of `C`; `s.steps` logs every call so far."""

    def __init__(self, ops: object) -> None:
        """Start from the plain loops of one or several tensors or operations, and of all that they read."""
        outputs = [op.op if isinstance(op, Tensor) else op for op in several(ops)]
        if not outputs or not all(isinstance(op, Operation) for op in outputs):
            raise ScheduleError(f"cannot schedule {ops!r:.80}.", "Pass a tensor's operation, C.op, or a list of them.")
        super().__init__(op.output(0).op for op in outputs)
        self._twins: dict[object, Any] = {}
        for scan in [stage.op for stage in self.stages if isinstance(stage.op, ScanOp)]:
            for op in scan.cell:
                self[op].op = op

    def __repr__(self) -> str:
        lines = [f"schedule of {legality.listed(self.outputs)}"]
        for reason, steps in groupby(self.steps, lambda step: step.reason):
            if reason or len(lines) > 1:
                lines.append(f"  # {reason}" if reason else "")
            lines += [f"  {step}" for step in steps]
        return "\n".join(lines)

    def create_group(self, outputs: object, inputs: object, include_inputs: bool = False) -> Group:
        """The stages after `inputs` up to `outputs`, to be placed together."""
        sources, last = ({self[each] for each in several(given)} for given in (inputs, outputs))
        reached = set(sources)
        for stage in self.stages:
            if any(self[tensor] in reached for tensor in stage.op.input_tensors):
                reached.add(stage)
        members = []
        for stage in reversed(self.stages):
            if stage in last and stage in reached and (include_inputs or stage not in sources):
                members.append(stage)
                last |= set() if stage in sources else {self[tensor] for tensor in stage.op.input_tensors}
        return Group([stage for stage in members if not isinstance(stage.op, PlaceholderOp)])

    def normalize(self) -> Schedule:
        """The schedule itself: lowering needs no preparation, and changes nothing."""
        return self

    def _insert(self, op: ComputeOp, scope: str, position: int) -> Stage:
        stage = self.stage_map[op] = Stage(self, op, scope)
        self.stages.insert(position, stage)
        step = self.log.current
        stage.steps = (step,)
        stage.axis_steps = dict.fromkeys(stage.leaf_iter_vars, (step,))
        step.made += [stage, *op.outputs, *stage.leaf_iter_vars]
        return stage

    def _hand_over(self, stage: Stage, helper: ComputeOp, rest: ComputeOp, scope: str) -> None:
        """Let a new stage do `stage`'s work, and start the loops of what is left afresh."""
        step = self.log.current
        kept = set(rest.axis) & set(stage.leaf_iter_vars)
        for axis, earlier in stage.loop_requests:
            if axis not in kept:
                raise ScheduleError(
                    f"{step.primitive} gives `{stage.name}` fresh loops, which would undo `{earlier}`.",
                    f"Call {step.primitive} first, and annotate the loops after it.",
                )
        self._insert(helper, scope, self.stages.index(stage))
        stage.op = rest
        stage.reset_loops()
        stage.steps += (step,)
        step.made += rest.reduce_axis

    @primitive
    @recursive
    def cache_read(
        self, tensor: Tensor, scope: str, readers: object, dtype: object = None, read: int | None = None
    ) -> Tensor:
        """Make a copy of `tensor` in `scope`, which `readers` then read instead. Place it with compute_at.

        The copy may have a wider `dtype`, to suit an instruction. With `read`, it serves just that one of a reader's
        different reads of `tensor`, counted from the left, so that `A[i, k] * A[j, k]` can have a copy for each.
        """
        source = self[tensor]
        tensor = tensor if isinstance(tensor, Tensor) else source.op.output(0)
        stages = list(dict.fromkeys(self[reader] for reader in several(readers)))
        for stage in stages:
            if tensor not in stage.op.input_tensors:
                actual = [other for other in self.stages if tensor in other.op.input_tensors]
                raise ScheduleError(
                    f"cannot cache `{tensor.name}` for `{stage.name}`, which does not read it.",
                    f"Its readers are now {legality.listed(actual)}.",
                )
            legality.is_computed(stage, "redirect the reads of")
        if not stages:
            raise ScheduleError(f"a cache of `{tensor.name}` needs at least one reader.")
        type = tensor.dtype if dtype is None else dtypes.parse(dtype)
        if not dtypes.holds_all_of(type, tensor.dtype):
            raise ScheduleError(
                f"cannot cache `{tensor.name}` as {type}, which lacks some values of {tensor.dtype}.",
                "A schedule may not change a result: use a wider type, or convert in the definition.",
            )
        number = None if read is None else legality.count(read, "a read's number", 0)
        cache = dataflow.copy_of(tensor, known_scope(scope), type)
        redirected = [dataflow.reading(stage.compute_op, tensor, cache.output(0), number) for stage in stages]
        self._insert(cache, scope, self.stages.index(source) + 1)
        for stage, op in zip(stages, redirected, strict=True):
            stage.op = op
        return cache.output(0)

    @primitive
    @recursive
    def cache_write(self, tensor: Any, scope: str) -> Any:
        """Compute `tensor` into a new stage in `scope`, and leave its own stage to copy the result out.

        The cache's dimensions are the stage's spatial loops as they now stand; the stage's loops start afresh.
        """
        stage, *others = dict.fromkeys(self[each] for each in several(tensor))
        legality.is_computed(stage, "cache the writes of")
        if others:
            raise ScheduleError("cache_write takes the results of one operation.", "Call it once for each.")
        legality.has_no_mixed_loop(stage, "cache its writes")
        cache, rest = dataflow.written_through(stage, known_scope(scope))
        self._hand_over(stage, cache, rest, scope)
        if isinstance(tensor, list | tuple):
            return [cache.output(each.value_index) for each in tensor]
        return cache.output(getattr(tensor, "value_index", 0))

    @primitive
    @recursive
    def rfactor(self, tensor: Tensor, axis: IterVar, factor_axis: int = 0) -> Any:
        """Turn a reduction axis into dimension `factor_axis` of a new tensor of partial results.

        That axis can then be parallel or vectorized. The stage of `tensor` is left to reduce the parts.
        """
        stage = self[tensor]
        legality.loop_position(stage, axis, "rfactor")
        if not axis.is_reduction:
            choices = [leaf for leaf in stage.leaf_iter_vars if leaf.is_reduction]
            raise ScheduleError(
                f"cannot rfactor `{axis.name}`: it is not a reduction axis of `{stage.name}`.",
                f"Its reduction axes are {legality.listed(choices)}.",
            )
        legality.has_no_mixed_loop(stage, f"rfactor `{axis.name}`")
        places = len(stage.op.axis) + 1
        if legality.count(factor_axis, "factor_axis", -places) >= places:
            raise ScheduleError(f"factor_axis is {factor_axis}, but the partial results have {places} dimensions.")
        legality.order_is_free(stage, "be split into partial results", regrouped=True)
        partial, rest = dataflow.factored(stage, axis, factor_axis % places)
        self._hand_over(stage, partial, rest, "")
        return partial.results()

    def replay(
        self, count: int | None = None, changes: Mapping[int, Mapping[str, Any] | None] | None = None
    ) -> Schedule:
        """A new schedule made by the first `count` steps, or by all.

        `changes` maps a step's number to new values for some of its parameters, or to None to leave it out.
        A "primitive" among them names another method to call. Values are given in this schedule's axes and stages.
        """
        fresh = Schedule(self.outputs)
        twin, twins = fresh.twin, fresh._twins
        twins |= {self: fresh} | {self[stage.origin_op]: stage for stage in fresh.stages}
        for step in self.steps[:count]:
            change = (changes or {}).get(step.number, {})
            if change is None:
                continue
            call, name = step.call, change.get("primitive", step.primitive)
            if name != step.primitive:
                call.arguments = {}
            call.arguments.update({key: value for key, value in change.items() if key != "primitive"})
            positional, named = (call.args, call.kwargs) if name == step.primitive else ((), call.arguments)
            try:
                getattr(twin(step.owner), name)(*twin(positional), **{key: twin(named[key]) for key in named})
            except ScheduleError as error:
                error.location = step.location
                raise
            fresh.steps[-1].location = step.location
            fresh.steps[-1].reason = "" if change else step.reason
            twins.update(zip(step.made, fresh.steps[-1].made, strict=False))
        return fresh

    def twin(self, value: Any) -> Any:
        """In a replayed schedule, what stands for an axis, tensor or stage of the original."""
        if isinstance(value, list | tuple):
            return [self.twin(each) for each in value]
        if isinstance(value, Operation):
            return self.twin(value.output(0)).op
        return self._twins.get(value, value) if isinstance(value, Schedule | Stage | Tensor | IterVar) else value


class Group(ExplainsAbsence):
    """Stages that move together. One that is inlined, or attached to another of them, stays as it is."""

    def __init__(self, stages: Sequence[Stage]) -> None:
        if not stages:
            raise ScheduleError("no stage lies between this group's inputs and its outputs.")
        self.stages = stages

    def _outermost(self) -> list[Stage]:
        free = [stage for stage in self.stages if not stage.inlined]
        return [stage for stage in free if not stage.attachment or stage.attachment.parent not in self.stages]

    def compute_at(self, parent: Stage, scope: IterVar) -> None:
        for stage in self._outermost():
            stage.compute_at(parent, scope)

    def compute_root(self) -> None:
        for stage in self._outermost():
            stage.compute_root()


def create_schedule(ops: object) -> Schedule:
    """The plain schedule of an operation such as `C.op`, or of a list of them: one loop nest for each stage."""
    return Schedule(ops)


def _inline_where(schedule: Schedule, test: Callable[[ComputeOp, Iterable[Load]], bool]) -> None:
    scanned = {tensor.op for stage in schedule.stages if isinstance(stage.op, ScanOp) for tensor in stage.op.stored}
    for stage in schedule.stages:
        op = stage.op
        if not isinstance(op, ComputeOp) or op.reduction is not None or stage.is_output:
            continue
        untouched = not (stage.axis_steps or stage.attachment or stage.inlined or stage.scope or stage.storage)
        if untouched and stage.origin_op not in scanned and test(op, loads(op.body)):
            stage.compute_inline()


def AutoInlineInjective(schedule: Schedule) -> None:
    """Inline every stage that is no reduction or output, and has not been scheduled."""
    _inline_where(schedule, lambda op, reads: True)


def AutoInlineElemWise(schedule: Schedule) -> None:
    """Inline every such stage that reads its inputs just at its own indices."""
    _inline_where(schedule, lambda op, reads: all(Array(axis.var for axis in op.axis) == read.args for read in reads))


def AutoInlineBroadcast(schedule: Schedule) -> None:
    """Inline every such stage whose reads use only its own axes and constants as indices."""
    _inline_where(schedule, lambda op, reads: all(not at.args for read in reads for at in read.args))
