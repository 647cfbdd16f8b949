"""Rough measures of a body: how much code it is written out to, and how much of that runs."""

from __future__ import annotations

from tekit.errors import LimitError
from tekit.ir.dtypes import BITS, BOOL, INDEX
from tekit.ir.expr import Call
from tekit.ir.rewrite import nodes
from tekit.ir.stmt import UNROLLED_KINDS, Body, For, Store
from tekit.ir.visit import NESTING, all_nodes, children, expressions, walk

MAX_UNROLLED = 16_384
# What a loop costs to compile, in instructions. A scalar one costs more, since LLVM vectorises and unrolls it.
_LOOP, _SCALAR_LOOP = 20, 150
_PER_STORE = 4  # instructions
_LONG = 1024  # steps; any longer loop counts as this long


def code_size(body: Body) -> int:
    """About how many instructions `body` is written out to."""
    total = 0
    for stmt in body:
        copies = int(stmt.extent) if isinstance(stmt, For) and stmt.kind in UNROLLED_KINDS else 1
        if isinstance(stmt, For) and stmt.kind in ("serial", "parallel"):
            total += _SCALAR_LOOP if any(isinstance(each, Store) for each in stmt.body) else _LOOP
        own = len([node for node in nodes(expressions(stmt)) if node.reads])
        # Most of a long expression is shared with the copies beside it.
        total += 1 + min(own, 24 + own // 4) + copies * code_size(children(stmt))
    return total


def instructions_run(body: Body) -> float:
    """About how many instructions run when `body` does."""
    total = 0.0
    for stmt in body:
        steps = stmt.extent.hi if isinstance(stmt, For) and stmt.kind != "vectorized" else 1
        total += _PER_STORE if isinstance(stmt, Store) else min(steps, _LONG) * instructions_run(children(stmt))
    return total


def has_rolled_loop(body: Body) -> bool:
    """Whether a loop in `body` stays a loop in the machine code."""
    return any(isinstance(stmt, For) and stmt.kind in ("serial", "parallel") for stmt in walk(body))


def lanes_per_register(loop: For, vector_bytes: int) -> int:
    """How many of the widest values that a vectorized loop computes fill a register. float16 is computed as float32."""
    used = all_nodes(loop.body)
    if any(type(node) is Call for node in used):
        return 1
    types = [node.type for node in used if loop.var in node.free and node.type != INDEX]
    types += [stmt.buffer.dtype for stmt in walk(loop.body) if isinstance(stmt, Store)]
    return vector_bytes * 8 // max([32 if type == "float16" else BITS[type] for type in types or [BOOL]])


def unrolled_size_is_bounded(body: Body) -> int:
    """Refuse loops that would expand past the limit; return how many statements `body` expands to."""
    total = 0
    for stmt in body:
        count = unrolled_size_is_bounded(children(stmt)) if isinstance(stmt, NESTING) else 1
        if isinstance(stmt, For) and stmt.kind in UNROLLED_KINDS:
            count *= int(stmt.extent)
            if count > MAX_UNROLLED:
                raise LimitError(
                    f"unrolling `{stmt.var.name}` of `{stmt.origin.stage}` makes {count:,} statements, "
                    f"past tekit's limit of {MAX_UNROLLED:,}.",
                    "Split the loop, and unroll only a short inner part.",
                    stmt.origin.location,
                )
        total += count
    return total
