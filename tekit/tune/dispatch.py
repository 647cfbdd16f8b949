"""Which config a template gets: the one being tried, else the best in a log, else the fallback."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from tekit.errors import ArgumentError
from tekit.tune.config import Config, applied
from tekit.tune.plain import plain


class Source(Protocol):
    """Knows tuned configs."""

    def query(self, target: Any, workload: Sequence[Any]) -> Config | None: ...


# The logs whose `with` blocks are running, innermost last.
histories: ContextVar[tuple[Source, ...]] = ContextVar("histories", default=())
templates: dict[str, Callable[..., Any]] = {}
Call = tuple[tuple[Any, ...], Config]  # a template's workload, and the config that it is running under
_running: ContextVar[tuple[Call, ...]] = ContextVar("running", default=())
_outside = Config()


def get_config() -> Config:
    """The config of the template that is running: declare knobs on it, and read their values.

    With no tuner, explorer or log to choose the values, it is the fallback config, and `cfg.is_fallback` is true.
    """
    if applied.get():
        return applied.get()[-1]
    if histories.get():
        warnings.warn(
            "a log cannot be applied to this function, so it gets the fallback. Decorate it with @tune.template.",
            stacklevel=2,
        )
    # Plain functions may share knobs, one declaring and the next reading; declaring a knob again starts it afresh.
    config = Config()
    config.knobs, config.entities = _outside.knobs, _outside.entities
    return config


def config_for(name: str, args: Sequence[Any], target: Any = None) -> Config:
    """The config for one workload: the one it is running under, else the best in an applied log, else the fallback."""
    for workload, config in _running.get()[::-1]:
        if workload[0] == name and plain(workload[1:]) == plain(args):
            return config
    for history in reversed(histories.get()):
        found = history.query(target, (name, *args))
        if found is not None:
            return found
    return Config()


def starting_config(function: Callable[..., Any], args: Sequence[Any], target: Any = None) -> Config:
    """The config that a template, decorated or not, should start from: an applied log's best, or the fallback."""
    return config_for(name_of(function), all_arguments(function, args, {}), target)


def all_arguments(function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """A call's arguments with the defaults filled in, so that each way to write it is one workload."""
    try:
        call = inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise ArgumentError(f"`{name_of(function)}` cannot take these arguments: {error}.") from None
    if hasattr(function, "canonical_arguments"):  # it knows more spellings, such as 1 for (1, 1)
        return tuple(function.canonical_arguments(*args, **kwargs))
    call.apply_defaults()
    return (*call.args, call.kwargs) if call.kwargs else call.args


def name_of(function: Callable[..., Any]) -> str:
    """What logs call a template."""
    return str(getattr(function, "task_name", None) or getattr(function, "__name__", type(function).__name__))


def _call(name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    given = all_arguments(function, args, kwargs)
    config = applied.get()[-1] if applied.get() else config_for(name, given)
    token = _running.set((*_running.get(), ((name, *given), config)))
    try:
        with config:
            return function(*args, **kwargs)
    finally:
        _running.reset(token)


def template(task_name: Any = None, func: Callable[..., Any] | None = None) -> Any:
    """Mark a function that returns `(schedule, args)` and takes its knobs from `get_config()`.

    Write `@tune.template` or `@tune.template("name")`. Logs know it by that name, so that calling it inside
    `with tune.apply_history_best(log):` gives the best schedule found. A later template of one name replaces the first.
    """
    if callable(task_name):
        task_name, func = None, task_name

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        name = str(task_name or name_of(function))

        @functools.wraps(function)
        def dispatched(*args: Any, **kwargs: Any) -> Any:
            return _call(name, function, args, kwargs)

        dispatched.task_name = name  # type: ignore[attr-defined]
        templates[name] = dispatched
        return dispatched

    return decorate if func is None else decorate(func)
