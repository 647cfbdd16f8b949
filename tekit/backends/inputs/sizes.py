"""Values for symbolic sizes and scalars: those given, those that arrays imply, and unequal primes for the rest."""

from __future__ import annotations

import bisect
import math
import random
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from tekit.dsl.extern import ExternOp
from tekit.dsl.scan import ScanOp, requirements_of
from tekit.dsl.tensor import ComputeOp, Operation, PlaceholderOp, Tensor
from tekit.errors import ArgumentError
from tekit.ir.dtypes import size_of
from tekit.ir.evaluate import evaluate
from tekit.ir.expr import Expr, Var
from tekit.ir.stmt import Buffer, Program, Requirement
from tekit.ir.visit import expressions, walk
from tekit.runtime import nd
from tekit.runtime.arguments import Signature, scalar_for
from tekit.runtime.sizes import Sizes, value_of

_PRIMES = [n for n in range(2, 2000) if all(n % d for d in range(2, int(n**0.5) + 1))]
_POINTS = 200_000  # about what the sizes multiply to: whole tiles and ragged ones, yet quick on the simulator

Data = NDArray[Any]  # an array whose element type is the tensor's, so known only at run time


class _HasName(Protocol):
    @property
    def name(self) -> str: ...


Key = TypeVar("Key", bound=_HasName)
Given = TypeVar("Given")


def shape_of(tensor: Tensor, sizes: Sizes) -> tuple[int, ...]:
    """A tensor's shape at these sizes, if memory can hold it."""
    shape = tuple(max(value_of(extent, sizes), 0) for extent in tensor.shape)
    size = math.prod(shape) * size_of(tensor.dtype)
    nd.check_allocation(size, f"`{tensor.name}`", "Verify at smaller sizes.", tensor.op.location)
    return shape


def placeholders(ops: Sequence[Operation]) -> list[Tensor]:
    """The inputs among `ops`. A scan's state is a placeholder, but not an input."""
    states = {state for op in ops if isinstance(op, ScanOp) for state in op.state_placeholder}
    return [op.output(0) for op in ops if isinstance(op, PlaceholderOp) and op.output(0) not in states]


def expressions_of(op: Operation) -> list[Expr]:
    """The expressions that define `op`."""
    if isinstance(op, ExternOp):
        return [expr for stmt in walk(op.body) for expr in expressions(stmt)]
    if not isinstance(op, ComputeOp):
        return []
    if op.reduction is None:
        return list(op.body)
    combiner = op.reduction.combiner
    return [*op.body, *combiner.result, *combiner.identity_element]


def variables_of(ops: Sequence[Operation], args: Sequence[Tensor | Var]) -> list[Var]:
    """The sizes and scalars of a definition, oldest first."""
    exprs: list[Expr] = [arg for arg in args if isinstance(arg, Var)]
    exprs += [expr for op in ops for tensor in op.outputs for expr in tensor.shape]
    exprs += [expr for op in ops for expr in expressions_of(op)]
    reducers = [op.reduction.combiner for op in ops if isinstance(op, ComputeOp) and op.reduction is not None]
    reducer_operands = {var for combiner in reducers for var in combiner.lhs + combiner.rhs}
    variables = {var for expr in exprs for var in expr.free if var.role == "size"}
    return sorted(variables - reducer_operands, key=lambda var: var.order)


def by_key(given: Mapping[Any, Given] | None, known: Sequence[Key], what: str) -> dict[Key, Given]:
    """`given`, whose keys are things in `known` or their names, by those things."""
    if not isinstance(given, Mapping | None):
        raise ArgumentError(f"{what} must be a dictionary, not {type(given).__name__}.")
    found = {}
    for key, value in (given or {}).items():
        matches = [each for each in known if (each.name == key if isinstance(key, str) else each is key)]
        if len(matches) != 1:
            raise ArgumentError(
                f"{what} names `{getattr(key, 'name', key)}`, which is {'ambiguous' if matches else 'unknown'}.",
                f"There are: {', '.join(each.name for each in known) or 'none'}.",
            )
        found[matches[0]] = value
    return found


def read_given(arrays: Mapping[Tensor, ArrayLike], sizes: Mapping[Var, float]) -> tuple[dict[Tensor, Data], Sizes]:
    """The caller's arrays, checked, and the sizes with those that the arrays' shapes add."""
    buffers = [Buffer(tensor.name, tensor.dtype, tuple(tensor.shape), tensor=tensor) for tensor in arrays]
    call = Signature(Program("inputs", (*buffers, *sizes), ())).bind([*arrays.values(), *sizes.values()])
    return dict(zip(arrays, map(np.asarray, call.arrays.values()), strict=True)), dict(call.sizes)


def _proposals(count: int) -> Iterator[list[int]]:
    """Candidate values for `count` sizes, best first."""
    rng = random.Random(0)
    typical = min(_POINTS ** (1 / count), 131)
    first = max(bisect.bisect_left(_PRIMES, typical) - count // 2, 0)
    primes = _PRIMES[first : first + count]
    yield primes[::-1]
    yield primes
    for _ in range(200):  # one size may have to exceed others
        yield rng.sample(_PRIMES[: first + count], count)
    for step in (1, 4, 16, 64):  # or to equal them, or to be a multiple of a tile
        yield from ([step * rng.choice((2, 3, 5)) for _ in range(count)] for _ in range(50))


def choose_sizes(
    ops: Sequence[Operation], variables: Sequence[Var], given: Sizes, needs: Sequence[Requirement]
) -> Sizes:
    """A value for every variable that meets the definition's requirements and `needs`, and leaves no tensor empty."""
    missing = [var for var in variables if var not in given]
    if not missing:
        return {var: given[var] for var in variables}
    needs = [*needs, *requirements_of(ops)]
    extents = {extent for op in ops for extent in op.output(0).shape if not extent.free.isdisjoint(missing)}
    for proposal in _proposals(len(missing)):
        chosen = given | {
            var: scalar_for(var, min(value, var.hi)) for var, value in zip(missing, proposal, strict=True)
        }
        none_empty = all(value_of(extent, chosen) > 0 for extent in extents)
        if none_empty and all(evaluate(need.condition, chosen) for need in needs):
            return {var: chosen[var] for var in variables}
    raise ArgumentError(
        f"tekit found no values of {', '.join(var.name for var in missing)} at which this definition can run.",
        f"Give them, as in sizes={{{missing[0].name!r}: 64}}.",
    )
