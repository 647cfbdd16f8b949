"""Tuning with no template: a definition is its own workload, and the automatic scheduler's decisions are its knobs.

The scheduler is built on this package's configs, so it is looked up here by name, and only when a search needs it.
"""

from __future__ import annotations

import importlib
from collections.abc import Mapping, Sequence
from typing import Any

from tekit.backends.inputs.sizes import placeholders, variables_of
from tekit.dsl.axes import several
from tekit.dsl.schedule import Schedule
from tekit.dsl.tensor import ComputeOp, Operation, PlaceholderOp, Tensor, upstream
from tekit.errors import ArgumentError
from tekit.ir.expr import Var
from tekit.runtime.target import KINDS
from tekit.tune.config import Config
from tekit.tune.dispatch import get_config, histories
from tekit.tune.fingerprint import digest
from tekit.tune.space import ListedSpace
from tekit.tune.targets import AnyTarget
from tekit.tune.task import Task

_NAME = "ops.schedule"


def is_definition(given: object) -> bool:
    """Whether it is a tensor or a list of them, and not a template."""
    return any(isinstance(each, Tensor) for each in several(given))


def _arguments_of(outputs: Sequence[Operation]) -> tuple[str, str]:
    """What a log knows a definition by: its results' names, and a digest of every stage."""

    def described(op: Operation) -> list[object]:
        formulas = [*op.body, *op.reduce_axis] if isinstance(op, ComputeOp) else []
        return [type(op).__name__, [(each.name, each.dtype, each.shape) for each in op.outputs], formulas]

    return ", ".join(op.name for op in outputs), digest(repr([described(op) for op in upstream(outputs)]))


def logged_config(outputs: Sequence[Operation], target: AnyTarget) -> Config | None:
    """The best setting that an applied log has for the whole definition of `outputs`, if one has any."""
    for history in reversed(histories.get()):
        if (found := history.query(target, (_NAME, *_arguments_of(outputs)))) is not None:
            return found
    return None


def task_of(given: object, target: AnyTarget | str | None, count: int, constants: Sequence[str]) -> Task:
    """The task of scheduling `given`: the results alone, or all the arguments in their order."""
    listed = several(given)
    if not all(isinstance(each, Tensor | Var) for each in listed):
        raise ArgumentError(f"cannot tune {given!r:.60}.", "Give a tensor, or a list such as [A, B, C].")
    results = [each for each in listed if isinstance(each, Tensor) and not isinstance(each.op, PlaceholderOp)]
    if not results:
        raise ArgumentError("these tensors are all inputs, so there is nothing to schedule.", "Give the result too.")
    outputs = Schedule(results).outputs
    ops = upstream(outputs)
    args = listed
    if len(results) == len(listed):
        inputs = placeholders(ops)
        sizes = {var for tensor in (*inputs, *results) for var in set().union(*[side.free for side in tensor.shape])}
        args = [*inputs, *results, *[var for var in variables_of(ops, ()) if var not in sizes]]

    fixed = [tensor for tensor in placeholders(ops) if tensor.name in constants] or None

    def template(names: str, stages: str) -> tuple[Schedule, list[Tensor]]:
        return importlib.import_module("tekit.ops").schedule(results, None, get_config(), constants=fixed), args

    template.task_name = _NAME  # type: ignore[attr-defined]
    task = Task(template, _arguments_of(outputs), target)
    if str(task.target) in KINDS and (settings := _candidates(task, results, count, fixed or [])):
        task.config_space = ListedSpace(task.config_space, settings)
    return task


def _candidates(task: Task, results: list[Tensor], count: int, constants: list[Tensor]) -> list[Mapping[str, Any]]:
    """The untuned setting, and then the cost model's favourites; or none, if an operator has its own rule."""
    auto, untuned = importlib.import_module("tekit.auto"), Config({})
    steps = task.instantiate(untuned)[0].steps
    options = {"constants": constants, "scheduler": auto.scheduler_for(task.target)}
    if repr(auto.schedule(results, Config(untuned.values, strict=False), **options).steps) != repr(steps):
        return []
    favourites = [each.choices for each in auto.candidates(results, count, **options)]
    return [untuned.values, *[each for each in favourites if each != untuned.values]]
