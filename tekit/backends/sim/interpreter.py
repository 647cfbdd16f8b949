"""Compile a program's statements to Python closures, and run them many lanes at a time.

All the threads of some blocks run each statement together, which is one of the orders that a GPU may choose; `races`
finds out whether another order could differ. Independent steps of a loop run together too, but only for speed.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tekit.analysis.counts import operations_of
from tekit.backends.sim.dependences import reduced_term
from tekit.backends.sim.expressions import ExpressionCompiler, address_parts, compile_expression, number
from tekit.backends.sim.faults import Halt
from tekit.backends.sim.kernels import KernelRunner, barrier
from tekit.backends.sim.lanes import BLOCK, LAUNCH, SLOT, THREAD, WEIGHT, Action, Lanes
from tekit.backends.sim.loops import compile_for, compile_while
from tekit.backends.sim.memory import BufferMemory
from tekit.backends.sim.state import RunState, outputs_of
from tekit.errors import DefinitionError
from tekit.ir import index
from tekit.ir.builtins import FRAGMENT_SCOPES, WARP
from tekit.ir.expr import Expr, Op
from tekit.ir.operators import OPERATORS
from tekit.ir.stmt import (
    Allocate,
    Barrier,
    Body,
    Buffer,
    Evaluate,
    For,
    If,
    Intrinsic,
    Kernel,
    Let,
    Prefetch,
    Stmt,
    Store,
    While,
)
from tekit.runtime.sizes import shape_of


def interpret(state: RunState, arrays: Mapping[Buffer, NDArray[Any]]) -> None:
    """Run the program on its parameters' arrays, which must be contiguous."""
    outputs = outputs_of(state.program)
    for buffer, array in arrays.items():
        memory = state.memory(buffer)
        memory.data = array.reshape(-1)
        if buffer in outputs and memory.checks_reads:
            memory.written = np.zeros(array.size, bool)
    lanes = Lanes()
    lanes.update({var: number(value, var.type) for var, value in state.analysis.sizes.items()})
    lanes.update({LAUNCH: -1, BLOCK: -1, THREAD: -1, WEIGHT: 1.0})
    with np.errstate(all="ignore"):
        run = _body(state, state.program.body)
        try:
            run(lanes)
        except Halt:
            state.halted = True


def _body(state: RunState, body: Body) -> Action:
    actions = [_statement(state, stmt) for stmt in body if not isinstance(stmt, Prefetch)]

    def run(lanes: Lanes) -> None:
        for action in actions:
            action(lanes)

    return actions[0] if len(actions) == 1 else run


def _statement(state: RunState, stmt: Stmt) -> Action:
    match stmt:
        case For() | While() | Kernel() if not stmt.body:
            return _body(state, ())
        case Store():
            return _store(state, stmt)
        case For():
            extent = compile_expression(state, stmt, stmt.extent)
            return compile_for(state, stmt, extent, _body(state, stmt.body))
        case While():
            condition = compile_expression(state, stmt, stmt.condition)
            return compile_while(state, stmt, condition, _body(state, stmt.body))
        case If():
            return _branch(state, stmt)
        case Kernel():
            return KernelRunner(state, stmt, _body(state, stmt.body)).launch
        case Barrier():
            return lambda lanes: barrier(state, stmt, lanes)
        case Allocate(buffer):
            return lambda lanes: _allocate(state, state.memory(buffer), lanes)
        case Let():
            return _let(state, stmt)
        case Evaluate(value):
            return compile_expression(state, stmt, value)
        case Intrinsic(_, body):
            return _body(state, body)
    raise DefinitionError(f"the simulator cannot run `{str(stmt).splitlines()[0]}`.")


def _let(state: RunState, stmt: Let) -> Action:
    value = compile_expression(state, stmt, stmt.value)

    def run(lanes: Lanes) -> None:
        lanes[stmt.var] = value(lanes)

    return run


def _store(state: RunState, stmt: Store) -> Action:
    memory = state.memory(stmt.buffer)
    roots = [*address_parts(state, stmt.buffer, stmt.indices), stmt.value]
    place = _place_in_tensor(state, stmt)
    if place is not None:
        roots.append(place)
        memory.is_region = True
    compiler = ExpressionCompiler(state, stmt, roots)
    offset = compiler.offset(stmt.buffer, stmt.indices)
    value = compiler.getter(stmt.value)
    element = (lambda lanes: None) if place is None else compiler.getter(place)
    write, read = (state.new_site(stmt.buffer, stmt, stmt.buffer.offset(stmt.indices), each) for each in (True, False))
    term = reduced_term(stmt)

    def run(lanes: Lanes) -> None:
        lanes.memo.clear()
        at = offset(lanes)
        if lanes.reducing and term is not None:
            # Several lanes update one element, and a ufunc's `at` takes them in order.
            assert isinstance(stmt.value, Op)
            combine = OPERATORS[stmt.value.name].numpy
            assert isinstance(combine, np.ufunc)
            address = lanes.spread(memory.note_read(read, lanes, at))
            combine.at(memory.data, address, compiler.getter(term)(lanes))
            memory.note_write(write, lanes, at, element(lanes))
            if state.recorder:
                state.recorder.operations[stmt] += operations_of(stmt.value) * lanes.weight()
        else:
            memory.store(write, lanes, at, value(lanes), element(lanes))

    return run


def _place_in_tensor(state: RunState, stmt: Store) -> Expr | None:
    """The flat position in the whole tensor of what is stored, if it is recorded and the buffer holds a region."""
    tensor = stmt.buffer.tensor
    if not state.recorder or tensor is None or not stmt.element:
        return None
    if any(at.reads for at in stmt.element):  # working it out would count as loads
        return index.number(-1)
    whole = Buffer(tensor.name, tensor.dtype, tuple(tensor.shape))
    place = whole.offset(stmt.element)
    is_whole = state.memory(stmt.buffer).shape == shape_of(whole, state.analysis.sizes)
    if is_whole and place is stmt.buffer.offset(stmt.indices):
        return None
    return place


def _allocate(state: RunState, memory: BufferMemory, lanes: Lanes) -> None:
    in_kernel = state.thread_races is not None
    if memory.buffer.scope in FRAGMENT_SCOPES:  # a copy for each warp
        memory.allocate(-(-lanes.count // WARP))
        lanes[memory] = lanes.numbers() // WARP * memory.size
    elif not in_kernel or memory.buffer.scope != "shared":
        memory.allocate(lanes.count)
        lanes[memory] = lanes.numbers() * memory.size
    elif memory.written is not None:
        # A block keeps its shared memory, so races in it carry over. Only its contents count as unwritten again.
        slots = np.flatnonzero(np.bincount(lanes.spread(lanes[SLOT])))
        memory.written.reshape(memory.copies, -1)[slots] = False


def _branch(state: RunState, stmt: If) -> Action:
    condition = compile_expression(state, stmt, stmt.condition)
    then = _body(state, stmt.body)
    otherwise = _body(state, stmt.otherwise)

    def run(lanes: Lanes) -> None:
        holds = condition(lanes)
        if (taking := lanes.where(holds)) is not None:
            then(taking)
        if stmt.otherwise and (others := lanes.where(np.logical_not(holds))) is not None:
            otherwise(others)

    return run
