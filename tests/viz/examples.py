"""Schedules to explore, for the tests of views, the browser tests and the latency benchmark."""

import time

import tekit
from tekit import te, tune


def send(explorer, **request):
    """Do what the browser does."""
    explorer._answer({"ticket": "test", "requests": [request]}, [])


def poll(explorer):
    """Ask for pending work until there is none, as the browser does."""
    deadline = time.monotonic() + 120
    while explorer._frame["poll"]:
        assert time.monotonic() < deadline
        time.sleep(explorer._frame["poll"])
        explorer._answer({}, [])


def endless(forever):
    """A loop that ends soon, or never. The inner one keeps the simulator from reaching its limit on trips."""

    def body(inputs, outputs):
        ib = tekit.tir.ir_builder.create()
        result = ib.buffer_ptr(outputs[0])
        result[0] = 0
        with ib.while_loop(result[0] < 3):
            result[1] = 0
            with ib.while_loop(result[1] < 200):
                result[1] = result[1] + 1
            result[0] = (result[0] + 1) % (2 if forever else 4)
        return ib.get()

    A = te.placeholder((1,), "int32", name="A")
    B = te.extern((2,), [A], body, dtype="int32", name="B")
    return te.create_schedule(B.op), [A, B]


def product(n=64, m=48, depth=40):
    A, B = te.placeholder((n, depth), name="A"), te.placeholder((depth, m), name="B")
    k = te.reduce_axis((0, depth), "k")
    return A, B, te.compute((n, m), lambda i, j: te.sum(A[i, k] * B[k, j], axis=k), name="C")


def tiled(n, rows=4, columns=16):
    A, B, C = product(n, n, n)
    s = te.create_schedule(C.op)
    tile = s.cache_write(C, "local")
    io, jo, _, ji = s[C].tile(*C.op.axis, rows, columns)
    s[C].reorder(jo, io)
    s[C].parallel(jo)
    s[C].vectorize(ji)
    s[tile].compute_at(s[C], io)
    i, j = s[tile].op.axis
    s[tile].reorder(s[tile].op.reduce_axis[0], i, j)
    s[tile].unroll(i)
    s[tile].vectorize(j)
    return s, [A, B, C]


def matmul(n):
    cfg = tune.get_config()
    cfg.define_knob("rows", [1, 2, 4, 6, 8], default=4)
    cfg.define_knob("columns", [4, 8, 16, 32, 64], default=16)
    return tiled(n, cfg["rows"].val, cfg["columns"].val)


def blur(height=30, width=44):
    image = te.placeholder((height + 2, width + 2), name="image")
    across = te.compute(
        (height + 2, width), lambda y, x: image[y, x] + image[y, x + 1] + image[y, x + 2], name="across"
    )
    down = te.compute((height, width), lambda y, x: across[y, x] + across[y + 1, x] + across[y + 2, x], name="down")
    s = te.create_schedule(down.op)
    yo, yi = s[down].split(down.op.axis[0], 8)
    xo, xi = s[down].split(down.op.axis[1], 4)
    s[down].reorder(yo, xo, yi, xi)
    s[across].compute_at(s[down], xo)
    s[down].vectorize(xi)
    return s, [image, down]


def refusing(tile=(0, 8)):
    """A tile of 0 is refused."""
    A, B, C = product()
    s = te.create_schedule(C.op)
    s[C].split(C.op.axis[0], tile)
    return s, [A, B, C]


def named(name):
    """Its tensors, an axis and its knob all have this name."""
    cfg = tune.get_config()
    cfg.define_knob(name, [4, 0, 2])
    A, k = te.placeholder((8, 6), name=name), te.reduce_axis((0, 6), name)
    B = te.compute((8,), lambda i: te.sum(A[i, k], axis=k), name=name)
    s = te.create_schedule(B.op)
    s[B].reorder(*s[B].split(k, cfg[name].val), B.op.axis[0])
    return s, [A, B]


def gpu_conv2d(batch=32, side=14, inputs=64, outputs=128):
    """A 3 x 3 NHWC convolution. A block takes a pixel of many images and channels, through shared memory."""
    cfg = tune.get_config()
    for name in ("images", "channels"):
        cfg.define_knob(f"{name}_each", [1, 2, 4, 8], default=2)
        cfg.define_knob(f"{name}_threads", [2, 4, 8, 16], default=4)
        cfg.define_knob(f"{name}_vthreads", [1, 2], default=2)
    cfg.define_knob("depth", [3, 8, 16, 32, 64], default=16)

    x, w = te.placeholder((batch, side, side, inputs), name="x"), te.placeholder((3, 3, inputs, outputs), name="w")
    padded = te.compute(
        (batch, side + 2, side + 2, inputs),
        lambda n, h, v, c: te.if_then_else(te.all(h > 0, h <= side, v > 0, v <= side), x[n, h - 1, v - 1, c], 0.0),
        name="padded",
    )
    dy, dx, c = te.reduce_axis((0, 3), "dy"), te.reduce_axis((0, 3), "dx"), te.reduce_axis((0, inputs), "c")
    y = te.compute(
        (batch, side, side, outputs),
        lambda n, h, v, f: te.sum(padded[n, h + dy, v + dx, c] * w[dy, dx, c, f], axis=[dy, dx, c]),
        name="y",
    )

    s = te.create_schedule(y.op)
    s[padded].compute_inline()
    sums = s.cache_write(y, "local")
    shared = [s.cache_read(tensor, "shared", [sums]) for tensor in (padded, w)]
    private = [s.cache_read(tensor, "local", [sums]) for tensor in shared]

    n, h, v, f = s[y].op.axis
    pixel = s[y].fuse(h, v)
    s[y].bind(pixel, te.thread_axis("blockIdx.z"))
    levels, threads = [], []
    for axis, name, letter in (n, "images", "y"), (f, "channels", "x"):
        parts = [axis]
        for level in ("each", "threads", "vthreads"):
            parts[:1] = s[y].split(parts[0], cfg[f"{name}_{level}"].val)
        threads.append(te.thread_axis((0, cfg[f"{name}_threads"].val), f"threadIdx.{letter}"))
        s[y].bind(parts[0], te.thread_axis(f"blockIdx.{letter}"))
        s[y].bind(parts[1], te.thread_axis("vthread", name=f"v{letter}"))
        s[y].bind(parts[2], threads[-1])
        levels.append(parts)
    s[y].reorder(pixel, *[loop for pair in zip(*levels, strict=True) for loop in pair])

    s[sums].compute_at(s[y], levels[1][2])
    n, _, _, f = s[sums].op.axis
    dy, dx, c = s[sums].op.reduce_axis
    slab, c = s[sums].split(c, cfg["depth"].val)
    s[sums].reorder(slab, dy, dx, c, n, f)
    for copy, registers, row in zip(shared, private, (0, 2), strict=True):
        s[copy].compute_at(s[sums], dx)
        s[registers].compute_at(s[sums], c)
        s[copy].storage_align(s[copy].op.axis[row], 2, 1)
        rest = s[copy].fuse(*s[copy].op.axis)
        for thread in reversed(threads):
            rest, lane = s[copy].split(rest, thread.dom.extent)
            s[copy].bind(lane, thread)
    return s, [x, w, y]


def ragged(rows=4, columns=16):
    """A vectorized, parallel product of 22 rows."""
    A, B, C = product(22, 32, 16)
    s = te.create_schedule(C.op)
    io, jo, ii, ji = s[C].tile(*C.op.axis, rows, columns)
    s[C].reorder(jo, io, C.op.reduce_axis[0], ii, ji)
    s[C].parallel(jo)
    s[C].vectorize(ji)
    return s, [A, B, C]


def fused(width=14):
    """Four stores use a row and a column that come of one fused loop, so the printer names those indices."""
    A = te.placeholder((6, width), name="A")
    outputs = te.compute(A.shape, lambda h, w: tuple(A[h, w] + n for n in range(4)), name="B")
    s = te.create_schedule(outputs[0].op)
    s[outputs[0]].split(s[outputs[0]].fuse(*outputs[0].op.axis), 4)
    return s, [A, *outputs]
