"""Run the calls that a GPU answers itself: atomics, warp shuffles, and the matrix instructions of its tensor cores.

A warp's threads reach a shuffle or a matrix instruction together (`lowering/warps.py`), so each is 32 lanes in a row.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tekit.backends.sim.lanes import THREAD, Getter, LaneIndex, Lanes, LaneValue, anywhere, at_lane
from tekit.backends.sim.memory import BufferMemory
from tekit.backends.sim.models import Integers
from tekit.backends.sim.state import RunState
from tekit.dsl.buffers import builtin_call
from tekit.ir import builtins
from tekit.ir.builtins import MATRIX_A, MATRIX_B, WARP
from tekit.ir.evaluate import evaluate
from tekit.ir.expr import Call, Expr, Window, loop_variable
from tekit.ir.operators import OPERATORS
from tekit.ir.stmt import Stmt

Compile = Callable[[Expr], Getter]
_TILE = 8  # a warp moves a matrix in squares of this side, each as one request: a thread takes 2 neighbours of a row


def compile_builtin(state: RunState, stmt: Stmt, call: Call, getter: Compile) -> Getter:
    if call.name in builtins.ATOMICS:
        return _atomic(state, stmt, call, getter)
    if call.name in builtins.SHUFFLES:
        return _shuffle(state, stmt, call, getter)
    return _matrix_instruction(state, stmt, call, getter)


def _check_range(memory: BufferMemory, stmt: Stmt, lanes: Lanes, offset: LaneIndex) -> None:
    outside = (offset < 0) | (offset >= memory.size)
    if anywhere(outside):
        lane = int(np.argmax(outside))
        memory.report_out_of_range(stmt, lanes, lane, (at_lane(offset, lane),))


def _atomic(state: RunState, stmt: Stmt, call: Call, getter: Compile) -> Getter:
    element, operand = call.args
    assert isinstance(element, Window)
    combine = OPERATORS[builtins.ATOMICS[call.name]].numpy
    assert isinstance(combine, np.ufunc)
    memory = state.memory(element.source)
    read, write = (
        state.new_site(element.source, stmt, element.offset, writes, is_atomic=True) for writes in (False, True)
    )
    offset_of, value_of = getter(element.offset), getter(operand)

    def run(lanes: Lanes) -> LaneValue:
        offset, operands = offset_of(lanes), lanes.spread(value_of(lanes))
        _check_range(memory, stmt, lanes, offset)
        old = _take_turns(combine, memory.data, lanes.spread(memory.note_read(read, lanes, offset)), operands)
        memory.note_write(write, lanes, offset)
        return old if lanes.count > 1 else old[0]

    return run


def _take_turns(combine: np.ufunc, data: NDArray[Any], addresses: Integers, operands: NDArray[Any]) -> NDArray[Any]:
    """Combine each operand into `data`, in order, and return what each found there."""
    order = np.argsort(addresses, kind="stable")
    places, starts, lengths = np.unique(addresses[order], return_index=True, return_counts=True)
    old = np.empty(len(operands), data.dtype)
    for length in np.unique(lengths):  # queues of one length make a table, with a row for each address
        chosen = lengths == length
        queues = order[starts[chosen, None] + np.arange(length)]
        history = combine.accumulate(np.column_stack([data[places[chosen]], operands[queues]]), 1, data.dtype)
        old[queues], data[places[chosen]] = history[:, :-1], history[:, -1]
    return old


def _shuffle(state: RunState, stmt: Stmt, call: Call, getter: Compile) -> Getter:
    value_of, operand_of = map(getter, call.args)
    lane, operand = loop_variable("lane", WARP), loop_variable("operand", WARP)
    source = builtins.source_lane(builtin_call(call.name, call.type, call.args[0], operand), lane)

    def run(lanes: Lanes) -> LaneValue:
        numbers = np.arange(lanes.count)
        own = numbers % WARP
        other = evaluate(source, {lane: own, operand: operand_of(lanes) % WARP})
        if state.recorder:
            state.recorder.reached[stmt] += lanes.weight()
            state.recorder.shuffles.setdefault(stmt, other[:WARP])
        return lanes.spread(value_of(lanes))[numbers - own + other]

    return run


class _Matrix:
    """An operand of a matrix instruction. Its values are an array with a matrix for each warp."""

    def __init__(self, state: RunState, stmt: Stmt, window: Window, getter: Compile) -> None:
        self.state = state
        self.memory = state.memory(window.source)
        self.site = state.new_site(window.source, stmt, window.offset, writes=window.access == "w")
        self.shape = tuple(map(int, window.shape))
        self.getters = [getter(part) for part in (window.offset, *window.strides)]
        rows, columns, _ = builtins.as_stored(window)
        across = int(columns) // _TILE
        self.tiles = int(rows) // _TILE * across
        lane, tile, neighbour = np.indices((WARP, self.tiles, 2)).reshape(3, -1)
        stored = tile // across * _TILE + lane // 4, tile % across * _TILE + lane % 4 * 2 + neighbour
        self.row: Integers = stored[0 if builtins.is_row_major(window) else 1]
        self.column: Integers = stored[1 if builtins.is_row_major(window) else 0]

    def _access(self, lanes: Lanes, action: Callable[[Lanes, LaneIndex], None]) -> None:
        """Call `action` with a lane for each element of each warp's matrix, and their offsets."""
        tiles = lanes.widen(self.tiles)
        elements = tiles.widen(2)
        start, down, along = (lanes.spread(each(lanes))[::WARP, None] for each in self.getters)
        offsets = np.ravel(start + self.row * down + self.column * along)
        _check_range(self.memory, self.site.stmt, elements, offsets)
        self.state.run_as_if_in_turn(tiles, self.tiles, lambda active: action(active, offsets), elements)

    def read(self, lanes: Lanes, is_for_all: bool = False) -> NDArray[Any]:
        """`is_for_all` if several threads need each element, so that even the thread which wrote it races."""
        memory = self.memory
        matrices = np.empty((lanes.count // WARP, *self.shape), memory.data.dtype)

        def load(elements: Lanes, offsets: LaneIndex) -> None:
            address = memory.note_read(self.site, elements, offsets)
            matrices[:, self.row, self.column] = memory.data[address].reshape(len(matrices), -1)
            for observer in memory.observers if is_for_all else ():
                neighbours = elements.widen(1)
                neighbours[THREAD] = elements[THREAD] ^ 1
                observer.read(self.site, neighbours, address)

        self._access(lanes, load)
        return matrices

    def write(self, lanes: Lanes, matrices: NDArray[Any]) -> None:
        listed = np.broadcast_to(matrices, (lanes.count // WARP, *self.shape))[:, self.row, self.column]
        flat = listed.astype(self.memory.data.dtype).ravel()
        self._access(lanes, lambda elements, offsets: self.memory.store(self.site, elements, offsets, flat))


def _matrix_instruction(state: RunState, stmt: Stmt, call: Call, getter: Compile) -> Getter:
    result, *operands = [_Matrix(state, stmt, arg, getter) for arg in call.args if isinstance(arg, Window)]
    filling = getter(call.args[1]) if call.name == builtins.FILL else None

    def run(lanes: Lanes) -> LaneValue:
        if filling is not None:
            matrices = lanes.spread(filling(lanes))[::WARP, None, None]
        elif call.name == builtins.MMA:
            a, b, matrices = [each.read(lanes).astype(np.float32) for each in operands]
            for k in range(a.shape[2]):  # in order, as the emulation adds them
                matrices += a[:, :, k, None] * b[:, None, k, :]
        else:
            matrices = operands[0].read(lanes, is_for_all=result.memory.buffer.scope in (MATRIX_A, MATRIX_B))
        result.write(lanes, matrices)
        return np.int32(0)

    return run
