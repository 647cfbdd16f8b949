"""From lowered IR to the NPU's: copies become DMA, fills become Memset, and each buffer gets an address.

for ax0 in range(64): A.npu.buffer0[ax0] = A[ax0]        npu.DMA(window(A.npu.buffer0...), window(A...))
"""

from __future__ import annotations

from collections.abc import Mapping

from tekit.backends.npu.hardware import NpuHardware
from tekit.backends.npu.instructions import INSTRUCTIONS, PREFIX
from tekit.dsl.buffers import call_packed, window
from tekit.errors import LimitError, TargetError
from tekit.ir.expr import Call, Const, Expr, Load, Window
from tekit.ir.rewrite import nodes
from tekit.ir.stmt import Allocate, Body, Buffer, Evaluate, For, If, Intrinsic, Stmt, Store
from tekit.ir.visit import accessed, children, expressions, guarded, map_bodies, walk
from tekit.lowering.copies import Copy, find_copy
from tekit.lowering.operands import Indices, Operand

ALIGNMENT = 16  # bytes; dependences are tracked in pieces of this size too
# For each form of instruction, which of its operands are windows. The others are numbers.
_IS_WINDOW = {
    "fill": (True, False),
    "immediate": (True, True, False),
    "reversed": (True, True, False),
    "vectors": (True, True, True),
    "matrix": (True, True, True),
}


def scratchpad_of(buffer: Buffer) -> str | None:
    return buffer.scope.removeprefix(PREFIX) if buffer.scope.startswith(PREFIX) else None


def to_instructions(body: Body, env: NpuHardware) -> Body:
    """`body` as loops, conditions and allocations around instructions, or the reason why the NPU cannot run it."""
    result: list[Stmt] = []
    for stmt in body:
        if isinstance(stmt, For | If | Store) and (copy := _dma_for(stmt)):
            result += guarded(copy.condition, (Evaluate(_transfer(copy), origin=stmt.origin),), stmt.origin)
            continue
        _check(stmt, env)
        result.append(map_bodies(stmt, lambda inner: to_instructions(inner, env)))
    return tuple(result)


def _is_parallel(stmt: Stmt) -> bool:
    return isinstance(stmt, For) and stmt.kind == "parallel"


def _dma_for(stmt: Stmt) -> Copy | None:
    copy = find_copy((stmt,))
    if isinstance(copy, str) or _is_parallel(stmt):
        return None
    source, target = copy.source, copy.target
    parts = [*target.start, *copy.shape, *copy.before, *copy.after, copy.condition]
    if source:
        converts = source.buffer.dtype != target.buffer.dtype
        may_overlap = source.buffer is target.buffer and bool(children(stmt))
        if converts or may_overlap:
            return None
        parts += source.start
    return None if any(part.reads for part in parts) else copy


def _transfer(copy: Copy) -> Expr:
    def view(operand: Operand, shape: Indices, access: str) -> Window:
        return window(operand.buffer, operand.offset, shape, operand.strides, access)

    target = view(copy.target, copy.shape, "w")
    if copy.source is None:
        return call_packed(f"{PREFIX}Memset", target, copy.pad_value)
    padding = [] if copy.pad_value is None else [copy.pad_value, *copy.before]
    return call_packed(f"{PREFIX}DMA", target, view(copy.source, copy.source_shape, "r"), *padding)


def _check(stmt: Stmt, env: NpuHardware) -> None:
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
    elif not isinstance(stmt, For | If | Intrinsic) or _is_parallel(stmt):
        raise TargetError(
            f"the NPU cannot run `{str(stmt).splitlines()[0]}` in `{stage}`.",
            "It has one stream of instructions, with no threads: use plain loops, copies and env.intrin(...).",
            where,
        )
    if any(isinstance(node, Load) for node in nodes(expressions(stmt))):
        raise TargetError(
            f"data decides a loop, a branch or an address in `{stage}`, and the NPU's cannot read data.", "", where
        )


def _check_instruction(stmt: Evaluate, env: NpuHardware) -> None:
    """A person's own intrinsic may issue any instruction, so the operands are checked here."""
    call = stmt.value
    form = _form_of(call)
    if form is None:
        raise TargetError(
            f"`{call}` is not one of the NPU's instructions.", "Use env.intrin(...).", stmt.origin.location
        )
    if not _operands_fit(form, call.args, env):
        raise TargetError(
            f"the operands of `{call}` do not fit the NPU.",
            f"Pass the result and then the inputs, as whole buffers of {env.dtype_n} or {env.dtype_w} in scratchpads, "
            f"with at most {env.vector_size} elements in a vector and {env.matrix_size} along a matrix.",
            stmt.origin.location,
        )


def _form_of(call: Expr) -> str | None:
    """The form of the instruction that `call` issues, if it is one. A merge is only a name for other instructions."""
    if not isinstance(call, Call) or not call.name.startswith(PREFIX):
        return None
    name = call.name.removeprefix(PREFIX)
    if name == "Memset":
        return "fill"
    if name not in INSTRUCTIONS or INSTRUCTIONS[name].form == "merge":
        return None
    return INSTRUCTIONS[name].form


def _operands_fit(form: str, operands: tuple[Expr, ...], env: NpuHardware) -> bool:
    windows = [operand for operand in operands if isinstance(operand, Window)]
    if tuple(isinstance(operand, Window) for operand in operands) != _IS_WINDOW[form]:
        return False
    for each in windows:
        if not scratchpad_of(each.source) or not each.shape or each.source.dtype not in (env.dtype_n, env.dtype_w):
            return False
    shapes = [[extent.hi for extent in each.shape] for each in windows]
    if form == "fill":
        return True
    if form == "matrix":
        z, x, y = shapes
        is_product = len(x) == len(y) == 2 and x[1] == y[0] and z == [x[0], y[1]]
        return is_product and max(x + y) <= env.matrix_size
    result = shapes[0]
    return len(result) == 1 and result[0] <= env.vector_size and all(shape == result for shape in shapes)


def assign_addresses(body: Body, env: NpuHardware) -> dict[Buffer, range]:
    """The bytes of each scratchpad buffer: the lowest that no buffer which is live at the same time has."""
    interference: dict[Buffer, set[Buffer]] = {}
    _find_interference(body, set(), interference)
    placed: dict[Buffer, range] = {}
    for stmt in walk(body):
        if isinstance(stmt, Allocate) and stmt.buffer in interference and stmt.buffer not in placed:
            taken = {other: span for other, span in placed.items() if other in interference[stmt.buffer]}
            placed[stmt.buffer] = _first_fit(stmt, taken, env)
    return placed


def bytes_used(addresses: Mapping[Buffer, range]) -> dict[str, int]:
    """How far into each scratchpad the buffers reach."""
    return {buffer.scope: span.stop for buffer, span in sorted(addresses.items(), key=lambda each: each[1].stop)}


def _find_interference(body: Body, outside: set[Buffer], interference: dict[Buffer, set[Buffer]]) -> None:
    """Fill in the interference graph, which joins buffers of one scratchpad that are live at the same time.

    A buffer is live from its allocation to its last use in the same body. Those live `outside` are so throughout.
    """
    last_use = {buffer: at for at, stmt in enumerate(body) for used in accessed([stmt]) for buffer in used}
    live = set(outside)
    for at, stmt in enumerate(body):
        live = {buffer for buffer in live if buffer in outside or last_use.get(buffer, -1) >= at}
        if isinstance(stmt, Allocate) and scratchpad_of(stmt.buffer):
            neighbours = interference.setdefault(stmt.buffer, set())
            neighbours.update(other for other in live if other.scope == stmt.buffer.scope)
            for other in neighbours:
                interference[other].add(stmt.buffer)
            live.add(stmt.buffer)
        _find_interference(children(stmt), live, interference)


def _first_fit(stmt: Allocate, others: Mapping[Buffer, range], env: NpuHardware) -> range:
    buffer = stmt.buffer
    if not isinstance(buffer.bytes, Const):
        raise TargetError(
            f"`{buffer}` has a symbolic size, so it may not fit in {buffer.scope}.",
            "Split the output by a constant factor, and compute it there with compute_at.",
            stmt.origin.location,
        )
    need = int(buffer.bytes)
    capacity = env.scratchpads[buffer.scope.removeprefix(PREFIX)]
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
