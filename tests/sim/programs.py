"""Small programs whose faults and counts can be worked out by hand."""

import numpy as np

import tekit
from tekit import ir, te, tir


def by_hand(write, size=8, dtype="float32"):
    """The program of `write(ib, A, B)`, where A and B each have `size` elements."""
    A = te.placeholder((size,), dtype, name="A")

    def body(ins, outs):
        ib = tir.ir_builder.create()
        write(ib, ib.buffer_ptr(ins[0]), ib.buffer_ptr(outs[0]))
        return ib.get()

    B = te.extern((size,), [A], body, name="B", dtype=dtype)
    return tekit.lower(te.create_schedule(B.op), [A, B])


def launch(ib, tag, extent):
    axis = te.thread_axis(tag)
    ib.scope_attr(axis, "thread_extent", extent)
    return axis.var


def run(program, a):
    b = np.full_like(a, 77)
    tekit.build(program, target="sim")(a, b)
    return b


def without(program, unwanted):
    return ir.transform(program, lambda stmt: () if stmt is unwanted else None)


def bind(stage, **axes):
    tags = {"bx": "blockIdx.x", "by": "blockIdx.y", "tx": "threadIdx.x", "ty": "threadIdx.y"}
    for short, axis in axes.items():
        stage.bind(axis, te.thread_axis(tags[short]))


def transpose(n=64, shared=True, aligned=False):
    """A warp takes 32 elements of a row of B, so of a column of A."""
    A = te.placeholder((n, n), name="A")
    B = te.compute((n, n), lambda i, j: A[j, i], name="B")
    s = te.create_schedule(B.op)
    tile = s.cache_read(A, "shared", [B]) if shared else None
    by, bx, ty, tx = s[B].tile(*B.op.axis, 32, 32)
    bind(s[B], by=by, bx=bx, ty=ty, tx=tx)
    if shared:
        s[tile].compute_at(s[B], bx)
        bind(s[tile], ty=tile.op.axis[0], tx=tile.op.axis[1])
    if aligned:
        s[tile].storage_align(tile.op.axis[0], 32, 1)
    return s, [A, B]


def product(n, m, depth):
    A, B = te.placeholder((n, depth), name="A"), te.placeholder((depth, m), name="B")
    k = te.reduce_axis((0, depth), "k")
    C = te.compute((n, m), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")
    return te.create_schedule(C.op), [A, B, C]


def gpu_product(n, m, depth, tile=8, shared=True):
    s, (A, B, C) = product(n, m, depth)
    sums = s.cache_write(C, "local")
    copies = [s.cache_read(tensor, "shared", [sums]) for tensor in (A, B) if shared]
    by, bx, ty, tx = s[C].tile(*C.op.axis, tile, tile)
    bind(s[C], by=by, bx=bx, ty=ty, tx=tx)
    s[sums].compute_at(s[C], tx)
    slab, _ = s[sums].split(s[sums].op.reduce_axis[0], tile)
    for copy in copies:
        s[copy].compute_at(s[sums], slab)
        bind(s[copy], ty=copy.op.axis[0], tx=copy.op.axis[1])
    return s, [A, B, C]


def texture_walk(down, side=32):
    """One thread reads each texel of an image once: along its rows, or down its columns."""
    A = te.placeholder((side, side, 4), name="A")
    B = te.compute(A.shape, lambda y, x, lane: A[y, x, lane] + 1, name="B")
    s = te.create_schedule(B.op)
    image = s.cache_read(A, "global.texture", [B])
    bind(s[image], bx=image.op.axis[0], tx=image.op.axis[1])
    s[image].vectorize(image.op.axis[2])
    y, x, lane = B.op.axis
    first, second = (x, y) if down else (y, x)
    block, first = s[B].split(first, nparts=1)
    s[B].reorder(block, first, second, lane)
    bind(s[B], bx=block)
    s[B].vectorize(lane)
    return s, [A, B]
