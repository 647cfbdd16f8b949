"""From a schedule to its loop nest, in three steps: plan, allocate, write."""

from __future__ import annotations

from collections.abc import Sequence

from tekit.dsl.schedule import Schedule
from tekit.dsl.tensor import ComputeOp, Tensor
from tekit.ir.expr import Expr, Var
from tekit.ir.stmt import Program, Requirement
from tekit.lowering import checks
from tekit.lowering.nest import Nest
from tekit.lowering.plan import Plans
from tekit.lowering.planner import plan_stages
from tekit.lowering.storage import place_tensors


def loop_nest(schedule: Schedule, args: Sequence[Tensor | Var], name: str) -> Program:
    """The program that `schedule` describes, before any pass. The schedule itself is left as it was."""
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    # Consumers first: where each stage stands, the region that it computes there, and its loops and guards.
    plans = plan_stages(schedule, {tensor.op for tensor in tensors})
    # With every region known, each tensor gets memory of just that size.
    places = place_tensors(plans, tensors)
    # Producers first: the statements, with barriers, reductions across threads and intrinsics in their places.
    nest = Nest(plans, places, {places[tensor].buffer for tensor in tensors})
    body = nest.program_body()
    params = tuple([places[arg].buffer if isinstance(arg, Tensor) else arg for arg in args])
    requirements = _requirements(schedule, plans, nest)
    return Program(name, params, body, requirements, index_names=_index_names(plans))


def _requirements(schedule: Schedule, plans: Plans, nest: Nest) -> tuple[Requirement, ...]:
    """What each call must check of its sizes, each condition once."""
    ops = [stage.op for stage in schedule.stages if isinstance(stage.op, ComputeOp)]
    found = [requirement for op in ops for requirement in op.checked.requirements]
    found += nest.requirements.values()
    found += [requirement for stage in plans for requirement in checks.counts_are_positive(stage)]
    return tuple({requirement.condition: requirement for requirement in found}.values())


def _index_names(plans: Plans) -> dict[Expr, str]:
    """The axis that each compound index stands for. Consumers come last, so their names win."""
    names: dict[Expr, str] = {}
    for plan in plans.values():
        for axis, offset in plan.values.items():
            position = plan.bindings.get(axis.var, offset)
            if position.args and not position.reads:
                names[position] = axis.name
    return names
