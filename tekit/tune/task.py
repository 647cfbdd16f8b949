"""A task: a template, its arguments and a target, and so one space to search."""

from __future__ import annotations

import random
from collections.abc import Sequence
from contextlib import nullcontext

from tekit.dsl.schedule import Schedule
from tekit.dsl.tensor import ComputeOp, Tensor, upstream
from tekit.errors import ArgumentError, ScheduleError
from tekit.runtime.target import Target
from tekit.tune.config import Config
from tekit.tune.dispatch import Template, Workload, all_arguments, get_config, name_of, template, templates
from tekit.tune.fingerprint import digest, template_fingerprint
from tekit.tune.flop import count_flop
from tekit.tune.plain import code_of, plain
from tekit.tune.space import ConfigSpace
from tekit.tune.targets import AnyTarget

__all__ = ["Task", "create", "get_config", "template"]

_FIRST_RUNS = 32


def instantiate(
    func: Template, args: Sequence[object], target: AnyTarget, config: Config
) -> tuple[Schedule, list[Tensor]]:
    """Run a template for a target, under a config."""
    if not isinstance(config, Config):
        raise ArgumentError(f"{config!r} is not a config.", "Use task.config_space.get(n) or tune.Config(values).")
    with target if isinstance(target, Target) else nullcontext(), config:
        made = func(*args)
    if not (isinstance(made, tuple | list) and len(made) == 2 and isinstance(made[0], Schedule)):
        raise ArgumentError(f"`{name_of(func)}` returned {made!r:.60}.", "A template returns (schedule, args).")
    return made[0], list(made[1])


class Task:
    """Made by `tune.task.create`. `config_space` numbers its settings, and `instantiate` schedules one."""

    def __init__(self, func: Template, args: Sequence[object], target: AnyTarget | str | None) -> None:
        self.func, self.name, self.args = func, name_of(func), tuple(args)
        self.target = Target.of(target) if target is None or isinstance(target, str) else target
        self.workload: Workload = (self.name, *all_arguments(func, self.args, {}))
        declared, schedule = self._first_run()
        self.config_space = ConfigSpace(declared)
        self.flop = declared.flop or count_flop(schedule)
        # Editing a template makes its old trials stale, so logs carry digests of its code and of what that makes.
        self.code = template_fingerprint(func, self.workload[1:])
        bodies = [str(value) for op in upstream(schedule.outputs) if isinstance(op, ComputeOp) for value in op.body]
        knobs = [(knob.name, len(knob), plain(knob.choices[:50])) for knob in declared.knobs.values()]
        self.revision = digest(repr([schedule, bodies, knobs, code_of(func)]))

    def _first_run(self) -> tuple[Config, Schedule]:
        """A refusal would hide the knobs that are declared after it, so then other settings are tried."""
        rng, config = random.Random(0), Config({})
        refusals: list[ScheduleError] = []
        while len(refusals) < _FIRST_RUNS:
            try:
                return config, self.instantiate(config)[0]
            except ScheduleError as error:
                refusals.append(error)
                config = Config({name: rng.choice(knob.choices) for name, knob in config.knobs.items()}, strict=False)
        raise refusals[0]

    def instantiate(self, config: Config) -> tuple[Schedule, list[Tensor]]:
        """The schedule and arguments that the template makes with `config`."""
        return instantiate(self.func, self.args, self.target, config)

    def __repr__(self) -> str:
        return f"Task({self.name}{self.args} on {self.target}, {self.config_space.range_length:,} settings)"


def create(task_name: str | Template, args: Sequence[object] = (), target: AnyTarget | str | None = "cpu") -> Task:
    """The task of calling a template, given by name or as a function, with `args` for `target`."""
    if not callable(task_name) and task_name not in templates:
        raise ArgumentError(
            f"there is no template called {task_name!r}.",
            f"Pass the function itself, or decorate it with @tune.template({task_name!r}).",
        )
    if not isinstance(args, tuple | list):
        raise ArgumentError(f"`args` must be a tuple of the template's arguments, such as ({args!r},).")
    return Task(task_name if callable(task_name) else templates[task_name], args, target)
