"""Arguments for a trace: those given, and small random numbers for the rest."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tekit.backends.inputs.sizes import by_key, choose_sizes, variables_of
from tekit.backends.inputs.uses import Uses, find_uses
from tekit.backends.inputs.values import INDEX_SHARES, SCALINGS, small_numbers
from tekit.dsl.tensor import upstream
from tekit.errors import ArgumentError
from tekit.ir.dtypes import size_of
from tekit.ir.evaluate import evaluate
from tekit.ir.expr import Var
from tekit.ir.stmt import Buffer, Program
from tekit.runtime import nd
from tekit.runtime.arguments import Arguments, Signature, is_input
from tekit.runtime.sizes import Sizes, array_shape

# Arrays in the arguments' order, or by tensor or name.
GivenInputs = list[ArrayLike] | tuple[ArrayLike, ...] | Mapping[Any, ArrayLike] | None

_MOST_DRAWN = 1 << 20  # elements; a larger input repeats them


class TrialInputs:
    """The sizes are settled, and the given arrays checked, at once. The others are made only for a run."""

    def __init__(self, program: Program, inputs: GivenInputs, sizes: Mapping[Any, float] | None) -> None:
        self.program = program
        self.signature = Signature(program)
        buffers = [param for param in program.params if isinstance(param, Buffer)]
        sources = [each for each in buffers if is_input(each) or each not in self.signature.outputs]
        self.ops = upstream(each.tensor.op for each in buffers if each.tensor is not None)
        own = [var for each in program.params for var in ([each] if isinstance(each, Var) else each.size.free)]
        variables = variables_of(self.ops, own)
        given = _given(buffers, sources, inputs)
        known = by_key(sizes, variables, "sizes=")
        partial = Signature(Program("inputs", (*given, *known), ())).bind([*given.values(), *known.values()])
        self.given = {buffer: array.copy() for buffer, array in partial.arrays.items()}
        self.invented = [each for each in sources if each not in given]
        self.sizes: Sizes = choose_sizes(self.ops, variables, partial.sizes, program.requirements)
        if not all(evaluate(each.condition, self.sizes) for each in program.requirements):
            next(self.calls())  # which refuses these sizes, and says why

    def calls(self) -> Iterator[Arguments]:
        """Checked arguments. After the first, the made-up indices and divisors keep to narrower and safer ranges."""
        uses = find_uses(self.ops, self.sizes)
        for share in INDEX_SHARES if self.invented else INDEX_SHARES[:1]:
            rng = np.random.default_rng(0)
            yield self.signature.bind([self._argument(param, uses, share, rng) for param in self.program.params])

    def _argument(self, param: Buffer | Var, uses: Uses, share: float, rng: np.random.Generator) -> object:
        if isinstance(param, Var):
            return self.sizes[param]
        if param in self.given:
            return self.given[param].copy()
        shape = array_shape(param, self.sizes)
        count = int(np.prod(shape, dtype=object))
        nd.check_allocation(count * size_of(param.dtype), f"`{param.name}`", "Trace smaller sizes.")
        if param not in self.invented:
            return np.zeros(shape, param.dtype)
        use = uses[param.tensor]
        drawn = shape if count <= _MOST_DRAWN or use.rising else (_MOST_DRAWN - 3,)
        return np.resize(small_numbers(drawn, param.dtype, use, SCALINGS[0], share, rng), shape)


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
