"""Evaluate expressions on a box of points at once, and cut a large box into ones that fit in memory."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tekit.backends.oracle.rounding import Value, apply, worst
from tekit.dsl.tensor import Operation, Tensor
from tekit.errors import RunError
from tekit.ir.dtypes import INTEGERS, numpy_type
from tekit.ir.expr import Expr, Load, Op, Var
from tekit.ir.operators import DIVISIONS

ELEMENTS_AT_ONCE = 1 << 22

Box = dict[Var, range]


@dataclass(eq=False)
class Memory:
    """The sizes, and the tensors computed so far."""

    sizes: Mapping[Var, Any]
    tensors: dict[Tensor, Value] = field(default_factory=dict)
    faults: dict[Expr, int] = field(default_factory=dict)

    def fault(self, node: Expr, where: Any) -> Any:
        """`node`'s number where it goes wrong, for `Value.fault`."""
        return where * np.int32(self.faults.setdefault(node, len(self.faults) + 1)) if where.any() else None

    def check(self, op: Operation, value: Value) -> Value:
        """`value`, unless it needed a bad read or division."""
        if value.fault is not None and value.fault.any():
            node = list(self.faults)[value.fault.max() - 1]
            problem = f"reads `{node}` out of range" if isinstance(node, Load) else f"divides by zero in `{node}`"
            raise RunError(
                f"on these inputs, the definition of `{op.name}` {problem}.",
                "Give inputs= and sizes= for which it is valid.",
                op.location,
            )
        return Value(value.data, value.error)


class Points:
    """Each axis of `box` runs along a dimension of its own, so a value is only as large as the axes that it uses.

    An axis in `starts` counts from the value of that expression.
    """

    def __init__(self, memory: Memory, box: Box, starts: Mapping[Var, Expr] | None = None) -> None:
        self.memory, self.starts = memory, starts or {}
        self.shape = tuple(map(len, box.values()))
        self.counters = dict(zip(box, np.ix_(*[np.arange(r.start, r.stop) for r in box.values()]), strict=True))
        self.known: dict[Expr, Value] = {}

    def value(self, node: Expr) -> Value:
        if node not in self.known:
            self.known[node] = self._work_out(node, [self.value(arg) for arg in node.args])
        return self.known[node]

    def _work_out(self, node: Expr, operands: list[Value]) -> Value:
        match node:
            case Var() if node in self.starts:
                start = self.value(self.starts[node])
                return Value(start.data + self.counters[node], start.error, start.fault)
            case Var() if node in self.counters:
                return Value(self.counters[node])
            case Var():
                return Value(np.asarray(self.memory.sizes[node], numpy_type(node.type)))
            case Load():
                return self._load(node, operands)
        result = apply(node, operands)
        if isinstance(node, Op) and node.name in DIVISIONS and node.type in INTEGERS:
            result.fault = worst([result.fault, self.memory.fault(node, operands[1].data == 0)])
        return result

    def _load(self, node: Load, indices: list[Value]) -> Value:
        """Out of range, it reads some other element and notes a fault, which a select around it may discard."""
        tensor = self.memory.tensors[node.source]
        faults, places = [index.fault for index in indices], []
        for index, extent in zip(indices, tensor.data.shape, strict=True):
            fault = self.memory.fault(node, (index.data < 0) | (index.data >= extent))
            faults.append(fault)
            places.append(index.data if fault is None else index.data.clip(0, max(extent - 1, 0)))
        if tensor.data.size == 0:
            return Value(np.zeros((), tensor.data.dtype), None, worst(faults))
        found = tensor.map(lambda array: array[tuple(places)])
        doubt = worst(index.error for index in indices)
        error = found.error if doubt is None else worst([found.error, np.where(doubt > 0, np.inf, 0.0)])
        return Value(found.data, error, worst(faults))


def tile_sizes(box: Box, arrays: Iterable[Collection[Var]], in_order: Sequence[Var] = ()) -> dict[Var, int]:
    """Halve sides of the box until arrays over these sets of axes fit together.

    Going through the tiles keeps the points of the axes `in_order` in their order.
    """
    sizes = {var: max(len(span), 1) for var, span in box.items()}
    kinds = Counter(frozenset(axes) for axes in arrays)

    def elements(sides: Mapping[Var, float]) -> float:
        return sum(count * math.prod(sides.get(var, 1) for var in axes) for axes, count in kinds.items())

    while elements(sizes) > ELEMENTS_AT_ONCE and max(sizes.values(), default=1) > 1:
        waiting = set([var for var in in_order if sizes[var] > 1][1:])
        free = [var for var in [*in_order, *box] if sizes[var] > 1 and var not in waiting]
        var = min(free, key=lambda var: elements({**sizes, var: sizes[var] / 2}))
        sizes[var] = (sizes[var] + 1) // 2
    return sizes


def tiles(box: Box, sizes: Mapping[Var, int]) -> Iterator[Box]:
    """The box in tiles of these sizes."""
    pieces = [[span[at : at + sizes[var]] for at in range(0, len(span), sizes[var])] for var, span in box.items()]
    return (dict(zip(box, each, strict=True)) for each in itertools.product(*pieces))
