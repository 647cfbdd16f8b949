"""OpenCL has no tensor cores, so each thread of a warp works out 2 x 4 elements of every product by itself.

before:  wmma.mma(C, A, B, C)
after:   for row in unrolled(2):
             for column in unrolled(4):
                 for k in range(16):  C[row, column] += A[row, k] * B[k, column]

A thread's part of a fragment is all that it needs of it: 2 rows of A, or 4 columns of B. So none waits for another.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from tekit.ir import builtins, index, values
from tekit.ir.builtins import FRAGMENT_SCOPES, MATRIX_A, MATRIX_B, WARP
from tekit.ir.expr import Call, Expr, Window, loop_variable
from tekit.ir.index import ZERO, number
from tekit.ir.stmt import Allocate, Body, Buffer, For, Kernel, Origin, Program, Stmt, Store
from tekit.ir.visit import transform, walk

_ROWS, _COLUMNS = 2, 4


def emulate_matrices(program: Program) -> Program:
    return transform(program, lambda stmt: _emulated(stmt) if isinstance(stmt, Kernel) else None)


def _emulated(kernel: Kernel) -> Kernel:
    calls = [call for stmt in walk(kernel.body) if (call := builtins.call_in(stmt)) is not None]
    parts = {each.source: _part_of(each) for call in calls for each in builtins.fragments_of(call)}
    thread = next((each.var for each in kernel.threads if each.tag == "threadIdx.x"), ZERO)
    emulator = _Emulator(parts, index.floormod(thread, number(WARP)))
    return replace(kernel, body=transform(kernel.body, emulator.rule))


def _part_of(fragment: Window) -> Buffer:
    """One thread's part of each of a buffer's fragments."""
    buffer, (rows, columns) = fragment.source, fragment.shape
    rows = rows if buffer.scope == MATRIX_B else number(_ROWS)
    columns = columns if buffer.scope == MATRIX_A else number(_COLUMNS)
    return Buffer(buffer.name, buffer.dtype, (builtins.fragment_count(fragment), rows, columns), "local")


class _Emulator:
    def __init__(self, parts: dict[Buffer, Buffer], lane: Expr) -> None:
        self.parts = parts
        self.lane = lane

    def rule(self, stmt: Stmt) -> Body | None:
        origin = stmt.origin
        if isinstance(stmt, Allocate) and stmt.buffer.scope in FRAGMENT_SCOPES:
            return (Allocate(self.parts[stmt.buffer], origin=origin),) if stmt.buffer in self.parts else ()
        match builtins.call_in(stmt):
            case Call(builtins.FILL, (Window() as fragment, value)):
                return self._each(fragment, origin, lambda *at: (self._set(fragment, at, value, origin),))
            case Call(builtins.LOAD, (Window() as fragment, Window() as memory)):

                def load(*at: Expr) -> Body:
                    value = values.load(memory.source, [self._offset(memory, fragment, at)])
                    return (self._set(fragment, at, value, origin),)

                return self._each(fragment, origin, load)
            case Call(builtins.STORE, (Window() as memory, Window() as fragment)):

                def store(*at: Expr) -> Body:
                    offset = self._offset(memory, fragment, at)
                    return (Store(memory.source, (offset,), self._get(fragment, at), origin=origin),)

                return self._each(fragment, origin, store)
            case Call(builtins.MMA, (Window() as d, Window() as a, Window() as b, Window() as c)):
                return self._each(d, origin, lambda row, column: self._dot(d, a, b, c, row, column, origin))
        return None

    def _each(self, fragment: Window, origin: Origin, body: Callable[[Expr, Expr], Body]) -> Body:
        """Loops over this thread's part."""
        _, rows, columns = self.parts[fragment.source].shape
        row, column = loop_variable("row", rows), loop_variable("column", columns)
        inner = body(row, column)
        for var, extent in (column, columns), (row, rows):
            inner = (For(var, extent, "unrolled" if int(extent) <= _COLUMNS else "serial", inner, origin=origin),)
        return inner

    def _get(self, fragment: Window, at: tuple[Expr, ...]) -> Expr:
        return values.load(self.parts[fragment.source], (builtins.fragment_number(fragment), *at))

    def _set(self, fragment: Window, at: tuple[Expr, ...], value: Expr, origin: Origin) -> Store:
        return Store(self.parts[fragment.source], (builtins.fragment_number(fragment), *at), value, origin=origin)

    def _offset(self, memory: Window, fragment: Window, at: tuple[Expr, ...]) -> Expr:
        """Where an element of this thread's part lies in a whole matrix."""
        shape, scope = builtins.matrix_shape(fragment), fragment.source.scope
        assert shape is not None
        across = number(shape[1] // _COLUMNS)  # threads
        top = ZERO if scope == MATRIX_B else index.scale(index.floordiv(self.lane, across), _ROWS)
        left = ZERO if scope == MATRIX_A else index.scale(index.floormod(self.lane, across), _COLUMNS)
        steps = map(index.mul, (index.add(top, at[0]), index.add(left, at[1])), memory.strides)
        return index.combine([(part, 1) for part in (memory.offset, *steps)])

    def _dot(self, d: Window, a: Window, b: Window, c: Window, row: Expr, column: Expr, origin: Origin) -> Body:
        """One element of the result, summed in float32 whatever it is stored as."""
        total, k = Buffer("total", "float32", (), "local"), loop_variable("k", a.shape[1])
        left, right, start = self._get(a, (row, k)), self._get(b, (k, column)), self._get(c, (row, column))
        product = values.apply("mul", values.cast(left, "float32"), values.cast(right, "float32"))
        so_far = values.load(total, ())
        step = Store(total, (), values.add_or_subtract("add", so_far, product), origin=origin)
        return (
            Allocate(total, origin=origin),
            Store(total, (), values.cast(start, "float32"), origin=origin),
            For(k, a.shape[1], "serial", (step,), origin=origin),
            self._set(d, (row, column), values.cast(so_far, d.source.dtype), origin),
        )
