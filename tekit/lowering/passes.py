"""Lowering, in order: the compiler's table of contents."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from tekit.dsl.handwritten import check_names, judge_statements, well_formed
from tekit.dsl.reads import Context, Judge
from tekit.dsl.schedule import Schedule
from tekit.dsl.tensor import ComputeOp, Tensor
from tekit.errors import ArgumentError
from tekit.ir.stmt import Buffer, Intrinsic, Program
from tekit.ir.visit import walk
from tekit.lowering import checks
from tekit.lowering.bounds import plan_stages
from tekit.lowering.nest import Nest
from tekit.lowering.storage import place_tensors
from tekit.lowering.unroll import apply_unroll_pragmas, unrolled_size_is_bounded

Pass = Callable[[Program], Program]


def lower(schedule: Schedule, args: Iterable[Any], name: str = "main", passes: Sequence[Pass] = ()) -> Program:
    """The program that `schedule` describes. The schedule itself is left as it was."""
    steps: list[tuple[str, Pass]] = [
        # First, since it judges an intrinsic's accesses under the loops and guards that the schedule put around it.
        ("check intrinsics", _judge_intrinsics),
        # A person's passes see the loops as the schedule made them, with every pragma still in place.
        *[(getattr(each, "__name__", type(each).__name__), _distrusted(each)) for each in passes],
        # Last, because it counts the statements that the others leave.
        ("unroll pragmas", apply_unroll_pragmas),
    ]
    program = _build_nest(schedule, checks.listed_arguments(schedule, args), str(name))
    snapshots = [("loop nest", program)]
    for title, step in steps:
        program = step(program)
        snapshots.append((title, program))
    unrolled_size_is_bounded(program.body)
    checks.barriers_are_in_kernels(program.body)
    return replace(program, passes=tuple(snapshots))


def _build_nest(schedule: Schedule, args: list[Any], name: str) -> Program:
    tensors = [arg for arg in args if isinstance(arg, Tensor)]
    # Consumers first: each stage's inlined rule (inline), its box (bounds), and its loops and guards (loops, threads).
    plans = plan_stages(schedule, {tensor.op for tensor in tensors})
    # With every box known, each tensor gets memory of just that size.
    places = place_tensors(plans, tensors)
    # Producers first: the statements, with barriers, reductions across threads and intrinsics in their places.
    nest = Nest(plans, places, {places[tensor].buffer for tensor in tensors})
    body = nest.program_body()
    judgements = [stage.op.judgement for stage in schedule.stages if isinstance(stage.op, ComputeOp)]
    requirements = {
        each.condition: each for judgement in judgements for each in judgement.requirements
    } | nest.requirements
    requirements |= {each.condition: each for plan in plans.values() for each in checks.counts_are_positive(plan.stage)}
    params = tuple([places[arg].buffer if isinstance(arg, Tensor) else arg for arg in args])
    return Program(name, params, body, tuple(requirements.values()))


def _judge_intrinsics(program: Program) -> Program:
    """An intrinsic may declare a window that overhangs its tensor, so only now can its accesses be judged."""
    if not any(isinstance(stmt, Intrinsic) for stmt in walk(program)):
        return program
    return judged(program, "an intrinsic", everything=False)


def judged(program: Program, owner: str, everything: bool = True) -> Program:
    """`program` with a run-time check on each index that cannot be proved; one that is surely wrong is refused."""
    judge = Judge(owner, None)
    body = judge_statements(program.body, judge, Context(), everything)
    requirements = {each.condition: each for each in program.requirements} | judge.requirements
    return replace(program, body=body, requirements=tuple(requirements.values()))


def _distrusted(step: Pass) -> Pass:
    """`step`, with its result judged like hand-written IR, so that a slip in it raises rather than crashes."""

    def run(program: Program) -> Program:
        result = step(program)
        owner = getattr(step, "__name__", "a pass")
        if not isinstance(result, Program):
            raise ArgumentError(f"`{owner}` returned {result!r:.60}.", "A pass takes a program and returns one.")
        if result.body == program.body:
            return result
        result = replace(result, body=well_formed(result.body, owner))
        check_names(result.body, owner, frozenset(result.params), frozenset[Buffer]())
        return judged(result, owner)

    return run
