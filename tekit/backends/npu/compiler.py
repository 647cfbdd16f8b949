"""From lowered IR to the NPU's: copies become DMA, fills become Memset, and each buffer gets an address.

for ax0 in range(64): A.npu.buffer0[ax0] = A[ax0]        npu.DMA(window(A.npu.buffer0...), window(A...))
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING

from tekit.backends.npu.instructions import INSTRUCTIONS, PREFIX
from tekit.dsl.buffers import call_packed, window
from tekit.errors import LimitError, TargetError
from tekit.ir.expr import Call, Const, Expr, Load, Window
from tekit.ir.rewrite import nodes
from tekit.ir.stmt import Allocate, Body, Buffer, Evaluate, For, If, Intrinsic, Stmt, Store
from tekit.ir.visit import accessed, children, expressions, guarded, map_bodies, walk
from tekit.lowering.copies import Copy, find_copy
from tekit.lowering.operands import Indices, Operand

if TYPE_CHECKING:
    from tekit.backends.npu.environment import Environment

ALIGNMENT = 16  # bytes; dependences are tracked in pieces of this size too


def scratchpad_of(buffer: Buffer) -> str | None:
    return buffer.scope.removeprefix(PREFIX) if buffer.scope.startswith(PREFIX) else None


def to_instructions(body: Body, env: Environment) -> Body:
    """`body` as loops, conditions and allocations around instructions, or the reason why the NPU cannot run it."""
    result: list[Stmt] = []
    for stmt in body:
        if isinstance(stmt, For | If | Store) and (copy := _dma_for(stmt)):
            result += guarded(copy.condition, (Evaluate(_transfer(copy), origin=stmt.origin),), stmt.origin)
            continue
        _check(stmt, env)
        result.append(map_bodies(stmt, lambda inner: to_instructions(inner, env)))
    return tuple(result)


def _dma_for(stmt: Stmt) -> Copy | None:
    copy = find_copy((stmt,))
    if isinstance(copy, str) or getattr(stmt, "kind", "") == "parallel":
        return None
    source, target = copy.source, copy.target
    if source and (source.buffer.dtype != target.buffer.dtype or (source.buffer is target.buffer and children(stmt))):
        return None
    parts = [*target.start, *(source.start if source else ()), *copy.shape, *copy.before, *copy.after, copy.condition]
    return None if any(part.reads for part in parts) else copy


def _transfer(copy: Copy) -> Expr:
    def view(operand: Operand, shape: Indices, access: str) -> Window:
        return window(operand.buffer, operand.offset, shape, operand.strides, access)

    target = view(copy.target, copy.shape, "w")
    if copy.source is None:
        return call_packed(f"{PREFIX}Memset", target, copy.pad_value)
    padding = [] if copy.pad_value is None else [copy.pad_value, *copy.before]
    return call_packed(f"{PREFIX}DMA", target, view(copy.source, copy.source_shape, "r"), *padding)


def _check(stmt: Stmt, env: Environment) -> None:
    stage, where = stmt.origin.stage, stmt.origin.location
    if isinstance(stmt, Store):
        raise TargetError(
            f"`{stage}` has arithmetic left untensorized, and the NPU has no scalar unit to run it: `{stmt}`.",
            f"Tensorize it with env.intrin(...), on operands in scratchpads. If this is a tail, pad the axis "
            f"to a multiple of {env.vector_size}.",
            where,
        )
    if isinstance(stmt, Allocate):
        if stmt.buffer.scope != "global" and scratchpad_of(stmt.buffer) not in env.scratchpads:
            scopes = ", ".join(PREFIX + name for name in env.scratchpads)
            raise TargetError(
                f"`{stage}` is in {stmt.buffer.scope} memory, which this NPU lacks.", f"Use {scopes}.", where
            )
    elif isinstance(stmt, Evaluate):
        _check_instruction(stmt, env)
    elif not isinstance(stmt, For | If | Intrinsic) or getattr(stmt, "kind", "") == "parallel":
        raise TargetError(
            f"the NPU cannot run `{str(stmt).splitlines()[0]}` in `{stage}`.",
            "It has one stream of instructions, with no threads: use plain loops, copies and env.intrin(...).",
            where,
        )
    if any(isinstance(node, Load) for node in nodes(expressions(stmt))):
        raise TargetError(
            f"data decides a loop, a branch or an address in `{stage}`, and the NPU's cannot read data.", "", where
        )


def _check_instruction(stmt: Evaluate, env: Environment) -> None:
    """A person's own intrinsic may issue any instruction, so the operands are checked here."""
    call = stmt.value
    name = call.name.removeprefix(PREFIX) if isinstance(call, Call) and call.name.startswith(PREFIX) else ""
    form = "fill" if name == "Memset" else INSTRUCTIONS[name].form if name in INSTRUCTIONS else "merge"
    if form == "merge":
        raise TargetError(
            f"`{call}` is not one of the NPU's instructions.", "Use env.intrin(...).", stmt.origin.location
        )
    views = [arg for arg in call.args if isinstance(arg, Window)]
    shapes = [[extent.hi for extent in view.shape] for view in views]
    count = {"fill": 1, "immediate": 2, "reversed": 2}.get(form, 3)
    fits = len(call.args) == count + (count < 3) and all(isinstance(arg, Window) for arg in call.args[:count])
    fits = fits and len(views) == count and all(scratchpad_of(view.source) and view.shape for view in views)
    if fits and form == "matrix":
        z, x, y = shapes
        fits = len(x) == len(y) == 2 and x[1] == y[0] and z == [x[0], y[1]] and max(x + y) <= env.matrix_size
    elif fits and form != "fill":
        fits = all(shape == shapes[0] for shape in shapes) and len(shapes[0]) == 1 and shapes[0][0] <= env.vector_size
    if not fits or any(view.source.dtype not in (env.dtype_n, env.dtype_w) for view in views):
        raise TargetError(
            f"the operands of `{call}` do not fit the NPU.",
            f"Pass the result and then the inputs, as whole buffers of {env.dtype_n} or {env.dtype_w} in scratchpads, "
            f"with at most {env.vector_size} elements in a vector and {env.matrix_size} along a matrix.",
            stmt.origin.location,
        )


def assign_addresses(body: Body, env: Environment) -> dict[Buffer, range]:
    """The bytes of each scratchpad buffer: the lowest that no buffer in use at the same time has."""
    rivals: dict[Buffer, set[Buffer]] = {}
    _find_rivals(body, set(), rivals)
    placed: dict[Buffer, range] = {}
    for stmt in walk(body):
        if isinstance(stmt, Allocate) and stmt.buffer in rivals and stmt.buffer not in placed:
            taken = {other: span for other, span in placed.items() if other in rivals[stmt.buffer]}
            placed[stmt.buffer] = _first_fit(stmt, taken, env)
    return placed


def bytes_used(addresses: Mapping[Buffer, range]) -> dict[str, int]:
    """How far into each scratchpad the buffers reach."""
    return {buffer.scope: span.stop for buffer, span in sorted(addresses.items(), key=lambda each: each[1].stop)}


def _find_rivals(body: Body, outside: set[Buffer], rivals: dict[Buffer, set[Buffer]]) -> None:
    """A buffer is in use from its allocation to the last statement beside it that touches it."""
    last_use = {buffer: at for at, stmt in enumerate(body) for used in accessed([stmt]) for buffer in used}
    live = set(outside)
    for at, stmt in enumerate(body):
        live = {buffer for buffer in live if buffer in outside or last_use.get(buffer, -1) >= at}
        if isinstance(stmt, Allocate) and scratchpad_of(stmt.buffer):
            rivals.setdefault(stmt.buffer, set()).update(other for other in live if other.scope == stmt.buffer.scope)
            for other in rivals[stmt.buffer]:
                rivals[other].add(stmt.buffer)
            live.add(stmt.buffer)
        _find_rivals(children(stmt), live, rivals)


def _first_fit(stmt: Allocate, others: Mapping[Buffer, range], env: Environment) -> range:
    buffer = stmt.buffer
    if not isinstance(buffer.bytes, Const):
        raise TargetError(
            f"`{buffer}` has a symbolic size, so it may not fit in {buffer.scope}.",
            "Split the output by a constant factor, and compute it there with compute_at.",
            stmt.origin.location,
        )
    need, capacity = int(buffer.bytes), env.scratchpads[scratchpad_of(buffer) or ""]
    start = 0
    for span in sorted(others.values(), key=lambda span: span.start):
        if start + need > span.start:
            start = max(start, -(-span.stop // ALIGNMENT) * ALIGNMENT)
    if start + need > capacity:
        beside = "".join(f", beside `{other.name}` ({len(span):,})" for other, span in others.items())
        raise LimitError(
            f"the scratchpad {buffer.scope} is overfull: it holds {capacity:,} bytes, "
            f"and `{buffer.name}` needs {need:,}{beside}.",
            f"Work a tile at a time: split the output, and put `{stmt.origin.stage}` inside it with compute_at. "
            "Or use another scratchpad.",
            stmt.origin.location,
        )
    return range(start, start + need)
