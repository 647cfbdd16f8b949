"""Make inputs on which a mistake shows: small signed whole numbers, never 0, unless their use calls for others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tekit.backends.oracle.stages import shape_of
from tekit.dsl.extern import ExternOp
from tekit.dsl.tensor import ComputeOp, Operation, Tensor
from tekit.ir.dtypes import BOOL, FLOATS, LIMITS
from tekit.ir.expr import Expr, Load, Op, Var
from tekit.ir.operators import DIVISIONS
from tekit.ir.rewrite import loads, nodes

# For floats, in the order tried: (signed, divided by). Later ones suit logarithms, exponentials and recurrences.
STYLES = ((True, 1), (True, 16), (False, 1), (False, 16), (True, 512))
# After a bad read or a division by zero, indices keep to this share of their range, and divisors spread out.
CAUTIONS = (1.0, 0.5, 0.1, 0.0)


@dataclass(slots=True)
class Use:
    """What becomes of a tensor's elements."""

    below: float = np.inf  # they index something this long
    rising: bool = False  # they start a loop, as a sparse matrix's row pointers do
    ranked: bool = False  # the largest or smallest wins, so few may tie
    equated: bool = False  # they are tested for equality, most likely with 0
    divides: bool = False
    multiplied: bool = False  # into one long product, which must neither overflow nor vanish

    def include(self, other: Use) -> None:
        self.below = min(self.below, other.below)
        self.rising |= other.rising
        self.ranked |= other.ranked
        self.equated |= other.equated
        self.divides |= other.divides
        self.multiplied |= other.multiplied


def find_uses(ops: Sequence[Operation], sizes: Mapping[Var, Any]) -> dict[Tensor, Use]:
    """Go from consumers to producers, handing each use on to the tensors that it is made of."""
    uses: dict[Tensor, Use] = defaultdict(Use)

    def mark(exprs: Iterable[Expr], use: Use) -> None:
        seen, stack = set(), list(exprs)
        while stack:
            node = stack.pop()
            if isinstance(node, Load):
                uses[node.source].include(use)
            elif node.reads and node not in seen and (node.type != BOOL or use.below == np.inf):
                seen.add(node)
                stack += node.args

    for op in ops[::-1]:
        if isinstance(op, ExternOp):
            longest = max(max(shape_of(tensor, sizes), default=1) for tensor in (*op.inputs, *op.outputs))
            for tensor in op.inputs:
                uses[tensor].include(Use() if tensor.dtype in FLOATS else Use(below=longest))
        if not isinstance(op, ComputeOp):
            continue
        indexed = [
            pair for read in loads(op.body) for pair in zip(read.args, shape_of(read.source, sizes), strict=True)
        ]
        for at, length in indexed:
            mark([at], Use(below=length))
        for node in nodes(op.body):
            if isinstance(node, Op) and node.name in ("eq", "ne"):
                mark(node.args, Use(equated=True))
            elif isinstance(node, Op) and node.name in DIVISIONS:
                mark(node.args[1:], Use(divides=True))
        if (reduce := op.reduction) is None:
            for tensor, value in zip(op.outputs, op.body, strict=True):
                mark([value], uses[tensor])
            continue
        for axis, start, extent in zip(reduce.axis, reduce.starts, reduce.extents, strict=True):
            room = min((length + 1 for at, length in indexed if axis.var in at.free and not at.reads), default=16)
            mark([start, extent], Use(below=room, rising=start.reads))
        merging = {node.name for node in nodes(reduce.combiner.result) if isinstance(node, Op)}
        mark(reduce.source, Use(ranked=bool(merging & {"min", "max", "lt", "le"}), multiplied=merging == {"mul"}))
    return uses


def telling_array(
    shape: tuple[int, ...], dtype: str, use: Use, style: tuple[bool, int], caution: float, rng: np.random.Generator
) -> Any:
    """Random elements that suit `use`."""
    if dtype == BOOL:
        return np.asarray(rng.random(shape) < 0.5)
    (signed, scale), (least, most) = style if dtype in FLOATS else (True, 1), LIMITS[dtype]
    if use.below < np.inf:
        values = rng.integers(0, max(min(int(use.below * caution), most), 1), shape)
        return np.asarray(np.sort(values, axis=-1) if use.rising and shape else values).astype(dtype)
    if use.divides and caution < 1:
        values = rng.integers(2, 9 if caution >= 0.5 else min(most, 30_000), shape)
    elif use.multiplied:
        values = rng.choice([-1, 1, -2, 0.5] if dtype in FLOATS else [-1, 1, -3, 3], shape, p=[0.6, 0.3, 0.05, 0.05])
    elif use.ranked:  # bell-shaped, so that the extremes are lonely
        reach = min(most, 1000)
        values = np.rint(rng.normal(0, reach / 4, shape)).clip(-reach, reach)
    else:
        reach = 2 if dtype == "float16" else 4
        choices = [n for n in range(-reach, reach + 1) if n or (use.equated and not use.divides)]
        values = np.array(choices, np.int8)[rng.integers(0, len(choices), shape, np.uint8)]
    values = np.asarray(values if signed and least < 0 else np.abs(values)).astype(dtype)
    return np.asarray(values / scale, dtype) if scale > 1 else values
