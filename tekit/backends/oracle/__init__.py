"""The reference interpreter: a definition evaluated by NumPy alone, with no schedule, bounds inference or lowering.

This repeats the compiler's job on purpose, so that `tekit.verify` has something independent to compare with.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeVar, overload

from tekit.backends.inputs.sizes import Data, by_key, placeholders, read_given, variables_of
from tekit.backends.oracle.stages import evaluate_tensors
from tekit.backends.oracle.trial import GivenInputs, GivenSizes, Trial, make_trial, make_trials
from tekit.dsl.axes import several
from tekit.dsl.tensor import Tensor, upstream
from tekit.errors import ArgumentError
from tekit.ir.depth import recursive
from tekit.ir.expr import Var

__all__ = ["Trial", "evaluate", "make_trial", "make_trials", "telling_arguments"]

_Key = TypeVar("_Key")


@overload
def evaluate(tensors: Tensor, inputs: GivenInputs, sizes: GivenSizes | None = None) -> Data: ...
@overload
def evaluate(tensors: Sequence[Tensor], inputs: GivenInputs, sizes: GivenSizes | None = None) -> list[Data]: ...
@recursive
def evaluate(
    tensors: Tensor | Sequence[Tensor], inputs: GivenInputs, sizes: GivenSizes | None = None
) -> Data | list[Data]:
    """The array that a tensor's definition gives, or a list of arrays for a list: `evaluate(C, {A: a, B: b})`.

    `sizes` holds the scalars, and any size that no input's shape shows. Names serve as keys too.
    """
    wanted = several(tensors)
    if not all(isinstance(tensor, Tensor) for tensor in wanted):
        raise ArgumentError(f"cannot evaluate {tensors!r:.60}.", "Pass a tensor, or a list of tensors.")
    ops = upstream(tensor.op for tensor in wanted)
    sources, variables = placeholders(ops), variables_of(ops, ())
    # A dictionary may serve several definitions, so it may hold tensors and sizes that this one lacks.
    given_arrays = by_key(inputs, _with_keys(sources, inputs, Tensor), "inputs")
    given_sizes = by_key(sizes, _with_keys(variables, sizes, Var), "sizes")
    arrays, known = read_given(given_arrays, given_sizes)
    missing = [tensor.name for tensor in sources if tensor not in arrays]
    missing += [var.name for var in variables if var not in known]
    if missing:
        raise ArgumentError(f"the definition needs a value for {', '.join(missing)}.", "Add it to `inputs` or `sizes`.")
    results = [value.data for value in evaluate_tensors(wanted, arrays, known)]
    return results[0] if isinstance(tensors, Tensor) else results


def _with_keys(known: Sequence[_Key], given: object, kind: type[_Key]) -> list[_Key]:
    keys = given if isinstance(given, Mapping) else ()
    return list(dict.fromkeys([*known, *[key for key in keys if isinstance(key, kind)]]))


@recursive
def telling_arguments(args: Sequence[Tensor | Var], sizes: GivenSizes | None = None) -> list[Data | float]:
    """Arrays and scalars to call a function of `args` with: valid inputs, and outputs full of rubbish."""
    return make_trial(args, sizes=sizes).arguments(args)
