"""Give each scratchpad buffer an address. Buffers that are never live at once may overlap."""

from __future__ import annotations

from collections.abc import Mapping

from tekit.analysis.liveness import interference
from tekit.backends.npu.checks import scratchpad_of
from tekit.backends.npu.hardware import NpuHardware
from tekit.backends.npu.instructions import PREFIX
from tekit.errors import LimitError, TargetError
from tekit.ir.expr import Const
from tekit.ir.stmt import Allocate, Body, Buffer
from tekit.ir.visit import walk

ALIGNMENT = 16  # bytes; dependences are tracked in pieces of this size too


def assign_addresses(body: Body, env: NpuHardware) -> dict[Buffer, range]:
    """The bytes of each scratchpad buffer: the lowest that no buffer which is live at the same time has."""
    allocations = {
        stmt.buffer: stmt for stmt in walk(body) if isinstance(stmt, Allocate) and scratchpad_of(stmt.buffer)
    }
    interferes_with = interference(body, allocations)
    placed: dict[Buffer, range] = {}
    for buffer, stmt in allocations.items():
        neighbours = [other for other in placed if other in interferes_with[buffer] and other.scope == buffer.scope]
        placed[buffer] = _first_fit(stmt, {other: placed[other] for other in neighbours}, env)
    return placed


def bytes_used(addresses: Mapping[Buffer, range]) -> dict[str, int]:
    """How far into each scratchpad the buffers reach."""
    return {buffer.scope: span.stop for buffer, span in sorted(addresses.items(), key=lambda each: each[1].stop)}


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
