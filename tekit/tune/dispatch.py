"""Which config a template gets: the one being tried, else the best in a log, else the fallback."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Protocol

from tekit.errors import ArgumentError
from tekit.tune.config import Config, applied
from tekit.tune.fingerprint import template_fingerprint
from tekit.tune.plain import plain
from tekit.tune.targets import AnyTarget


class History(Protocol):
    """Knows tuned configs."""

    def query(self, target: AnyTarget | str | None, workload: Workload, code: str = "") -> Config | None: ...


Template = Callable[..., Any]
Workload = tuple[object, ...]  # a template's name, and then its arguments

templates: dict[str, Template] = {}  # by the name that `@template` gave each
# The logs whose `with` blocks are running, innermost last.
histories: ContextVar[tuple[History, ...]] = ContextVar("histories", default=())
# The templates that are running, each with its config.
_running: ContextVar[tuple[tuple[Workload, Config], ...]] = ContextVar("running", default=())
# What `get_config` last gave a function that is under no config.
_last_fallback: ContextVar[Config | None] = ContextVar("last fallback", default=None)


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
    # In TVM's programs, one plain function often declares a knob and the next reads it. Declaring it again resets it.
    config = Config()
    if (last := _last_fallback.get()) is not None:
        config.knobs, config.entities = last.knobs, last.entities
    _last_fallback.set(config)
    return config


def config_for(template: Template | str, args: Sequence[object], target: AnyTarget | str | None = None) -> Config:
    """The config for one workload: the one it is running under, else the best in an applied log, else the fallback.

    Given the template itself, and not only its name, it passes over trials made before the template was edited.
    """
    workload = (template if isinstance(template, str) else name_of(template), *args)
    for running, config in reversed(_running.get()):
        if plain(running) == plain(workload):
            return config
    for history in reversed(histories.get()):
        code = "" if isinstance(template, str) else template_fingerprint(template, args)
        if (found := history.query(target, workload, code)) is not None:
            return found
    return Config()


def starting_config(function: Template, args: Sequence[object], target: AnyTarget | str | None = None) -> Config:
    """The config that a template, decorated or not, should start from: an applied log's best, or the fallback."""
    return config_for(function, all_arguments(function, args, {}), target)


def all_arguments(function: Template, args: Sequence[object], kwargs: Mapping[str, object]) -> tuple[object, ...]:
    """A call's arguments with the defaults filled in, so that each way to write it is one workload."""
    try:
        call = inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise ArgumentError(f"`{name_of(function)}` cannot take these arguments: {error}.") from None
    if hasattr(function, "canonical_arguments"):  # it knows more spellings, such as 1 for (1, 1)
        return tuple(function.canonical_arguments(*args, **kwargs))
    call.apply_defaults()
    return (*call.args, call.kwargs) if call.kwargs else call.args


def name_of(function: Template) -> str:
    """What logs call a template."""
    return str(getattr(function, "task_name", None) or getattr(function, "__name__", type(function).__name__))


def _call(template: Template, function: Template, args: Sequence[object], kwargs: Mapping[str, object]) -> object:
    """Run the `function` that was decorated to make `template`."""
    name, given = name_of(template), all_arguments(function, args, kwargs)
    is_chosen = bool(applied.get())
    config = applied.get()[-1] if is_chosen else config_for(template, given)
    token = _running.set((*_running.get(), ((name, *given), config)))
    try:
        with config:
            made = function(*args, **kwargs)
    finally:
        _running.reset(token)
    if not is_chosen and not config.is_fallback:
        _warn_of_changed_knobs(name, config)
    return made


def _warn_of_changed_knobs(name: str, logged: Config) -> None:
    """A log with no fingerprint to compare still shows its age when its setting no longer fits."""
    changed = [*(logged.wanted.keys() ^ logged.knobs.keys())]
    changed += [
        key for key, knob in logged.knobs.items() if key in logged.wanted and knob.find(logged.wanted[key]) is None
    ]
    if changed:
        warnings.warn(
            f"the knobs of `{name}` have changed since it was tuned ({', '.join(sorted(changed))}), "
            "so it gets the nearest setting. Search again.",
            stacklevel=4,
        )


def template(task_name: str | Template | None = None, func: Template | None = None) -> Template:
    """Mark a function that returns `(schedule, args)` and takes its knobs from `get_config()`.

    Write `@tune.template` or `@tune.template("name")`. Logs know it by that name, so that calling it inside
    `with tune.apply_history_best(log):` gives the best schedule found. A later template of one name replaces the first.
    """
    if callable(task_name):
        task_name, func = None, task_name

    def decorate(function: Template) -> Template:
        name = str(task_name or name_of(function))

        @functools.wraps(function)
        def dispatched(*args: object, **kwargs: object) -> object:
            return _call(dispatched, function, args, kwargs)

        dispatched.task_name = name  # type: ignore[attr-defined]
        templates[name] = dispatched
        return dispatched

    return decorate if func is None else decorate(func)
