"""Random tilings of small operators under intrinsics with real bodies: many match, and many nearly do."""

import contextlib

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tekit import te, tir
from tekit.ir.rewrite import substituter
from tests.fuzz.pipelines import Draw, Pipeline, fixed, plus
from tests.fuzz.schedules import legal_sites, pick, shuffled


def intrinsic_for(rng, op, scalars=None):
    """An intrinsic whose body is its own rule in hand-written loops, through randomly strict buffers."""
    binds = {
        tensor: tir.decl_buffer(
            tensor.shape,
            tensor.dtype,
            tensor.name,
            strides=None if rng.random() < 0.08 else [te.var("stride") for _ in tensor.shape],
            offset_factor=2 if rng.random() < 0.05 else 1,
        )
        for tensor in (*op.input_tensors, op.output(0))
    }

    def loops(axes, value):
        ib = tir.ir_builder.create()
        with contextlib.ExitStack() as stack:
            at = {axis.var: stack.enter_context(ib.for_range(0, axis.dom.extent, axis.name)) for axis in axes}
            place = [at[axis.var] for axis in op.axis]
            rule = substituter(at, lambda load, indices: binds[load.source].vload(indices))
            ib.emit(binds[op.output(0)].vstore(place, value(rule, binds[op.output(0)].vload(place))))
        return ib.get()

    def bodies(ins, outs):
        if not op.reduce_axis:
            return loops(op.axis, lambda rule, old: rule(op.body[0]))
        reset = loops(op.axis, lambda rule, old: 0)
        update = loops(op.axis + op.reduce_axis, lambda rule, old: old + rule(op.body[0].source[0]))
        whole = tir.stmt_seq(reset, update)
        return pick(rng, [(whole, reset, update), (None, reset, update), (whole, None, update)] * 2 + [whole])

    return te.decl_tensor_intrin(op, bodies, "unit", binds, scalars)


def scaled_sum(d, tile):
    h, w = d.size(9, 3), d.size(12, 3)
    (A, a), (B, b), (S, scale) = (
        d.tensor("A", h, plus(w, int(d.rng.integers(2)))),
        d.tensor("B", w, h),
        d.tensor("S", h),
    )
    C = te.compute((h[0], w[0]), lambda i, j: B[j, i] * S[0] + A[i, j], "C")
    shape, factor = [tile(), tile()], te.var("factor", "float32")
    x, y = te.placeholder(shape, name="x"), te.placeholder(shape, name="y")
    z = te.compute(shape, lambda p, q: x[p, q] + factor * y[p, q], "z")
    return C, b.T * scale[0] + a[:, : w[1]], z, [factor]


def matmul(d, tile):
    m, n, depth = d.size(9, 3), d.size(9, 3), d.size(9, 3)
    (A, a), (B, b), (S, start) = d.tensor("A", m, depth), d.tensor("B", depth, n), d.tensor("S", n)
    k, started = te.reduce_axis((0, depth[0]), "k"), d.rng.random() < 0.2
    C = te.compute((m[0], n[0]), lambda i, j: te.sum(B[k, j] * A[i, k], axis=k, init=S[j] if started else None), "C")
    rows, columns, r = tile(), tile(), te.reduce_axis((0, tile()), "r")
    x, y = te.placeholder((rows, r.dom.extent), name="x"), te.placeholder((columns, r.dom.extent), name="y")
    return (
        C,
        a @ b + start * started,
        te.compute((rows, columns), lambda p, q: te.sum(x[p, r] * y[q, r], axis=r), "z"),
        None,
    )


def row_filter(d, tile):
    h, w = d.size(5), d.size(12)
    (A, a), (W, weights) = d.tensor("A", h, plus(w, 2)), d.tensor("W", fixed(3))
    k = te.reduce_axis((0, 3), "k")
    C = te.compute((h[0], w[0]), lambda i, j: te.sum(A[i, j + k] * W[k], axis=k), "C")
    width, r = tile(), te.reduce_axis((0, tile()), "r")
    x, y = te.placeholder((width + r.dom.extent + 5,), name="x"), te.placeholder((r.dom.extent,), name="y")
    z = te.compute((1, width), lambda _, q: te.sum(x[q + r] * y[r], axis=r), "z")
    return C, sliding_window_view(a, 3, 1) @ weights, z, None


def tensorized(rng):
    """A pipeline, and a schedule whose one tensorized stage may or may not match."""
    draw = Draw(rng, rng.random() < 0.2, "float32")
    C, right, z, scalars = pick(rng, [scaled_sum, matmul, row_filter])(draw, lambda: int(pick(rng, [1, 2, 2, 3, 4])))
    s = te.create_schedule(C.op)
    cached = s.cache_write(C, "local") if rng.random() < 0.25 else None
    stage = s[C if cached is None else cached]
    spatial, sizes = list(stage.op.axis), [int(axis.dom.extent) for axis in z.op.axis + z.op.reduce_axis]
    if sizes[0] == 1 and rng.random() < 0.7:
        spatial = [stage.fuse(*spatial)]
    axes = [*spatial, *stage.op.reduce_axis]
    parts = [
        stage.split(axis, size + (rng.random() < 0.04)) for axis, size in zip(axes, sizes[-len(axes) :], strict=True)
    ]
    outer, inner = (shuffled(rng, side) for side in zip(*parts, strict=True))
    stage.reorder(*outer, *inner)
    if rng.random() < 0.2:
        inner[-1:] = stage.split(inner[-1], 2)
    if rng.random() < 0.3 and not inner[-1].is_reduction and len(inner) > 1:
        stage.vectorize(inner[-1])
    stage.tensorize(inner[0], intrinsic_for(rng, z.op, scalars))
    if cached is not None and rng.random() < 0.5:
        stage.compute_at(s[C], s[C].split(C.op.axis[0], 4)[0])
    if cached is None and not draw.symbolic and rng.random() < 0.3:
        spread = [axis for axis in outer if not axis.is_reduction]
        for axis, tag in zip(
            spread, pick(rng, [["blockIdx.x", "threadIdx.x"], ["vthread", "blockIdx.y"]]), strict=False
        ):
            stage.bind(axis, te.thread_axis(tag))
    elif rng.random() < 0.4:
        copy = s[s.cache_read(pick(rng, stage.op.input_tensors), "local", [stage.op])]
        sites = [site for site in legal_sites(s, copy) if site[1] not in inner]
        if sites and rng.random() < 0.8:
            copy.compute_at(*pick(rng, sites))
    return Pipeline(draw.inputs, {C: right.astype(np.float32)}, draw.symbolic), s, stage
