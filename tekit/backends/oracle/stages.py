"""Work out whole tensors from their definitions, one after another, with no schedule in sight."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tekit.backends import nd
from tekit.backends.build import build
from tekit.backends.oracle.points import Box, Memory, Points, tile_sizes, tiles
from tekit.backends.oracle.reductions import Reduction
from tekit.backends.oracle.rounding import Value, gap, total, unless_zero
from tekit.backends.sizes import value_of
from tekit.dsl.compute import placeholder
from tekit.dsl.extern import ExternOp
from tekit.dsl.scan import ScanOp, cell
from tekit.dsl.schedule import Schedule
from tekit.dsl.tensor import ComputeOp, Operation, PlaceholderOp, Tensor, upstream
from tekit.ir.dtypes import size_of
from tekit.ir.expr import Var
from tekit.ir.operators import convert_array
from tekit.ir.rewrite import nodes


def shape_of(tensor: Tensor, sizes: Mapping[Var, Any]) -> tuple[int, ...]:
    """A tensor's shape at these sizes, if memory can hold it."""
    shape = tuple(max(value_of(extent, sizes), 0) for extent in tensor.shape)
    size = int(np.prod(shape, dtype=object)) * size_of(tensor.dtype)
    nd.check_allocation(size, f"`{tensor.name}`", "Verify at smaller sizes.", tensor.op.location)
    return shape


def rubbish(shape: tuple[int, ...], dtype: str, other: bool = False) -> Any:
    """An array of a value that no telling input leads to, or of another."""
    if np.dtype(dtype).kind == "f":
        return np.full(shape, 23456.789 if other else -12345.678, dtype)
    return np.full(shape, not other if dtype == "bool" else np.int64(0x2D3C4B5A6978 + other).astype(dtype), dtype)


def placeholders(ops: Sequence[Operation]) -> list[Tensor]:
    """The inputs among `ops`. A scan's state is none."""
    states = {state for op in ops if isinstance(op, ScanOp) for state in op.state_placeholder}
    return [op.output(0) for op in ops if isinstance(op, PlaceholderOp) and op.output(0) not in states]


def work_out(wanted: Sequence[Tensor], inputs: Mapping[Tensor, Any], sizes: Mapping[Var, Any]) -> list[Value]:
    """The values of `wanted`, each with the error that rounding allows."""
    ops = upstream(tensor.op for tensor in wanted)
    memory = Memory(sizes, {tensor: Value(array) for tensor, array in inputs.items()})
    cells = {op: cell(op, upstream([op])) for op in ops if isinstance(op, ScanOp)}
    in_cells = {step for steps in cells.values() for step in steps}
    readers = Counter([*wanted, *[tensor for op in ops for tensor in op.input_tensors]])
    with np.errstate(all="ignore"):
        for op in ops:
            if op in in_cells:
                continue
            if isinstance(op, ScanOp):
                _scan(memory, op, cells[op])
            elif isinstance(op, ComputeOp):
                _allocate(memory, op)
                _compute(memory, op)
            elif isinstance(op, ExternOp):
                _simulate(memory, op)
            for tensor in op.input_tensors:
                readers[tensor] -= 1
                if not readers[tensor]:
                    del memory.tensors[tensor]
    return [memory.tensors[tensor] for tensor in wanted]


def _allocate(memory: Memory, op: Operation) -> None:
    for tensor in op.outputs:
        memory.tensors[tensor] = Value(np.zeros(shape_of(tensor, memory.sizes), tensor.dtype))


def _store(stored: Value, place: Any, value: Value) -> None:
    stored.data[place] = value.data
    if value.error is not None:
        if stored.error is None:
            stored.error = np.zeros(stored.data.shape)
        stored.error[place] = value.error


def _elementwise(memory: Memory, op: ComputeOp, box: Box) -> Iterator[tuple[Box, list[Value]]]:
    for tile in tiles(box, tile_sizes(box, [node.free for node in nodes(op.body)])):
        points = Points(memory, tile)
        yield tile, [memory.check(op, points.value(value)) for value in op.body]


def _compute(memory: Memory, op: ComputeOp, row: int | None = None) -> None:
    shape = memory.tensors[op.output(0)].data.shape
    box = {axis.var: range(extent) for axis, extent in zip(op.axis, shape, strict=True)}
    if row is not None:
        box[op.axis[0].var] = range(shape[0])[row : row + 1]
    if 0 in shape:
        return
    for tile, values in _elementwise(memory, op, box) if op.reduction is None else Reduction(memory, op, box).results():
        for tensor, value in zip(op.outputs, values, strict=True):
            _store(memory.tensors[tensor], tuple(slice(span.start, span.stop) for span in tile.values()), value)


def _scan(memory: Memory, op: ScanOp, steps: Sequence[Any]) -> None:
    for each in [op, *steps]:
        _allocate(memory, each)
    first, rows = value_of(op.first_row, memory.sizes), len(memory.tensors[op.output(0)].data)
    for result, init, update, state in zip(op.outputs, op.init, op.update, op.state_placeholder, strict=True):
        _store(memory.tensors[result], slice(first), memory.tensors[init].map(lambda array: array[:rows]))
        memory.tensors[update] = memory.tensors[state] = memory.tensors[result]
    for row in range(first, rows):
        for step in steps:
            _compute(memory, step, row)


def _simulate(memory: Memory, op: ExternOp) -> None:
    """Hand-written IR has no definition but itself, so the simulator runs it."""
    stand_ins = [placeholder(tensor.shape, tensor.dtype, tensor.name) for tensor in op.inputs]
    alone = ExternOp(op.name, op.tag, op.attrs, stand_ins, op.input_placeholders, op.output_placeholders, op.body)
    function = build(Schedule(alone), [*stand_ins, *alone.outputs, *memory.sizes], "sim")
    given = [memory.tensors[tensor] for tensor in op.inputs]

    def run(arrays: Sequence[Any], other: bool) -> list[Any]:
        outputs = [rubbish(shape_of(tensor, memory.sizes), tensor.dtype, other) for tensor in op.outputs]
        function(*[np.array(array) for array in arrays], *outputs, *memory.sizes.values())
        return outputs

    results = again = run([value.data for value in given], False)
    unwritten = [result == rubbish((), result.dtype.name) for result in results]
    # A second run shows what the inputs' errors can change, and which elements are never written.
    if any(value.error is not None for value in given) or any(each.any() for each in unwritten):
        again = run([_shaken(value) for value in given], True)
    for tensor, result, second, blank in zip(op.outputs, results, again, unwritten, strict=True):
        error = np.where(blank & (second != result), np.inf, 4 * gap(result, second))
        if result.dtype.kind == "f":
            size = np.where(blank | ~np.isfinite(result), 0.0, np.abs(result.astype(np.float64)))
            # Results that leave their last digits unused were surely never rounded.
            if (np.ldexp(np.frexp(size)[0], np.finfo(result.dtype).nmant - 4) % 1).any():
                ulps = 64 if result.itemsize > 2 else 4
                error = total([error, ulps * float(np.finfo(result.dtype).eps) * (size + size.mean())])
        memory.tensors[tensor] = Value(result, unless_zero(error))


def _shaken(value: Value) -> Any:
    if value.error is None or value.data.dtype.kind != "f":
        return value.data
    sides = np.random.default_rng(0).choice([-1.0, 1.0], value.data.shape)
    return convert_array(value.data + sides * np.where(np.isfinite(value.error), value.error, 0.0), value.data.dtype)
