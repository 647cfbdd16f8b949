"""A reduction shared among threads: each reduces its own part, then pairs merge through shared memory.

B[i] += A[i, k], k on 4 threads       B.part = A[i, threadIdx.x];  B.parts[threadIdx.x] = B.part
                                      threads 0 and 1 add in 2 and 3;  thread 0 adds in 1;  B[i] = B.parts[0]
"""

from __future__ import annotations

from tekit.dsl.associativity import Regrouping, regrouping
from tekit.ir import index, values
from tekit.ir.expr import Expr
from tekit.ir.index import ONE, ZERO
from tekit.ir.stmt import Allocate, Barrier, Body, Buffer, Stmt
from tekit.lowering import threads
from tekit.lowering.plan import Plan, repeats_in_kernel
from tekit.lowering.writer import StageWriter, Target


def is_cross_thread(plan: Plan) -> bool:
    return any(loop.tag and loop.axis.is_reduction and loop.var is not None for loop in plan.loops)


def _scratch(writer: StageWriter, suffix: str, scope: str, sides: list[tuple[Expr, Expr]]) -> list[Target]:
    indices, shape = tuple(at for at, _ in sides), tuple(extent for _, extent in sides)
    return [(Buffer(f"{buffer.name}.{suffix}", buffer.dtype, shape, scope), indices) for buffer, _ in writer.targets]


def reduce_across_threads(writer: StageWriter) -> Body:
    """The statements that stand at the stage's outermost reduction loop."""
    plan = writer.plan
    reduce = plan.reduction
    assert reduce is not None
    inner = plan.loops[plan.first_reduction :]
    spatial = [loop for loop in inner if not loop.axis.is_reduction]
    held = [loop for loop in spatial if loop.is_written] + writer.sunk_loops()
    part = _scratch(writer, "part", "local", [(loop.value, loop.extent) for loop in held])
    # Threads beyond a tail hold the identity, so all can join in the merge, and reach its barriers.
    reducers = regrouping(reduce.combiner)
    clear = writer.nest(spatial, writer.sink((writer.assign(part, reducers.within.identity_element), [])), main=False)
    gather = writer.nest(inner, writer.sink(writer.update(part, plan.spatial_guards)))
    repeats = bool(held) or bool(repeats_in_kernel(plan.path[: -len(inner)]))
    allocations, merge = _merge(writer, part, reducers, repeats)
    merged = writer.nest(spatial, writer.sink((merge, []), as_vector=False), main=False)
    own = tuple(Allocate(buffer, origin=writer.origin) for buffer, _ in part)
    return own + allocations + clear[0] + writer.guard(*gather) + merged[0]


def _merge(writer: StageWriter, part: list[Target], reducers: Regrouping, repeats: bool) -> tuple[Body, Body]:
    plan = writer.plan
    reduce = plan.reduction
    assert reduce is not None and plan.grid is not None
    tags = {loop.tag for loop in plan.loops if loop.axis.is_reduction}
    block = [thread for thread in reversed(list(plan.grid)) if not thread.is_block]
    rank: Expr = ZERO
    width = 1
    for thread in block:
        if thread.tag in tags and thread.extent is not ONE:
            rank, width = index.add(index.mul(rank, thread.extent), thread.var), width * int(thread.extent)
    groups = [(each.var, each.extent) for each in block if each.tag not in tags and each.extent is not ONE]
    parts = _scratch(writer, "parts", "shared", [*groups, (rank, index.number(width))])

    def read(position: Expr) -> list[Expr]:
        return [values.load(buffer, (*indices[:-1], position)) for buffer, indices in parts]

    barrier = Barrier(origin=writer.origin)
    body: list[Stmt] = [barrier] if repeats else []  # the last round's result may still be being read
    body += [*writer.assign(parts, [values.load(*each) for each in part]), barrier]
    while width > 1:
        half = 1 << (width - 1).bit_length() - 1
        pair = writer.assign(parts, reducers.between(read(rank), read(index.shift(rank, half))))
        body += [*writer.guard(pair, [index.less(rank, index.number(width - half))]), barrier]
        width = half
    total = read(ZERO)
    if reduce.init or reducers.within is not reduce.combiner:
        total = reducers.between(writer.start(), total)
    chosen = threads.writers(plan, alone=not plan.stage.store_predicate)
    body += writer.guard(writer.assign(writer.targets, total), plan.spatial_guards + chosen)
    return tuple(Allocate(buffer, origin=writer.origin) for buffer, _ in parts), tuple(body)
