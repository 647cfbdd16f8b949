"""What a definition means, worked out by NumPy alone: no schedule, no bounds inference and no lowering.

This repeats the compiler's job on purpose, so that `tekit.verify` has something independent to compare with.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from tekit.backends.oracle.sizes import by_key, read_given, variables_of
from tekit.backends.oracle.stages import placeholders, work_out
from tekit.backends.oracle.trial import Trial, make_trial
from tekit.dsl.axes import several
from tekit.dsl.tensor import Tensor, upstream
from tekit.errors import ArgumentError

__all__ = ["Trial", "evaluate", "make_trial", "telling_arguments"]


def evaluate(tensors: Any, inputs: Mapping[Any, Any], sizes: Mapping[Any, Any] | None = None) -> Any:
    """The array that a tensor's definition gives, or a list of arrays for a list: `evaluate(C, {A: a, B: b})`.

    `sizes` holds the scalars, and any size that no input's shape shows. Names serve as keys too.
    """
    wanted = several(tensors)
    if not all(isinstance(tensor, Tensor) for tensor in wanted):
        raise ArgumentError(f"cannot evaluate {tensors!r:.60}.", "Pass a tensor, or a list of tensors.")
    ops = upstream(tensor.op for tensor in wanted)
    sources, variables = placeholders(ops), variables_of(ops, ())
    # A dictionary may serve several definitions, so it may hold tensors and sizes that this one lacks.
    arrays, known = read_given(
        by_key(inputs, _with(sources, inputs), "inputs"), by_key(sizes, _with(variables, sizes), "sizes")
    )
    if missing := [each.name for each in sources if each not in arrays] + [v.name for v in variables if v not in known]:
        raise ArgumentError(f"the definition needs a value for {', '.join(missing)}.", "Add it to `inputs` or `sizes`.")
    results = [value.data for value in work_out(wanted, arrays, known)]
    return results if isinstance(tensors, list | tuple) else results[0]


def _with(known: Sequence[Any], given: Mapping[Any, Any] | None) -> list[Any]:
    keys = given if isinstance(given, Mapping) else ()
    return list(dict.fromkeys([*known, *[key for key in keys if hasattr(key, "dtype")]]))


def telling_arguments(args: Sequence[Any], sizes: Mapping[Any, Any] | None = None) -> list[Any]:
    """Arrays and scalars to call a function of `args` with: valid inputs, and outputs full of rubbish."""
    return make_trial(args, sizes=sizes).arguments(args)
