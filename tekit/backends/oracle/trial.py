"""A trial: inputs for a definition, and the results that any schedule of it must give."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from tekit.backends.inputs.kinds import InputKind, Sampler
from tekit.backends.inputs.sizes import Data, by_key, choose_sizes, placeholders, read_given, variables_of
from tekit.backends.inputs.values import INDEX_SHARES, SCALINGS
from tekit.backends.oracle.approximation import Approximation, too_loose
from tekit.backends.oracle.cache import Example, ExampleCache
from tekit.backends.oracle.fingerprint import fingerprint
from tekit.backends.oracle.stages import evaluate_tensors, rubbish
from tekit.dsl.scan import requirements_of
from tekit.dsl.tensor import PlaceholderOp, Tensor, upstream
from tekit.errors import ArgumentError, RunError
from tekit.ir.dtypes import FLOATS
from tekit.ir.expr import Var
from tekit.ir.stmt import Requirement
from tekit.runtime.sizes import Sizes

# The keys are tensors and variables, or their names. `Mapping` is invariant in its key, so no union would do.
GivenInputs = Mapping[Any, ArrayLike]
GivenSizes = Mapping[Any, float]

_CACHE = ExampleCache(most_bytes=256 << 20, most_definitions=64)


@dataclass(frozen=True, eq=False)
class Trial:
    """The arrays here are shared between trials, so leave them as they are: `arguments` makes copies."""

    inputs: dict[Tensor, Data]
    sizes: Sizes
    expected: dict[Tensor, Approximation]
    kind: InputKind

    def arguments(self, args: Sequence[Tensor | Var]) -> list[Data | float]:
        """What to call a function of `args` with."""
        return [self.sizes[arg] if isinstance(arg, Var) else self.array(arg) for arg in args]

    def array(self, tensor: Tensor) -> Data:
        """A copy of an input, or an output full of rubbish."""
        if tensor in self.inputs:
            return self.inputs[tensor].copy()
        expected = self.expected[tensor].data
        return np.asarray(~expected) if tensor.dtype == "bool" else rubbish(expected.shape, tensor.dtype)


def make_trials(
    args: Sequence[Tensor | Var],
    inputs: GivenInputs | None = None,
    sizes: GivenSizes | None = None,
    seed: int = 0,
    needs: Sequence[Requirement] = (),
) -> Iterator[Trial]:
    """Trials of the computed tensors among `args`: on small numbers, and then on each other kind of input.

    Inputs and sizes that are not given are chosen. Each trial is made when asked for, since it may be large.
    """
    return _TrialMaker(args, inputs, sizes, seed, needs).trials()


def make_trial(
    args: Sequence[Tensor | Var],
    inputs: GivenInputs | None = None,
    sizes: GivenSizes | None = None,
    seed: int = 0,
    needs: Sequence[Requirement] = (),
) -> Trial:
    """Just the first of `make_trials`, whose ordinary inputs suit timing and tracing."""
    return next(make_trials(args, inputs, sizes, seed, needs))


class _TrialMaker:
    def __init__(
        self,
        args: Sequence[Tensor | Var],
        inputs: GivenInputs | None,
        sizes: GivenSizes | None,
        seed: int,
        needs: Sequence[Requirement],
    ) -> None:
        for arg in args:
            if not isinstance(arg, Tensor | Var):
                raise ArgumentError(f"{arg!r:.60} cannot be an argument.", "List tensors, and scalars made by te.var.")
        tensors = [arg for arg in args if isinstance(arg, Tensor)]
        self.wanted = [tensor for tensor in tensors if not isinstance(tensor.op, PlaceholderOp)]
        self.ops = upstream(tensor.op for tensor in tensors)
        self.sources, variables = placeholders(self.ops), variables_of(self.ops, args)
        given, known = read_given(by_key(inputs, self.sources, "inputs="), by_key(sizes, variables, "sizes="))
        self.given = {tensor: array.copy() for tensor, array in given.items()}  # the cache outlives the call
        self.free = [tensor for tensor in self.sources if tensor not in self.given]
        self.sizes = choose_sizes(self.ops, variables, known, needs)
        self.seed = seed

        needs = [*needs, *requirements_of(self.ops)]
        constrained = {var for need in needs for var in need.condition.free}
        constrained |= {var for op in self.ops for extent in op.output(0).shape for var in extent.free}
        self.free_scalars = [var for var in variables if var.type in FLOATS and var not in {*known, *constrained}]
        self.key = fingerprint(self.ops, self.wanted, self.sizes, self.given, self.free_scalars, seed)

    @cached_property
    def sampler(self) -> Sampler:
        return Sampler(self.ops, self.free, self.sizes)

    def trials(self) -> Iterator[Trial]:
        first = self._cached(0, self._first_example)
        assert first is not None
        yield self._trial(first, self.sizes, InputKind.SMALL if self.free else InputKind.GIVEN)
        for number, (kind, round_number) in enumerate(self.sampler.further_draws(), 1):
            rng = np.random.default_rng([self.seed, number])
            sizes = dict(self.sizes)
            if kind == InputKind.FRACTIONS:
                factor = rng.uniform(-1, 1) / 32
                sizes |= {var: np.dtype(var.type).type(sizes[var] * factor).item() for var in self.free_scalars}
            example = self._cached(number, partial(self._further_example, first, kind, round_number, sizes, rng))
            if example is not None:
                yield self._trial(example, sizes, kind)

    def _trial(self, example: Example, sizes: Sizes, kind: InputKind) -> Trial:
        inputs = dict(zip(self.sources, example.inputs, strict=True))
        return Trial(inputs, sizes, dict(zip(self.wanted, example.results, strict=True)), kind)

    def _cached(self, number: int, make: Callable[[], Example | None]) -> Example | None:
        if self.key is None:
            return make()
        example = _CACHE.get(self.key, number)
        if example is None and (example := make()) is not None:
            _CACHE.put(self.key, number, example)
        return example

    def _first_example(self) -> Example:
        """Try small numbers in several ways, until the definition is valid on them and its results are informative."""
        shares = list(INDEX_SHARES if self.free else INDEX_SHARES[:1])
        scalings = list(SCALINGS if any(tensor.dtype in FLOATS for tensor in self.free) else SCALINGS[:1])
        best, best_score = None, -1.0
        while scalings:
            arrays = self.given | self.sampler.small_numbers(scalings[0], shares[0], np.random.default_rng(self.seed))
            try:
                results = evaluate_tensors(self.wanted, arrays, self.sizes)
            except RunError:
                if best is None and len(shares) > 1:
                    del shares[0]
                    continue
                if best is None and len(scalings) == 1:
                    raise
            else:
                score = _informative_share(results)
                if score > best_score + 0.1:
                    best, best_score = Example([arrays[tensor] for tensor in self.sources], results, scalings[0]), score
                if score >= 0.9:
                    break
            del scalings[0]
        assert best is not None
        return best

    def _further_example(
        self, first: Example, kind: InputKind, round_number: int, sizes: Sizes, rng: np.random.Generator
    ) -> Example | None:
        """An example of another kind, unless the definition is valid on no such inputs."""
        small = dict(zip(self.sources, first.inputs, strict=True))
        for drawn in self.sampler.candidates(kind, round_number, small, first.scaling, rng):
            arrays = small | drawn
            try:
                results = evaluate_tensors(self.wanted, arrays, sizes, strict=True)
            except RunError:
                continue
            return Example(list(arrays.values()), results, first.scaling)
        return None


def _informative_share(results: Sequence[Approximation]) -> float:
    """The share of elements that are finite and have a tight tolerance, in the result that has the fewest."""
    shares = [1.0]
    for result in results:
        data = result.data
        if data.size > 16 and (data == data.flat[0]).all():
            return 0.0  # everything saturated or vanished
        if data.size:
            shares.append(float(np.mean(np.isfinite(data) & ~too_loose(result))))
    return min(shares)
