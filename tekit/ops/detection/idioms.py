"""Pieces of hand-written IR that sorting and suppression share."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from tekit import te
from tekit.dsl.ir_builder import BufferVar, IRBuilder
from tekit.ops.aliases import Extent, Scalar
from tekit.tir import PrimExpr


def clamp(value: PrimExpr, low: Extent, high: Extent) -> PrimExpr:
    """`value`, held between `low` and `high`."""
    result: PrimExpr = te.min(te.max(value, low), high)
    return result


def read_index(ib: IRBuilder, name: str, value: PrimExpr, most: Extent | None = None) -> PrimExpr:
    """An integer from memory, as an index. Held to [0, `most`], it proves the accesses that use it safe."""
    if most is None:
        return ib.let(name, value.astype("index"))
    return ib.let(name, clamp(read_index(ib, f"{name}.read", value), 0, most))


def variable(ib: IRBuilder, name: str, dtype: str, value: Scalar) -> BufferVar:
    """One number that can be assigned to, as `variable[0]`."""
    cell = ib.allocate(dtype, 1, name, "local")
    cell[0] = value
    return cell


@contextmanager
def in_vectors(ib: IRBuilder, begin: Extent, end: Extent, lanes: int) -> Iterator[tuple[PrimExpr, PrimExpr]]:
    """Loop over each (block, lane) of the whole blocks of `lanes` that hold the places from `begin` to below `end`."""
    with (
        ib.for_range(begin // lanes, te.ceildiv(end, lanes), "block") as block,
        ib.for_range(0, lanes, "lane", kind="vectorize") as lane,
    ):
        yield block, lane


def counting_sort(
    ib: IRBuilder,
    starts: BufferVar,
    buckets: Extent,
    count: PrimExpr,
    bucket_of: Callable[[PrimExpr], PrimExpr],
    place: Callable[[PrimExpr, PrimExpr], None],
) -> None:
    """Call `place(i, slot)` for each `i` below `count`, with slots that group them by bucket and keep their order.

    Afterwards, bucket `b` has the slots from `starts[b]` to below `starts[b + 1]`.
    """
    with ib.for_range(0, buckets + 1, "bucket") as bucket:
        starts[bucket] = 0
    with ib.for_range(0, count, "i") as i:
        starts[read_index(ib, "bucket", bucket_of(i))] += 1
    total = variable(ib, "total", "int32", 0)
    with ib.for_range(0, buckets + 1, "bucket") as bucket:
        total[0] += starts[bucket]
        starts[bucket] = total[0]
    with ib.for_range(0, count, "back") as back:
        bucket = read_index(ib, "bucket", bucket_of(count - 1 - back))
        slot = read_index(ib, "slot", starts[bucket] - 1)
        starts[bucket] = slot
        with ib.if_scope(te.all(slot >= 0, slot < count)):  # always so, but this proves it for every use
            place(count - 1 - back, slot)


@contextmanager
def kernel(ib: IRBuilder, rows: Extent, length: Extent, threads: int) -> Iterator[tuple[PrimExpr, PrimExpr]]:
    """A GPU kernel with a thread for each (row, i). `length` is rounded up to whole blocks, so guard `i`."""
    blocks = te.ceildiv(length, threads)
    with ib.new_scope():
        block, thread = te.thread_axis("blockIdx.x"), te.thread_axis("threadIdx.x")
        ib.scope_attr(block, "thread_extent", rows * blocks)
        ib.scope_attr(thread, "thread_extent", threads)
        per_row = te.max(blocks, 1)
        yield block // per_row, block % per_row * threads + thread
