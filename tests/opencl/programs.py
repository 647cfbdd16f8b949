"""Small GPU programs and the plumbing that the GPU's tests share."""

import numpy as np

import tekit
from tekit import ir, te, tir


def bind(stage, **axes):
    """For example bind(stage, block_x=i, thread_x=j)."""
    for name, axis in axes.items():
        stage.bind(axis, te.thread_axis(name.replace("_", "Idx.")))


def whole_numbers(*shape, dtype="float32"):
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(dtype)


def run(target, s, args, *inputs, shape=None):
    out = np.full([int(side) for side in args[-1].shape] if shape is None else shape, 77, args[-1].dtype)
    tekit.build(s, args, target)(*inputs, out)
    return out


def by_hand(inputs, shape, dtype, write):
    """The schedule and arguments of `write(ib, *inputs, output)`."""

    def body(ins, outs):
        ib = tir.ir_builder.create()
        write(ib, *map(ib.buffer_ptr, [*ins, *outs]))
        return ib.get()

    out = te.extern(shape, inputs, body, dtype=dtype, name="Mine")
    return te.create_schedule(out.op), [*inputs, out]


def threads(ib, count, tag="threadIdx.x"):
    thread = te.thread_axis(tag)
    ib.scope_attr(thread, "thread_extent", count)
    return thread.var


def mirrored(rows=3, columns=16):
    """Each thread reads from shared memory what another one fetched."""
    A = te.placeholder((rows, columns), name="A")
    B = te.compute(A.shape, lambda i, j: A[i, columns - 1 - j] * 2, name="B")
    s = te.create_schedule(B.op)
    cache = s.cache_read(A, "shared", [B])
    bind(s[B], block_x=B.op.axis[0], thread_x=B.op.axis[1])
    s[cache].compute_at(s[B], B.op.axis[0])
    bind(s[cache], thread_x=cache.op.axis[1])
    return s, [A, B]


def without_barriers(program):
    return ir.transform(program, lambda stmt: () if isinstance(stmt, ir.Barrier) else None)
