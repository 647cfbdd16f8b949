"""The calls of `autotvm` that take a target, and so need it respelled for `tekit.tune`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from tekit import tune
from tekit.classic import targets


def create(task_name: Any, args: Sequence[Any], target: Any, target_host: Any = None) -> tune.Task:
    """The task of tuning a template, given by name or as a function, with `args` for `target`."""
    targets.to_host(target_host)
    return tune.task.create(task_name, args, targets.to_native(target))
