"""Execute micro-ops, bit for bit, on the bytes of the scratchpads and of the host's arrays."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tekit import te
from tekit.backends.npu.instructions import INSTRUCTIONS
from tekit.backends.npu.stream import MicroOp, StaticInstruction, WindowOperand
from tekit.errors import RunError
from tekit.ir.expr import Op
from tekit.ir.operators import DIVISIONS, OPERATORS
from tekit.ir.stmt import Buffer

Elements = NDArray[Any]  # of whichever type the NPU is configured for


def _behaviour(site: StaticInstruction) -> Callable[..., None]:
    """What one instruction does to its operands' arrays. The arithmetic is that of its row in the table."""
    if site.name in ("DMA", "Memset"):
        return _transfer
    row = INSTRUCTIONS[site.name]
    working = np.result_type(*[buffer.dtype for buffer in site.buffers])
    if row.form == "matrix":

        def multiply(z: Elements, x: Elements, y: Elements) -> None:
            for k in range(len(y)):
                z += x[:, k, None].astype(working) * y[k].astype(working)

        return multiply
    # Applying the row's operator to two scalars shows which IR operator it is for this type.
    applied = row.operator(te.placeholder((), working)(), te.placeholder((), working)())
    assert isinstance(applied, Op)
    function = OPERATORS[applied.name].numpy
    divides = applied.name in DIVISIONS

    def elementwise(z: Elements, x: Elements, y: Elements) -> None:
        if row.form == "reversed":
            x, y = y, x
        if divides and not y.all():
            raise RunError(f"`{site.stage}` divides an integer by zero, in {site.name}.")
        z[...] = function(x.astype(working), y.astype(working))

    return elementwise


def _transfer(
    target: Elements, source: Elements | np.generic, pad_value: np.generic | None = None, *before: int
) -> None:
    if pad_value is not None:
        target[...] = pad_value
        target = target[tuple(slice(first, first + size) for first, size in zip(before, source.shape, strict=True))]
    target[...] = source


def execute(micro_ops: Sequence[MicroOp], memory: Mapping[Buffer, Elements]) -> None:
    """Run them in order. `memory` has each buffer's elements as a flat array; a scratchpad's share its bytes."""
    behaviours = {site: _behaviour(site) for site in {site for site, _ in micro_ops}}
    with np.errstate(all="ignore"):
        for site, operands in micro_ops:
            arrays = [_array(memory[buffer], view) for buffer, view in zip(site.buffers, operands, strict=False)]
            numbers = operands[len(arrays) :]
            behaviours[site](*arrays, *numbers)


def _array(flat: Elements, view: WindowOperand) -> Elements:
    offset, shape, strides = view
    if strides == (1,):
        return flat[offset : offset + shape[0]]
    if 0 in shape:
        return np.empty(shape, flat.dtype)
    return np.ndarray(shape, flat.dtype, flat, offset * flat.itemsize, [step * flat.itemsize for step in strides])
