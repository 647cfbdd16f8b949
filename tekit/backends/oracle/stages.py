"""Evaluate whole tensors from their definitions, one after another, with no schedule in sight."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from tekit.backends.build import build
from tekit.backends.inputs.sizes import Data, shape_of
from tekit.backends.oracle.approximation import Approximation, finite_size, gap, total, unless_zero
from tekit.backends.oracle.points import Domain, OracleState, Points, tile_sizes, tiles
from tekit.backends.oracle.reductions import reduce_tiles
from tekit.dsl.compute import placeholder
from tekit.dsl.extern import ExternOp
from tekit.dsl.scan import ScanOp, cell_of
from tekit.dsl.schedule import Schedule
from tekit.dsl.tensor import ComputeOp, Operation, Tensor, upstream
from tekit.ir.depth import recursive
from tekit.ir.rewrite import nodes
from tekit.runtime.sizes import Sizes, value_of


def rubbish(shape: tuple[int, ...], dtype: str, other: bool = False) -> Data:
    """An array full of a value that no result is likely to have. `other` gives a second such value."""
    if dtype == "bool":
        return np.full(shape, not other)
    if np.dtype(dtype).kind == "f":
        return np.full(shape, 23456.789 if other else -12345.678, dtype)
    return np.full(shape, np.int64(0x2D3C4B5A6979 if other else 0x2D3C4B5A6978).astype(dtype))


@recursive
def evaluate_tensors(
    wanted: Sequence[Tensor], inputs: Mapping[Tensor, Data], sizes: Sizes, strict: bool = False
) -> list[Approximation]:
    """The values of `wanted`, each with the error that rounding allows. `strict` is the `OracleState`'s."""
    ops = upstream(tensor.op for tensor in wanted)
    state = OracleState(sizes, strict, {tensor: Approximation(array) for tensor, array in inputs.items()})
    cells = {op: cell_of(op, upstream([op])) for op in ops if isinstance(op, ScanOp)}
    in_cells = {step for steps in cells.values() for step in steps}
    readers = Counter([*wanted, *[tensor for op in ops for tensor in op.input_tensors]])
    with np.errstate(all="ignore"):
        for op in ops:
            if op in in_cells:
                continue
            if isinstance(op, ScanOp):
                _scan(state, op, cells[op])
            elif isinstance(op, ComputeOp):
                _allocate(state, op)
                _compute(state, op)
            elif isinstance(op, ExternOp):
                _simulate(state, op)
            for tensor in op.input_tensors:
                readers[tensor] -= 1
                if not readers[tensor]:
                    del state.tensors[tensor]
    return [state.tensors[tensor] for tensor in wanted]


def _allocate(state: OracleState, op: Operation) -> None:
    for tensor in op.outputs:
        state.tensors[tensor] = Approximation(np.zeros(shape_of(tensor, state.sizes), tensor.dtype))


def _store(state: OracleState, tensor: Tensor, place: tuple[slice, ...], value: Approximation) -> None:
    stored = state.tensors[tensor]
    stored.data[place] = value.data
    if value.error is not None:
        if stored.error is None:
            stored.error = np.zeros(stored.data.shape)
        stored.error[place] = value.error


def _elementwise(state: OracleState, op: ComputeOp, domain: Domain) -> Iterator[tuple[Domain, list[Approximation]]]:
    for tile in tiles(domain, tile_sizes(domain, [node.free for node in nodes(op.written)])):
        points = Points(state, tile)
        yield tile, [state.check(op, points.value(value)) for value in op.written]


def _compute(state: OracleState, op: ComputeOp, row: int | None = None) -> None:
    shape = state.tensors[op.output(0)].data.shape
    domain = {axis.var: range(extent) for axis, extent in zip(op.axis, shape, strict=True)}
    if row is not None:
        domain[op.axis[0].var] = range(shape[0])[row : row + 1]
    if 0 in shape:
        return
    results = _elementwise(state, op, domain) if op.reduction is None else reduce_tiles(state, op, domain)
    for tile, values in results:
        place = tuple(slice(span.start, span.stop) for span in tile.values())
        for tensor, value in zip(op.outputs, values, strict=True):
            _store(state, tensor, place, value)


def _scan(state: OracleState, op: ScanOp, steps: Sequence[Operation]) -> None:
    for each in [op, *steps]:
        _allocate(state, each)
    first, rows = value_of(op.first_row, state.sizes), len(state.tensors[op.output(0)].data)
    for result, init, update, previous in zip(op.outputs, op.init, op.update, op.state_placeholder, strict=True):
        _store(state, result, (slice(first),), state.tensors[init].map(lambda array: array[:rows]))
        state.tensors[update] = state.tensors[previous] = state.tensors[result]
    for row in range(first, rows):
        for step in steps:
            assert isinstance(step, ComputeOp)
            _compute(state, step, row)


def _simulate(state: OracleState, op: ExternOp) -> None:
    """Hand-written IR has no definition but itself, so the simulator runs it."""
    stand_ins = [placeholder(tensor.shape, tensor.dtype, tensor.name) for tensor in op.inputs]
    alone = ExternOp(op.name, op.tag, op.attrs, stand_ins, op.input_placeholders, op.output_placeholders, op.body)
    function = build(Schedule(alone), [*stand_ins, *alone.outputs, *state.sizes], "sim")
    given = [state.tensors[tensor] for tensor in op.inputs]

    def run(arrays: Sequence[Data], other_rubbish: bool) -> list[Data]:
        outputs = [rubbish(shape_of(tensor, state.sizes), tensor.dtype, other_rubbish) for tensor in op.outputs]
        function(*[np.array(array) for array in arrays], *outputs, *state.sizes.values())
        return outputs

    results = again = run([value.data for value in given], other_rubbish=False)
    still_rubbish = [result == rubbish((), result.dtype.name) for result in results]
    # A second run shows what the inputs' errors can change, and which elements are never written.
    if any(value.error is not None for value in given) or any(each.any() for each in still_rubbish):
        again = run([_perturbed(value) for value in given], other_rubbish=True)
    for tensor, result, second, suspect in zip(op.outputs, results, again, still_rubbish, strict=True):
        unwritten = suspect & (second != result)
        error = np.where(unwritten, np.inf, 4 * gap(result, second))
        rounding = _guessed_rounding(np.where(suspect, 0, result)) if result.dtype.kind == "f" else None
        state.tensors[tensor] = Approximation(result, unless_zero(total([error, rounding])))


def _guessed_rounding(result: Data) -> Data | None:
    """Results that all leave their last four bits unused were surely never rounded."""
    limits, size = np.finfo(result.dtype), finite_size(result)
    mantissas, _ = np.frexp(size)
    last_bits = np.ldexp(mantissas, limits.nmant - 4) % 1
    if not last_bits.any():
        return None
    ulps = 4 if limits.bits == 16 else 64
    return np.asarray(ulps * float(limits.eps) * (size + size.mean()))


def _perturbed(value: Approximation) -> Data:
    """Each element moved to one end of its error, at random."""
    if value.error is None or value.data.dtype.kind != "f":
        return value.data
    sides = np.random.default_rng(0).choice([-1.0, 1.0], value.data.shape)
    return np.asarray(value.data + sides * finite_size(value.error), value.data.dtype)
