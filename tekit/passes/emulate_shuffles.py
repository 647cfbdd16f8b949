"""OpenCL has no shuffles, so the threads of a warp exchange their values through shared memory.

before:  if threadIdx.x < 32:  other = warp.shuffle_down(value, 16)
after:   barrier()
         if threadIdx.x < 32:  exchange[threadIdx.x] = value
         barrier()
         other = exchange[threadIdx.x + 16 if ... else threadIdx.x] if threadIdx.x < 32 else 0

A barrier is for the whole block, so a test that only some warps pass moves inward, to each statement between them.
"""

from __future__ import annotations

from dataclasses import replace

from tekit.analysis.uniformity import Uniformity
from tekit.errors import TargetError
from tekit.ir import builtins, index, values
from tekit.ir.dtypes import BOOL
from tekit.ir.expr import Call, Expr, is_static, variable
from tekit.ir.index import TRUE
from tekit.ir.spans import static_bound
from tekit.ir.stmt import Allocate, Barrier, Body, Buffer, For, If, Kernel, Let, Program, Stmt, Store, While
from tekit.ir.visit import guarded, map_bodies, transform, walk


def emulate_shuffles(program: Program) -> Program:
    def rule(stmt: Stmt) -> Stmt | None:
        return _Emulator(stmt).kernel() if isinstance(stmt, Kernel) and _shuffles(stmt) else None

    return transform(program, rule)


def _shuffles(stmt: Stmt) -> list[Call]:
    calls = map(builtins.call_in, walk([stmt]))
    return [call for call in calls if call is not None and call.name in builtins.SHUFFLES]


class _Emulator:
    def __init__(self, kernel: Kernel) -> None:
        self.original = kernel
        self.uniformity = Uniformity(kernel)
        threads = [each for each in reversed(kernel.threads) if not each.is_block]  # x is last
        self.place: tuple[Expr, ...] = tuple([each.var for each in threads])
        shape = tuple([each.extent for each in threads])
        self.exchanges = {call.type: Buffer("exchange", call.type, shape, "shared") for call in _shuffles(kernel)}

    def kernel(self) -> Kernel:
        allocations = [Allocate(buffer, origin=self.original.origin) for buffer in self.exchanges.values()]
        return replace(self.original, body=(*allocations, *self.body(self.original.body, TRUE)))

    def body(self, body: Body, active: Expr) -> Body:
        """`body` for every thread of the block to run, though only the `active` ones do its work."""
        return tuple([new for stmt in body for new in self._statement(stmt, active)])

    def _statement(self, stmt: Stmt, active: Expr) -> Body:
        origin, call = stmt.origin, builtins.call_in(stmt)
        if call is not None and call.name in builtins.SHUFFLES:
            return self._exchange(stmt, call, active)
        if isinstance(stmt, Let) and active is not TRUE:
            return _let_where(stmt, active)
        if not _shuffles(stmt):
            return (stmt,) if isinstance(stmt, Allocate) else guarded(active, (stmt,), origin)
        match stmt:
            case If(condition, then, otherwise) if not (active is TRUE and self.uniformity.in_block(condition)):
                taken = variable("taken", BOOL, "loop")  # the branch may change what the condition reads
                skipped = values.all_of([active, values.apply("not", taken)])
                test = Let(taken, values.all_of([active, condition]), origin=origin)
                return (test, *self.body(then, taken), *self.body(otherwise, skipped))
            case For(var, extent) if not self._is_uniform(extent, active):
                if extent.reads or (longest := static_bound(extent)) is None:
                    raise _uneven(stmt)
                going = values.all_of([active, index.less(var, extent)])
                return (replace(stmt, extent=longest, body=self.body(stmt.body, going)),)
            case While(condition) if not self._is_uniform(condition, active):
                raise _uneven(stmt)
        return (map_bodies(stmt, lambda inner: self.body(inner, active)),)

    def _is_uniform(self, limit: Expr, active: Expr) -> bool:
        """Whether all threads agree on a loop's limit. An idle thread has no true value for anything but sizes."""
        return self.uniformity.in_block(limit) if active is TRUE else is_static(limit)

    def _exchange(self, stmt: Stmt, shuffle: Call, active: Expr) -> Body:
        origin, exchange = stmt.origin, self.exchanges[shuffle.type]
        *others, x = self.place
        lane = index.floormod(x, index.number(builtins.WARP))
        source = index.add(index.sub(x, lane), builtins.source_lane(shuffle, lane))
        offer = guarded(active, (Store(exchange, self.place, shuffle.args[0], origin=origin),), origin)
        taken = values.select(active, values.load(exchange, (*others, source)), values.const(0, shuffle.type))
        result = (Let(stmt.var, taken, origin=origin),) if isinstance(stmt, Let) else ()
        return (Barrier(origin=origin), *offer, Barrier(origin=origin), *result)


def _let_where(let: Let, active: Expr) -> Body:
    """A `Let` lasts past the next barrier, so idle threads must give it some value of its range too."""
    var, origin = let.var, let.origin
    idle = values.const(min(max(0, var.lo), var.hi), var.type)
    if builtins.call_in(let) is None:
        return (replace(let, value=values.select(active, let.value, idle)),)
    cell, result = Buffer(var.name, var.type, (), "local"), variable(var.name, var.type, "loop")
    call = Let(result, let.value, origin=origin), Store(cell, (), result, origin=origin)
    choice = If(active, call, (Store(cell, (), idle, origin=origin),), origin=origin)
    return Allocate(cell, origin=origin), choice, Let(var, values.load(cell, ()), origin=origin)


def _uneven(loop: Stmt) -> TargetError:
    return TargetError(
        f"`{loop.origin.stage}` shuffles in a loop that the warps of a block may leave at different times. "
        "OpenCL emulates a shuffle with barriers, which need the whole block.",
        'Give the loop a fixed length, with an `if` inside it; or use "sim", or CUDA.',
        loop.origin.location,
    )
