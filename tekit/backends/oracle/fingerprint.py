"""A hash of a definition's meaning. Each run of a template makes new tensors, but with the same hash."""

from __future__ import annotations

import hashlib
from collections.abc import Hashable, Mapping, Sequence

from tekit.backends.inputs.sizes import Data
from tekit.dsl.axes import IterVar
from tekit.dsl.extern import ExternOp
from tekit.dsl.reducers import Combiner
from tekit.dsl.scan import ScanOp
from tekit.dsl.tensor import ComputeOp, Operation, Tensor
from tekit.ir.expr import Var
from tekit.ir.fingerprint import Fingerprint
from tekit.runtime.sizes import Sizes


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
    tensors = {tensor: number for number, tensor in enumerate(tensor for op in ops for tensor in op.outputs)}

    def outside_the_ir(thing: object) -> Hashable:
        match thing:
            case Tensor():
                return tensors[thing]
            case IterVar():
                return structure.describe(thing.var)
            case Combiner():
                return structure.describe((thing.built_in, thing.lhs, thing.rhs, thing.result, thing.identity_element))
        return thing

    def definition(op: Operation) -> tuple[object, ...]:
        body = op.written if isinstance(op, ComputeOp) else ()
        parts = op.stored + op.state_placeholder if isinstance(op, ScanOp) else ()
        return type(op).__name__, tuple([tensor.dtype for tensor in op.outputs]), op.shape, op.axis, body, parts

    structure = Fingerprint(outside_the_ir)
    contents = [(tensor, hashlib.sha256(array.tobytes()).digest()) for tensor, array in given.items()]
    key = structure.of(seed, *map(definition, ops), tuple(wanted), tuple(varied), *contents)
    return hashlib.sha256(repr((key, [sizes.get(var) for var in structure.sizes])).encode()).hexdigest()
