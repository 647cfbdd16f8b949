"""The calls of `autotvm` that take a target, and so need it respelled for `tekit.tune`."""

from __future__ import annotations

from collections.abc import Sequence

from tekit import tune
from tekit.classic import targets
from tekit.tune.dispatch import Template


def create(
    task_name: str | Template, args: Sequence[object], target: targets.Spelling, target_host: targets.Spelling = None
) -> tune.Task:
    """The task of tuning a template, given by name or as a function, with `args` for `target`."""
    targets.to_host(target_host)
    return tune.task.create(task_name, args, targets.to_native(target))
