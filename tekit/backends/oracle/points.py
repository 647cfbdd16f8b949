"""Evaluate expressions at all points of a rectangular domain at once, and cut a large domain into tiles."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tekit.backends.inputs.sizes import Data
from tekit.backends.oracle.approximation import Approximation, unbounded, worst
from tekit.backends.oracle.rounding import apply
from tekit.dsl.tensor import Operation, Tensor
from tekit.errors import RunError
from tekit.ir.dtypes import INTEGERS, numpy_type
from tekit.ir.expr import Expr, Load, Op, Var
from tekit.ir.operators import DIVISIONS
from tekit.runtime.sizes import Sizes

ELEMENTS_AT_ONCE = 1 << 22

Domain = dict[Var, range]


@dataclass(eq=False)
class OracleState:
    """The sizes, and the tensors computed so far."""

    sizes: Sizes
    strict: bool = False  # whether a read or a division that only some correct back ends get through is a fault
    tensors: dict[Tensor, Approximation] = field(default_factory=dict)
    faults: dict[Expr, int] = field(default_factory=dict)

    def fault(self, node: Expr, where: Data) -> Data | None:
        """`node`'s number where it goes wrong, for `Approximation.fault`."""
        if not where.any():
            return None
        number = self.faults.setdefault(node, len(self.faults) + 1)
        return np.where(where, np.int32(number), np.int32(0))

    def check(self, op: Operation, value: Approximation) -> Approximation:
        """`value`, unless it needed a bad read or division."""
        if value.fault is not None and value.fault.any():
            node = list(self.faults)[value.fault.max() - 1]
            problem = f"reads `{node}` out of range" if isinstance(node, Load) else f"divides by zero in `{node}`"
            raise RunError(
                f"on these inputs, the definition of `{op.name}` {problem}.",
                "Give inputs= and sizes= for which it is valid.",
                op.location,
            )
        return Approximation(value.data, value.error)


class Points:
    """Each axis of `domain` runs along a dimension of its own, so a value is only as large as the axes that it uses.

    An axis in `starts` counts from the value of that expression.
    """

    def __init__(self, state: OracleState, domain: Domain, starts: Mapping[Var, Expr] | None = None) -> None:
        self.state, self.starts = state, starts or {}
        self.shape = tuple(map(len, domain.values()))
        self.counters = dict(zip(domain, np.ix_(*[np.arange(r.start, r.stop) for r in domain.values()]), strict=True))
        self.known: dict[Expr, Approximation] = {}

    def value(self, node: Expr) -> Approximation:
        if node not in self.known:
            self.known[node] = self._evaluate(node, [self.value(arg) for arg in node.args])
        return self.known[node]

    def _evaluate(self, node: Expr, operands: list[Approximation]) -> Approximation:
        match node:
            case Var() if node in self.starts:
                start = self.value(self.starts[node])
                return Approximation(start.data + self.counters[node], start.error, start.fault)
            case Var() if node in self.counters:
                return Approximation(self.counters[node])
            case Var():
                return Approximation(np.asarray(self.state.sizes[node], numpy_type(node.type)))
            case Load():
                return self._load(node, operands)
        result = apply(node, operands)
        if isinstance(node, Op) and node.name in DIVISIONS and node.type in INTEGERS:
            divisor = operands[1]
            by_zero = divisor.data == 0
            if self.state.strict and divisor.error is not None:
                by_zero = np.abs(divisor.data, dtype=np.float64) <= divisor.error
            return replace(result, fault=worst([result.fault, self.state.fault(node, by_zero)]))
        return result

    def _load(self, node: Load, indices: list[Approximation]) -> Approximation:
        """Out of range, it reads some other element and notes a fault, which a select around it may discard."""
        tensor = self.state.tensors[node.source]
        faults, places = [index.fault for index in indices], []
        for index, extent in zip(indices, tensor.data.shape, strict=True):
            outside = (index.data < 0) | (index.data >= extent)
            if self.state.strict and index.error is not None:
                outside = outside | np.isinf(index.error)
            fault = self.state.fault(node, outside)
            faults.append(fault)
            places.append(index.data if fault is None else index.data.clip(0, max(extent - 1, 0)))
        if tensor.data.size == 0:
            return Approximation(np.zeros((), tensor.data.dtype), None, worst(faults))
        found = tensor.map(lambda array: array[tuple(places)])
        error = found.error
        if (index_error := worst(index.error for index in indices)) is not None:
            error = worst([error, unbounded(index_error > 0)])
        return Approximation(found.data, error, worst(faults))


def tile_sizes(domain: Domain, arrays: Iterable[Collection[Var]], in_order: Sequence[Var] = ()) -> dict[Var, int]:
    """Halve sides of the domain until arrays that span these sets of axes fit in memory together.

    Of the axes `in_order`, an inner one is cut only once the outer ones are down to 1, so tiles keep the loops' order.
    """
    sizes = {var: max(len(span), 1) for var, span in domain.items()}
    kinds = Counter(frozenset(axes) for axes in arrays)

    def elements(sides: Mapping[Var, float]) -> float:
        return sum(count * math.prod(sides.get(var, 1) for var in axes) for axes, count in kinds.items())

    while elements(sizes) > ELEMENTS_AT_ONCE and max(sizes.values(), default=1) > 1:
        uncut = [var for var in in_order if sizes[var] > 1]
        waiting = set(uncut[1:])
        free = [var for var in [*in_order, *domain] if sizes[var] > 1 and var not in waiting]
        var = min(free, key=lambda var: elements({**sizes, var: sizes[var] / 2}))
        sizes[var] = (sizes[var] + 1) // 2
    return sizes


def tiles(domain: Domain, sizes: Mapping[Var, int]) -> Iterator[Domain]:
    """The domain in tiles of these sizes."""
    pieces = [[span[at : at + sizes[var]] for at in range(0, len(span), sizes[var])] for var, span in domain.items()]
    return (dict(zip(domain, each, strict=True)) for each in itertools.product(*pieces))
