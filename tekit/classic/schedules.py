"""topi has a schedule for each operator and target, and `ops.schedule` serves them all."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextvars import Context, copy_context
from typing import NamedTuple, TypeVar
from weakref import WeakKeyDictionary

import tekit
from tekit import te
from tekit.classic import targets
from tekit.errors import TargetError
from tekit.runtime.target import Target

Outputs = te.Tensor | Sequence[te.Tensor]
Choice = TypeVar("Choice")


class _Request(NamedTuple):
    target: Target
    steps: int
    context: Context  # holds the tuning logs that were applied


_requests: WeakKeyDictionary[te.Schedule, _Request] = WeakKeyDictionary()


def _scheduler(target: Target | str | None) -> Callable[..., te.Schedule]:
    def schedule(outs: Outputs, layout: str | None = None) -> te.Schedule:
        """The library's schedule. It finds the layout in the definition, so `layout` tells it nothing new."""
        chosen = Target.of(target)
        s: te.Schedule = tekit.ops.schedule(outs, chosen)
        _requests[s] = _Request(chosen, len(s.steps), copy_context())
        return s

    return schedule


for_current_target, for_cpu, for_gpu = map(_scheduler, (None, "cpu", "opencl"))


def storing(s: te.Schedule, args: Sequence[object]) -> te.Schedule:
    """`s`, made again if it is the library's, unchanged, and was not told of every stage that `args` ask for.

    TVM's programs name such a stage only when they build. By then the library has fused it into its reader.
    """
    request = _requests.get(s) if isinstance(s, te.Schedule) else None
    if request is None or request.steps != len(s.steps):
        return s
    computed = {stage.origin_op for stage in s.stages if not isinstance(stage.op, te.PlaceholderOp)} - set(s.outputs)
    wanted = [arg for arg in args if isinstance(arg, te.Tensor) and arg.op in computed]
    if not wanted:
        return s
    outputs = [*wanted, *[op.output(0) for op in s.outputs]]
    again: te.Schedule = request.context.run(tekit.ops.schedule, outputs, request.target)
    return again


def dispatch(target: targets.Spelling, dispatch_map: Mapping[str, Choice]) -> Choice:
    """The entry for the first of the target's keys that has one, or else the "generic" one."""
    keys = [*targets.TvmTarget(target).keys, "generic"]
    for key in keys:
        if key in dispatch_map:
            return dispatch_map[key]
    raise TargetError(f"there is no entry for `{target}`.", f"Add one under one of the keys {keys}.")


def for_target(target: targets.Spelling) -> Callable[..., te.Schedule]:
    """The function that schedules any operator for `target`."""
    return _scheduler(targets.TvmTarget(target).native)
