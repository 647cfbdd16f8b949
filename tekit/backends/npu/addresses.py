"""Give each scratchpad buffer an address. Buffers that are never live at once may overlap."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import takewhile

from tekit.analysis.liveness import interference
from tekit.backends.npu.checks import scratchpad_of
from tekit.backends.npu.hardware import NpuHardware
from tekit.backends.npu.instructions import PREFIX
from tekit.errors import LimitError, TargetError
from tekit.ir.expr import Const
from tekit.ir.stmt import Allocate, Body, Buffer
from tekit.ir.visit import walk

ALIGNMENT = 16  # bytes; dependences are tracked in pieces of this size too

Neighbours = Mapping[Buffer, Sequence[Buffer]]  # for each buffer, those in its scratchpad that are live while it is


def assign_addresses(body: Body, env: NpuHardware) -> dict[Buffer, range]:
    """The bytes of each scratchpad buffer: the lowest that no buffer which is live at the same time has."""
    allocations = {
        stmt.buffer: stmt for stmt in walk(body) if isinstance(stmt, Allocate) and scratchpad_of(stmt.buffer)
    }
    neighbours = {
        buffer: [other for other in others if other.scope == buffer.scope]
        for buffer, others in interference(body, allocations).items()
    }
    sizes = {buffer: _size(stmt) for buffer, stmt in allocations.items()}
    placed = _first_fit(sizes, neighbours)
    if overfull := _overflowing(placed, env):
        raise _overfull(overfull[0], allocations, neighbours, env)
    return placed


def bytes_used(addresses: Mapping[Buffer, range]) -> dict[str, int]:
    """How far into each scratchpad the buffers reach."""
    return {buffer.scope: span.stop for buffer, span in sorted(addresses.items(), key=lambda each: each[1].stop)}


def _size(stmt: Allocate) -> int:
    buffer = stmt.buffer
    if not isinstance(buffer.bytes, Const):
        raise TargetError(
            f"`{buffer}` has a symbolic size, so it may not fit in {buffer.scope}.",
            "Split the output by a constant factor, and compute it there with compute_at.",
            stmt.origin.location,
        )
    return int(buffer.bytes)


def _first_fit(sizes: Mapping[Buffer, int], neighbours: Neighbours) -> dict[Buffer, range]:
    placed: dict[Buffer, range] = {}
    for buffer, need in sizes.items():
        start = 0
        taken = [placed[other] for other in neighbours[buffer] if other in placed]
        for span in sorted(taken, key=lambda span: span.start):
            if start + need > span.start:
                start = max(start, -(-span.stop // ALIGNMENT) * ALIGNMENT)
        placed[buffer] = range(start, start + need)
    return placed


def _capacity(buffer: Buffer, env: NpuHardware) -> int:
    return env.scratchpads[buffer.scope.removeprefix(PREFIX)]


def _overflowing(placed: Mapping[Buffer, range], env: NpuHardware) -> list[Buffer]:
    return [buffer for buffer, span in placed.items() if span.stop > _capacity(buffer, env)]


def _overfull(
    buffer: Buffer, allocations: Mapping[Buffer, Allocate], neighbours: Neighbours, env: NpuHardware
) -> LimitError:
    """The refusal of the first buffer that does not fit. It offers to do without `double_buffer` if that is enough."""
    earlier = list(takewhile(lambda other: other is not buffer, allocations))
    doubled = [
        each
        for each, stmt in allocations.items()
        if any(step.primitive == "double_buffer" for step in stmt.origin.steps)
        and len(each.shape) > each.tensor.ndim  # at a loop that runs once, it has no second half
    ]

    def need(each: Buffer) -> str:
        size = int(each.bytes)
        return f"{size:,}, which is {size // 2:,} doubled by `double_buffer`" if each in doubled else f"{size:,}"

    beside = "".join(f", beside `{other.name}` ({need(other)})" for other in earlier if other in neighbours[buffer])
    origin = allocations[buffer].origin
    is_attached = any(step.primitive == "compute_at" for step in origin.steps)
    remedy = (
        f"Make the tiles of `{origin.stage}` smaller, or use another scratchpad."
        if is_attached
        else f"Work a tile at a time: split the output, and put `{origin.stage}` inside it with compute_at. "
        "Or use another scratchpad."
    )
    halved = {each: int(each.bytes) // (2 if each in doubled else 1) for each in allocations}
    if all(each.scope != buffer.scope for each in _overflowing(_first_fit(halved, neighbours), env)):
        remedy = f"It fits without `double_buffer`. To keep that: {remedy[0].lower()}{remedy[1:]}"
    return LimitError(
        f"the scratchpad {buffer.scope} is overfull: it holds {_capacity(buffer, env):,} bytes, "
        f"and `{buffer.name}` needs {need(buffer)}{beside}.",
        remedy,
        origin.location,
    )
