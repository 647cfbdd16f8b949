"""Knobs from a function's keyword arguments, written as for ipywidgets' `interact`."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral, Real
from typing import Any

import ipywidgets
import numpy as np

from tekit.errors import ArgumentError, LimitError
from tekit.viz.knobs import Choice, position_of

_MOST_STEPS = 100_000  # of a slider over floats, whose values are listed


def keyword_knobs(
    function: Callable[..., Any], args: Sequence[Any], given: Mapping[str, Any], is_template: bool
) -> tuple[list[Choice], dict[str, Any]]:
    """The knobs that keywords and defaults ask for, and the keywords to pass on as they are.

    A lone number is a slider too, but for a template, which has knobs of its own and whose arguments name its workload.
    """
    signature = inspect.signature(function)
    try:
        bound = signature.bind_partial(*args, **given).arguments
    except TypeError as error:
        raise ArgumentError(f"the function to explore cannot take these arguments: {error}.") from None
    defaults = {
        name: parameter.default
        for name, parameter in signature.parameters.items()
        if parameter.default is not parameter.empty and parameter.kind is not parameter.POSITIONAL_ONLY
    }
    implied = {name: value for name, value in defaults.items() if name not in bound}
    if hasattr(function, "task_name"):  # made for the tuner, so a default of (1, 2) is a stride or the like
        implied = {}
    knobs, constants = [], {}
    for name, value in {**given, **implied}.items():
        knob = None if is_template and isinstance(value, Real) else _knob(name, value, defaults.get(name))
        if knob:
            knobs.append(knob)
        elif name in given or isinstance(value, ipywidgets.fixed):
            constants[name] = value.value if isinstance(value, ipywidgets.fixed) else value
    return knobs, constants


def _knob(name: str, value: Any, default: Any) -> Choice | None:
    captions: list[str] = []
    options: Sequence[Any]
    match value:
        case bool():
            options, default = (False, True), value
        case Integral() if isinstance(value, int | np.integer):
            # interact's range, less the counts below 1, which no size or factor can be.
            default = int(value)
            options = range(1, 3 * default + 1) if default > 0 else range(3 * default, 2 - default)
        case float():
            options, default = [value * tenths / 10 if tenths != 10 else value for tenths in range(-10, 31)], value
            options = options if value else _steps(name, 0.0, 1.0)
        case tuple() if len(value) in (2, 3) and all(isinstance(end, Real) for end in value) and value[0] < value[1]:
            options = _steps(name, *value)
            default = options[(len(options) - 1) // 2] if position_of(default, options) is None else default
        case list() if value and all(type(each) is tuple and len(each) == 2 and type(each[0]) is str for each in value):
            captions, options = [caption for caption, _ in value], [option for _, option in value]
        case range() | list():
            options = value
        case np.ndarray(ndim=1) if value.dtype.kind in "iu":
            options = value.tolist()
        case Mapping():
            captions, options = [*map(str, value)], [*value.values()]
        case ipywidgets.ValueWidget() if isinstance(value, ipywidgets.DOMWidget):
            raise ArgumentError(
                f"`{name}` is a widget, but the explorer makes its own controls.",
                f"Write {name}=(lowest, highest, step), or give a list of values.",
            )
        case _:
            return None
    if not options:
        raise ArgumentError(f"`{name}` has no values to choose from.", "Give it a list with at least one.")
    return Choice.of(name, options, position_of(default, options) or 0, captions)


def _steps(name: str, low: Any, high: Any, step: Any = None) -> Sequence[Any]:
    if step is not None and not step > 0:
        raise ArgumentError(f"the step of `{name}` must be positive, not {step}.", "Write (lowest, highest, step).")
    if all(isinstance(each, Integral) for each in (low, high, step or 1)):
        return range(low, high + 1, step or 1)
    step = step or 0.1
    if not (count := (high - low) / step) <= _MOST_STEPS:
        raise LimitError(f"`{name}` would have more than {_MOST_STEPS:,} values.", "Give it a larger step.")
    return [float(f"{low + number * step:.12g}") for number in range(math.floor(count + 1e-9) + 1)]
