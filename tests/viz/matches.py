"""Tensorized schedules for the matcher's tests."""

from tekit import te, tir


def opaque(result, name="unit", strided=True, bodies=None, **options):
    """An intrinsic for `result` whose body is a bare call."""
    binds = {
        each: tir.decl_buffer(
            each.shape, each.dtype, each.name, strides=[te.var() for _ in each.shape] if strided else None, **options
        )
        for each in (*result.op.input_tensors, result)
    }
    return te.decl_tensor_intrin(result.op, bodies or (lambda ins, outs: tir.call_extern("int32", "go")), name, binds)


def convolve(image, weights, shape, name):
    c, dy, dx = (
        te.reduce_axis((0, size), name) for size, name in zip(weights.shape[1:], ("c", "dy", "dx"), strict=True)
    )
    return te.compute(
        shape, lambda n, f, h, w: te.sum(image[n, c, h + dy, w + dx] * weights[f, c, dy, dx], axis=[c, dy, dx]), name
    )


def striped_conv2d(stripe=16):
    """Stripes of fused rows of 36, for 16 filters at a time."""
    image, weights = te.placeholder((1, 128, 38, 38), name="image"), te.placeholder((64, 128, 3, 3), name="weights")
    conv = convolve(image, weights, (1, 64, 36, 36), "conv")
    x, w = te.placeholder((1, 128, 3, 38), name="x"), te.placeholder((16, 128, 3, 3), name="y")
    s = te.create_schedule(conv.op)
    _, f, row, column = conv.op.axis
    stripes, lanes = s[conv].split(s[conv].fuse(row, column), stripe)
    groups, filters = s[conv].split(f, 16)
    s[conv].reorder(groups, stripes, lanes, filters)
    s[conv].tensorize(lanes, opaque(convolve(x, w, (1, 16, 1, stripe), "z"), "stripe_unit"))
    return s, [image, weights, conv]


def adder(shape=(8,), **options):
    x, y = te.placeholder(shape, name="x"), te.placeholder(shape, name="y")
    return opaque(te.compute(shape, lambda *at: x[at] + y[at], "z"), **options)


def by_rows(rule=lambda a, b: a + b, shape=(3, 21), width=8, unit=None, names="ABC"):
    A, B = (te.placeholder(shape, name=name) for name in names[:2])
    C = te.compute(shape, lambda *at: rule(A[at], B[at]), names[2])
    s = te.create_schedule(C.op)
    s[C].tensorize(s[C].split(C.op.axis[-1], width)[1], unit or adder())
    return s, [A, B, C]


def two_stages():
    """The first matches, and the second does not."""
    A = te.placeholder((24,), name="A")
    P = te.compute((24,), lambda i: A[i] + A[23 - i], "P")
    C = te.compute((24,), lambda i: P[i] * A[i], "C")
    s = te.create_schedule(C.op)
    for tensor in P, C:
        s[tensor].tensorize(s[tensor].split(tensor.op.axis[0], 8)[1], adder())
    return s, [A, C]
