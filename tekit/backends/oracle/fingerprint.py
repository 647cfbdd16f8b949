"""A hash of a definition's meaning. Each run of a template makes new tensors, but with the same hash."""

from __future__ import annotations

import hashlib
from collections.abc import Mapping, Sequence

from tekit.backends.inputs.sizes import Data, expressions_of
from tekit.backends.sizes import Sizes
from tekit.dsl.extern import ExternOp
from tekit.dsl.scan import ScanOp
from tekit.dsl.tensor import Operation, Tensor
from tekit.ir.expr import Const, Expr, Load, Op, Reduce, Sum, Var


def fingerprint(
    ops: Sequence[Operation],
    wanted: Sequence[Tensor],
    sizes: Sizes,
    given: Mapping[Tensor, Data],
    varied: Sequence[Var],
    seed: int,
) -> str | None:
    """The same for trials that differ only in their names. Hand-written IR may call anything, so has none."""
    if any(isinstance(op, ExternOp) for op in ops):
        return None
    numbers: dict[Tensor | Expr, int] = {}
    parts: list[object] = [seed]

    def number(thing: Tensor | Expr) -> int:
        if thing not in numbers:
            if isinstance(thing, Expr):
                parts.append((type(thing).__name__, thing.type, [number(arg) for arg in thing.args], detail(thing)))
            numbers[thing] = len(numbers)
        return numbers[thing]

    def detail(node: Expr) -> object:
        match node:
            case Const(own) | Op(own):
                return own
            case Sum(_, coefficients, constant):
                return coefficients, constant
            case Load(source):
                return number(source)
            case Reduce(combiner=combiner):
                bound = [*[axis.var for axis in node.axis], *combiner.lhs, *combiner.rhs]
                return node.value_index, combiner.built_in, [number(var) for var in bound]
            case Var():
                return sizes.get(node)
        return None

    for op in ops:
        things: list[Tensor | Expr] = [*op.outputs, *op.output(0).shape]
        things += [*[axis.var for axis in op.axis], *expressions_of(op)]
        if isinstance(op, ScanOp):
            things += [*op.stored, *op.state_placeholder]
        parts.append((type(op).__name__, [tensor.dtype for tensor in op.outputs], [number(each) for each in things]))
    parts.append([number(tensor) for tensor in wanted])
    parts.append([number(var) for var in varied])
    parts.append([(number(tensor), hashlib.sha256(array.tobytes()).digest()) for tensor, array in given.items()])
    return hashlib.sha256(repr(parts).encode()).hexdigest()
