"""Arguments for a trace: those given, and small random numbers for the rest."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tekit.backends.inputs.sizes import by_key, choose_sizes, variables_of
from tekit.backends.inputs.uses import find_uses
from tekit.backends.inputs.values import INDEX_SHARES, SCALINGS, small_numbers
from tekit.dsl.tensor import upstream
from tekit.errors import ArgumentError
from tekit.ir.dtypes import size_of
from tekit.ir.expr import Var
from tekit.ir.stmt import Buffer, Program
from tekit.runtime import nd
from tekit.runtime.arguments import Arguments, Signature, is_input
from tekit.runtime.sizes import array_shape

# Arrays in the arguments' order, or by tensor or name.
GivenInputs = list[ArrayLike] | tuple[ArrayLike, ...] | Mapping[Any, ArrayLike] | None

_MOST_DRAWN = 1 << 20  # elements; a larger input repeats them


def trial_calls(program: Program, inputs: GivenInputs, sizes: Mapping[Any, float] | None) -> Iterator[Arguments]:
    """Checked arguments. After the first, the made-up indices and divisors keep to narrower and safer ranges."""
    signature = Signature(program)
    buffers = [param for param in program.params if isinstance(param, Buffer)]
    sources = [each for each in buffers if is_input(each) or each not in signature.outputs]
    ops = upstream(each.tensor.op for each in buffers if each.tensor is not None)
    variables = [var for each in program.params for var in ([each] if isinstance(each, Var) else each.size.free)]
    variables = variables_of(ops, variables)
    given = _given(buffers, sources, inputs)
    known = by_key(sizes, variables, "sizes=")
    partial = Signature(Program("inputs", (*given, *known), ())).bind([*given.values(), *known.values()])
    chosen = choose_sizes(ops, variables, partial.sizes, program.requirements)
    uses = find_uses(ops, chosen)

    def argument(param: Buffer | Var, share: float, rng: np.random.Generator) -> object:
        if isinstance(param, Var):
            return chosen[param]
        if param in given:
            return partial.arrays[param].copy()
        shape = array_shape(param, chosen)
        count = int(np.prod(shape, dtype=object))
        nd.check_allocation(count * size_of(param.dtype), f"`{param.name}`", "Trace smaller sizes.")
        if param not in sources:
            return np.zeros(shape, param.dtype)
        use = uses[param.tensor]
        drawn = shape if count <= _MOST_DRAWN or use.rising else (_MOST_DRAWN - 3,)
        return np.resize(small_numbers(drawn, param.dtype, use, SCALINGS[0], share, rng), shape)

    all_given = set(sources) <= set(given)
    for share in INDEX_SHARES[:1] if all_given else INDEX_SHARES:
        rng = np.random.default_rng(0)
        yield signature.bind([argument(param, share, rng) for param in program.params])


def _given(buffers: list[Buffer], sources: list[Buffer], inputs: GivenInputs) -> dict[Buffer, ArrayLike]:
    if isinstance(inputs, list | tuple):
        if len(inputs) not in (len(sources), len(buffers)):
            raise ArgumentError(
                f"inputs= lists {len(inputs)} arrays, for the inputs {', '.join(each.name for each in sources)}.",
                "List one for each, or name some: inputs={A: array}.",
            )
        return dict(zip(sources if len(inputs) == len(sources) else buffers, inputs, strict=True))
    holders = {each.tensor or each: each for each in sources}
    return {holders[key]: array for key, array in by_key(inputs, list(holders), "inputs=").items()}
